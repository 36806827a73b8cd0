//! Map outputs that a node has merged, or has spread over its disks.

use std::fs;

use chunkmill_tests::{Cluster, Damage, Running, wait_until};

use super::pausing_job::{LAST_MAP, MAPS, PausingJob, early_maps};
use crate::target::files_under;

/// Returns once the node's outputs are merged, while most reducers have yet to fetch.
fn start_and_merge(pausing_job: &PausingJob) -> Running {
    pausing_job.tell("hold-reduce");
    let job = pausing_job.start("--reducers 48");
    pausing_job.wait_for_runs("reduce", 1);
    wait_until("the outputs are merged", || pausing_job.map_outputs().len() < MAPS / 2);
    job
}

#[test]
fn merged_outputs_outlast_a_restart() {
    let pausing_job = PausingJob::on("--nodes 1 --set replicas=1");
    let job = start_and_merge(&pausing_job);
    pausing_job.cluster.kill("node-1");
    pausing_job.release("reduce");
    pausing_job.cluster.up();
    pausing_job.expect_exact_result(job);
    early_maps().for_each(|map| assert_eq!(pausing_job.runs(&map).len(), 1, "{map}"));
    wait_until("the job's map outputs are gone", || pausing_job.map_outputs().is_empty());
}

#[test]
fn damage_to_merged_outputs_gives_one_version_of_each_map() {
    let pausing_job = PausingJob::on("--nodes 1 --set replicas=1");
    pausing_job.tell("vary");
    let job = start_and_merge(&pausing_job);
    // The last of the merge's sources may just be going.
    assert!(pausing_job.map_outputs().iter().filter(|file| Damage::Cut(20).inflict(file).is_ok()).count() > 0);
    pausing_job.release("reduce");
    pausing_job.expect_exact_result(job);
    early_maps().for_each(|map| assert!(pausing_job.runs(&map).len() >= 2, "{map} did not run again"));
}

#[test]
fn a_job_of_many_small_segments_gives_the_same_bytes_fresh_and_incrementally() {
    let cluster = Cluster::start("--slots 1");
    let mut lines = Vec::new();
    for (file, maps) in [("/in/old", 70), ("/in/new", 5)] {
        let added = Vec::from_iter((0..maps * 100).map(|line| format!("{:09}\n", line * 7919 % 100_003)));
        cluster.put(file, added.concat());
        lines.extend(added);
        lines.sort();
        let options = "sort --input /in --output /out --reducers 48 --split-size 1000 --incremental --overwrite";
        let report = cluster.mapreduce(["run"]).args(options.split(' ')).json();
        assert!(cluster.cat("/out/part-*") == lines.concat().as_bytes());
        assert!(report["maps"] == lines.len() / 100 && report["maps_reused"] == lines.len() / 100 - maps, "{report}");
    }
}

#[test]
fn map_outputs_go_to_the_data_disks_and_a_lost_disk_costs_only_its_own() {
    let pausing_job = PausingJob::on("--nodes 1 --set replicas=1");
    let cluster = &pausing_job.cluster;
    // The input stays on the node's own folder. With so many disks, the outputs cannot all land on one by chance.
    let disks = Vec::from_iter((0..12).map(|disk| cluster.path(format!("disk-{disk}"))));
    let others = ["work", "outputs"].map(|name| cluster.write(disks[0].join(name).join("thesis/draft"), "words"));
    cluster.kill("node-1");
    cluster.configure("node-1", &format!("disks = {:?}", [&[".".into()], &disks[..]].concat()));
    cluster.up();
    let job = pausing_job.start_and_hold_last_map();
    let outputs =
        || disks.iter().map(|disk| files_under(&disk.join("chunkmill-jobs/outputs"))).filter(|files| !files.is_empty());
    let used = Vec::from_iter(outputs());
    assert!(used.len() + pausing_job.map_outputs().len().min(1) > 1, "{used:?}");

    used[0].iter().for_each(|file| fs::remove_file(file).unwrap());
    pausing_job.release(LAST_MAP);
    pausing_job.expect_exact_result(job);
    assert_eq!(early_maps().filter(|map| pausing_job.runs(map).len() > 1).count(), used[0].len());
    wait_until("the job's map outputs are gone", || outputs().next().is_none());
    assert!(others.iter().all(|file| file.exists()));
}
