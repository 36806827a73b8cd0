//! Map outputs that are damaged, and maps that then come out the same or differently.

use std::fs;
use std::path::Path;

use chunkmill_tests::Damage;

use super::puppet::{MAPS, Puppet, early_maps};

/// One of two reduces has finished when every map output is spoilt. The other then fails, and so has to fetch again.
fn spoil_outputs(puppet: &Puppet, spoil: impl Fn(usize, &Path)) {
    puppet.tell("hold-reduce");
    let job = puppet.start("--reducers 2 --no-backup-tasks");
    puppet.wait_for_runs("reduce", 1);
    puppet.wait_for_report("one reduce is done", |report| report["reduces_done"] == 1);
    let outputs = puppet.map_outputs();
    assert_eq!(outputs.len(), MAPS);
    outputs.iter().enumerate().for_each(|(index, path)| spoil(index, path));
    puppet.tell("fail-reduce");
    puppet.release("reduce");
    puppet.expect_exact_result(job);
    early_maps().for_each(|map| assert!(puppet.runs(&map).len() >= 2, "{map} did not run again"));
}

#[test]
fn rotten_and_cut_map_outputs_are_made_again_and_finished_reduces_stand() {
    let puppet = Puppet::on("--nodes 2");
    spoil_outputs(&puppet, |index, path| {
        // The segments fill the start of the file, and either may be the one that is still needed.
        let rot = || (0..25).try_for_each(|hundredths| Damage::Rot(hundredths).inflict(path));
        if index % 3 == 0 { Damage::Cut(50).inflict(path) } else { rot() }.unwrap();
    });
    let logs =
        ["reduce-0", "reduce-1"].map(|task| puppet.cluster.mapreduce(["logs", "1", task]).succeeds().text()).concat();
    assert_eq!(logs.matches(": succeeded").count(), 2, "{logs}");
    // A node finds all its damaged outputs at once.
    assert!(logs.matches("is damaged").count() <= 2, "{logs}");
}

#[test]
fn finished_reduces_run_again_when_a_map_comes_out_differently() {
    let puppet = Puppet::on("--nodes 2");
    puppet.tell("vary");
    spoil_outputs(&puppet, |_, path| fs::remove_file(path).unwrap());
}
