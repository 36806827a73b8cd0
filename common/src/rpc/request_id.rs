//! Request ids, by which a master recognises a retry of a request that it has already carried out.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

pub use chunkmill_state::RequestId;

use crate::task::lock;

/// One client's series of requests.
pub(super) struct ClientSession {
    id: u64,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    issued: u64,
    open: BTreeSet<u64>,
}

impl ClientSession {
    pub fn new() -> Self {
        Self { id: crate::random(), requests: Mutex::default() }
    }

    pub fn begin(&self) -> OpenRequest<'_> {
        let mut requests = lock(&self.requests);
        let sequence = requests.issued;
        requests.issued += 1;
        requests.open.insert(sequence);
        OpenRequest { session: self, sequence, began: Instant::now() }
    }
}

/// A request that may still be tried again.
pub(super) struct OpenRequest<'a> {
    session: &'a ClientSession,
    sequence: u64,
    began: Instant,
}

impl OpenRequest<'_> {
    pub fn id(&self) -> RequestId {
        let oldest_open = lock(&self.session.requests).open.first().copied().unwrap_or(self.sequence);
        let age_ms = self.began.elapsed().as_millis() as u64;
        RequestId { session: self.session.id, sequence: self.sequence, oldest_open, age_ms }
    }
}

impl Drop for OpenRequest<'_> {
    fn drop(&mut self) {
        lock(&self.session.requests).open.remove(&self.sequence);
    }
}
