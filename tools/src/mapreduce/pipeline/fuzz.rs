//! The fuzzer's entry for pipeline files.

use chunkmill_pipeline::{Pipeline, Storage};

use super::file::{self, Params};

/// Returns whether the file is accepted. Its plan must then have every stage, after all that the stage needs.
pub fn pipeline(text: &str) -> bool {
    let Ok(file) = file::parse(text, &mut Params::new([("day".into(), "01".into())].into())) else { return false };
    let pipeline = file.stages.iter().fold(Pipeline::new("fuzz"), |pipeline, stage| {
        pipeline.stage(&stage.name, stage.options.to_job().expect("the parser has checked the options"))
    });
    let Ok(plan) = pipeline.plan(Storage::Cluster) else { return false };
    let mut earlier = Vec::new();
    for (name, needs) in plan.stages() {
        assert!(needs.iter().all(|need| earlier.contains(need)));
        earlier.push(name);
    }
    assert_eq!(earlier.len(), file.stages.len());
    true
}
