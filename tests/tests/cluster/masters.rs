//! Masters die, lose their disks and go back to backups.

use std::fs;
use std::time::Instant;

use chunkmill_tests::{Cluster, random_bytes, wait_until};

#[test]
fn writes_in_flight_outlive_the_leader() {
    let cluster = Cluster::start("--masters 3");
    let bytes = random_bytes(1, 600_000);
    let (start, end) = bytes.split_at(300_000);
    for path in ["/1", "/2"] {
        let stored = cluster.replica_count();
        let mut put = cluster.dfs(["put", "-", path]).spawn();
        put.feed(start);
        wait_until("some chunks are stored", || cluster.replica_count() > stored);
        let leader = cluster.leader();
        cluster.kill(&leader);
        let killed = Instant::now();
        put.feed(end);
        put.wait().expect(0, "");
        println!("the write ended {:?} after the leader was killed", killed.elapsed());
        assert_ne!(cluster.leader(), leader);
        assert!(cluster.cat(path) == bytes);
        cluster.up();
    }
    cluster.wait_until_healthy();
}

#[test]
fn a_job_is_taken_by_a_leader_that_the_nodes_have_yet_to_find() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    cluster.put("/a", "word");
    cluster.kill(&cluster.leader());
    cluster.mapreduce(["run", "wordcount", "--input", "/a", "--output", "/counts"]).succeeds();
    assert_eq!(cluster.cat("/counts/*"), b"word\t1\n");
}

#[test]
fn one_master_that_cannot_start_does_not_keep_the_cluster_down() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    cluster.put("/a", "kept");
    cluster.down();
    fs::write(cluster.member_folder("master-1").join("raft/snapshot"), "damaged").unwrap();
    cluster.chunkmill(["local", "up"]).fails("master-1: the metadata in");
    assert_eq!(cluster.cat("/a"), b"kept");
}

#[test]
fn a_write_waits_for_a_single_master_to_restart() {
    let cluster = Cluster::start("");
    let bytes = random_bytes(1, 300_000);
    let mut put = cluster.dfs(["put", "-", "/a"]).spawn();
    put.feed(&bytes);
    wait_until("some chunks are stored", || cluster.replica_count() > 0);
    cluster.kill("master-1");
    std::thread::scope(|scope| {
        scope.spawn(|| put.wait().expect(0, ""));
        cluster.up();
    });
    assert!(cluster.cat("/a") == bytes);
}

#[test]
fn every_master_in_turn_can_lose_its_disk() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    for name in ["master-1", "master-2", "master-3"] {
        let path = format!("/before-{name}");
        cluster.put(&path, name);
        cluster.kill(name);
        fs::remove_dir_all(cluster.member_folder(name)).unwrap();
        cluster.up();
        // Once it shows as up, it has the metadata on its disk, and the next one may go.
        cluster.run("grep").args(["-rq", &path[1..]]).args([cluster.member_folder(name).join("raft")]).succeeds();
    }
    cluster.kill(&cluster.leader());
    assert_eq!(cluster.cat("/*"), b"master-1master-2master-3");
}

#[test]
fn a_single_master_that_lost_its_disk_does_not_start_empty_and_comes_back_from_a_backup() {
    let cluster = Cluster::start("--nodes 2 --set replicas=2");
    cluster.put("/older", "in the backup");
    cluster.chunkmill(["backup", "saved"]).succeeds();
    cluster.put("/newer", "not in it");
    let newer = cluster.locate("/newer").remove(0).chunk;
    cluster.kill_all();
    fs::remove_dir_all(cluster.member_folder("master-1")).unwrap();
    cluster.chunkmill(["local", "up"]).fails("chunkmill restore");

    cluster.chunkmill(["restore", "saved"]).succeeds();
    cluster.up();
    assert_eq!(cluster.cat("/*"), b"in the backup");
    cluster.put("/newest", "after the restore");
    assert!(cluster.chunkmill(["status"]).succeeds().text().contains("chunkmill release"));
    let kept = cluster.chunkmill(["kept"]).json();
    assert_eq!((kept.as_array().unwrap().len(), &kept[0]["chunk"]), (1, &newer.as_str().into()));
    assert_eq!(cluster.replica_count(), 6);

    cluster.chunkmill(["release"]).succeeds();
    wait_until("the newer chunk is deleted", || cluster.replica_count() == 4);
    assert_eq!(cluster.cat("/*"), b"after the restorein the backup");
}

#[test]
fn three_masters_go_back_to_a_backup_and_refuse_a_bad_one() {
    let options = "--nodes 1 --set replicas=1";
    let (cluster, other) = (Cluster::start(&format!("--masters 3 {options}")), Cluster::start(options));
    other.chunkmill(["backup"]).args([cluster.path("foreign")]).succeeds();
    cluster.put("/a", "a");
    cluster.chunkmill(["backup", "saved"]).succeeds();
    cluster.dfs(["mv", "/a", "/b"]).succeeds();
    cluster.down();
    let saved = cluster.read("saved");
    cluster.write("cut", &saved[..saved.len() - 1]);
    cluster.write("empty", "");
    for file in ["foreign", "cut", "empty", "missing"] {
        cluster.chunkmill(["restore", file]).fails(&format!("cannot restore from {file}"));
    }
    cluster.up();
    assert_eq!(cluster.ls("/"), ["/b"]);

    cluster.down();
    cluster.chunkmill(["restore", "saved"]).succeeds();
    cluster.up();
    assert_eq!(cluster.cat("/a"), b"a");
}
