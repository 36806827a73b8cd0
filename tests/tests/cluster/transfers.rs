//! What transfers cost and what they leave behind: memory, interruptions, full nodes and the trash.

use std::fs;

use chunkmill_tests::{Cluster, Running, Signal, random_bytes, wait_for, wait_until};

const MEMORY_LIMIT_BYTES: u64 = 400_000_000;

/// Follows the kernel's own high-water mark until the program ends.
fn peak_memory(mut program: Running) -> u64 {
    let mut peak_kib = 0;
    wait_until("the transfer ends", || {
        let status = fs::read_to_string(format!("/proc/{}/status", program.pid())).unwrap_or_default();
        let mark =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak_kib = mark.unwrap_or(peak_kib);
        !program.is_running()
    });
    program.wait().expect(0, "");
    peak_kib * 1024
}

#[test]
fn a_client_needs_less_memory_than_its_file_takes() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1 --set chunk-size=64MiB");
    fs::File::create(cluster.path("big")).unwrap().set_len(MEMORY_LIMIT_BYTES * 3 / 2).unwrap();
    for command in [["put", "big", "/big"], ["get", "/big", "/dev/null"]] {
        let peak = peak_memory(cluster.dfs(command).spawn());
        println!("{command:?} took {peak} bytes");
        assert!((1..MEMORY_LIMIT_BYTES).contains(&peak));
    }
}

#[test]
fn an_interrupted_put_leaves_nothing_and_does_not_block_its_name() {
    let cluster = Cluster::start("");
    cluster.put("/a", "old");
    for signal in [Signal::INT, Signal::KILL] {
        let mut put = cluster.dfs(["put", "-f", "-", "/a"]).spawn();
        put.feed(random_bytes(1, 400_000));
        wait_until("some chunks are stored", || cluster.replica_count() > 6);
        assert_eq!(cluster.cat("/a"), b"old");
        put.signal(signal);
        wait_until("it ends", || !put.is_running());
        if signal == Signal::INT {
            put.wait().expect(1, "interrupted");
            wait_until("its chunks are collected", || cluster.replica_count() == 3);
        }
        assert_eq!(cluster.cat("/a"), b"old");
    }
    cluster.dfs(["put", "-f", "-", "/a"]).stdin("new").succeeds();
    assert_eq!(cluster.cat("/*"), b"new");
}

#[test]
fn an_interrupted_put_of_several_files_leaves_none_of_them() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.write("whole", "sent in full");
    cluster.sh("mkfifo endless").succeeds();
    let mut put = cluster.dfs(["put", "whole", "endless", "/in/"]).spawn();
    wait_until("the first file is stored", || cluster.replica_count() == 1);
    put.signal(Signal::TERM);
    wait_until("it ends", || !put.is_running());
    put.wait().expect(1, "interrupted");
    assert!(!cluster.exists("/in"));
    wait_until("its chunk is collected", || cluster.replica_count() == 0);
}

#[test]
fn space_is_freed_when_the_trash_expires() {
    let cluster = Cluster::start("--set trash-for=500ms");
    cluster.put("/gone", random_bytes(1, 200_000));
    cluster.put("/shared", "one chunk, two names");
    cluster.sh("dfs cp /shared /kept && dfs rm /gone /shared").succeeds();
    wait_until("one chunk is left", || cluster.replica_count() == 3);
    wait_until("df shows it", || {
        let space = cluster.dfs(["df"]).json();
        space["trash_bytes"] == 0 && space["used_bytes"].as_u64() < Some(1000)
    });
    assert_eq!(cluster.cat("/kept"), b"one chunk, two names");
}

#[test]
fn full_nodes_refuse_writes_and_go_on_reading_and_deleting() {
    let cluster = Cluster::start("--nodes 2 --capacity 1MiB --set replicas=2");
    let bytes = random_bytes(1, 700_000);
    cluster.put("/a", &bytes);
    cluster.dfs(["put", "-", "/b"]).stdin(&bytes).fails("cannot write /b");
    assert!(cluster.cat("/*") == bytes);
    cluster.dfs(["rm", "--skip-trash", "/a"]).succeeds();
    wait_for("the master hears of the room", || cluster.dfs(["df"]).json()["used_bytes"].as_u64().filter(|&n| n == 0));
    cluster.put("/b", &bytes);
}
