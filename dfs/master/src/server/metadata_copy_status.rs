//! What the leader knows of each live node's copy of the metadata, for choosing holders and for the status.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::MetadataCopyPosition;
use chunkmill_dfs_protocol::status::MetadataCopy;
use chunkmill_dfs_state::LogPosition;
use tokio::sync::watch;

use crate::decisions::metadata_copy_placement::{CopyAssignment, MetadataCopyState};

/// What the leader knows of the live nodes' copies, by their names.
#[derive(Default)]
pub(crate) struct MetadataCopies(pub Mutex<BTreeMap<String, TrackedNode>>);

pub(crate) struct TrackedNode {
    pub assignment: watch::Sender<CopyAssignment>,
    pub progress: Arc<Mutex<CopyUpdateProgress>>,
}

#[derive(Clone, Default)]
pub(crate) struct CopyUpdateProgress {
    pub state: MetadataCopyState,
    /// The copy's position, and the last time at which it is known to have had every change.
    pub copy: Option<(MetadataCopyPosition, SystemTime)>,
    pub problem: Option<String>,
}

impl CopyUpdateProgress {
    pub fn stop_feeding(&mut self) {
        if self.state == MetadataCopyState::Current {
            self.state = MetadataCopyState::Superseded;
        }
    }
}

impl MetadataCopies {
    /// The status of the nodes that have a copy or are to have one. `latest` is how far the leader's log has come.
    pub fn status(&self, latest: LogPosition) -> Vec<MetadataCopy> {
        let of_node = |(node, tracked): (&String, &TrackedNode)| {
            let CopyUpdateProgress { state, copy, problem } = lock(&tracked.progress).clone();
            let lag = |(copy, as_of): (MetadataCopyPosition, SystemTime)| match copy.mark == latest {
                true => Duration::ZERO,
                false => as_of.elapsed().unwrap_or_default().max(Duration::from_millis(1)),
            };
            let is_newer = state == MetadataCopyState::Newer;
            let is_shown = copy.is_some() || problem.is_some() || *tracked.assignment.borrow() == CopyAssignment::Hold;
            let lag = copy.filter(|_| !is_newer).map(lag);
            is_shown.then(|| MetadataCopy::new(node.clone(), lag, is_newer, problem))
        };
        lock(&self.0).iter().filter_map(of_node).collect()
    }
}
