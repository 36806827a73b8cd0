//! A pipeline file, whatever it holds.

use std::path::Path;

use super::file::{self, Params};
use super::plan::{Footprint, Plan};

/// A plan has every stage, after all that it needs.
pub fn pipeline(text: &str) -> bool {
    let Ok(file) = file::parse(text, &mut Params::new([("day".into(), "01".into())].into())) else { return false };
    let footprints = Vec::from_iter(file.stages.iter().map(|stage| Footprint {
        named: &[],
        name: &stage.name,
        reads: stage.options.input.iter().map(String::as_str).collect(),
        writes: &stage.options.output,
    }));
    let Ok(Plan { needs, order }) = Plan::new(&footprints, &|path| Path::new("/").join(path)) else { return false };
    assert_eq!(order.len(), file.stages.len());
    for (position, &stage) in order.iter().enumerate() {
        assert!(needs[stage].iter().all(|need| order[..position].contains(need)));
    }
    true
}
