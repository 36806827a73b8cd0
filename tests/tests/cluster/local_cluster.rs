//! `chunkmill local up`, `local down` and `status`, and how a command finds its cluster.

use std::fs;
use std::net::UdpSocket;

use chunkmill_common::lock::FolderLock;
use chunkmill_tests::{Cluster, Sandbox, Signal, random_bytes, wait_until};
use serde_json::json;

#[test]
fn a_cluster_remembers_its_options_and_grows() {
    let cluster = Cluster::start("--nodes 2 --racks 2 --set trash-for=5m");
    cluster.put("/a", "kept");
    let before = cluster.status();
    cluster.down();
    assert!(!cluster.members().iter().any(|name| cluster.is_running(name)));
    cluster.dfs(["ls"]).fails("chunkmill local up");

    cluster.up();
    let first_node = cluster.pid("node-1");
    cluster.chunkmill(["local", "up", "--nodes", "3", "--set", "replicas=2"]).succeeds();
    assert_eq!(cluster.pid("node-1"), first_node);
    assert_eq!(cluster.cat("/a"), b"kept");

    let status = cluster.status();
    assert_eq!((&status["leader"], &status["masters"]), (&json!("master-1"), &before["masters"]));
    assert_eq!(status["nodes"][1]["address"], before["nodes"][1]["address"]);
    assert_eq!((&status["settings"]["trash-for"], &status["settings"]["replicas"]), (&json!("5m"), &json!("2")));
    for (index, rack) in ["rack-1", "rack-2", "rack-1"].into_iter().enumerate() {
        let node = &status["nodes"][index];
        let expected = json!([format!("node-{}", index + 1), rack, "up"]);
        assert_eq!(json!([node["name"], node["rack"], node["state"]]), expected);
        assert!(node["free_bytes"].as_u64() > Some(0) && node["used_bytes"].is_u64());
    }

    cluster.chunkmill(["local", "up", "--nodes", "2"]).fails("could lose data");
    cluster.chunkmill(["local", "up", "--masters", "3"]).fails("cannot change");
}

#[test]
fn two_clusters_run_side_by_side_and_the_nearest_name_wins() {
    let sandbox = Sandbox::new();
    sandbox.dfs(["ls"]).fails("chunkmill local up");
    sandbox.chunkmill(["local", "up", "--nodes", "1"]).outcome().expect(0, "--set replicas=1");
    let started = sandbox.chunkmill(["local", "up", "--nodes", "1", "--dir", "the other"]).succeeds();
    assert!(started.stderr.contains("export CHUNKMILL_CLUSTER='/"), "{started:?}");
    sandbox.dfs(["mkdir", "/default"]).succeeds();
    sandbox.dfs(["--cluster", "the other", "mkdir", "/other"]).succeeds();

    assert_eq!(sandbox.dfs(["ls"]).succeeds().text(), "/default\n");
    assert_eq!(sandbox.dfs(["ls"]).env("CHUNKMILL_CLUSTER", "the other").succeeds().text(), "/other\n");
    let listing = sandbox.dfs(["ls", "--cluster", "the other"]).env("CHUNKMILL_CLUSTER", "nowhere").succeeds();
    assert_eq!(listing.text(), "/other\n");
    assert!(sandbox.chunkmill(["status"]).succeeds().text().contains("your default local cluster"));

    sandbox.chunkmill(["local", "down"]).succeeds();
    assert!(sandbox.chunkmill(["status", "--cluster", "the other"]).succeeds().text().contains("from --cluster"));
}

#[test]
fn everything_acknowledged_survives_the_killing_of_every_process() {
    let cluster = Cluster::start("");
    for round in 0..3 {
        cluster.put("/new", random_bytes(round, 300_000));
        cluster.dfs(["mv", "/new", &format!("/{round}")]).succeeds();
        cluster.kill_all();
        cluster.up();
    }
    assert_eq!(cluster.ls("/"), ["/0", "/1", "/2"]);
    assert!((0..3).all(|round| cluster.cat(&format!("/{round}")) == random_bytes(round, 300_000)));
    cluster.dfs(["fsck", "--verify"]).succeeds();
}

#[test]
fn a_folder_in_use_is_refused() {
    let cluster = Cluster::start("--nodes 1");
    for (command, name) in [("master", "master-1"), ("node", "node-1")] {
        let pid = cluster.pid(name);
        cluster.chunkmill([command, "--dir"]).args([cluster.member_folder(name)]).fails("in use by another process");
        assert_eq!(cluster.pid(name), pid);
    }
    cluster.chunkmill(["master", "--dir"]).args([cluster.member_folder("node-1")]).fails("not a master");
    let _lock = FolderLock::acquire(cluster.folder()).unwrap();
    cluster.chunkmill(["local", "up"]).fails("in use by another process");
}

#[test]
fn down_spares_a_stranger_with_a_stale_pid_and_stops_a_paused_daemon() {
    let cluster = Cluster::start("--nodes 2");
    let mut stranger = cluster.run("cat").spawn();
    cluster.kill("node-1");
    fs::write(cluster.member_folder("node-1").join("pid"), stranger.pid().to_string()).unwrap();
    cluster.pause("node-2");
    cluster.down();
    assert!(stranger.is_running());
    assert!(!cluster.is_running("node-2") && cluster.log("node-2").contains("stopping"));
    assert!(cluster.chunkmill(["local", "down"]).succeeds().text().contains("was not running"));
}

#[test]
fn a_daemon_in_the_foreground_stops_cleanly_on_sigterm() {
    let cluster = Cluster::start("--nodes 1");
    cluster.down();
    for (command, name) in [("master", "master-1"), ("node", "node-1")] {
        let daemon = cluster.chunkmill([command, "--dir"]).args([cluster.member_folder(name)]).spawn();
        wait_until("it holds its folder", || cluster.is_running(name));
        daemon.signal(Signal::TERM);
        daemon.wait().expect(0, "stopping");
    }
}

#[test]
fn a_node_moves_off_a_taken_port_and_a_master_says_why_it_cannot_start() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/a", "kept");
    let status = cluster.status();
    let address = |group: &str| status[group][0]["address"].as_str().unwrap();
    cluster.down();
    let _node_port = UdpSocket::bind(address("nodes")).unwrap();
    let master_port = UdpSocket::bind(address("masters")).unwrap();
    cluster.chunkmill(["local", "up"]).fails(address("masters"));
    drop(master_port);
    cluster.up();
    assert_eq!(cluster.cat("/a"), b"kept");
}

#[test]
fn wrong_options_make_nothing() {
    let sandbox = Sandbox::new();
    let up = |option, value| sandbox.chunkmill(["local", "up", "--dir", "c", option, value]);
    up("--set", "chunk_size=1MiB").misused("the settings are chunk-size");
    up("--set", "chunk-size=1KiB").misused("from 64KiB");
    up("--masters", "2").misused("1, 3 or 5");
    up("--nodes", "0").misused("--nodes");
    sandbox.chunkmill(["local", "down", "--dir", "c"]).fails("there is no local cluster");
    sandbox.dfs(["ls", "--cluster", "c"]).fails("there is no cluster");
    assert!(!sandbox.path("c").exists());
}
