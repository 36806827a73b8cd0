//! Map outputs that are damaged, and maps that then come out the same or differently.

use std::fs;
use std::path::Path;

use chunkmill_tests::Damage;

use super::pausing_job::{MAPS, PausingJob, early_maps};

/// One of two reduces has finished when every map output is spoilt. The other then fails, and so has to fetch again.
fn spoil_outputs(pausing_job: &PausingJob, spoil: impl Fn(usize, &Path)) {
    pausing_job.tell("hold-reduce");
    let job = pausing_job.start("--reducers 2 --no-backup-tasks");
    pausing_job.wait_for_runs("reduce", 1);
    pausing_job.wait_for_report("one reduce is done", |report| report["reduces_done"] == 1);
    let outputs = pausing_job.map_outputs();
    assert_eq!(outputs.len(), MAPS);
    outputs.iter().enumerate().for_each(|(index, path)| spoil(index, path));
    pausing_job.tell("fail-reduce");
    pausing_job.release("reduce");
    pausing_job.expect_exact_result(job);
    early_maps().for_each(|map| assert!(pausing_job.runs(&map).len() >= 2, "{map} did not run again"));
}

#[test]
fn rotten_and_cut_map_outputs_are_made_again_and_finished_reduces_stand() {
    let pausing_job = PausingJob::on("--nodes 2");
    spoil_outputs(&pausing_job, |index, path| {
        // The segments fill the first 40% of the file, and either may be the one that is still needed.
        let rot = || (0..35).try_for_each(|hundredths| Damage::Rot(hundredths).inflict(path));
        if index % 3 == 0 { Damage::Cut(10).inflict(path) } else { rot() }.unwrap();
    });
    let logs = ["reduce-0", "reduce-1"]
        .map(|task| pausing_job.cluster.mapreduce(["logs", "1", task]).succeeds().text())
        .concat();
    assert_eq!(logs.matches(": succeeded").count(), 2, "{logs}");
    // A node finds all its damaged outputs at once.
    assert!(logs.matches("is damaged").count() <= 2, "{logs}");
}

#[test]
fn finished_reduces_run_again_when_a_map_comes_out_differently() {
    let pausing_job = PausingJob::on("--nodes 2");
    pausing_job.tell("vary");
    spoil_outputs(&pausing_job, |_, path| fs::remove_file(path).unwrap());
}
