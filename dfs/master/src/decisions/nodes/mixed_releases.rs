//! Tracks the daemons that run a different release from the leader's. They look dead although their replicas are
//! intact, so while there is one, nothing is re-replicated or deleted.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::status::OtherRelease;
use chunkmill_dfs_state::{DfsState, NodeAddress};

use crate::decisions::{Leader, heartbeat_interval};

/// However short `repair-after` is, a daemon is asked again before its last answer is forgotten.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Releases {
    is_unknown: bool,
    /// By daemon name: its release, and when it last reported that.
    others: BTreeMap<String, (String, Instant)>,
}

impl Releases {
    pub fn may_be_mixed(&self) -> bool {
        self.is_unknown || !self.others.is_empty()
    }
}

impl Leader {
    /// Says whether every daemon has been asked once. Until it has, the releases count as mixed.
    pub(crate) fn set_releases_known(&mut self, are_known: bool) {
        self.releases.is_unknown = !are_known;
    }

    /// The nodes that have missed a heartbeat, or have never sent one.
    pub(crate) fn silent_nodes(&self, now: Instant, dfs: &DfsState) -> Vec<Arc<NodeAddress>> {
        let late = 2 * heartbeat_interval(dfs.settings());
        let silent = self.nodes.iter().filter(|(_, node)| !node.is_up() || now >= node.heard + late);
        silent.map(|(_, node)| node.address.clone()).collect()
    }

    /// Records a daemon's answer: another release, or `None` for the leader's own. Returns whether that is a change.
    pub(crate) fn note_release(&mut self, now: Instant, name: &str, other: Option<String>) -> bool {
        match other {
            Some(release) => self.releases.others.insert(name.to_owned(), (release, now)).is_none(),
            // An upgraded node's replicas are unknown until it has reported them.
            None => self.nodes.find(name).is_none() && self.releases.others.remove(name).is_some(),
        }
    }

    pub fn other_releases(&self) -> Vec<OtherRelease> {
        let others = self.releases.others.iter();
        others.map(|(name, (release, _))| OtherRelease::new(name.clone(), release.clone())).collect()
    }

    /// Forgets the daemons that are back or revoked. One that has been stopped, as for its upgrade, is waited for like
    /// any dead node.
    pub(crate) fn forget_releases(&mut self, now: Instant, dfs: &DfsState) {
        let (nodes, wait) = (&self.nodes, dfs.settings().repair_after.max(REMEMBERED_FOR));
        self.releases.others.retain(|name, (_, seen)| {
            let is_back = nodes.find(name).is_some_and(|node| nodes[node].reported && nodes[node].heard > *seen);
            let is_revoked = dfs.members().get(name).is_some_and(|member| member.revoked);
            !is_back && !is_revoked && now.saturating_duration_since(*seen) < wait
        });
    }
}
