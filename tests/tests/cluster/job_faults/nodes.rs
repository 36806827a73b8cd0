//! Nodes that die, freeze, return, fail or lag under a job.

use chunkmill_tests::{Cluster, wait_until};

use super::pausing_job::{LAST_MAP, MAPS, PausingJob, early_maps};

fn work_of_a_silent_node_is_done_elsewhere(silence: fn(&Cluster, &str)) -> PausingJob {
    let pausing_job = PausingJob::on("--nodes 3 --set dead-after=2s");
    let job = pausing_job.start_and_hold_last_map();
    let victim = &pausing_job.runs(LAST_MAP)[0];
    silence(&pausing_job.cluster, victim);
    let lost: Vec<_> =
        early_maps().chain([LAST_MAP.into()]).filter(|map| pausing_job.runs(map)[0] == *victim).collect();
    lost.iter().for_each(|map| pausing_job.wait_for_runs(map, 2));
    pausing_job.release(LAST_MAP);
    let report = pausing_job.expect_exact_result(job);
    assert!(report["attempts"]["lost"].as_u64().unwrap() >= lost.len() as u64, "{report}");
    pausing_job
}

#[test]
fn a_killed_nodes_running_and_finished_maps_run_elsewhere() {
    work_of_a_silent_node_is_done_elsewhere(Cluster::kill);
}

#[test]
fn a_frozen_node_is_worked_around_and_tidies_up_when_it_thaws() {
    let pausing_job = work_of_a_silent_node_is_done_elsewhere(Cluster::pause);
    pausing_job.cluster.resume(&pausing_job.runs(LAST_MAP)[0]);
    wait_until("the job's map outputs are gone", || pausing_job.map_outputs().is_empty());
}

#[test]
fn a_returning_nodes_map_outputs_are_taken() {
    let pausing_job = PausingJob::on("--nodes 3 --set dead-after=2s");
    let job = pausing_job.start_and_hold_last_map();
    // From here on none of these can finish again, so the job ends only if the first outputs are taken.
    early_maps().for_each(|map| pausing_job.tell(&format!("hold-{map}")));
    let victim = &pausing_job.runs("map-0")[0];
    pausing_job.cluster.kill(victim);
    wait_until("a lost map has started again", || early_maps().any(|map| pausing_job.runs(&map).len() > 1));
    pausing_job.cluster.restart(victim);
    pausing_job.release(LAST_MAP);
    pausing_job.expect_exact_result(job);
}

#[test]
fn a_node_that_fails_what_others_can_do_is_avoided() {
    let pausing_job = PausingJob::on("--nodes 2");
    pausing_job.tell("break-node-1");
    pausing_job.tell("hold-map-on-node-2");
    let job = pausing_job.start("--reducers 2 --no-backup-tasks");
    pausing_job.wait_for_runs("map-0", 1);
    pausing_job
        .wait_for_report("three attempts have failed", |report| report["attempts"]["failed"].as_u64() >= Some(3));
    pausing_job.release("map-on-node-2");
    assert_eq!(pausing_job.expect_exact_result(job)["attempts"]["failed"], 3);
}

#[test]
fn attempts_move_from_node_to_node_and_are_bounded() {
    let pausing_job = PausingJob::on("--nodes 3");
    (1..=3).for_each(|node| pausing_job.tell(&format!("break-node-{node}")));
    let error = pausing_job.start("").wait().expect(1, "failed 4 times").json();
    let task = format!("map-{}", error["failed_task"].as_str().unwrap().chars().last().unwrap());
    let mut nodes = pausing_job.runs(&task)[..3].to_vec();
    nodes.sort();
    assert!(nodes == ["node-1", "node-2", "node-3"] && !pausing_job.cluster.exists("/out"), "{nodes:?}");
}

#[test]
fn a_backup_task_overtakes_a_slow_node_and_counts_once() {
    let pausing_job = PausingJob::on("--nodes 2");
    pausing_job.tell("hold-map-on-node-1");
    let report = pausing_job.expect_exact_result(pausing_job.start("--reducers 2"));
    assert!(report["attempts"]["backup"].as_u64() >= Some(1), "{report}");
    let logs = || pausing_job.cluster.mapreduce(["logs", "1"]).succeeds().text();
    wait_until("the slow attempt has been killed", || logs().contains("killed"));
}

#[test]
fn counters_are_live_and_count_a_retried_task_once() {
    let pausing_job = PausingJob::on("--nodes 2");
    pausing_job.tell("fail-map-0");
    let job = pausing_job.start_and_hold_last_map();
    let counted = |report: &serde_json::Value| report["counters"]["puppet"]["map"].as_u64().unwrap_or(0) as usize;
    let live = pausing_job.wait_for_report("the waiting map has been counted", |report| counted(report) >= MAPS);
    assert!(counted(&live) == MAPS && live["maps_done"] == MAPS - 1 && live["attempts"]["failed"] == 1, "{live}");
    pausing_job.release(LAST_MAP);
    pausing_job.expect_exact_result(job);
}
