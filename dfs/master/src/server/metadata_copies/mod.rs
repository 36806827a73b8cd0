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

use self::holders::{Candidate, Duty, Found};
use self::tender::Tender;
use super::{Host, Leading};

const ASSIGN_EVERY: Duration = Duration::from_millis(250);

/// What the leader knows of the live nodes' copies, by their names.
#[derive(Default)]
pub(super) struct MetadataCopies(Mutex<BTreeMap<String, Tended>>);

struct Tended {
    duty: watch::Sender<Duty>,
    progress: Arc<Mutex<Progress>>,
}

#[derive(Clone, Default)]
struct Progress {
    found: Found,
    /// With the last time at which it is known to have had every change.
    copy: Option<(CopyPosition, SystemTime)>,
    problem: Option<String>,
}

impl Progress {
    fn stop_feeding(&mut self) {
        if self.found == Found::Current {
            self.found = Found::Superseded;
        }
    }
}

impl MetadataCopies {
    /// Of the nodes that have a copy or are to have one. `latest` is how far the leader's log has come.
    pub fn status(&self, latest: Mark) -> Vec<MetadataCopy> {
        let of_node = |(node, tended): (&String, &Tended)| {
            let Progress { found, copy, problem } = lock(&tended.progress).clone();
            let lag = |(copy, as_of): (CopyPosition, SystemTime)| match copy.mark == latest {
                true => Duration::ZERO,
                false => as_of.elapsed().unwrap_or_default().max(Duration::from_millis(1)),
            };
            let is_newer = found == Found::Newer;
            let is_shown = copy.is_some() || problem.is_some() || *tended.duty.borrow() == Duty::Hold;
            let lag = copy.filter(|_| !is_newer).map(lag);
            is_shown.then(|| MetadataCopy::new(node.clone(), lag, is_newer, problem))
        };
        lock(&self.0).iter().filter_map(of_node).collect()
    }
}

impl<M: Host> Leading<M> {
    /// Runs until it is dropped.
    pub(super) async fn keep_metadata_copies(&self) {
        // The nodes that have a copy get their chance to show it.
        if self.wait_for(|leader, _| leader.has_met_the_nodes(Instant::now()).then_some(())).await.is_err() {
            return;
        }
        let (holders, mut tenders) = (watch::Sender::default(), BTreeMap::new());
        loop {
            let nodes = Vec::from_iter(self.nodes().into_iter().filter(|it| it.live));
            let mut former = std::mem::take(&mut tenders);
            for NodeStatus { node, incarnation, .. } in &nodes {
                let process = (node.name.clone(), *incarnation);
                let tender = former.remove(&process).unwrap_or_else(|| self.tend(node, holders.subscribe()));
                tenders.insert(process, tender);
            }
            for (name, _) in former.into_keys().filter(|(name, _)| nodes.iter().all(|it| it.node.name != *name)) {
                lock(&self.metadata_copies().0).remove(&name);
            }
            let having = self.assign_duties(&nodes);
            holders.send_if_modified(|known| std::mem::replace(known, having) != *known);
            tokio::time::sleep(ASSIGN_EVERY).await;
        }
    }

    fn tend(&self, node: &NodeAddress, holders: watch::Receiver<Vec<NodeAddress>>) -> Task<()> {
        let tended = Tended { duty: watch::Sender::default(), progress: Arc::default() };
        let (duty, progress) = (tended.duty.subscribe(), tended.progress.clone());
        lock(&self.metadata_copies().0).insert(node.name.clone(), tended);
        Task::spawn(Tender { leading: self.clone(), node: node.clone(), duty, holders, progress }.run())
    }

    /// Returns the nodes that have a copy, or soon will.
    fn assign_duties(&self, nodes: &[NodeStatus]) -> Vec<NodeAddress> {
        let (masters, tended) = (self.log().members(), lock(&self.metadata_copies().0));
        let candidates = Vec::from_iter(nodes.iter().map(|NodeStatus { node, state, .. }| {
            let Tended { duty, progress } = &tended[&node.name];
            let duty = *duty.borrow();
            let progress = lock(progress);
            Candidate {
                node,
                found: progress.found,
                duty,
                is_failing: progress.problem.is_some(),
                is_leaving: *state != NodeState::Up,
                is_beside_master: masters.iter().any(|master| master.address.ip() == node.address.ip()),
            }
        }));
        let mut having = Vec::new();
        for (Candidate { node, found, .. }, duty) in candidates.iter().zip(holders::assign(&candidates)) {
            tended[&node.name].duty.send_if_modified(|known| std::mem::replace(known, duty) != duty);
            if duty == Duty::Hold || !matches!(found, Found::Unknown | Found::Nothing) {
                having.push(NodeAddress::clone(node));
            }
        }
        having
    }
}
