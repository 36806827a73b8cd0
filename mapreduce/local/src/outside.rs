//! S3 as a local job uses it: from this process, with the user's own credentials.

use std::sync::{Arc, OnceLock, Weak};

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_master::outside::OutsideListing;
use chunkmill_mapreduce_protocol::outside::{
    Access, OutsideError, OutsideRequest, OutsideResponse, OutsideStorage, StorageRequest, StorageResponse,
};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_worker::Worker;
use chunkmill_outside::{Connector, Storage};
use tokio::runtime::Handle;

pub struct DirectStorage {
    pub storage: Storage,
    /// The job's worker, once it has one.
    pub worker: OnceLock<Weak<Worker>>,
    runtime: Handle,
}

impl OutsideStorage for DirectStorage {
    fn ask(&self, request: StorageRequest) -> Result<StorageResponse, OutsideError> {
        self.runtime.block_on(self.storage.answer(request))
    }

    fn stop_attempts(&self, _: JobId) {
        if let Some(worker) = self.worker.get().and_then(Weak::upgrade) {
            self.runtime.block_on(worker.stop_attempts());
        }
    }
}

/// What one submission has listed. Clones share it.
#[derive(Clone)]
pub struct LocalSession {
    pub(crate) direct: Arc<DirectStorage>,
    pub(crate) listing: Arc<OutsideListing>,
}

impl LocalSession {
    pub fn new(access: Access) -> Self {
        let storage = Connector::default().open(access);
        let direct = Arc::new(DirectStorage { storage, worker: OnceLock::new(), runtime: Handle::current() });
        Self { listing: Arc::new(OutsideListing::new(direct.clone())), direct }
    }

    pub async fn answer(&self, request: OutsideRequest) -> Result<OutsideResponse, OutsideError> {
        let listing = self.listing.clone();
        blocking(move || listing.answer(request)).await
    }
}
