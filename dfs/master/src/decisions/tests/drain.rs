//! Nodes that are drained, put back and forgotten.

use chunkmill_common::identity::{Identity, Role};
use chunkmill_dfs_protocol::DrainBlocker;
use chunkmill_dfs_protocol::status::NodeState::{self, Dead, Drained, Draining, Up};
use chunkmill_dfs_state::AdminOperation;
use chunkmill_state::Time;

use super::*;
use crate::decisions::DrainScan;

impl Scenario {
    fn drain(&mut self, node: usize) {
        self.apply(DfsCommand::Operate(AdminOperation::Drain(name(node))));
    }

    fn state_of(&self, node: usize) -> Option<NodeState> {
        self.leader.nodes().into_iter().find(|status| status.node.name == name(node)).map(|status| status.state)
    }

    fn blockers(&self, node: usize) -> Vec<(DrainBlocker, u64)> {
        let progress = self.leader.scan_drain(
            self.log.machine().namespace(),
            &name(node),
            self.jobs_run,
            &mut DrainScan::default(),
        );
        progress.expect("one step is enough").blockers
    }
}

#[test]
fn a_drain_keeps_copies_and_racks_and_outlasts_its_leader() {
    let mut cluster = Scenario::with_racks("aaabb");
    let chunks: Vec<ChunkId> = (0..40).map(|file| cluster.put(&format!("/{file}"), &[file % 2, 2, 3])).collect();
    cluster.pass(SECOND);
    cluster.drain(3);
    cluster.pass_guarding(SECOND, &chunks);
    cluster.elect();
    cluster.pass_guarding(SECOND, &chunks);
    assert_eq!(cluster.state_of(3), Some(Draining));
    assert!((0..20).all(|_| !cluster.allocate(Some(3), &[]).unwrap().unwrap().contains(&3)));
    cluster.pass_guarding(15 * SECOND, &chunks);
    assert_eq!((cluster.state_of(3), cluster.nodes[3].good.len(), cluster.nodes[4].good.len()), (Some(Drained), 0, 40));

    cluster.nodes[3].is_running = false;
    cluster.elect();
    cluster.pass(15 * SECOND);
    assert_eq!(cluster.state_of(3), Some(Drained));
}

#[test]
fn a_leaving_replica_stays_if_all_others_turn_out_rotten() {
    let mut cluster = Scenario::with_racks("aaaa");
    let chunk = cluster.put("/file", &[0, 1, 2, 3]);
    cluster.nodes[1..].iter_mut().for_each(|node| node.rotten.extend([chunk]));
    cluster.copies_hang = true;
    cluster.drain(0);
    cluster.pass(10 * SECOND);
    assert!(cluster.nodes[0].good.contains(&chunk) && cluster.state_of(0) == Some(Draining));
}

#[test]
fn a_drain_names_what_blocks_it_and_can_be_cancelled() {
    let mut cluster = Scenario::with_racks("aaaa");
    cluster.put("/file", &[0, 1, 2]);
    let (_, commit) = cluster.write("/open", &[0, 1, 2]);
    cluster.nodes[3].node_info.free_bytes = 0;
    cluster.jobs_run = true;
    cluster.drain(0);
    cluster.pass(2 * SECOND);
    assert_eq!(
        cluster.blockers(0),
        [(DrainBlocker::NoSpace, 1), (DrainBlocker::OpenWrite, 1), (DrainBlocker::Jobs, 0)]
    );
    assert!(cluster.nodes[0].reporter.is_closed());

    cluster.apply(DfsCommand::Commit(commit));
    cluster.jobs_run = false;
    cluster.drain(3);
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.blockers(0), [(DrainBlocker::TooFewNodes { copies: 3, nodes: 2 }, 2)]);

    cluster.apply(DfsCommand::Operate(AdminOperation::Undrain(name(0))));
    cluster.pass(2 * SECOND);
    assert_eq!((cluster.state_of(0), cluster.deletions()), (Some(Up), vec![]));
    assert!(cluster.allocate(Some(0), &[]).unwrap().unwrap().contains(&0));
}

#[test]
fn an_empty_node_is_drained_only_once_jobs_let_go_of_it() {
    let mut cluster = Scenario::with_racks("aa");
    cluster.jobs_run = true;
    cluster.drain(0);
    cluster.pass(5 * SECOND);
    assert_eq!(cluster.state_of(0), Some(Draining));
    cluster.leader.set_unused_by_jobs([name(0)].into());
    cluster.pass(SECOND);
    assert_eq!(cluster.state_of(0), Some(Drained));
}

#[test]
fn a_dead_node_is_drained_by_repair_unless_it_has_the_only_copy() {
    for (holders, state) in [(&[0, 1, 2][..], Drained), (&[0], Dead)] {
        let mut cluster = Scenario::with_racks("aaaa");
        let chunk = cluster.put("/file", holders);
        cluster.nodes[0].is_running = false;
        cluster.pass(15 * SECOND);
        cluster.drain(0);
        cluster.pass(5 * SECOND);
        assert_eq!(cluster.state_of(0), Some(state));
        match state {
            Drained => assert_eq!(cluster.holders(chunk), [1, 2, 3]),
            _ => assert_eq!(cluster.blockers(0), [(DrainBlocker::Down, 1)]),
        }
    }
}

#[test]
fn a_revoked_node_is_replaced_at_once_and_no_later_leader_waits_for_it() {
    let mut cluster = Scenario::with_racks("aaaa");
    let chunk = cluster.put("/file", &[0, 1, 2]);
    cluster.pass(SECOND);
    cluster.apply(DfsCommand::RegisterMember(Identity { name: name(0), role: Role::Node }));
    cluster.change(Change::Revoke(name(0)));
    cluster.nodes[0].is_running = false;
    cluster.pass(2 * SECOND);
    assert_eq!((cluster.state_of(0), cluster.holders(chunk)), (None, vec![1, 2, 3]));
    cluster.elect();
    cluster.pass(2 * SECOND);
    assert!(cluster.leader.locations_complete());
}

#[test]
fn settings_change_all_or_none_and_a_lower_dead_after_declares_no_node_dead() {
    let mut cluster = Scenario::with_racks("aa");
    let set = |pairs: &[(&str, &str)]| {
        DfsCommand::Operate(AdminOperation::Set(pairs.iter().map(|&(key, value)| (key.into(), value.into())).collect()))
    };
    let before = *cluster.log.machine().settings();
    assert!(cluster.log.apply(Time::at(0), 0, None, set(&[("replicas", "1"), ("chunk-size", "1")])).unwrap().is_err());
    assert_eq!(*cluster.log.machine().settings(), before);

    cluster.apply(set(&[("dead-after", "100ms")]));
    cluster.now += Duration::from_millis(150);
    cluster.tick();
    assert_eq!((cluster.state_of(0), cluster.ask(1).settings.dead_after), (Some(Up), Duration::from_millis(100)));
}

#[test]
fn a_drain_counts_replicas_that_were_written_and_are_not_yet_reported() {
    let mut cluster = Scenario::with_racks("aaa");
    cluster.put("/reported", &[0, 1, 2]);
    cluster.pass(SECOND);
    cluster.put("/just-written", &[0, 1, 2]);
    cluster.drain(0);
    cluster.tick();
    assert_eq!(cluster.blockers(0), [(DrainBlocker::TooFewNodes { copies: 3, nodes: 2 }, 2)]);
}

#[test]
fn a_node_whose_drain_is_cancelled_gets_replicas_only_once_it_is_known_to_take_them() {
    let mut cluster = Scenario::with_racks("aaaa");
    cluster.drain(0);
    // The node closes, and its next heartbeat would be the first to say so.
    cluster.beat(0);
    cluster.apply(DfsCommand::Operate(AdminOperation::Undrain(name(0))));
    cluster.tick();
    for _ in 0..2 {
        assert!(cluster.leader.is_reopening(&name(0)));
        assert!(!cluster.allocate(Some(0), &[]).unwrap().unwrap().contains(&0));
        cluster.beat(0);
    }
    assert!(!cluster.leader.is_reopening(&name(0)) && !cluster.nodes[0].reporter.is_closed());
}

#[test]
fn a_revoked_node_is_neither_listed_nor_written_to_even_before_the_next_tick() {
    let mut cluster = Scenario::with_racks("aaaa");
    cluster.apply(DfsCommand::RegisterMember(Identity { name: name(0), role: Role::Node }));
    cluster.change(Change::Revoke(name(0)));
    cluster.leader.catch_up(cluster.log.machine());
    assert_eq!(cluster.state_of(0), None);
    assert!(!cluster.allocate(Some(0), &[]).unwrap().unwrap().contains(&0));
}
