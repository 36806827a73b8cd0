//! A replica that is being written. It lies under `incoming/` until it is sealed.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use chunkmill_dfs_protocol::transfer::ChunkPiece;
use chunkmill_dfs_state::ChunkId;

use super::ReplicaStore;
use crate::disk::data_disk::DataDisk;
use crate::disk::replica_file::{Caching, ReplicaWriter};

/// A file under `incoming/`, which is removed when this is dropped, unless it has been sealed.
struct IncomingFile {
    store: Arc<ReplicaStore>,
    disk: usize,
    path: PathBuf,
    draft_bytes: u64,
    is_sealed: bool,
}

impl IncomingFile {
    fn disk(&self) -> &DataDisk {
        &self.store.disks[self.disk]
    }

    fn on_disk<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _operation = self.disk().watchdog.begin()?;
        step().map_err(|error| self.disk_error(&error))
    }

    /// Has the disk probed, and names it in the error.
    fn disk_error(&self, error: &io::Error) -> io::Error {
        self.disk().request_probe();
        io::Error::new(error.kind(), format!("{error}, on its disk {}", self.disk().root.display()))
    }
}

impl Drop for IncomingFile {
    fn drop(&mut self) {
        self.store.draft_bytes.fetch_sub(self.draft_bytes, Ordering::Relaxed);
        if self.is_sealed {
            return;
        }
        let (store, disk, path) = (self.store.clone(), self.disk, std::mem::take(&mut self.path));
        let discard = move || store.discard(disk, &[path]);
        // An abandoned write is dropped on the runtime's own thread, which must never wait for a disk.
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(discard)),
            Err(_) => discard(),
        }
    }
}

/// A replica being written. Any error is the end of it.
pub(crate) struct ReplicaBeingWritten {
    writer: ReplicaWriter,
    chunk: ChunkId,
    incoming: IncomingFile,
}

impl ReplicaBeingWritten {
    pub fn new(store: &Arc<ReplicaStore>, disk: usize, chunk: ChunkId, caching: Caching) -> io::Result<Self> {
        let path = store.temporary_path(disk, chunk);
        let incoming = IncomingFile { store: store.clone(), disk, path, draft_bytes: 0, is_sealed: false };
        let file = incoming.on_disk(|| incoming.disk().io.create(&incoming.path))?;
        Ok(Self { writer: ReplicaWriter::new(file, chunk, caching), chunk, incoming })
    }

    pub fn append(self, piece: &ChunkPiece) -> io::Result<Self> {
        let Self { writer, chunk, mut incoming } = self;
        let bytes = u64::from(piece.length());
        incoming.disk().watchdog.begin().map(|_operation| incoming.disk().measure())?;
        let full = |reason: String| Err(io::Error::new(io::ErrorKind::StorageFull, reason));
        if incoming.disk().free_bytes() < bytes {
            return full(format!("its disk {} is full", incoming.disk().root.display()));
        } else if incoming.store.remaining_capacity() < bytes {
            return full(format!("it has reached its capacity of {}", bytesize::ByteSize(incoming.store.capacity)));
        }
        incoming.draft_bytes += bytes;
        incoming.store.draft_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(Self { writer: incoming.on_disk(|| writer.append(piece))?, chunk, incoming })
    }

    /// Returns once the replica and its name will survive a power cut.
    pub fn seal(self) -> io::Result<()> {
        let Self { writer, chunk, mut incoming } = self;
        incoming.on_disk(|| writer.finish().inspect(|()| incoming.disk().measure()))?;
        incoming.store.install(chunk, incoming.disk, &incoming.path).map_err(|error| incoming.disk_error(&error))?;
        incoming.is_sealed = true;
        Ok(())
    }
}
