//! Disks that fill up under a job, and what `dfs df` says of them.

use std::fs;
use std::path::PathBuf;

use chunkmill_tests::{Cluster, Running, Sandbox, skip, wait_for, wait_until};

use super::pausing_job::PausingJob;
use crate::target::Gate;

/// Moves a node's folder to a file system of this size. Returns its process, and where that file system shows.
fn move_to_small_disk(cluster: &Cluster, name: &str, mib: u64) -> Option<(Running, PathBuf)> {
    if cluster.sh("mkdir small && unshare --mount mount -t tmpfs none small").outcome().status != Some(0) {
        skip("a small file system of its own needs root");
        return None;
    }
    cluster.kill(name);
    let folder = cluster.member_folder(name);
    // The file `local.toml` keeps it a node of a local cluster, whose tasks see the test's files.
    let moved = format!(
        "cp -a {} small/node && touch small/local.toml && exec chunkmill node --dir small/node",
        folder.display()
    );
    let node = cluster.sh(&format!("exec unshare --mount sh -c 'mount -t tmpfs -o size={mib}m none small && {moved}'"));
    let node = node.spawn();
    wait_until("the node runs", || node.printed().contains("is serving"));
    // Only a node that has come up and linked is given a task.
    let probe =
        ["run", "--mapper", "printenv CHUNKMILL_NODE", "--split-size", "2", "--reducers", "0", "--replicas", "1"];
    wait_until("the node takes tasks", || {
        cluster.mapreduce(probe).args(["--input", "/in", "--output", "/probe", "--overwrite"]).succeeds();
        String::from_utf8_lossy(&cluster.cat("/probe/part-*")).contains(name)
    });
    let inside = format!("/proc/{}/cwd/small", node.pid());
    Some((node, inside.into()))
}

#[test]
fn a_full_disk_fails_a_job_only_if_it_fits_nowhere() {
    let pausing_job = PausingJob::on("--nodes 2 --set replicas=2 --set dead-after=2s");
    let cluster = &pausing_job.cluster;
    let Some((mut node, disk)) = move_to_small_disk(cluster, "node-2", 16) else { return };
    assert!(fs::write(disk.join("filler"), vec![1; 16 << 20]).is_err());

    let report = pausing_job.expect_exact_result(pausing_job.start("--reducers 2 --replicas 1 --no-backup-tasks"));
    assert!(report["attempts"]["failed"].as_u64() > Some(0) && node.is_running(), "{report}");
    cluster.kill("node-1");
    let failed = pausing_job.start("--overwrite --max-attempts 1").wait().expect(1, "No space left");
    let disk = cluster.path("small/node").display().to_string();
    failed.expect(1, "on node-2").expect(1, &format!("The disk of {disk} is full")).expect(1, "The trash holds");
    cluster
        .dfs(["put", "--replicas", "1", "-", "/x"])
        .stdin("x")
        .fails(&format!("no space is left on node-2 ({disk})"));
}

#[test]
fn a_task_that_writes_without_end_fails_alone_before_the_disk_is_full() {
    let cluster = Cluster::start("--nodes 1 --slots 2 --set replicas=1");
    cluster.put("/in", "x\n");
    let Some((_node, disk)) = move_to_small_disk(&cluster, "node-1", 200) else { return };
    fs::write(disk.join("filler"), vec![1; 168 << 20]).unwrap();
    let run = |mapper: &str, output: &str| {
        let options = ["--input", "/in", "--max-attempts", "1", "--task-memory", "1MiB"];
        cluster.mapreduce(["run", "--mapper", mapper, "--output", output]).args(options)
    };
    let gate = Gate::at(cluster.path("gate"));
    let bystander = run(&format!("head -c 8000000 /dev/zero > held; sh -c {}", gate.command()), "/kept").spawn();
    gate.wait_for(1);

    let more = "head -c 65536 /dev/zero";
    for runaway in [
        format!("while :; do {more} >> file; done"),
        format!("for name in $(seq 99999); do {more} > $name; done"),
        format!("exec 3> unnamed; rm unnamed; setsid -w sh -c 'while :; do {more} >&3; done'"),
        format!("yes {}", "a_record_that_is_spilled".repeat(20)),
    ] {
        let failed = run(&runaway, "/never").fails("on node-1: it was stopped for lack of disk space");
        assert!(failed.stderr.contains("small/node is full") && !failed.stderr.contains("No space left"), "{failed:?}");
    }
    gate.open();
    bystander.wait().expect(0, "");
}

#[test]
fn under_local_too_a_task_that_writes_without_end_fails_even_outside_its_folder() {
    let sandbox = Sandbox::new();
    // Only a file system on a device has its writes counted.
    let mount = "truncate -s 200M image && mkfs.ext4 -qF -m 0 image && mkdir -p disk && mount -o loop image disk";
    let on_disk = |script: &str| sandbox.run("unshare").args(["--mount", "sh", "-ec", &format!("{mount}; {script}")]);
    if on_disk("true").outcome().status != Some(0) {
        return skip("a file system of its own needs root, a loop device and e2fsprogs");
    }
    sandbox.write("in", "x\n");
    let run = "mapreduce run --local --input in --output disk/out --max-attempts 1 --mapper";
    let more = "head -c 65536 /dev/zero";
    for (runaway, complaint) in [
        (format!("while :; do {more} >> file; done"), "stopped for lack of disk space"),
        (format!("for n in $(seq 99999); do {more} > {:?}/$n; done", sandbox.path("disk")), "outside its folder"),
    ] {
        let failed = on_disk(&format!("{run} '{runaway}'")).fails(complaint);
        assert!(failed.stderr.contains("is full") && !failed.stderr.contains("No space left"), "{failed:?}");
    }
    // Less is free than a node's reserve.
    on_disk(&format!("fallocate -l $(($(df -B1 --output=avail disk | tail -1) - 3000000)) disk/filler; {run} cat"))
        .succeeds();
}

#[test]
fn emptying_the_trash_frees_what_the_callers_failed_jobs_have_uploaded() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.sh("chunkmill invite --role user --write / | chunkmill join - --dir user").succeeds();
    cluster.write("table", vec![1; 100_000]);
    cluster.dfs(["put", "-", "/in"]).stdin("x\n").succeeds();
    cluster.sh("mapreduce run --mapper false --file table --max-attempts 1 --input /in --output /out").fails("map-0");
    cluster.sh("dfs --cluster user trash empty").succeeds();
    assert!(cluster.dfs(["df"]).json()["scratch_bytes"].as_u64() >= Some(100_000));

    cluster.dfs(["trash", "empty"]).succeeds();
    assert_eq!(cluster.dfs(["df"]).json()["scratch_bytes"], 0);
    wait_until("only the input is left", || cluster.replica_count() == 1);
    cluster.mapreduce(["replay", "1"]).fails("the trash was emptied");
}

#[test]
fn df_shows_what_jobs_hold() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/in", "x\n");
    let gate = Gate::at(cluster.path("gate"));
    let mapper = format!("head -c 3000000 /dev/urandom > held; sh -c {}", gate.command());
    let job = cluster.mapreduce(["run", "--mapper", &mapper, "--input", "/in", "--output", "/out"]);
    let job = job.spawn();
    let df = || cluster.dfs(["df"]).json();
    let during = wait_for("the task's file shows", || {
        Some(df()).filter(|df| df["nodes"][0]["job_bytes"].as_u64() >= Some(3_000_000))
    });
    let id = cluster.mapreduce(["list"]).json()[0]["job"].clone();
    assert_eq!((&during["scratch"][0]["holder"], &during["scratch"][0]["bytes"]), (&id, &during["scratch_bytes"]));
    assert!(cluster.dfs(["df"]).succeeds().text().contains(id.as_str().unwrap()));

    gate.open();
    job.wait().expect(0, "");
    cluster.mapreduce(["run", "sort", "--input", "/in", "--output", "/sorted", "--incremental"]).succeeds();
    wait_until("only the kept output is left", || {
        let (df, none) = (df(), serde_json::json!([]));
        df["scratch"] == none && df["nodes"][0]["job_bytes"] == 0 && df["nodes"][0]["kept_bytes"].as_u64() > Some(0)
    });
}

#[test]
fn an_output_that_fits_nowhere_fails_the_job_and_tells_of_the_trash() {
    let cluster = Cluster::start("--nodes 1 --capacity 1MiB --set replicas=1");
    cluster.put("/in", "x\n");
    cluster.put("/old", vec![0; 512 << 10]);
    cluster.dfs(["rm", "/old"]).succeeds();
    let run =
        cluster.mapreduce(["run", "--mapper", "seq 130000", "--reducers", "0", "--input", "/in", "--output", "/out"]);
    run.fails("trash").expect(1, "512").expect(1, "no space is left on node-1 (");
    assert!(!cluster.exists("/out"));
}
