//! Writes a file of any length, known or not, with several chunks in flight.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::transfer::{ChunkPiece, MAX_CHUNK_BYTES, PIECE_BYTES, PieceBuffer};
use chunkmill_dfs_protocol::{MetadataRequest, OpenedWrite};
use chunkmill_dfs_state::{Commit, Extent, IfExists, Place, Refusal, WRITE_LEASE, WriteId, WriteTarget, WrittenChunk};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use xxhash_rust::xxh3::Xxh3;

use super::chunk_upload::{ChunkUpload, UploadError};
use crate::{ChunkExt, Client, Error, ask};

/// The most chunks that one writer has in flight, however small they are.
const CHUNKS_IN_FLIGHT: usize = 8;
/// A commit names a chunk's nodes only for this long. By then they have reported it, and may have lost it since.
const REPORT_NODES_FOR: Duration = Duration::from_secs(30);

/// How to write a file. The default refuses an existing one, and makes as many copies as the cluster is set to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteOptions {
    pub if_exists: IfExists,
    pub replicas: Option<u8>,
}

impl WriteOptions {
    #[must_use]
    pub fn if_exists(self, if_exists: IfExists) -> Self {
        Self { if_exists, ..self }
    }

    #[must_use]
    pub fn replicas(self, replicas: impl Into<Option<u8>>) -> Self {
        Self { replicas: replicas.into(), ..self }
    }

    fn target(self, place: Place) -> WriteTarget {
        WriteTarget { place, if_exists: self.if_exists, replicas: self.replicas }
    }
}

/// A file being written. It appears, whole, at [`Writer::finish`]; dropped before that, it leaves nothing.
///
/// A writer holds one chunk in memory, and shares 128 MiB more with the client's other writers. After an error, or a
/// call whose future was dropped, it can only be dropped.
pub struct Writer {
    lease: Lease,
    target: WriteTarget,
    opened: OpenedWrite,
    /// The piece being gathered, and how much of it is filled.
    gathering: Option<(PieceBuffer, usize)>,
    /// Sends pieces to the last chunk of `in_flight`, until that chunk is full.
    open_chunk: Option<mpsc::Sender<ChunkPiece>>,
    in_flight: VecDeque<InFlight>,
    /// A share of the client's spare memory for each chunk in flight but the first.
    borrowed: Vec<OwnedSemaphorePermit>,
    /// The finished chunks, each with the time at which it was acknowledged.
    written: Vec<(WrittenChunk, Instant)>,
    length: u64,
    /// The length that last fitted the quotas, if any limits it. The writer asks again before it sends more.
    quota_length: Option<u64>,
    /// The length for which the leader has set scratch space aside.
    reserved_length: u64,
    stamp: Box<Xxh3>,
    /// Set during each call, and left set by a call that fails or is cancelled.
    is_broken: bool,
}

struct InFlight {
    length: u32,
    crc: crc32fast::Hasher,
    upload: OwnedTask<Result<(Vec<String>, Instant), UploadError>>,
}

/// Keeps the write open at the master, and gives it up when dropped.
struct Lease {
    client: Client,
    write: WriteId,
    renewing: Option<OwnedTask<()>>,
}

impl Lease {
    fn new(client: Client, write: WriteId) -> Self {
        let renewer = client.clone();
        let renewing = OwnedTask::spawn(async move {
            loop {
                tokio::time::sleep(WRITE_LEASE / 4).await;
                // If the write has expired, its commit says so.
                let _ = renewer.renew_write(write).await;
            }
        });
        Self { client, write, renewing: Some(renewing) }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let (Some(_), Ok(runtime)) = (&self.renewing, tokio::runtime::Handle::try_current()) {
            let (client, write) = (self.client.clone(), self.write);
            runtime.spawn(async move { client.abort_write(write).await });
        }
    }
}

impl Client {
    /// Begins a file. A target that cannot be written is refused here, before any bytes are sent.
    pub async fn create(&self, place: impl Into<Place>, options: WriteOptions) -> Result<Writer, Error> {
        let target = options.target(place.into());
        let opened = self.open_write(&target).await?;
        self.writer(target, opened)
    }

    pub(super) fn writer(&self, target: WriteTarget, opened: OpenedWrite) -> Result<Writer, Error> {
        if !(1..=MAX_CHUNK_BYTES).contains(&opened.chunk_size) {
            return Err(Error::UnexpectedAnswer);
        }
        Ok(Writer {
            lease: Lease::new(self.clone(), opened.write),
            target,
            quota_length: opened.quota_left,
            reserved_length: if opened.must_reserve { 0 } else { u64::MAX },
            opened,
            gathering: None,
            open_chunk: None,
            in_flight: VecDeque::new(),
            borrowed: Vec::new(),
            written: Vec::new(),
            length: 0,
            stamp: Box::default(),
            is_broken: false,
        })
    }

    /// Writes a whole file from memory. For a series of small files, this asks less of the master than [`Client::create`].
    pub async fn write(&self, place: impl Into<Place>, options: WriteOptions, bytes: &[u8]) -> Result<(), Error> {
        let target = options.target(place.into());
        if bytes.len() <= PIECE_BYTES && self.write_in_series(&target, bytes).await? {
            return Ok(());
        }
        let mut writer = self.create(target.place, options).await?;
        writer.write(bytes).await?;
        writer.finish().await.map(drop)
    }

    /// Adds a record to the end of a file, which is made if it is missing; see [`IfExists::Append`].
    pub async fn append(&self, place: impl Into<Place>, record: &[u8]) -> Result<(), Error> {
        self.write(place, WriteOptions::default().if_exists(IfExists::Append), record).await
    }
}

/// What a caller that knows the file's length can do with it.
#[easy_ext::ext(WriterExt)]
pub impl Writer {
    /// Fails if a file of this length would exceed a quota. It asks the master only if that seems so.
    async fn check_quota(&mut self, length: u64) -> Result<(), Error> {
        if self.quota_length.is_some_and(|fitted| length > fitted) {
            let request = MetadataRequest::CheckQuota { target: self.target.clone(), bytes: length };
            self.quota_length = ask!(self.lease.client, request, QuotaLeft)?.map(|left| length.saturating_add(left));
        }
        Ok(())
    }
}

impl Writer {
    /// Adds bytes to the file.
    pub async fn write(&mut self, mut bytes: &[u8]) -> Result<(), Error> {
        self.enter()?;
        while !bytes.is_empty() {
            let (mut buffer, filled) = self.take_buffer();
            let taken = bytes.split_off(..bytes.len().min(buffer.len() - filled)).unwrap_or_default();
            buffer[filled..][..taken.len()].copy_from_slice(taken);
            self.put_buffer(buffer, filled + taken.len()).await?;
        }
        self.is_broken = false;
        Ok(())
    }

    /// Adds all that `source` yields, reading it on another thread straight into the buffers that are sent. `progress`
    /// is told of each run of bytes taken. The inner result is the source's: its length, or its error.
    pub async fn write_from(
        &mut self,
        mut source: impl Read + Send + 'static,
        mut progress: impl FnMut(u64),
    ) -> Result<io::Result<u64>, Error> {
        self.enter()?;
        let mut total = 0;
        loop {
            let (mut buffer, filled) = self.take_buffer();
            let read;
            (read, source, buffer) =
                OwnedTask::blocking(move || (fill(&mut source, &mut buffer[filled..]), source, buffer)).await;
            let read = match read {
                Ok(read) => read,
                Err(error) => return Ok(Err(error)),
            };
            let has_ended = filled + read < buffer.len();
            self.put_buffer(buffer, filled + read).await?;
            progress(read as u64);
            total += read as u64;
            if has_ended {
                self.is_broken = false;
                return Ok(Ok(total));
            }
        }
    }

    /// Waits until every copy is synced, makes the file appear, and returns its length.
    pub async fn finish(self) -> Result<u64, Error> {
        let client = self.lease.client.clone();
        self.finish_with(|commit| client.commit(commit)).await
    }

    pub(crate) fn chunk_size(&self) -> u32 {
        self.opened.chunk_size
    }

    /// Leaves the quotas to the commit, for bytes that are not all the target's.
    pub(crate) fn skip_quota_checks(&mut self) {
        self.quota_length = None;
    }

    /// As [`Writer::finish`], but `commit` sends the request that closes the write.
    pub(crate) async fn finish_with<F: Future<Output = Result<(), Error>>>(
        mut self,
        commit: impl FnOnce(Commit) -> F,
    ) -> Result<u64, Error> {
        self.enter()?;
        if let Some((buffer, filled @ 1..)) = self.gathering.take() {
            self.send(ChunkPiece::written(buffer.freeze(filled))).await?;
        }
        self.open_chunk = None;
        while !self.in_flight.is_empty() {
            self.await_oldest().await?;
        }
        let stamp = self.stamp.digest128().into();
        let chunks = Vec::from_iter(self.written.into_iter().map(|(chunk, acknowledged)| {
            if acknowledged.elapsed() < REPORT_NODES_FOR { chunk } else { WrittenChunk { nodes: Vec::new(), ..chunk } }
        }));
        commit(Commit { write: self.opened.write, target: self.target, stamp, chunks }).await?;
        self.lease.renewing = None;
        Ok(self.length)
    }

    /// Gives up the file and tells the master so. If that fails, the write expires by itself.
    pub async fn abort(mut self) {
        self.in_flight.clear();
        self.lease.renewing = None;
        let _ = self.lease.client.abort_write(self.opened.write).await;
    }

    fn enter(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.is_broken, true) {
            return Err(self.failure("an earlier step failed or was cancelled; write the file again".to_owned()));
        }
        Ok(())
    }

    fn failure(&self, reason: String) -> Error {
        Error::Unwritable { place: self.target.place.clone(), reason }
    }

    fn take_buffer(&mut self) -> (PieceBuffer, usize) {
        let chunk_size = u64::from(self.opened.chunk_size);
        let left_in_chunk = (chunk_size - self.length % chunk_size) as usize;
        self.gathering.take().unwrap_or_else(|| (PieceBuffer::new(left_in_chunk.min(PIECE_BYTES)), 0))
    }

    async fn put_buffer(&mut self, buffer: PieceBuffer, filled: usize) -> Result<(), Error> {
        if filled < buffer.len() {
            self.gathering = Some((buffer, filled));
            return Ok(());
        }
        self.send(ChunkPiece::written(buffer.freeze(filled))).await
    }

    async fn reserve_space(&mut self, bytes: u64) -> Result<(), Error> {
        if bytes > self.reserved_length {
            let (write, place) = (self.opened.write, self.target.place.clone());
            self.reserved_length =
                ask!(self.lease.client, MetadataRequest::ReserveSpace { write, place, bytes }, Reserved)?;
        }
        Ok(())
    }

    async fn send(&mut self, piece: ChunkPiece) -> Result<(), Error> {
        let length = self.length + u64::from(piece.length());
        self.check_quota(length).await?;
        self.reserve_space(length).await?;
        while self.in_flight.front().is_some_and(|oldest| oldest.upload.is_finished()) {
            self.await_oldest().await?;
        }
        let feed = match self.open_chunk.take() {
            Some(feed) => feed,
            None => self.begin_chunk(piece.length()).await?,
        };
        self.stamp.update(piece.bytes());
        self.length = length;
        let chunk = self.in_flight.back_mut().expect("an upload ends well only after its feed is closed");
        chunk.crc.update(piece.bytes());
        chunk.length += piece.length();
        // If the upload has failed, its error is reported when its result is collected.
        let _ = feed.send(piece).await;
        self.open_chunk = (chunk.length < self.opened.chunk_size).then_some(feed);
        // On a single thread, the upload would otherwise not start until the caller pauses.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// Memory for a further chunk is borrowed only if it is free now, so that writers never wait for each other.
    async fn begin_chunk(&mut self, first_piece_bytes: u32) -> Result<mpsc::Sender<ChunkPiece>, Error> {
        let OpenedWrite { write, chunk_size, replicas, .. } = self.opened;
        while !self.in_flight.is_empty() {
            match self.lease.client.data.spare_memory.clone().try_acquire_many_owned(chunk_size) {
                Ok(permit) if self.in_flight.len() < CHUNKS_IN_FLIGHT => {
                    self.borrowed.push(permit);
                    break;
                }
                _ => self.await_oldest().await?,
            }
        }
        let number = self.written.len() + self.in_flight.len();
        let chunk = write.chunk(number as u32).filter(|_| number < Extent::MAX_PER_FILE);
        let chunk = chunk.ok_or_else(|| Refusal::FileTooLarge(self.target.place.clone()))?;
        let most_bytes = if (first_piece_bytes as usize) < PIECE_BYTES { first_piece_bytes } else { chunk_size };
        // The next chunk thus begins once a third of this one is sent. Chunks that began together would also end
        // together, and leave the link idle while they are synced.
        let pieces = (chunk_size as usize).div_ceil(PIECE_BYTES);
        let (feed, incoming) = mpsc::channel(pieces - pieces / 3);
        let upload = ChunkUpload {
            client: self.lease.client.clone(),
            chunk,
            replicas,
            most_bytes,
            incoming,
            pieces: Vec::new(),
        };
        let running = upload.run(self.opened.chain.take());
        let upload = OwnedTask::spawn(async { Ok((running.await?, Instant::now())) });
        self.in_flight.push_back(InFlight { length: 0, crc: crc32fast::Hasher::new(), upload });
        Ok(feed)
    }

    async fn await_oldest(&mut self) -> Result<(), Error> {
        if let Some(InFlight { length, crc, upload }) = self.in_flight.pop_front() {
            let (nodes, acknowledged) = upload.await.map_err(|error| match error.lacks_space() {
                true => Error::NoSpace { place: self.target.place.clone(), reason: error.to_string() },
                false => self.failure(error.to_string()),
            })?;
            let number = self.written.len() as u32;
            self.written.push((WrittenChunk { number, length, crc: crc.finalize(), nodes }, acknowledged));
            self.borrowed.pop();
        }
        Ok(())
    }
}

/// Reads until the buffer is full or the source ends.
fn fill(source: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match source.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(read) => filled += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("place", &self.target.place).finish_non_exhaustive()
    }
}
