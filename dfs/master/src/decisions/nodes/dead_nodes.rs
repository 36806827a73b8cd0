//! Where the leader notices that a node has died, and so that its replicas are lost.
//!
//! A node that is silent for `dead-after` is declared dead, and its replicas are no longer read. After `repair-after`
//! it is declared lost, and they no longer count at all. Both steps have the node's chunks checked again.

use std::time::{Duration, Instant};

use chunkmill_dfs_state::Settings;

use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::NodeLiveness;
use crate::decisions::tables::verification_queue::VerificationQueue;
use crate::decisions::{Leader, NodeEvent};

/// However short `dead-after` is, a node has this long to stop trying the old leader and find the new one.
const LEADER_SEARCH_TIME: Duration = Duration::from_secs(3);

impl Leader {
    pub(crate) fn detect_dead_nodes(&mut self, now: Instant, settings: &Settings) {
        let gap = now.saturating_duration_since(std::mem::replace(&mut self.last_tick, now));
        for index in self.nodes.indices() {
            let node = &mut self.nodes[index];
            if gap > settings.dead_after / 2 && gap > Duration::from_millis(200) {
                // This process was paused, and the nodes' heartbeats are waiting to be read.
                node.heard = now.min(node.heard + gap);
            }
            let silence = now.saturating_duration_since(node.heard);
            // When the setting is lowered, the node keeps its old heartbeat interval until it hears of the change.
            let dead_after = settings.dead_after.max(3 * node.interval);
            match node.liveness {
                NodeLiveness::Awaited if silence >= dead_after.max(LEADER_SEARCH_TIME) => self.declare_dead(index),
                NodeLiveness::Up if silence >= dead_after => self.declare_dead(index),
                NodeLiveness::Absent if silence >= settings.repair_after => self.declare_lost(index),
                _ => {}
            }
        }
    }

    pub(crate) fn declare_dead(&mut self, index: NodeIndex) {
        let node = &mut self.nodes[index];
        node.liveness = NodeLiveness::Absent;
        node.deletable.clear();
        self.rescan.touched.extend(std::mem::take(&mut node.copies).into_keys());
        node.verifications = VerificationQueue::default();
        let (name, incarnation) = (node.address.name.clone(), node.incarnation);
        self.events.push(NodeEvent::Dead { name, incarnation });
        self.repairs.forget_copies_to(index);
        self.rescan.rescan_node(index);
    }

    pub(crate) fn declare_lost(&mut self, index: NodeIndex) {
        self.nodes[index].liveness = NodeLiveness::Lost;
        // Its replicas are forgotten, so if it returns it must report them in a new session.
        self.last_session += 1;
        self.nodes[index].session = self.last_session;
        self.rescan.rescan_node(index);
    }
}
