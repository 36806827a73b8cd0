//! Which chains writers are given, and what they are told when there is none.

use chunkmill_dfs_protocol::{Allocation, ReplicaState};
use chunkmill_dfs_state::{Change, Refusal, Removal, Settings};

use super::{CHUNK_BYTES, SECOND, Scenario, at, name};

#[test]
fn a_chain_starts_at_the_writer_and_enters_each_of_two_racks_once() {
    let mut cluster = Scenario::with_racks("aaaaabb");
    for _ in 0..100 {
        let chain = cluster.allocate(Some(2), &[0, 6]).unwrap().unwrap();
        assert!(matches!(chain[..], [2, 1 | 3 | 4, 5]), "{chain:?}");
    }
}

#[test]
fn emptier_nodes_get_more_and_a_full_one_gets_nothing() {
    let mut cluster = Scenario::with_racks("aaaaaaaaaa");
    cluster.nodes[0].node_info.free_bytes = u64::from(CHUNK_BYTES) - 1;
    cluster.nodes[1].node_info.free_bytes /= 4;
    cluster.pass(SECOND);
    let mut placed = [0; 10];
    for _ in 0..500 {
        cluster.allocate(Some(0), &[]).unwrap().unwrap().into_iter().for_each(|node| placed[node] += 1);
    }
    assert!(placed[0] == 0 && placed[1] > 0 && placed[2..].iter().all(|count| *count > 2 * placed[1]), "{placed:?}");
}

#[test]
fn a_write_goes_on_with_two_copies_and_fails_with_one() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.nodes[2].is_running = false;
    cluster.pass(11 * SECOND);
    assert_eq!(cluster.allocate(Some(1), &[]), Some(Ok(vec![1, 0])));
    assert!(matches!(cluster.allocate(None, &[0]), Some(Err(Refusal::TooFewReachable { reachable: 1, .. }))));
    cluster.nodes[1].is_running = false;
    cluster.pass(11 * SECOND);
    let refusal = cluster.allocate(None, &[]).unwrap().unwrap_err().to_string();
    assert!(refusal.starts_with("1 of 3 nodes is up and 2 copies are required"), "{refusal}");
    assert!(refusal.ends_with("see \"chunkmill status\""), "{refusal}");
}

#[test]
fn a_cluster_that_is_too_small_names_the_setting() {
    let mut cluster = Scenario::with_racks("a");
    cluster.pass(11 * SECOND);
    let refusal = cluster.allocate(None, &[]).unwrap().unwrap_err().to_string();
    assert!(refusal.ends_with("add nodes or lower the setting replicas"), "{refusal}");
}

#[test]
fn a_full_cluster_names_its_trash_and_still_deletes() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.change(Change::Remove { place: at("/file"), removal: Removal::default() });
    cluster.nodes.iter_mut().for_each(|node| node.node_info.free_bytes = 0);
    cluster.pass(SECOND);
    let refusal = cluster.allocate(None, &[]).unwrap().unwrap_err().to_string();
    assert!(refusal.contains("the trash holds 1.0 MiB"), "{refusal}");
    cluster.change(Change::EmptyTrash);
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.holders(chunk), []);
}

#[test]
fn a_new_leader_gives_nodes_a_moment_before_it_settles_for_a_short_chain() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.nodes[2].is_running = false;
    cluster.elect();
    for node in [0, 0, 1, 1] {
        cluster.beat(node);
    }
    assert_eq!(cluster.allocate(Some(0), &[]), None);
    cluster.pass(SECOND);
    assert_eq!(cluster.allocate(Some(0), &[]), Some(Ok(vec![0, 1])));
}

#[test]
fn a_short_dead_after_does_not_fail_writes_while_the_nodes_look_for_a_new_leader() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.change(Change::SetSettings(Settings::parse(["dead-after=1s"]).unwrap()));
    cluster.nodes.iter_mut().for_each(|node| node.is_running = false);
    cluster.elect();
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.allocate(None, &[]), None);
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.allocate(None, &[]), Some(Err(Refusal::TooFewNodes { up: 0, known: 3, required: 2 })));
}

#[test]
fn an_old_chunk_of_a_write_needs_the_minimum_of_copies_in_its_nodes_reports() {
    let mut cluster = Scenario::with_racks("aaa");
    let (chunk, mut commit) = cluster.write("/file", &[0, 1]);
    commit.chunks[0].nodes.clear();
    let check = |cluster: &Scenario| cluster.leader.check_copies(cluster.log.machine(), &commit);
    cluster.elect();
    assert_eq!(check(&cluster), None);
    cluster.pass(2 * SECOND);
    assert_eq!(check(&cluster), Some(Ok(())));
    cluster.note(1, chunk, ReplicaState::Gone);
    cluster.pass(SECOND);
    assert_eq!(check(&cluster), Some(Err(Refusal::CopiesLost(at("/file")))));
}

#[test]
fn a_node_that_a_writer_found_full_counts_as_full_whatever_it_last_reported() {
    let mut cluster = Scenario::with_racks("aaa");
    let wanted = Allocation { full: vec![name(0), name(1)], ..Allocation::new(3, CHUNK_BYTES) };
    let refusal = cluster.leader.allocate(cluster.now, cluster.log.machine(), &wanted).unwrap().unwrap_err();
    assert_eq!(
        refusal,
        Refusal::DisksFull { full: vec![name(0), name(1)], with_room: 1, up: 3, required: 2, trash_bytes: 0 }
    );
}
