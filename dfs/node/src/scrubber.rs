//! The scrubber. It re-reads every replica within `scrub-every`, to find corruption that no reader would.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chunkmill_common::task::OwnedTask;
use tokio::time::Instant;

use crate::NodeContext;

pub(crate) async fn run(node: Arc<NodeContext>) {
    let mut settings = node.settings.subscribe();
    loop {
        let period = settings.borrow_and_update().map(|settings| settings.scrub_every);
        let round = async {
            match period {
                Some(period) => round(&node, period).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            () = round => {}
            _ = settings.changed() => {}
        }
    }
}

/// A round takes an eighth of the period, spread evenly over the replicas unchecked for three quarters of it. One that
/// just misses a round is read by the end of the next, and so within the period.
async fn round(node: &Arc<NodeContext>, period: Duration) {
    let (start, length) = (Instant::now(), period / 8);
    let cutoff = SystemTime::now().checked_sub(period / 4 * 3).unwrap_or(SystemTime::UNIX_EPOCH);
    let store = node.store.clone();
    let listing = OwnedTask::blocking(move || store.unchecked_since(cutoff.into()));
    let due = node.store.unless_hung(None, listing).await.unwrap_or_default();
    for (done, &chunk) in due.iter().enumerate() {
        tokio::time::sleep_until(start + length.mul_f64(done as f64 / due.len() as f64)).await;
        node.check(chunk).await;
    }
    tokio::time::sleep_until(start + length).await;
}
