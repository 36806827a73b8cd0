//! Looking after a running cluster: settings, disks, draining, balancing, and what tasks may ask for.

use std::fs;
use std::path::{Path, PathBuf};

use chunkmill_tests::{Cluster, random_bytes, wait_until};
use serde_json::Value;

fn node(cluster: &Cluster, name: &str) -> Value {
    cluster.status()["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap().clone()
}

/// Restarts node-1 with the sandbox's folders `a` and `b` as its disks.
fn give_two_disks(cluster: &Cluster) -> [PathBuf; 2] {
    let config = cluster.member_folder("node-1").join("daemon.toml");
    let disks = ["a", "b"].map(|disk| cluster.path(disk));
    cluster.kill("node-1");
    let table = format!("[node]\ndisks = {disks:?}");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace("[node]", &table)).unwrap();
    cluster.up();
    disks
}

fn replicas(disk: &Path) -> usize {
    disk.join("chunks").read_dir().unwrap().count()
}

#[test]
fn nodes_are_added_balanced_drained_and_forgotten() {
    let cluster = Cluster::start("--nodes 3");
    let bytes = random_bytes(1, 24 << 16);
    cluster.put("/file", &bytes);
    let counts = || [1, 2, 3, 4].map(|number| cluster.replica_files(&format!("node-{number}")).len());

    cluster.chunkmill(["drain", "node-9"]).fails("there is no node");
    assert!(cluster.chunkmill(["drain", "node-1"]).succeeds().text().contains("too few nodes for 24 chunks"));
    assert_eq!(cluster.state_of("node-1"), "draining");
    cluster.chunkmill(["drain", "node-1", "--cancel"]).succeeds();
    assert_eq!(cluster.state_of("node-1"), "up");

    cluster.chunkmill(["local", "up", "--nodes", "4"]).succeeds();
    cluster.chunkmill(["balance", "--wait"]).succeeds();
    assert!(counts().iter().all(|count| (17..=19).contains(count)), "{:?}", counts());

    cluster.chunkmill(["drain", "node-2", "--wait"]).succeeds();
    assert_eq!(counts(), [24, 0, 24, 24]);
    cluster.kill("master-1");
    cluster.up();
    cluster.put("/more", "x");
    assert_eq!((&cluster.state_of("node-2")[..], counts()), ("drained", [25, 0, 25, 25]));

    cluster.chunkmill(["revoke", "node-2"]).succeeds();
    cluster.up();
    assert_eq!(cluster.status()["nodes"].as_array().unwrap().len(), 3);
    cluster.dfs(["fsck", "--verify"]).succeeds();
    assert!(cluster.cat("/file") == bytes);
}

#[test]
fn a_disk_fails_alone_and_is_replaced() {
    let cluster = Cluster::start("--nodes 2 --set replicas=2");
    let [kept, lost] = give_two_disks(&cluster);
    cluster.put("/file", random_bytes(2, 32 << 16));
    let pid = cluster.pid("node-1");
    assert!(replicas(&kept) > 0 && replicas(&lost) > 0);

    fs::rename(&lost, cluster.path("pulled out")).unwrap();
    fs::create_dir(&lost).unwrap();
    wait_until("the lost replicas are made again", || replicas(&kept) == 32);
    let status = node(&cluster, "node-1");
    assert!(status["state"] == "up" && status["disks"][1]["state"] == "failed", "{status}");
    assert!(cluster.chunkmill(["status"]).succeeds().text().contains("chunkmill use-disk node-1"));
    assert_eq!((lost.read_dir().unwrap().count(), cluster.pid("node-1")), (0, pid));

    cluster.chunkmill(["use-disk", "node-1", "/elsewhere"]).fails("daemon.toml");
    cluster.chunkmill(["use-disk", "node-1"]).args([&lost]).succeeds();
    cluster.put("/more", random_bytes(3, 32 << 16));
    assert!(replicas(&lost) > 0);
    cluster.dfs(["fsck", "--verify"]).succeeds();
}

#[test]
fn settings_change_while_it_runs_and_tasks_get_the_resources_they_ask_for() {
    let cluster = Cluster::start("--nodes 1 --slots 4 --memory 1GiB --set replicas=1");
    cluster.chunkmill(["set", "chunk-size=128KiB", "replicas=0"]).misused("from 1 to 16");
    cluster.chunkmill(["set", "chunk-size=128KiB", "dead-after=3s"]).succeeds();
    cluster.up();
    assert_eq!(cluster.chunkmill(["set"]).json()["chunk-size"], "128KiB");
    cluster.put("/file", random_bytes(4, 256 << 10));
    assert_eq!(cluster.locate("/file").len(), 2);

    // A second task beside the first finds the folder there, and fails.
    cluster.put("/in", "1\n2\n3\n");
    let alone = format!("mkdir {0} && sleep 0.1 && rmdir {0} && cat", cluster.path("busy").display());
    let run = |output: &str, asked: [&str; 2]| {
        let options = ["--input", "/in", "--split-size", "2", "--reducers", "0", "--max-attempts", "1"];
        cluster.mapreduce(["run", "--mapper", &alone, "--output", output]).args(options).args(asked)
    };
    run("/by-cores", ["--cores", "3"]).succeeds();
    run("/by-memory", ["--memory", "600MiB"]).succeeds();
    run("/none", ["--cores", "0"]).misused("at least one core");
    run("/none", ["--memory", "2GiB"])
        .fails("fits on no node that is up: the closest, node-1, has 4 slots and 1.0 GiB");

    let replica = cluster.replica_files("node-1").remove(0);
    fs::write(&replica, "rot").unwrap();
    cluster.chunkmill(["set", "scrub-every=200ms"]).succeeds();
    wait_until("the node scrubs at the new pace", || !replica.exists());
}

#[test]
fn a_copy_of_a_running_node_is_refused_by_name_and_a_moved_one_is_not() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/file", "kept");
    let original = node(&cluster, "node-1")["address"].as_str().unwrap().to_owned();
    let elsewhere = original.replace("127.0.0.1", "127.0.0.2");
    // A file may go while it is being copied.
    cluster.sh("until cp -a ../cluster/node-1 copy; do rm -rf copy; done").succeeds();
    let config = cluster.path("copy/daemon.toml");
    fs::write(&config, fs::read_to_string(&config).unwrap().replace(&original, &elsewhere)).unwrap();
    let start = |options: &[&str]| cluster.chunkmill(["node", "--dir", "copy"]).args(options);

    let refusal = format!("node-1 is already running at {original}");
    start(&[]).outcome().expect(3, &refusal);
    start(&["--detach"]).fails(&refusal);
    assert!(!cluster.log("master-1").contains("fell silent or restarted"));

    cluster.kill("node-1");
    let mut moved = start(&[]).spawn();
    wait_until("the moved node is in use", || node(&cluster, "node-1")["address"] == *elsewhere);
    assert!(cluster.cat("/file") == b"kept" && moved.is_running());
}

#[test]
fn a_disk_that_hangs_is_given_up_and_taken_back_when_it_answers() {
    let cluster = Cluster::start("--nodes 2 --set replicas=2 --set dead-after=3s");
    let [kept, hung] = give_two_disks(&cluster);
    let bytes = random_bytes(2, 32 << 16);
    cluster.put("/file", &bytes);
    let pid = cluster.pid("node-1");

    // Opening a pipe blocks until its other end is opened, as a read of a disk does until the disk answers.
    cluster.sh("cp b/chunkmill-disk label && mkfifo pipe && ln pipe new && mv new b/chunkmill-disk").succeeds();
    wait_until("its replicas are made again", || replicas(&kept) == 32);
    let status = cluster.chunkmill(["status"]).succeeds().text();
    assert!(status.contains(&format!("The disk {} of node-1 has FAILED: it hangs", hung.display())), "{status}");
    cluster.put("/more", "x");
    cluster.dfs(["fsck", "--verify"]).succeeds();

    cluster.sh("cp label new && mv new b/chunkmill-disk && cat label > pipe").succeeds();
    wait_until("the disk is taken back", || node(&cluster, "node-1")["disks"][1]["state"] == "good");
    wait_until("each chunk is on one disk", || replicas(&kept) + replicas(&hung) == 33);
    assert!(cluster.cat("/file") == bytes && cluster.pid("node-1") == pid);
}
