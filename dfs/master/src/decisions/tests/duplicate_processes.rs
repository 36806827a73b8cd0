//! Two processes with one node's name.

use chunkmill_dfs_protocol::NodeAdmission::{self, Admitted, Duplicate, Pending};

use super::*;

/// A process in a copy of the first node's folder, at another address.
struct Copied {
    reporter: ReplicaReporter,
    node_info: NodeInfo,
}

impl Copied {
    fn start(cluster: &Scenario) -> Self {
        let original = &cluster.nodes[0];
        let address = (Ipv4Addr::LOCALHOST, 99).into();
        let node_info = NodeInfo { address, incarnation: 77, folder: 2, ..original.node_info.clone() };
        Self { reporter: ReplicaReporter::new(original.reporter.last_leader(), []), node_info }
    }

    fn beat(&mut self, cluster: &mut Scenario) -> NodeAdmission {
        let reply = cluster.answer(0, &self.reporter.heartbeat(self.node_info.clone(), Vec::new()));
        let admission = reply.admission;
        assert_eq!(self.reporter.receive(reply).is_some(), admission == Admitted);
        admission
    }

    /// What it hears at each of the next steps.
    fn run(&mut self, cluster: &mut Scenario, steps: usize) -> Vec<NodeAdmission> {
        let step = |_| {
            let admission = self.beat(cluster);
            cluster.pass(STEP);
            admission
        };
        (0..steps).map(step).collect()
    }
}

#[test]
fn a_copy_of_a_running_node_is_refused_and_changes_nothing() {
    for has_same_address in [false, true] {
        let mut cluster = Scenario::with_racks("aaa");
        let chunk = cluster.put("/file", &[0, 1, 2]);
        cluster.pass(SECOND);
        cluster.leader.take_events();
        let (mut copy, running_at) = (Copied::start(&cluster), cluster.nodes[0].node_info.address);
        if has_same_address {
            copy.node_info.address = running_at;
        }
        assert_eq!(copy.run(&mut cluster, 3), [Pending, Pending, Duplicate { running_at }]);
        assert_eq!((cluster.leader.take_events(), cluster.leader.holders(chunk).len()), (vec![], 3));
        assert_eq!(cluster.log.machine().nodes().known()[&name(0)].address, running_at);
    }
}

#[test]
fn a_new_leader_keeps_the_original_even_if_it_hears_the_copy_first() {
    let mut cluster = Scenario::with_racks("a");
    cluster.elect();
    let (mut copy, running_at) = (Copied::start(&cluster), cluster.nodes[0].node_info.address);
    assert_eq!(copy.run(&mut cluster, 4), [Pending, Pending, Pending, Duplicate { running_at }]);
}

#[test]
fn a_leader_that_was_paused_keeps_the_original() {
    let mut cluster = Scenario::with_racks("a");
    cluster.now += 4 * SECOND;
    let (mut copy, running_at) = (Copied::start(&cluster), cluster.nodes[0].node_info.address);
    assert_eq!(copy.run(&mut cluster, 3), [Pending, Pending, Duplicate { running_at }]);
}

#[test]
fn a_node_that_restarts_in_its_folder_is_admitted_at_once_at_any_address() {
    let mut cluster = Scenario::with_racks("a");
    cluster.restart(0);
    cluster.nodes[0].node_info.address.set_port(99);
    assert_eq!(cluster.ask(0).admission, Admitted);
}

#[test]
fn a_moved_node_is_admitted_despite_a_late_heartbeat_and_then_it_is_the_one_that_stays() {
    let mut cluster = Scenario::with_racks("a");
    cluster.nodes[0].is_running = false;
    let mut moved = Copied::start(&cluster);
    assert_eq!(moved.beat(&mut cluster), Pending);
    cluster.ask(0);
    assert_eq!(moved.run(&mut cluster, 6), [Pending, Pending, Pending, Pending, Admitted, Admitted]);

    assert_eq!(cluster.ask(0).admission, Pending);
    moved.run(&mut cluster, 2);
    assert_eq!(cluster.ask(0).admission, Duplicate { running_at: moved.node_info.address });
}
