//! Memory for pieces: aligned so that it can go to a disk directly, and reused so that it is faulted in once.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, Weak};

use bytes::Bytes;
use chunkmill_common::durable::DIRECT_ALIGNMENT;
use chunkmill_common::task::lock;

use super::PIECE_BYTES;

/// Anything shorter gets an allocation of its own size, so that a small file does not pin a whole piece's memory.
const POOLED_FROM_BYTES: usize = PIECE_BYTES / 4;
/// A writer frees a chunk's pieces all at once, and wants as many again.
const MAX_SPARES: usize = 80;

type BufferPool = Mutex<Vec<Vec<u8>>>;

/// The pool lives only as long as some buffer is in use, so an idle process holds no spare buffers.
static SPARES: Mutex<Weak<BufferPool>> = Mutex::new(Weak::new());

/// Bytes to be overwritten, at most a piece long.
pub struct PieceBuffer {
    memory: Vec<u8>,
    start: usize,
    length: usize,
    spares: Option<Arc<BufferPool>>,
}

impl PieceBuffer {
    pub fn new(length: usize) -> Self {
        assert!(length <= PIECE_BYTES);
        if length < POOLED_FROM_BYTES {
            return Self { memory: vec![0; length], start: 0, length, spares: None };
        }
        let spares = {
            let mut shared = lock(&SPARES);
            let spares = shared.upgrade().unwrap_or_default();
            *shared = Arc::downgrade(&spares);
            spares
        };
        let spare = lock(&spares).pop();
        let memory = spare.unwrap_or_else(|| vec![0; PIECE_BYTES + DIRECT_ALIGNMENT]);
        Self { start: memory.as_ptr().addr().wrapping_neg() % DIRECT_ALIGNMENT, memory, length, spares: Some(spares) }
    }

    /// Its first `length` bytes. The memory is reused once they have all been dropped.
    pub fn freeze(self, length: usize) -> Bytes {
        Bytes::from_owner(self).slice(..length)
    }
}

impl Deref for PieceBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.memory[self.start..][..self.length]
    }
}

impl DerefMut for PieceBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.start..][..self.length]
    }
}

impl AsRef<[u8]> for PieceBuffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Drop for PieceBuffer {
    fn drop(&mut self) {
        if let Some(mut spares) = self.spares.as_deref().map(lock)
            && spares.len() < MAX_SPARES
        {
            spares.push(std::mem::take(&mut self.memory));
        }
    }
}
