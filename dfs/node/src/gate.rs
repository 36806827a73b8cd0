//! What a node knows for judging tickets: its key and the master's time, both from the latest heartbeat.

use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::ticket::TicketChecker;
use tokio::sync::watch;

/// A node that has just started hears from a leader within this time, if there is one.
const KEY_WAIT: Duration = Duration::from_millis(1500);

pub(super) const NO_KEY: &str = "it has not heard from a master since it started";

/// Clones share it.
#[derive(Clone, Default)]
pub(super) struct NodeTicketKey(watch::Sender<Option<(TicketChecker, Instant)>>);

impl NodeTicketKey {
    pub fn learn(&self, checker: TicketChecker) {
        self.0.send_replace(Some((checker, Instant::now())));
    }

    /// Time goes on while no master answers, so tickets expire then too.
    pub async fn checker(&self) -> Option<TicketChecker> {
        let mut known = self.0.subscribe();
        let (checker, learned) =
            (*tokio::time::timeout(KEY_WAIT, known.wait_for(Option::is_some)).await.ok()?.ok()?)?;
        Some(TicketChecker { now: checker.now + learned.elapsed(), ..checker })
    }
}
