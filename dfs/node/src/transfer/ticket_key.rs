//! The key and the master's time with which a node checks tickets. Both come from the latest heartbeat reply.

use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::ticket::TicketChecker;
use tokio::sync::watch;

/// A node that has just started hears from a leader within this time, if there is one.
const KEY_WAIT: Duration = Duration::from_millis(1500);

/// Clones share it.
#[derive(Clone, Default)]
pub(crate) struct NodeTicketKey(watch::Sender<Option<(TicketChecker, Instant)>>);

impl NodeTicketKey {
    pub fn learn(&self, checker: TicketChecker) {
        self.0.send_replace(Some((checker, Instant::now())));
    }

    /// Tickets keep expiring while no master answers, since the master's time is advanced by the local clock.
    pub async fn checker(&self) -> Option<TicketChecker> {
        let mut known = self.0.subscribe();
        let (checker, learned) =
            (*tokio::time::timeout(KEY_WAIT, known.wait_for(Option::is_some)).await.ok()?.ok()?)?;
        Some(TicketChecker { now: checker.now + learned.elapsed(), ..checker })
    }
}
