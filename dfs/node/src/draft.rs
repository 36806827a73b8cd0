//! Files on their way into the store.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use chunkmill_dfs_protocol::transfer::Piece;
use chunkmill_dfs_state::ChunkId;

use crate::data_disk::DataDisk;
use crate::replica::ReplicaWriter;
use crate::store::Store;

/// A file under `incoming/`, which is removed when this is dropped, unless it has been sealed.
struct Scratch {
    store: Arc<Store>,
    disk: usize,
    path: PathBuf,
    draft_bytes: u64,
    is_sealed: bool,
}

impl Scratch {
    fn disk(&self) -> &DataDisk {
        &self.store.disks[self.disk]
    }

    fn on_disk<T>(&self, step: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _operation = self.disk().watchdog.begin()?;
        step().map_err(|error| self.blame(&error))
    }

    /// Has the disk probed, and names it in the error.
    fn blame(&self, error: &io::Error) -> io::Error {
        self.disk().doubt();
        io::Error::new(error.kind(), format!("{error}, on its disk {}", self.disk().root.display()))
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.store.draft_bytes.fetch_sub(self.draft_bytes, Ordering::Relaxed);
        if self.is_sealed {
            return;
        }
        let (store, disk, path) = (self.store.clone(), self.disk, std::mem::take(&mut self.path));
        let discard = move || store.discard(disk, &[path]);
        // A write that is given up ends on the runtime's own thread, which must never wait for a disk.
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) => drop(runtime.spawn_blocking(discard)),
            Err(_) => discard(),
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
        let path = store.temporary_path(disk, chunk);
        let scratch = Scratch { store: store.clone(), disk, path, draft_bytes: 0, is_sealed: false };
        let file = scratch.on_disk(|| scratch.disk().io.create(&scratch.path))?;
        Ok(Self { writer: ReplicaWriter::new(file, chunk), chunk, scratch })
    }

    pub fn append(self, piece: &Piece) -> io::Result<Self> {
        let Self { writer, chunk, mut scratch } = self;
        let bytes = u64::from(piece.length());
        scratch.disk().watchdog.begin().map(|_operation| scratch.disk().measure())?;
        let full = |reason: String| Err(io::Error::new(io::ErrorKind::StorageFull, reason));
        if scratch.disk().free_bytes() < bytes {
            return full(format!("its disk {} is full", scratch.disk().root.display()));
        } else if scratch.store.allowance() < bytes {
            return full(format!("it has reached its capacity of {}", bytesize::ByteSize(scratch.store.capacity)));
        }
        scratch.draft_bytes += bytes;
        scratch.store.draft_bytes.fetch_add(bytes, Ordering::Relaxed);
        Ok(Self { writer: scratch.on_disk(|| writer.append(piece))?, chunk, scratch })
    }

    /// Returns once the replica and its name will survive a power cut.
    pub fn seal(self) -> io::Result<()> {
        let Self { writer, chunk, mut scratch } = self;
        scratch.on_disk(|| writer.finish().inspect(|()| scratch.disk().measure()))?;
        scratch.store.install(chunk, scratch.disk, &scratch.path).map_err(|error| scratch.blame(&error))?;
        scratch.is_sealed = true;
        Ok(())
    }
}
