//! What the readers and writers of one client share.

use std::sync::Arc;

use chunkmill_dfs_protocol::short_circuit::LocalStore;
use chunkmill_dfs_state::NodeAddress;
use tokio::sync::Semaphore;

use crate::Client;
use crate::suspect_nodes::SuspectNodes;
use crate::write::spare_writes::SpareWrites;

/// The memory that a client's writers share, in addition to one chunk each.
const SPARE_MEMORY_BYTES: usize = 128 << 20;

pub(crate) struct DataPath {
    /// The replicas of the node in whose process the client runs.
    pub store: Option<Arc<dyn LocalStore>>,
    pub spare_memory: Arc<Semaphore>,
    pub slow_to_read: SuspectNodes,
    pub failed_to_write: SuspectNodes,
    pub spare_writes: SpareWrites,
}

impl Default for DataPath {
    fn default() -> Self {
        let (slow_to_read, failed_to_write, spare_writes) = Default::default();
        Self {
            store: None,
            spare_memory: Arc::new(Semaphore::new(SPARE_MEMORY_BYTES)),
            slow_to_read,
            failed_to_write,
            spare_writes,
        }
    }
}

impl std::fmt::Debug for DataPath {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("DataPath").finish_non_exhaustive()
    }
}

impl Client {
    /// The store of `node`, if that is the one in this process.
    pub(crate) fn store_of(&self, node: &NodeAddress) -> Option<Arc<dyn LocalStore>> {
        self.data.store.clone().filter(|_| self.near.as_ref().is_some_and(|near| near.name == node.name))
    }
}
