//! Keeping to one process for each node, when a copy of its folder is started beside the original.
//!
//! The process that the cluster is using stays. A process from another folder is kept waiting, with no effect on
//! anything, until the first one either shows that it still runs or has been silent long enough to have been moved.

use std::time::Instant;

use chunkmill_dfs_protocol::{Admission, Vitals};
use chunkmill_dfs_state::Settings;

use super::nodes::Presence;
use super::{Leader, heartbeat_interval};

/// The heartbeats that a node must have missed before a process from another folder takes its place.
const MISSED_HEARTBEATS: u32 = 5;
/// Those of them that it must have missed while that process waited, in case it was the leader that stood still.
const MISSED_WHILE_WAITING: u32 = 2;
/// One heartbeat may come late from a process that has ended. A second is sent only after the reply to the first.
const PROOF_OF_LIFE: u64 = 2;
/// The most processes that are remembered as waiting for one node's place.
const WAITING_PER_NODE: usize = 8;

/// A process that has asked for the place of a node that may still run.
#[derive(Clone, Copy)]
pub(super) struct Newcomer {
    incarnation: u64,
    since: Instant,
    /// The node's count of heartbeats at that time.
    heartbeats: u64,
}

impl Leader {
    pub(super) fn admit(&mut self, now: Instant, settings: &Settings, name: &str, vitals: &Vitals) -> Admission {
        let Some(index) = self.nodes.find(name) else { return Admission::Admitted };
        let node = &mut self.nodes[index];
        let is_its_place = match node.presence {
            // A folder's lock has one holder, so whoever ran in this folder before has ended.
            Presence::Up => node.folder == vitals.folder,
            // A new leader knows only the address that the last one used.
            Presence::Awaited => node.address.address == vitals.address,
            Presence::Absent | Presence::Lost => true,
        };
        if is_its_place {
            return Admission::Admitted;
        }
        let known = node.newcomers.iter().copied().find(|newcomer| newcomer.incarnation == vitals.incarnation);
        let newcomer = known.unwrap_or_else(|| {
            let newcomer = Newcomer { incarnation: vitals.incarnation, since: now, heartbeats: node.heartbeats };
            node.newcomers.insert(0, newcomer);
            node.newcomers.truncate(WAITING_PER_NODE);
            newcomer
        });
        let interval = heartbeat_interval(settings).max(node.interval);
        if node.heartbeats >= newcomer.heartbeats + PROOF_OF_LIFE {
            Admission::Duplicate { running_at: node.address.address }
        } else if now >= node.heard + MISSED_HEARTBEATS * interval
            && now >= newcomer.since + MISSED_WHILE_WAITING * interval
        {
            Admission::Admitted
        } else {
            Admission::Pending
        }
    }
}
