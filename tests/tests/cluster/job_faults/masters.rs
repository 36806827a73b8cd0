//! Jobs that run on while their master dies.

use chunkmill_tests::Cluster;

use super::puppet::{LAST_MAP, Puppet, early_maps};

/// Strikes once among the maps and once among the reduces, while the same client waits.
fn job_keeps_its_finished_tasks(options: &str, strike: impl Fn(&Cluster)) {
    let puppet = Puppet::on(options);
    puppet.tell("hold-reduce");
    let job = puppet.start_and_hold_last_map();
    strike(&puppet.cluster);
    puppet.release(LAST_MAP);
    puppet.wait_for_report("one reduce is done", |report| report["reduces_done"] == 1);
    strike(&puppet.cluster);
    puppet.release("reduce");
    puppet.expect_exact_result(job);
    early_maps().for_each(|map| assert_eq!(puppet.runs(&map).len(), 1, "{map}"));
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
