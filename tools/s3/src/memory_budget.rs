//! Memory that transfers share. A transfer waits in line while too little is free.

use std::sync::Arc;
use std::time::Duration;

use s3s::{S3Result, s3_error};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Less than the minute after which clients give up on an answer.
const WAIT_TIMEOUT: Duration = Duration::from_secs(45);
/// A transfer this small never queues behind large ones. The limit on connections bounds how many there are.
const FREE_BYTES: u64 = 256 << 10;

pub struct BufferBudget {
    free: Arc<Semaphore>,
    total_bytes: u32,
}

impl BufferBudget {
    pub fn new(total_bytes: u32) -> Self {
        Self { free: Arc::new(Semaphore::new(total_bytes as usize)), total_bytes }
    }

    pub async fn take(&self, bytes: u64) -> S3Result<Option<OwnedSemaphorePermit>> {
        if bytes <= FREE_BYTES {
            return Ok(None);
        }
        let share = self.free.clone().acquire_many_owned(bytes.min(self.total_bytes.into()) as u32);
        let share = tokio::time::timeout(WAIT_TIMEOUT, share).await;
        Ok(share.map_err(|_| s3_error!(SlowDown, "the gateway is busy with other transfers; run fewer at once"))?.ok())
    }
}
