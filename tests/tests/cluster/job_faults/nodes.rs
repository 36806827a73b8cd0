//! Nodes that die, freeze, return, fail, lag or fill up under a job.

use std::fs;

use chunkmill_tests::{Cluster, skip, wait_until};

use super::puppet::{LAST_MAP, MAPS, Puppet, early_maps};

fn work_of_a_silent_node_is_done_elsewhere(silence: fn(&Cluster, &str)) -> Puppet {
    let puppet = Puppet::on("--nodes 3 --set dead-after=2s");
    let job = puppet.start_and_hold_last_map();
    let victim = &puppet.runs(LAST_MAP)[0];
    silence(&puppet.cluster, victim);
    let lost: Vec<_> = early_maps().chain([LAST_MAP.into()]).filter(|map| puppet.runs(map)[0] == *victim).collect();
    lost.iter().for_each(|map| puppet.wait_for_runs(map, 2));
    puppet.release(LAST_MAP);
    let report = puppet.expect_exact_result(job);
    assert!(report["attempts"]["lost"].as_u64().unwrap() >= lost.len() as u64, "{report}");
    puppet
}

#[test]
fn a_killed_nodes_running_and_finished_maps_run_elsewhere() {
    work_of_a_silent_node_is_done_elsewhere(Cluster::kill);
}

#[test]
fn a_frozen_node_is_worked_around_and_tidies_up_when_it_thaws() {
    let puppet = work_of_a_silent_node_is_done_elsewhere(Cluster::pause);
    puppet.cluster.resume(&puppet.runs(LAST_MAP)[0]);
    wait_until("the job's map outputs are gone", || puppet.map_outputs().is_empty());
}

#[test]
fn a_returning_nodes_map_outputs_are_taken() {
    let puppet = Puppet::on("--nodes 3 --set dead-after=2s");
    let job = puppet.start_and_hold_last_map();
    // From here on none of these can finish again, so the job ends only if the first outputs are taken.
    early_maps().for_each(|map| puppet.tell(&format!("hold-{map}")));
    let victim = &puppet.runs("map-0")[0];
    puppet.cluster.kill(victim);
    wait_until("a lost map has started again", || early_maps().any(|map| puppet.runs(&map).len() > 1));
    puppet.cluster.restart(victim);
    puppet.release(LAST_MAP);
    puppet.expect_exact_result(job);
}

#[test]
fn a_node_that_fails_what_others_can_do_is_avoided() {
    let puppet = Puppet::on("--nodes 2");
    puppet.tell("break-node-1");
    puppet.tell("hold-map-on-node-2");
    let job = puppet.start("--reducers 2 --no-backup-tasks");
    puppet.wait_for_runs("map-0", 1);
    puppet.wait_for_report("three attempts have failed", |report| report["attempts"]["failed"].as_u64() >= Some(3));
    puppet.release("map-on-node-2");
    assert_eq!(puppet.expect_exact_result(job)["attempts"]["failed"], 3);
}

#[test]
fn attempts_move_from_node_to_node_and_are_bounded() {
    let puppet = Puppet::on("--nodes 3");
    (1..=3).for_each(|node| puppet.tell(&format!("break-node-{node}")));
    let error = puppet.start("").wait().expect(1, "failed 4 times").json();
    let task = format!("map-{}", error["failed_task"].as_str().unwrap().chars().last().unwrap());
    let mut nodes = puppet.runs(&task)[..3].to_vec();
    nodes.sort();
    assert!(nodes == ["node-1", "node-2", "node-3"] && !puppet.cluster.exists("/out"), "{nodes:?}");
}

#[test]
fn a_backup_task_overtakes_a_slow_node_and_counts_once() {
    let puppet = Puppet::on("--nodes 2");
    puppet.tell("hold-map-on-node-1");
    let report = puppet.expect_exact_result(puppet.start("--reducers 2"));
    assert!(report["attempts"]["backup"].as_u64() >= Some(1), "{report}");
    let logs = || puppet.cluster.mapreduce(["logs", "1"]).succeeds().text();
    wait_until("the slow attempt has been killed", || logs().contains("killed"));
}

#[test]
fn counters_are_live_and_count_a_retried_task_once() {
    let puppet = Puppet::on("--nodes 2");
    puppet.tell("fail-map-0");
    let job = puppet.start_and_hold_last_map();
    let counted = |report: &serde_json::Value| report["counters"]["puppet"]["map"].as_u64().unwrap_or(0) as usize;
    let live = puppet.wait_for_report("the waiting map has been counted", |report| counted(report) >= MAPS);
    assert!(counted(&live) == MAPS && live["maps_done"] == MAPS - 1 && live["attempts"]["failed"] == 1, "{live}");
    puppet.release(LAST_MAP);
    puppet.expect_exact_result(job);
}

#[test]
fn a_full_disk_fails_a_job_only_if_it_fits_nowhere() {
    let puppet = Puppet::on("--nodes 2 --set replicas=2 --set dead-after=2s");
    let cluster = &puppet.cluster;
    if cluster.sh("mkdir small && unshare --mount mount -t tmpfs none small").outcome().status != Some(0) {
        return skip("a small file system of its own needs root");
    }
    cluster.kill("node-2");
    let folder = cluster.member_folder("node-2");
    let moved = format!("cp -a {} small/node && exec chunkmill node --dir small/node", folder.display());
    let node = cluster.sh(&format!("exec unshare --mount sh -c 'mount -t tmpfs -o size=16m none small && {moved}'"));
    let mut node = node.spawn();
    let inside = format!("/proc/{}/cwd/small", node.pid());
    let pid = || fs::read_to_string(format!("{inside}/node/pid")).unwrap_or_default();
    wait_until("the node runs", || pid().trim() == node.pid().to_string());
    // Only a node that has come up and linked is given a task.
    let probe =
        ["run", "--mapper", "printenv CHUNKMILL_NODE", "--split-size", "2", "--reducers", "0", "--replicas", "1"];
    wait_until("the node takes tasks", || {
        cluster.mapreduce(probe).args(["--input", "/in", "--output", "/probe", "--overwrite"]).succeeds();
        String::from_utf8_lossy(&cluster.cat("/probe/part-*")).contains("node-2")
    });
    assert!(fs::write(format!("{inside}/filler"), vec![1; 16 << 20]).is_err());

    let report = puppet.expect_exact_result(puppet.start("--reducers 2 --replicas 1"));
    assert!(report["attempts"]["failed"].as_u64() > Some(0) && node.is_running(), "{report}");
    cluster.kill("node-1");
    puppet.start("--overwrite").wait().expect(1, "No space left").expect(1, "The trash holds");
}

#[test]
fn an_output_that_fits_nowhere_fails_the_job_and_tells_of_the_trash() {
    let cluster = Cluster::start("--nodes 1 --capacity 1MiB --set replicas=1");
    cluster.put("/in", "x\n");
    cluster.put("/old", vec![0; 512 << 10]);
    cluster.dfs(["rm", "/old"]).succeeds();
    let run =
        cluster.mapreduce(["run", "--mapper", "seq 130000", "--reducers", "0", "--input", "/in", "--output", "/out"]);
    run.fails("trash").expect(1, "512");
    assert!(!cluster.exists("/out"));
}
