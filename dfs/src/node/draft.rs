//! Files on their way into or out of the store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::data_disk::DataDisk;
use super::replica::ReplicaWriter;
use super::store::Store;
use crate::ChunkId;
use crate::transfer::Piece;

/// A file under `incoming/`, which is removed if it is still there when this is dropped.
pub(super) struct Scratch {
    store: Arc<Store>,
    disk: usize,
    pub path: PathBuf,
    draft_bytes: u64,
}

impl Scratch {
    pub fn new(store: &Arc<Store>, disk: usize, chunk: ChunkId) -> Self {
        let path = store.disks[disk].incoming.join(format!("{chunk}.{}", store.drafts.fetch_add(1, Ordering::Relaxed)));
        Self { store: store.clone(), disk, path, draft_bytes: 0 }
    }

    fn disk(&self) -> &DataDisk {
        &self.store.disks[self.disk]
    }

    fn doubting<T>(&self, outcome: io::Result<T>) -> io::Result<T> {
        outcome.inspect_err(|_| self.disk().doubt())
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.store.draft_bytes.fetch_sub(self.draft_bytes, Ordering::Relaxed);
        if self.path.exists() {
            // What stays is removed at the next start.
            let _ = self.disk().io.remove(&self.path);
        }
    }
}

/// A replica being written. Any error is the end of it.
pub(super) struct Draft {
    writer: ReplicaWriter,
    chunk: ChunkId,
    scratch: Scratch,
}

impl Draft {
    pub fn new(store: &Arc<Store>, disk: usize, chunk: ChunkId) -> io::Result<Self> {
        let scratch = Scratch::new(store, disk, chunk);
        let file = scratch.doubting(scratch.disk().io.create(&scratch.path))?;
        Ok(Self { writer: ReplicaWriter::new(file, chunk), chunk, scratch })
    }

    pub fn append(mut self, piece: &Piece) -> io::Result<Self> {
        if self.scratch.disk().free_bytes().min(self.scratch.store.allowance()) < u64::from(piece.length()) {
            return Err(io::Error::new(io::ErrorKind::StorageFull, "its disk is full"));
        }
        self.scratch.draft_bytes += u64::from(piece.length());
        self.scratch.store.draft_bytes.fetch_add(piece.length().into(), Ordering::Relaxed);
        Ok(Self { writer: self.scratch.doubting(self.writer.append(piece))?, ..self })
    }

    /// Returns once the replica and its name will survive a power cut.
    pub fn seal(self) -> io::Result<()> {
        let Self { writer, chunk, scratch } = self;
        scratch
            .doubting(writer.finish().and_then(|crcs| scratch.store.install(chunk, scratch.disk, &scratch.path, &crcs)))
    }
}
