//! Has a few nodes keep a recent copy of the metadata, from which lost masters can be rebuilt.

mod stream;
mod updater;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_common::task::{OwnedTask, lock};
use chunkmill_dfs_protocol::status::{NodeState, NodeStatus};
use chunkmill_dfs_state::NodeAddress;
use tokio::sync::watch;

use self::updater::CopyUpdater;
use crate::decisions::metadata_copy_placement::{CopyAssignment, CopyCandidate, MetadataCopyState};
use crate::server::metadata_copy_status::TrackedNode;
use crate::server::{ActiveLeader, DfsMachine};

const ASSIGN_EVERY: Duration = Duration::from_millis(250);

impl<M: DfsMachine> ActiveLeader<M> {
    /// Runs until it is dropped.
    pub(crate) async fn keep_metadata_copies(&self) {
        // Give the nodes that already have a copy time to report it.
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

    fn start_updater(&self, node: &NodeAddress, holders: watch::Receiver<Vec<NodeAddress>>) -> OwnedTask<()> {
        let tracked = TrackedNode { assignment: watch::Sender::default(), progress: Arc::default() };
        let (assignment, progress) = (tracked.assignment.subscribe(), tracked.progress.clone());
        lock(&self.metadata_copies().0).insert(node.name.clone(), tracked);
        OwnedTask::spawn(CopyUpdater { leading: self.clone(), node: node.clone(), assignment, holders, progress }.run())
    }

    /// Returns the nodes that have a copy, or soon will.
    fn update_assignments(&self, nodes: &[NodeStatus]) -> Vec<NodeAddress> {
        let (masters, tracked) = (self.log().members(), lock(&self.metadata_copies().0));
        let candidates = Vec::from_iter(nodes.iter().map(|NodeStatus { node, state, .. }| {
            let TrackedNode { assignment, progress } = &tracked[&node.name];
            let assignment = *assignment.borrow();
            let progress = lock(progress);
            CopyCandidate {
                node,
                state: progress.state,
                assignment,
                is_failing: progress.problem.is_some(),
                is_leaving: *state != NodeState::Up,
                is_beside_master: masters.iter().any(|master| master.address.ip() == node.address.ip()),
            }
        }));
        let mut having = Vec::new();
        for (CopyCandidate { node, state, .. }, assignment) in
            candidates.iter().zip(crate::decisions::metadata_copy_placement::assign(&candidates))
        {
            tracked[&node.name].assignment.send_if_modified(|known| std::mem::replace(known, assignment) != assignment);
            if assignment == CopyAssignment::Hold
                || !matches!(state, MetadataCopyState::Unknown | MetadataCopyState::Nothing)
            {
                having.push(NodeAddress::clone(node));
            }
        }
        having
    }
}
