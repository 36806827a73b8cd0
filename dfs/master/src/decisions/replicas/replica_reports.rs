//! Records the replicas that a node reports, which is how the leader notices one that is missing or corrupt.
//!
//! A node opens each session with a full report, and then reports changes. A replica is lost when it is reported as
//! gone or quarantined, or when a full report ends without it. In the last case its record keeps the epoch of an
//! earlier session, and the rescan that follows the report drops it.

use std::sync::Arc;

use chunkmill_dfs_protocol::{Heartbeat, NodeInfo, ReplicaState};
use chunkmill_dfs_state::{ChunkId, NodeAddress};

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;
use crate::decisions::tables::nodes::LastReply;
use crate::decisions::tables::replica_locations::ReplicaCondition;

impl Leader {
    /// Starts a new series of reports. What the node reported before is dropped unless its full report has it too.
    pub(crate) fn begin_session(&mut self, index: NodeIndex, number: u64, address: NodeAddress, node_info: &NodeInfo) {
        if self.nodes[index].is_up() && self.nodes[index].incarnation != node_info.incarnation {
            self.declare_dead(index);
        }
        let node = &mut self.nodes[index];
        node.address = Arc::new(address);
        (node.incarnation, node.folder) = (node_info.incarnation, node_info.folder);
        node.session = number;
        node.reported = false;
        node.last_reply = LastReply::default();
        node.epoch = node.epoch.wrapping_add(1);
        if node.epoch == 0 {
            // The epoch has wrapped around, so an old record could pass for a new one.
            let held = self.locations.after(None).filter(|(_, replicas)| replicas.iter().any(|of| of.node == index));
            let chunks: Vec<ChunkId> = held.map(|(chunk, _)| chunk).collect();
            chunks.into_iter().for_each(|chunk| self.locations.forget(chunk, index));
            self.rescan.rescan_all();
        }
    }

    pub(crate) fn process_replica_report(&mut self, index: NodeIndex, heartbeat: &Heartbeat) {
        self.record_reported_replicas(index, &heartbeat.replicas);
        if heartbeat.complete && !std::mem::replace(&mut self.nodes[index].reported, true) {
            self.rescan.rescan_node(index);
        }
    }

    fn record_reported_replicas(&mut self, index: NodeIndex, replicas: &[(ChunkId, ReplicaState)]) {
        let (epoch, mut held) = (self.nodes[index].epoch, Vec::with_capacity(replicas.len()));
        for &(chunk, state) in replicas {
            match state {
                ReplicaState::Good => held.push((chunk, ReplicaCondition::Good)),
                ReplicaState::Quarantined => held.push((chunk, ReplicaCondition::Quarantined)),
                ReplicaState::Gone => self.locations.forget(chunk, index),
            }
        }
        self.locations.record_each(index, epoch, &held);
    }
}
