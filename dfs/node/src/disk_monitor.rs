//! The background tasks that inspect a node's disks and notice hangs, and the service behind `chunkmill use-disk`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::UseDiskProtocol;
use tokio::task::JoinSet;

use crate::NodeContext;
use crate::disk::watchdog;
use crate::store::ReplicaStore;

const INSPECT_EVERY: Duration = Duration::from_secs(1);

/// A disk that has had no errors is probed with a write on one inspection in so many.
const PROBE_EVERY: u64 = 60;

/// Each disk is watched apart from the others, so that a slow one delays no news of them.
pub(crate) async fn watch(node: Arc<NodeContext>) {
    let (mut watches, store) = (JoinSet::new(), node.store.clone());
    watches.spawn(async move {
        loop {
            tokio::time::sleep(watchdog::TICK).await;
            node.store.notice_hangs(watchdog::hang_limit(&node.settings.borrow().unwrap_or_default()));
        }
    });
    for index in 0..store.disks.len() {
        let store = store.clone();
        watches.spawn(async move {
            for round in 1.. {
                tokio::time::sleep(INSPECT_EVERY).await;
                let store = store.clone();
                OwnedTask::blocking(move || store.inspect(index, round % PROBE_EVERY == 0)).await;
            }
        });
    }
    watches.spawn(async move {
        loop {
            let own = store.clone();
            if store.unless_hung(None, OwnedTask::blocking(move || own.resolve_duplicate())).await != Some(true) {
                tokio::time::sleep(INSPECT_EVERY).await;
            }
        }
    });
    watches.join_all().await;
}

pub(crate) fn serve(endpoint: &Endpoint, store: Arc<ReplicaStore>) {
    endpoint.serve::<UseDiskProtocol, _>(move |_, path| {
        let store = store.clone();
        OwnedTask::blocking(move || store.use_disk(Path::new(&path)))
    });
}
