//! The invariants about the commands that a leader may send, given whom it has heard from.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply, NodeCommand};
use chunkmill_dfs_state::ChunkState;

use super::{Checked, TICK_MS, World};

/// What the present leader has heard from the nodes.
#[derive(Default)]
pub(super) struct HeardNodes {
    pub elected_ms: u64,
    /// The nodes known at its election whose full report it still lacks.
    pub awaited: BTreeSet<String>,
    pub heard_ms: BTreeMap<usize, u64>,
    /// The last heartbeat sequence number that was answered, by node and incarnation. A repeated heartbeat gets
    /// commands that were checked the first time.
    pub answered: BTreeMap<(usize, u64), u64>,
}

impl World {
    /// Checks a reply of the present leader as it is given.
    pub(super) fn check_commands(&mut self, node: usize, heartbeat: &Heartbeat, reply: &HeartbeatReply) -> Checked {
        let heard = &mut self.masters.heard;
        heard.heard_ms.insert(node, self.now_ms);
        if heartbeat.complete && heartbeat.session == Some(reply.session) {
            heard.awaited.remove(&self.nodes[node].name);
        }
        let answered = heard.answered.entry((node, heartbeat.node_info.incarnation)).or_default();
        if heartbeat.sequence <= *answered {
            return Ok(());
        }
        *answered = heartbeat.sequence;
        let (heard, dfs) = (&self.masters.heard, self.masters.log.machine());
        let dead_after_ms = dfs.settings().dead_after.as_millis() as u64;
        let is_early = !heard.awaited.is_empty() && self.now_ms < heard.elected_ms + dead_after_ms;
        for command in &reply.commands {
            match *command {
                NodeCommand::Verify { .. } => {}
                _ if is_early => return Err(format!("{command:?} was sent before {:?} reported", heard.awaited)),
                NodeCommand::Copy { .. } => {}
                NodeCommand::Delete { .. } if self.oracle.is_restored => {
                    return Err("a deletion was sent between a restore and its release".to_owned());
                }
                NodeCommand::Delete { chunk } => {
                    let ChunkState::Live { target, .. } = dfs.namespace().chunk_state(chunk) else { continue };
                    let confirms = |&(&other, &heard_ms): &(&usize, &u64)| {
                        other != node
                            && self.now_ms <= heard_ms + dead_after_ms + TICK_MS
                            && (self.nodes[other].holds(chunk) || self.oracle.has_lost(other, chunk))
                    };
                    if heard.heard_ms.iter().filter(confirms).count() < target.into() {
                        return Err(format!("{chunk} is trimmed on the report of a node that has fallen silent"));
                    }
                }
            }
        }

        Ok(())
    }
}
