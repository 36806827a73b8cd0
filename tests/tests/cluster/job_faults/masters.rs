//! Jobs that run on while their master dies.

use chunkmill_tests::Cluster;

use super::pausing_job::{LAST_MAP, PausingJob, early_maps};

/// Strikes once among the maps and once among the reduces, while the same client waits.
fn job_keeps_its_finished_tasks(options: &str, strike: impl Fn(&Cluster)) {
    let pausing_job = PausingJob::on(options);
    pausing_job.tell("hold-reduce");
    let job = pausing_job.start_and_hold_last_map();
    strike(&pausing_job.cluster);
    pausing_job.release(LAST_MAP);
    pausing_job.wait_for_report("one reduce is done", |report| report["reduces_done"] == 1);
    strike(&pausing_job.cluster);
    pausing_job.release("reduce");
    pausing_job.expect_exact_result(job);
    early_maps().for_each(|map| assert_eq!(pausing_job.runs(&map).len(), 1, "{map}"));
}

#[test]
fn a_job_runs_through_killed_leaders() {
    job_keeps_its_finished_tasks("--masters 3 --nodes 2", |cluster| {
        cluster.up();
        cluster.kill(&cluster.leader());
    });
}

#[test]
fn a_restarted_single_master_resumes_its_job() {
    job_keeps_its_finished_tasks("--nodes 2", |cluster| {
        cluster.kill("master-1");
        cluster.restart("master-1");
    });
}

#[test]
fn a_job_survives_the_death_of_every_process() {
    job_keeps_its_finished_tasks("--nodes 2", |cluster| {
        cluster.kill_all();
        cluster.up();
    });
}
