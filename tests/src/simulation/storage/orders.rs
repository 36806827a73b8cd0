//! The invariants about what a leader may order, given whom it has heard from.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply, Order};
use chunkmill_dfs_state::Fate;

use super::{Checked, TICK_MS, World};

/// What has reached the present leader.
#[derive(Default)]
pub(super) struct Hearing {
    pub elected_ms: u64,
    /// The nodes known at its election whose full report it still lacks.
    pub awaited: BTreeSet<String>,
    pub heard_ms: BTreeMap<usize, u64>,
    /// The last sequence answered, by node and incarnation. A repeat gets orders that were judged the first time.
    pub answered: BTreeMap<(usize, u64), u64>,
}

impl World {
    /// Judges a reply of the present leader as it is given.
    pub(super) fn check_orders(&mut self, node: usize, heartbeat: &Heartbeat, reply: &HeartbeatReply) -> Checked {
        let hearing = &mut self.masters.hearing;
        hearing.heard_ms.insert(node, self.now_ms);
        if heartbeat.complete && heartbeat.session == Some(reply.session) {
            hearing.awaited.remove(&self.nodes[node].name);
        }
        let answered = hearing.answered.entry((node, heartbeat.vitals.incarnation)).or_default();
        if heartbeat.sequence <= *answered {
            return Ok(());
        }
        *answered = heartbeat.sequence;
        let (hearing, namespace) = (&self.masters.hearing, self.masters.log.machine());
        let dead_after_ms = namespace.settings().dead_after.as_millis() as u64;
        let is_early = !hearing.awaited.is_empty() && self.now_ms < hearing.elected_ms + dead_after_ms;
        for order in &reply.orders {
            match *order {
                Order::Verify { .. } => {}
                _ if is_early => return Err(format!("{order:?} was ordered before {:?} reported", hearing.awaited)),
                Order::Copy { .. } => {}
                Order::Delete { .. } if self.oracle.is_restored => {
                    return Err("a deletion was ordered between a restore and its release".to_owned());
                }
                Order::Delete { chunk } => {
                    let Fate::Live { target, .. } = namespace.fate(chunk) else { continue };
                    let vouches = |&(&other, &heard_ms): &(&usize, &u64)| {
                        other != node
                            && self.now_ms <= heard_ms + dead_after_ms + TICK_MS
                            && (self.nodes[other].holds(chunk) || self.oracle.has_lost(other, chunk))
                    };
                    if hearing.heard_ms.iter().filter(vouches).count() < target.into() {
                        return Err(format!("{chunk} is trimmed on the word of a node that has fallen silent"));
                    }
                }
            }
        }

        Ok(())
    }
}
