//! Committing attempts, and publishing a job's output.

use chunkmill_dfs::IfExists;
use chunkmill_mapreduce_protocol::report::{JobReport, JobReportExt};
use chunkmill_mapreduce_protocol::spec::{PipelineStage, SubmitOptions};
use chunkmill_mapreduce_state::hold::place;
use chunkmill_mapreduce_state::ids::{JobId, MapOutputId, MapOutputsDigest, TaskId};
use chunkmill_mapreduce_state::{AttemptCommit, JobAnswer, LocalityLevel, TaskOutput, TaskResults};

use super::harness::{TestMaster, success};

#[test]
fn a_logged_reduce_counts_only_while_the_maps_that_it_read_are_the_committed_ones() {
    let (mut results, job, mut read) =
        (TaskResults::default(), JobId { number: 1, era: 1 }, MapOutputsDigest::default());
    let mut log = |task, output| {
        let success = success(job, task, output, Vec::new());
        results.record(AttemptCommit { task, node: "node".into(), locality: LocalityLevel::Node, success }, false);
        results.is_complete(1, 1)
    };
    let map_output = |digest| TaskOutput::MapOutput { name: MapOutputId { split_key: 0, digest }, bytes: 1 };
    read.add(0, 7);
    assert!(!log(TaskId::map(0), map_output(7)));
    assert!(log(TaskId::reduce(0), TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() }));
    assert!(!log(TaskId::map(0), map_output(8)));
}

#[test]
fn a_stage_that_added_to_a_folder_does_not_own_it() {
    let master = TestMaster::new();
    master.finish(master.submit("/days", |_| {}).unwrap(), "monday");
    let stage = |options: &mut SubmitOptions, overwrite| {
        options.stage = Some(PipelineStage { pipeline: "daily".into(), name: "add".into(), force: true });
        (options.overwrite, options.setup.output.folders_by_key) = (overwrite, true);
    };
    master.finish(master.submit("/days", |options| stage(options, true)).unwrap(), "tuesday");
    assert!(master.has("/days/monday/part-00000") && master.has("/days/tuesday/part-00001"));
    let refusal = master.submit("/days", |options| stage(options, false)).unwrap_err();
    assert!(refusal.contains("this stage did not write"), "{refusal}");
}

#[test]
fn a_committed_attempt_cannot_name_a_file_outside_the_output() {
    let master = TestMaster::new();
    master.finish(master.submit("/days", |_| {}).unwrap(), "monday");
    let merge = |options: &mut SubmitOptions| (options.overwrite, options.setup.output.folders_by_key) = (true, true);
    master.finish(master.submit("/days", merge).unwrap(), "../in");
    assert!(master.has("/in/a") && !master.has("/in/part-00000"));
}

#[test]
fn an_output_that_appears_meanwhile_is_not_replaced() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    master
        .with(|cluster| {
            cluster.dfs.namespace_mut().create_empty_file(&place(None, "/out/mine").unwrap(), IfExists::Refuse)
        })
        .unwrap();
    master.finish(job, "parts");
    assert!(master.has("/out/mine") && !master.has("/out/parts"));
    let error = JobReport::of(&master.record(job).0, 0).error.unwrap();
    assert!(error.contains("already exists"), "{error}");
}

#[test]
fn a_publication_is_rejected_once_the_output_or_a_committed_attempt_has_changed() {
    let interferences: [fn(&TestMaster, JobId); 2] =
        [|master, _| _ = master.put("/out/mine"), |master, job| master.run_maps(job, "other")];
    for interfere in interferences {
        let master = TestMaster::new();
        let job = master.submit("/out", |_| {}).unwrap();
        master.run_maps(job, "parts");
        let publication = master.publication(job);
        interfere(&master, job);
        assert!(matches!(master.apply(publication), JobAnswer::Rejected));
        assert!(!master.has("/out/_SUCCESS"));
    }
}
