//! The ids by which a master knows a request that it has already carried out.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::lock;

/// Names one request across all its retries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId {
    /// Chosen at random by each client.
    pub(crate) session: u64,
    pub(crate) sequence: u64,
    /// The client waits for no request before this one, so their answers can be forgotten.
    pub(crate) oldest_open: u64,
    /// The time since the first try. Unlike a date, it does not need the client's clock to be right.
    pub(crate) age_ms: u64,
}

impl RequestId {
    /// An id made by hand, which lets none of the session's answers be forgotten early.
    pub fn new(session: u64, sequence: u64) -> Self {
        Self { session, sequence, oldest_open: 0, age_ms: 0 }
    }
}

/// One client's series of requests.
pub(super) struct Session {
    id: u64,
    requests: Mutex<Requests>,
}

#[derive(Default)]
struct Requests {
    issued: u64,
    open: BTreeSet<u64>,
}

impl Session {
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
    session: &'a Session,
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
