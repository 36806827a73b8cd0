//! Moves bytes: many files at once within one bound on memory, with no slow disk or pipe on the network's thread.

use std::io::{self, BufRead, Read, Write};

use bytes::{Buf, Bytes};
use chunkmill_dfs::Reader;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, mpsc};

use super::batch::FileBatch;

/// How many requests to the master, or batches of files, are under way at once.
pub const REQUESTS_AT_ONCE: usize = 32;
/// A reader or a writer holds no more than its file, nor than a chunk of the largest size.
const MAX_PER_FILE: u64 = 64 << 20;
/// Two large files at once: the second fills the pause in which the first is synced and committed.
const MAX_IN_ALL: usize = 128 << 20;

/// Does the work for each batch's files, and stops at the first failure.
pub async fn for_each<T>(
    batches: Vec<FileBatch<T>>,
    work: impl AsyncFn(Vec<T>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let memory = Semaphore::new(MAX_IN_ALL);
    let bounded = async |batch: FileBatch<T>| {
        let _share = memory.acquire_many(batch.bytes.min(MAX_PER_FILE) as u32).await?;
        work(batch.files).await
    };
    stream::iter(batches).map(bounded).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}

/// Hands the file's bytes to `consume` on another thread. It need not read them all.
pub async fn pump<E: Send + 'static>(
    mut reader: Reader,
    progress: impl Fn(u64),
    consume: impl FnOnce(StreamedBytes) -> Result<(), E> + Send + 'static,
) -> anyhow::Result<Result<(), E>> {
    let (uploader, receiver) = mpsc::channel(2);
    let consumer = tokio::task::spawn_blocking(|| consume(StreamedBytes { receiver, current: Bytes::new() }));
    let fetch = async {
        while let Some(piece) = reader.next().await? {
            progress(piece.len() as u64);
            if uploader.send(piece).await.is_err() {
                break;
            }
        }
        anyhow::Ok(())
    };
    let fetched = tokio::select! {
        fetched = fetch => fetched,
        () = uploader.closed() => Ok(()),
    };
    drop(uploader);
    // What was read before a fault is good, so it is written out before the fault is reported.
    let consumed = consumer.await?;
    fetched.map(|()| consumed)
}

/// The consumer's end of [`pump`].
pub struct StreamedBytes {
    receiver: mpsc::Receiver<Bytes>,
    current: Bytes,
}

impl StreamedBytes {
    /// Unlike [`io::copy`], this passes through no buffer of its own.
    pub fn write_to(mut self, out: impl Write) -> io::Result<()> {
        self.write_some_to(u64::MAX, out)
    }

    /// Writes so many bytes, or all that are left.
    pub fn write_some_to(&mut self, mut length: u64, mut out: impl Write) -> io::Result<()> {
        while length > 0 && !self.fill_buf()?.is_empty() {
            let taken = self.current.split_to(length.min(self.current.len() as u64) as usize);
            out.write_all(&taken)?;
            length -= taken.len() as u64;
        }
        out.flush()
    }
}

impl Read for StreamedBytes {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.fill_buf()?.read(buffer)?;
        self.consume(length);
        Ok(length)
    }
}

impl BufRead for StreamedBytes {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.current.is_empty()
            && let Some(piece) = self.receiver.blocking_recv()
        {
            self.current = piece;
        }
        Ok(&self.current)
    }

    fn consume(&mut self, length: usize) {
        self.current.advance(length);
    }
}
