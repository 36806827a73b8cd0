//! A bound on the memory that several listings take together.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};

pub struct ListingMemory {
    limit_bytes: usize,
    used_bytes: AtomicUsize,
    /// Drops a listing that nobody is using, and returns whether there was one.
    evict: Box<dyn Fn() -> bool + Send + Sync>,
}

impl ListingMemory {
    pub fn new(limit_bytes: usize, evict: impl Fn() -> bool + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { limit_bytes, used_bytes: 0.into(), evict: Box::new(evict) })
    }
}

/// Some of the memory, which is given back when this is dropped.
pub(super) struct Reservation {
    memory: Arc<ListingMemory>,
    bytes: usize,
}

impl Reservation {
    pub fn new(memory: Arc<ListingMemory>) -> Self {
        Self { memory, bytes: 0 }
    }

    pub fn add(&mut self, objects: &[Object]) -> Result<(), OutsideError> {
        let (ListingMemory { limit_bytes, used_bytes, evict }, bytes) =
            (&*self.memory, objects.iter().map(bytes_of).sum::<usize>());
        let with_these = |used: usize| Some(used + bytes).filter(|total| total <= limit_bytes);
        while used_bytes.try_update(Relaxed, Relaxed, with_these).is_err() {
            if self.bytes + bytes > *limit_bytes || !evict() {
                return Err(OutsideError::Refused(format!(
                    "the listings of the jobs that are being submitted would take more than {} MiB of the leader's \
                     memory, which is the limit; name longer prefixes, or try later",
                    limit_bytes >> 20
                )));
            }
        }
        self.bytes += bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.memory.used_bytes.fetch_sub(self.bytes, Relaxed);
    }
}

/// About what an object takes in a tree whose nodes are half full, with its path as the key too.
fn bytes_of(object: &Object) -> usize {
    let texts = [&object.real_path, &object.flaw, &object.version_id].into_iter().flatten().chain([
        &object.path,
        &object.path,
        &object.version,
    ]);
    2 * size_of::<(String, Object)>() + texts.map(String::len).sum::<usize>()
}
