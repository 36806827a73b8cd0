//! Having a few nodes keep a recent copy of the metadata, from which lost masters can be made again.

mod holders;
mod stream;
mod tender;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use chunkmill_common::task::{Task, lock};
use chunkmill_dfs_protocol::CopyPosition;
use chunkmill_dfs_protocol::status::{MetadataCopy, NodeState, NodeStatus};
use chunkmill_dfs_state::{Mark, NodeAddress};
use tokio::sync::watch;

use self::holders::{Candidate, CopyAssignment, CopyState};
use self::tender::CopyUpdater;
use super::{ActiveLeader, Host};

const ASSIGN_EVERY: Duration = Duration::from_millis(250);

/// What the leader knows of the live nodes' copies, by their names.
#[derive(Default)]
pub(super) struct MetadataCopies(Mutex<BTreeMap<String, TrackedNode>>);

struct TrackedNode {
    assignment: watch::Sender<CopyAssignment>,
    progress: Arc<Mutex<CopyProgress>>,
}

#[derive(Clone, Default)]
struct CopyProgress {
    state: CopyState,
    /// With the last time at which it is known to have had every change.
    copy: Option<(CopyPosition, SystemTime)>,
    problem: Option<String>,
}

impl CopyProgress {
    fn stop_feeding(&mut self) {
        if self.state == CopyState::Current {
            self.state = CopyState::Superseded;
        }
    }
}

impl MetadataCopies {
    /// Of the nodes that have a copy or are to have one. `latest` is how far the leader's log has come.
    pub fn status(&self, latest: Mark) -> Vec<MetadataCopy> {
        let of_node = |(node, tracked): (&String, &TrackedNode)| {
            let CopyProgress { state, copy, problem } = lock(&tracked.progress).clone();
            let lag = |(copy, as_of): (CopyPosition, SystemTime)| match copy.mark == latest {
                true => Duration::ZERO,
                false => as_of.elapsed().unwrap_or_default().max(Duration::from_millis(1)),
            };
            let is_newer = state == CopyState::Newer;
            let is_shown = copy.is_some() || problem.is_some() || *tracked.assignment.borrow() == CopyAssignment::Hold;
            let lag = copy.filter(|_| !is_newer).map(lag);
            is_shown.then(|| MetadataCopy::new(node.clone(), lag, is_newer, problem))
        };
        lock(&self.0).iter().filter_map(of_node).collect()
    }
}

impl<M: Host> ActiveLeader<M> {
    /// Runs until it is dropped.
    pub(super) async fn keep_metadata_copies(&self) {
        // The nodes that have a copy get their chance to show it.
        if self.wait_for(|leader, _| leader.nodes_had_time_to_connect(Instant::now()).then_some(())).await.is_err() {
            return;
        }
        let (holders, mut updaters) = (watch::Sender::default(), BTreeMap::new());
        loop {
            let nodes = Vec::from_iter(self.nodes().into_iter().filter(|it| it.live));
            let mut former = std::mem::take(&mut updaters);
            for NodeStatus { node, incarnation, .. } in &nodes {
                let process = (node.name.clone(), *incarnation);
                let updater = former.remove(&process).unwrap_or_else(|| self.start_updater(node, holders.subscribe()));
                updaters.insert(process, updater);
            }
            for (name, _) in former.into_keys().filter(|(name, _)| nodes.iter().all(|it| it.node.name != *name)) {
                lock(&self.metadata_copies().0).remove(&name);
            }
            let having = self.update_assignments(&nodes);
            holders.send_if_modified(|known| std::mem::replace(known, having) != *known);
            tokio::time::sleep(ASSIGN_EVERY).await;
        }
    }

    fn start_updater(&self, node: &NodeAddress, holders: watch::Receiver<Vec<NodeAddress>>) -> Task<()> {
        let tracked = TrackedNode { assignment: watch::Sender::default(), progress: Arc::default() };
        let (assignment, progress) = (tracked.assignment.subscribe(), tracked.progress.clone());
        lock(&self.metadata_copies().0).insert(node.name.clone(), tracked);
        Task::spawn(CopyUpdater { leading: self.clone(), node: node.clone(), assignment, holders, progress }.run())
    }

    /// Returns the nodes that have a copy, or soon will.
    fn update_assignments(&self, nodes: &[NodeStatus]) -> Vec<NodeAddress> {
        let (masters, tracked) = (self.log().members(), lock(&self.metadata_copies().0));
        let candidates = Vec::from_iter(nodes.iter().map(|NodeStatus { node, state, .. }| {
            let TrackedNode { assignment, progress } = &tracked[&node.name];
            let assignment = *assignment.borrow();
            let progress = lock(progress);
            Candidate {
                node,
                state: progress.state,
                assignment,
                is_failing: progress.problem.is_some(),
                is_leaving: *state != NodeState::Up,
                is_beside_master: masters.iter().any(|master| master.address.ip() == node.address.ip()),
            }
        }));
        let mut having = Vec::new();
        for (Candidate { node, state, .. }, assignment) in candidates.iter().zip(holders::assign(&candidates)) {
            tracked[&node.name].assignment.send_if_modified(|known| std::mem::replace(known, assignment) != assignment);
            if assignment == CopyAssignment::Hold || !matches!(state, CopyState::Unknown | CopyState::Nothing) {
                having.push(NodeAddress::clone(node));
            }
        }
        having
    }
}
