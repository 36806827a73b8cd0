//! Jobs that run on through a rolling restart and a drain.

use chunkmill_tests::{Cluster, Signal, wait_until};

use super::pausing_job::{LAST_MAP, PausingJob};

fn restart_cleanly(cluster: &Cluster, name: &str) {
    let stops = || cluster.log(name).matches("stopping").count();
    let before = stops();
    cluster.signal(name, Signal::TERM);
    wait_until("the daemon has stopped", || !cluster.is_running(name));
    assert_eq!(stops(), before + 1, "{name} did not stop cleanly");
    cluster.up();
}

/// Each task gets one attempt, so a single failure would end the job.
fn job_outlasts_rolling_restarts(options: &str, chases: usize) {
    let pausing_job = PausingJob::on(options);
    let cluster = &pausing_job.cluster;
    pausing_job.tell(&format!("hold-{LAST_MAP}"));
    pausing_job.tell("hold-reduce");
    let job = pausing_job.start("--reducers 2 --no-backup-tasks --max-attempts 1");
    for run in 1..=chases {
        pausing_job.wait_for_runs(LAST_MAP, run);
        restart_cleanly(cluster, &pausing_job.runs(LAST_MAP)[run - 1]);
    }
    pausing_job.release(LAST_MAP);
    pausing_job.wait_for_runs("reduce", 1);
    cluster.members().iter().for_each(|name| restart_cleanly(cluster, name));
    pausing_job.release("reduce");
    let report = pausing_job.expect_exact_result(job);
    assert!(report["attempts"]["failed"] == 0 && pausing_job.runs(LAST_MAP).len() > chases, "{report}");
}

#[test]
fn a_rolling_restart_with_one_master_fails_no_job() {
    job_outlasts_rolling_restarts("--nodes 3", 5);
}

#[test]
fn a_rolling_restart_with_three_masters_fails_no_job() {
    job_outlasts_rolling_restarts("--masters 3 --nodes 2", 1);
}

#[test]
fn a_drained_node_can_go_while_a_job_that_used_it_runs() {
    // Were its loss left to be noticed, the job would not end in time.
    let pausing_job = PausingJob::on("--nodes 3 --set replicas=2 --set drain-grace=0s --set dead-after=10m");
    let job = pausing_job.start_and_hold_last_map();
    let leaver = &pausing_job.runs(LAST_MAP)[0];
    pausing_job.cluster.chunkmill(["drain", leaver, "--wait"]).succeeds();
    pausing_job.cluster.kill(leaver);
    pausing_job.release(LAST_MAP);
    assert_eq!(pausing_job.expect_exact_result(job)["attempts"]["failed"], 0);
}
