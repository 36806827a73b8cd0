//! Admits only one process for each node, in case a copy of its folder is started beside the original.
//!
//! The process that the cluster is using stays. A process from another folder waits, with no effect on anything, until
//! the first one either shows that it still runs, or is silent for so long that the node must have moved.

use std::time::Instant;

use chunkmill_dfs_protocol::{NodeAdmission, NodeInfo};
use chunkmill_dfs_state::Settings;

use crate::decisions::tables::nodes::{NodeLiveness, WaitingProcess};
use crate::decisions::{Leader, heartbeat_interval};

/// The heartbeats that a node must have missed before a process from another folder takes its place.
const MISSED_HEARTBEATS: u32 = 5;
/// How many of those it must have missed while the new process waited, in case it was the leader that was paused.
const MISSED_WHILE_WAITING: u32 = 2;
/// The heartbeats that prove the first process alive. One may arrive late from a process that has ended, but a second
/// is sent only after the reply to the first.
const LIVENESS_HEARTBEATS: u64 = 2;
/// The most processes that are remembered as waiting for one node's place.
const WAITING_PER_NODE: usize = 8;

impl Leader {
    pub(crate) fn admit(
        &mut self,
        now: Instant,
        settings: &Settings,
        name: &str,
        node_info: &NodeInfo,
    ) -> NodeAdmission {
        let Some(index) = self.nodes.find(name) else { return NodeAdmission::Admitted };
        let node = &mut self.nodes[index];
        let is_its_place = match node.liveness {
            // Only one process can lock a folder, so the earlier process in this folder has ended.
            NodeLiveness::Up => node.folder == node_info.folder,
            // A new leader knows only the address that the previous leader logged.
            NodeLiveness::Awaited => node.address.address == node_info.address,
            NodeLiveness::Absent | NodeLiveness::Lost => true,
        };
        if is_its_place {
            return NodeAdmission::Admitted;
        }
        let known = node.waiting_processes.iter().copied().find(|waiting| waiting.incarnation == node_info.incarnation);
        let waiting = known.unwrap_or_else(|| {
            let waiting =
                WaitingProcess { incarnation: node_info.incarnation, since: now, heartbeats: node.heartbeats };
            node.waiting_processes.insert(0, waiting);
            node.waiting_processes.truncate(WAITING_PER_NODE);
            waiting
        });
        let interval = heartbeat_interval(settings).max(node.interval);
        if node.heartbeats >= waiting.heartbeats + LIVENESS_HEARTBEATS {
            NodeAdmission::Duplicate { running_at: node.address.address }
        } else if now >= node.heard + MISSED_HEARTBEATS * interval
            && now >= waiting.since + MISSED_WHILE_WAITING * interval
        {
            NodeAdmission::Admitted
        } else {
            NodeAdmission::Pending
        }
    }
}
