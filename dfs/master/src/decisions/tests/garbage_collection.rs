//! When a replica is deleted, and above all when it is not.

use chunkmill_dfs_protocol::{NodeCommand, ReplicaState};
use chunkmill_dfs_state::{Change, ChunkId, DfsCommand, Removal, WRITE_LEASE};

use super::{SECOND, Scenario, at, name};

fn remove(cluster: &mut Scenario, path: &str, skip_trash: bool) {
    cluster.change(Change::Remove { place: at(path), removal: Removal::default().skip_trash(skip_trash) });
}

#[test]
fn a_removed_file_frees_its_replicas_when_the_trash_expires() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    remove(&mut cluster, "/file", false);
    cluster.pass(29 * SECOND);
    assert_eq!(cluster.holders(chunk), [0, 1, 2]);
    cluster.pass(3 * SECOND);
    assert_eq!(cluster.holders(chunk), []);
}

#[test]
fn the_chunks_of_an_abandoned_write_are_collected_after_its_lease() {
    let mut cluster = Scenario::with_racks("aaa");
    let (chunk, _) = cluster.write("/file", &[0, 1]);
    cluster.pass(WRITE_LEASE - SECOND);
    assert_eq!(cluster.holders(chunk), [0, 1]);
    cluster.pass(3 * SECOND);
    assert_eq!(cluster.holders(chunk), []);
}

#[test]
fn a_master_started_from_an_old_copy_deletes_nothing_until_released() {
    let mut cluster = Scenario::with_racks("aaa");
    let (removed, short) = (cluster.put("/removed", &[0, 1, 2]), cluster.put("/short", &[0, 1, 2]));
    let (open, _) = cluster.write("/open", &[0, 1, 2]);
    let old_copy = cluster.log.clone();
    let later = cluster.put("/later", &[0, 1, 2]);
    for _ in 0..3 {
        cluster.elect();
        cluster.pass(SECOND);
    }
    cluster.log = old_copy;
    cluster.elect();
    remove(&mut cluster, "/removed", true);
    cluster.note(0, short, ReplicaState::Gone);
    cluster.pass(100 * SECOND);
    assert_eq!(cluster.deletions(), []);
    assert_eq!(cluster.holders(short), [0, 1, 2], "its fence is above any that the nodes have seen, and repairs");
    let kept = cluster.leader.kept(cluster.log.machine(), None).chunks;
    assert_eq!(Vec::from_iter(kept.iter().map(|kept| kept.chunk)), [removed, open, later]);

    cluster.change(Change::Release);
    cluster.pass(2 * SECOND);
    assert_eq!((cluster.holders(removed), cluster.holders(later)), (vec![], vec![]));
}

#[test]
fn a_release_that_comes_before_the_leaders_next_tick_still_frees_the_chunks() {
    let mut cluster = Scenario::with_racks("a");
    let foreign = ChunkId::from_u128(u128::MAX - 1);
    cluster.note(0, foreign, ReplicaState::Gone);
    cluster.beat(0);
    assert!(!cluster.log.machine().namespace().in_safe_mode(), "an id that the node lacks does not cause safe mode");
    cluster.note(0, foreign, ReplicaState::Good);
    cluster.beat(0);
    assert!(cluster.log.machine().namespace().in_safe_mode());
    cluster.change(Change::Release);
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.deletions(), [(0, foreign)]);
}

#[test]
fn a_write_is_collected_whole_though_another_history_used_its_serial_number() {
    let mut cluster = Scenario::with_racks("aa");
    let (first, commit) = cluster.write("/file", &[0]);
    let second = commit.write.chunk(1).unwrap();
    cluster.note(0, second, ReplicaState::Good);
    // It sorts between the two, and is never deleted, since its node has stopped.

    cluster.note(1, ChunkId::from_u128(first.to_u128() + (1 << 100)), ReplicaState::Good);
    cluster.pass(2 * SECOND);
    cluster.nodes[1].is_running = false;
    cluster.pass(11 * SECOND);
    cluster.change(Change::Release);
    cluster.pass(2 * SECOND);

    cluster.change(Change::DropHold(commit.write.hold()));
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.deletions(), [(0, first), (0, second)]);
}

#[test]
fn a_master_started_empty_deletes_nothing() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.put("/file", &[0, 1, 2]);
    cluster.log = Default::default();
    cluster.elect();
    cluster.pass(100 * SECOND);
    assert_eq!(cluster.deletions(), []);
    assert!(cluster.log.machine().namespace().in_safe_mode());
}

#[test]
fn an_old_copy_does_not_expire_a_write_before_the_nodes_can_object() {
    let mut cluster = Scenario::with_racks("aaa");
    let (chunk, commit) = cluster.write("/file", &[0, 1, 2]);
    let old_copy = cluster.log.clone();
    cluster.apply(DfsCommand::Commit(commit));
    cluster.pass(2 * WRITE_LEASE);
    cluster.log = old_copy;
    cluster.elect();
    cluster.tick();
    assert_eq!(cluster.log.machine().namespace().chunk_state(chunk), chunkmill_dfs_state::ChunkState::Writing);
}

#[test]
fn a_node_refuses_an_older_leader() {
    let mut cluster = Scenario::with_racks("aa");
    let chunk = cluster.put("/file", &[0, 1]);
    cluster.pass(SECOND);
    let mut old_reply = cluster.ask(0);
    cluster.elect();
    cluster.pass(SECOND);
    old_reply.sequence = cluster.ask(0).sequence;
    old_reply.commands.push(NodeCommand::Delete { chunk });
    assert_eq!(cluster.nodes[0].reporter.receive(old_reply), None);
}

#[test]
fn a_trim_rests_only_on_what_live_nodes_have_told_this_leader() {
    let mut cluster = Scenario::with_racks("aaaa");
    let (chunk, mut commit) = cluster.write("/file", &[0, 1, 2]);
    commit.chunks[0].nodes.push(name(3));
    cluster.pass(SECOND);
    cluster.leader.note_written(cluster.now, &commit);
    cluster.apply(DfsCommand::Commit(commit));
    cluster.pass(10 * SECOND);
    assert_eq!(cluster.deletions(), [], "a writer's word is not enough");

    cluster.nodes[0].is_running = false;
    cluster.pass(11 * SECOND);
    cluster.set_replicas(2);
    cluster.pass(5 * SECOND);
    assert_eq!(cluster.holders(chunk), [1, 2], "nor is an absent node's");
}

fn about_to_trim_node_0() -> (Scenario, ChunkId) {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.nodes[0].node_info.free_bytes /= 2;
    cluster.pass(SECOND);
    cluster.set_replicas(2);
    cluster.tick();
    // One of these is told to re-read its replica, and says that it is whole.
    [1, 2, 1, 2].into_iter().for_each(|node| cluster.beat(node));
    (cluster, chunk)
}

#[test]
fn an_unconfirmed_deletion_is_not_sent_twice_and_a_lost_one_is_undone() {
    let (mut cluster, chunk) = about_to_trim_node_0();
    assert_eq!(cluster.ask(0).commands, [NodeCommand::Delete { chunk }], "the fullest node gives way");
    cluster.nodes[0].is_running = false;
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.deletions(), []);

    cluster.note(1, chunk, ReplicaState::Gone);
    cluster.beat(1);
    cluster.nodes[0].is_running = true;
    cluster.copies_hang = true;
    cluster.pass(2 * SECOND);
    assert_eq!((cluster.holders(chunk), cluster.leader.holders(chunk).len()), (vec![0, 2], 2));
}

#[test]
fn a_trim_is_checked_again_when_its_command_is_sent() {
    let (mut cluster, chunk) = about_to_trim_node_0();
    cluster.note(1, chunk, ReplicaState::Gone);
    cluster.beat(1);
    assert_eq!(cluster.ask(0).commands, []);
}

#[test]
fn a_trim_never_leaves_only_rotten_replicas() {
    for sound in 0..3 {
        let mut cluster = Scenario::with_racks("aaa");
        let chunks = Vec::from_iter((0..100).map(|file| cluster.put(&format!("/{file}"), &[0, 1, 2])));
        for node in (0..3).filter(|node| *node != sound) {
            cluster.nodes[node].rotten.extend(&chunks);
        }
        cluster.set_replicas(1);
        cluster.pass(20 * SECOND);
        assert!(chunks.iter().all(|chunk| cluster.holders(*chunk) == [sound]), "node {sound}");
    }
}

#[test]
fn a_verification_whose_command_or_result_is_lost_does_not_count() {
    let mut cluster = Scenario::with_racks("aa");
    let chunk = cluster.put("/file", &[0, 1]);
    cluster.nodes[0].node_info.free_bytes /= 2;
    cluster.pass(SECOND);
    cluster.set_replicas(1);
    cluster.tick();
    assert_eq!(cluster.ask(1).commands, [NodeCommand::Verify { chunk }]);
    cluster.beat(1);
    cluster.restart(1);
    (0..3).for_each(|_| drop(cluster.ask(1)));
    assert_eq!(cluster.ask(0).commands, [NodeCommand::Verify { chunk }], "the other is asked, and nothing is deleted");
    cluster.pass(5 * SECOND);
    assert_eq!(cluster.holders(chunk).len(), 1);
}

#[test]
fn replicas_that_cannot_be_read_are_the_ones_to_go_and_hold_up_no_others() {
    let mut cluster = Scenario::with_racks("aa");
    cluster.nodes[0].node_info.free_bytes /= 2;
    let chunks = Vec::from_iter((0..200).map(|file| cluster.put(&format!("/{file}"), &[0, 1])));
    let (is_unrecoverable, others) = chunks.split_at(150);
    cluster.nodes[0].unreadable.extend(is_unrecoverable);
    cluster.nodes[1].unreadable.extend(&chunks);
    cluster.set_replicas(1);
    cluster.pass(20 * SECOND);
    assert!(is_unrecoverable.iter().all(|chunk| cluster.holders(*chunk) == [0, 1]));
    assert!(others.iter().all(|chunk| cluster.holders(*chunk) == [0]));
}

#[test]
fn a_trim_keeps_the_only_replica_in_its_rack() {
    let mut cluster = Scenario::with_racks("aaab");
    cluster.nodes[3].node_info.free_bytes /= 2;
    let chunk = cluster.put("/file", &[0, 1, 2, 3]);
    cluster.set_replicas(2);
    cluster.pass(5 * SECOND);
    assert!(matches!(cluster.holders(chunk)[..], [_, 3]));
}

#[test]
fn a_damaged_replica_is_kept_until_enough_good_ones_exist() {
    let mut cluster = Scenario::with_racks("aaaa");
    let (last, chunk) = (cluster.put("/last", &[0]), cluster.put("/file", &[0, 1, 2]));
    cluster.nodes[0].node_info.free_bytes = 0;
    cluster.note(0, last, ReplicaState::Quarantined);
    cluster.note(0, chunk, ReplicaState::Quarantined);
    cluster.copies_hang = true;
    cluster.pass(10 * SECOND);
    assert_eq!(cluster.deletions(), []);
    cluster.copies_hang = false;
    cluster.pass(5 * SECOND);
    assert_eq!((cluster.deletions(), cluster.holders(chunk)), (vec![(0, chunk)], vec![1, 2, 3]));
    let location = cluster.leader.locate(cluster.log.machine(), last).unwrap();
    assert_eq!((location.nodes.len(), location.quarantined.len()), (0, 1));
}

#[test]
fn a_readers_report_of_a_bad_replica_only_has_it_verified() {
    let mut cluster = Scenario::with_racks("aaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.leader.suspect(chunk, &name(1));
    cluster.pass(10 * SECOND);
    assert_eq!(cluster.commands, [(1, NodeCommand::Verify { chunk })]);
}
