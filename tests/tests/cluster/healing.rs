//! Nodes die and replicas rot; reads and writes go on, and the cluster mends itself.

use std::fs;

use chunkmill_tests::{CHUNK_BYTES, Cluster, Damage, random_bytes, wait_until};
use serde_json::json;

#[test]
fn a_dead_node_is_gone_round_replaced_and_trimmed_when_it_returns() {
    let cluster = Cluster::start("--nodes 5 --racks 2 --set dead-after=2s --set repair-after=0s");
    let bytes = random_bytes(1, 12 * CHUNK_BYTES);
    cluster.put("/before", &bytes);
    let victim = cluster.locate("/before")[0].nodes[0].clone();
    cluster.kill(&victim);
    assert!(cluster.cat("/before") == bytes);
    cluster.put("/after", &bytes);

    wait_until("the node is found dead", || cluster.state_of(&victim) == "dead");
    wait_until("every chunk has three other nodes, in both racks", || {
        ["/before", "/after"].into_iter().flat_map(|path| cluster.locate(path)).all(|chunk| {
            let in_rack_2 = chunk.nodes.iter().filter(|node| node.ends_with(['2', '4'])).count();
            chunk.nodes.len() == 3 && !chunk.nodes.contains(&victim) && (1..3).contains(&in_rack_2)
        })
    });
    assert!(cluster.replica_count() > 3 * 24);

    cluster.up();
    wait_until("the surplus is trimmed", || cluster.replica_count() == 3 * 24);
    cluster.wait_until_healthy();
    assert!(cluster.cat("/*") == bytes.repeat(2));
}

#[test]
fn a_write_needs_the_minimum_of_copies_and_gets_the_rest_later() {
    let cluster = Cluster::start("--set dead-after=2s");
    cluster.kill("node-3");
    cluster.put("/two", "copies");
    assert_eq!(cluster.dfs(["fsck", "--json"]).fails("lacking").json()["under_replicated"], 1);
    cluster.kill("node-2");
    cluster.dfs(["put", "-", "/one"]).stdin("copy").fails("2 copies are required");
    assert_eq!(cluster.ls("/"), ["/two"]);
    cluster.up();
    cluster.wait_until_healthy();
}

#[test]
fn a_read_pieces_a_chunk_together_from_damaged_replicas() {
    let cluster = Cluster::start("--set chunk-size=1MiB");
    let bytes = random_bytes(1, 6 * CHUNK_BYTES);
    cluster.put("/a", &bytes);
    let chunk = &cluster.locate("/a")[0];
    for (node, damage) in chunk.nodes.iter().zip([Damage::Rot(20), Damage::Rot(80), Damage::Cut(50)]) {
        damage.inflict(&cluster.replica_file(node, &chunk.chunk)).unwrap();
    }
    assert!(cluster.cat("/a") == bytes);
}

#[test]
fn verification_finds_damage_and_the_cluster_mends_it() {
    let cluster = Cluster::start("");
    cluster.put("/a", random_bytes(1, 3 * CHUNK_BYTES));
    let files = cluster.replica_files("node-2");
    let sound: Vec<_> = files.iter().map(|file| fs::read(file).unwrap()).collect();
    Damage::Rot(50).inflict(&files[0]).unwrap();
    Damage::Cut(50).inflict(&files[1]).unwrap();
    fs::remove_file(&files[2]).unwrap();
    cluster.dfs(["fsck"]).succeeds();
    let report = cluster.dfs(["fsck", "--verify", "--json"]).fails("lacking").json();
    assert_eq!(json!([report["under_replicated"], report["missing"], report["bad_replicas"]]), json!([3, 0, 3]));
    wait_until("all are made again", || files.iter().map(|file| fs::read(file).unwrap_or_default()).eq(sound.clone()));
}

#[test]
fn scrubbing_mends_rot_that_nobody_reads() {
    let cluster = Cluster::start("--set scrub-every=500ms");
    cluster.put("/a", random_bytes(1, 1000));
    let file = &cluster.replica_files("node-1")[0];
    let sound = fs::read(file).unwrap();
    Damage::Rot(50).inflict(file).unwrap();
    wait_until("it is made again", || fs::read(file).is_ok_and(|now| now == sound));
}

#[test]
fn a_lost_chunk_is_named_and_the_rest_stays_readable() {
    let cluster = Cluster::start("");
    let bytes = random_bytes(1, 3 * CHUNK_BYTES);
    cluster.put("/hurt", &bytes);
    cluster.put("/whole", &bytes);
    let lost = &cluster.locate("/hurt")[1];
    lost.nodes.iter().for_each(|node| fs::remove_file(cluster.replica_file(node, &lost.chunk)).unwrap());

    let read = cluster.dfs(["cat", "/hurt"]).fails("bytes 65536 to 131072 of /hurt");
    assert!(read.stdout == bytes[..CHUNK_BYTES]);
    assert!(cluster.dfs(["tail", "-c", "64KiB", "/hurt"]).succeeds().stdout == bytes[2 * CHUNK_BYTES..]);
    assert!(cluster.cat("/whole") == bytes);
    cluster.dfs(["get", "/whole", "/hurt", "."]).fails("/hurt");
    assert_eq!(cluster.sh("ls -A").succeeds().text(), "");
    let report = cluster.dfs(["fsck", "--verify", "--json"]).fails("1 file cannot be read").json();
    assert_eq!(json!([report["missing"], report["damaged_files"]]), json!([1, ["/hurt"]]));
}

#[test]
fn setrep_makes_and_drops_copies() {
    let cluster = Cluster::start("");
    let bytes = random_bytes(1, 4 * CHUNK_BYTES);
    cluster.dfs(["put", "--replicas", "1", "-", "/d/a"]).stdin(&bytes).succeeds();
    assert_eq!(cluster.replica_count(), 4);
    for copies in [3, 2] {
        cluster.dfs(["setrep", &copies.to_string(), "/d"]).succeeds();
        wait_until("the copies are as asked", || cluster.replica_count() == 4 * copies);
    }
    cluster.dfs(["setrep", "4", "/d/a"]).outcome().expect(0, "there will be 3");
    assert!(cluster.cat("/d/a") == bytes);
}

#[test]
fn a_node_that_lost_its_disk_is_filled_again() {
    let cluster = Cluster::start("");
    cluster.put("/a", random_bytes(1, 4 * CHUNK_BYTES));
    cluster.kill("node-1");
    fs::remove_dir_all(cluster.member_folder("node-1")).unwrap();
    cluster.up();
    wait_until("it has every chunk", || cluster.replica_files("node-1").len() == 4);
}

#[test]
fn lowering_the_copies_keeps_the_sound_one() {
    let cluster = Cluster::start("");
    let bytes = random_bytes(1, 6 * CHUNK_BYTES);
    cluster.put("/a", &bytes);
    for (index, chunk) in cluster.locate("/a").iter().enumerate() {
        for node in (1..=3).filter(|node| *node != 1 + index % 3) {
            Damage::Rot(50).inflict(&cluster.replica_file(&format!("node-{node}"), &chunk.chunk)).unwrap();
        }
    }
    cluster.dfs(["setrep", "1", "/a"]).succeeds();
    wait_until("the surplus is trimmed", || cluster.replica_count() == 6);
    assert!(cluster.cat("/a") == bytes);
}
