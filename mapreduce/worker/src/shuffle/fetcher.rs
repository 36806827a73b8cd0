//! The fetcher: one request of a reducer to one worker, whose answer is written to disk. Each segment's length and
//! checksum are checked.

use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chunkmill_common::rpc::{Endpoint, RpcError, RpcReceiver, within};
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::services::{FetchRequest, ShuffleService};
use chunkmill_task::protocol::Segment;
use tokio::task::spawn_blocking;

use super::pending_fetches::{FetchBatch, FetchedSegment};
use super::server::{BLOCK_TIMEOUT, look_up};
use crate::attempt_control::AttemptControl;
use crate::context::AttemptContext;
use crate::map_outputs::BLOCK_BYTES;

/// The one file into which a reducer's fetched segments go. It is made when the first arrives.
pub struct ShuffleFile {
    path: PathBuf,
    end: AtomicU64,
}

impl ShuffleFile {
    pub fn new(path: PathBuf) -> Self {
        Self { path, end: AtomicU64::new(0) }
    }

    pub fn reopen(&self) -> Result<File, Failure> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot_store)?;
        File::options().read(true).write(true).create(true).truncate(false).open(&self.path).map_err(cannot_store)
    }
}

fn cannot_store(error: io::Error) -> Failure {
    Failure::io("cannot store shuffled data", &error)
}

pub struct FetchResult {
    pub batch: FetchBatch,
    /// In the batch's order, as far as the transfer came.
    pub got: Vec<Option<FetchedSegment>>,
    pub reached: bool,
}

enum DownloadError {
    Network(RpcError),
    Local(Failure),
}

/// Returns an error only for a fault of this node. A transfer that breaks off gives a partial result.
pub async fn fetch(
    attempt: &AttemptContext,
    shuffle_file: &Arc<ShuffleFile>,
    batch: FetchBatch,
) -> Result<FetchResult, Failure> {
    let names = batch.maps.iter().map(|&(_, name)| name).collect();
    let request = FetchRequest {
        job: attempt.id.job,
        partition: attempt.id.task.number,
        names,
        ticket: attempt.description.shuffle_ticket,
    };
    let (Some(address), Some((endpoint, _))) = (batch.holder.1, &attempt.worker.network) else {
        let (worker, store) = (attempt.worker.clone(), attempt.job.map_outputs(&attempt.description));
        let segments = spawn_blocking(move || look_up(&worker, &store, &request))
            .await
            .map_err(io::Error::other)
            .map_err(cannot_store)?;
        let held = |(&(_, name), segment): (_, Option<Segment>)| {
            Some(FetchedSegment { name, bytes: segment?.bytes, copy_at: None })
        };
        return Ok(FetchResult { got: batch.maps.iter().zip(segments).map(held).collect(), batch, reached: true });
    };
    let mut got = Vec::new();
    match download(endpoint, address, &request, shuffle_file, &attempt.control, &mut got).await {
        Ok(()) => Ok(FetchResult { batch, got, reached: true }),
        Err(DownloadError::Local(failure)) => Err(failure),
        Err(DownloadError::Network(error)) => {
            tracing::debug!(%error, %address, "a fetch broke off");
            Ok(FetchResult { batch, got, reached: false })
        }
    }
}

async fn download(
    endpoint: &Endpoint,
    address: SocketAddr,
    request: &FetchRequest,
    shuffle_file: &Arc<ShuffleFile>,
    control: &AttemptControl,
    got: &mut Vec<Option<FetchedSegment>>,
) -> Result<(), DownloadError> {
    let mut stream = endpoint.open::<ShuffleService>(address, request).await.map_err(DownloadError::Network)?;
    let segments: Vec<Option<Segment>> =
        within(BLOCK_TIMEOUT, stream.receiver.receive()).await.map_err(DownloadError::Network)?;
    let total = segments.iter().flatten().fold(0u64, |total, segment| total.saturating_add(segment.bytes));
    let start = shuffle_file.end.fetch_add(total, Ordering::Relaxed);
    let shuffle_file = shuffle_file.clone();
    let file =
        spawn_blocking(move || shuffle_file.reopen()).await.map_err(io::Error::other).map_err(cannot_store).flatten();
    let file = Arc::new(file.map_err(DownloadError::Local)?);
    let mut blocks = SegmentReceiver {
        control,
        receiver: stream.receiver,
        file,
        block: Vec::new(),
        used: 0,
        offset: start,
        left: total,
    };
    let mut copy_at = start;
    for (&name, segment) in request.names.iter().zip(segments) {
        let Some(segment) = segment else {
            got.push(None);
            continue;
        };
        let is_intact = blocks.checksum(segment.bytes).await? == segment.crc;
        got.push(is_intact.then_some(FetchedSegment { name, bytes: segment.bytes, copy_at: Some(copy_at) }));
        copy_at += segment.bytes;
    }
    Ok(())
}

/// Receives a stream of segments and writes it to disk. A block is written before any of it counts as fetched.
struct SegmentReceiver<'a> {
    control: &'a AttemptControl,
    receiver: RpcReceiver,
    file: Arc<File>,
    block: Vec<u8>,
    used: usize,
    offset: u64,
    left: u64,
}

impl SegmentReceiver<'_> {
    async fn checksum(&mut self, mut length: u64) -> Result<u32, DownloadError> {
        let mut hasher = crc32fast::Hasher::new();
        while length > 0 {
            if self.used == self.block.len() {
                self.refill().await?;
            }
            let step = length.min((self.block.len() - self.used) as u64) as usize;
            hasher.update(&self.block[self.used..][..step]);
            self.used += step;
            length -= step as u64;
        }
        Ok(hasher.finalize())
    }

    async fn refill(&mut self) -> Result<(), DownloadError> {
        let (mut block, length) = (std::mem::take(&mut self.block), self.left.min(BLOCK_BYTES as u64) as usize);
        block.clear();
        block.reserve(length);
        let receive = async {
            while block.len() < length {
                block.extend_from_slice(&self.receiver.receive_bytes(length - block.len()).await?);
            }
            Ok(())
        };
        within(BLOCK_TIMEOUT, receive).await.map_err(DownloadError::Network)?;
        self.control.unpaused().await;
        let (file, offset) = (self.file.clone(), self.offset);
        let written = spawn_blocking(move || file.write_all_at(&block, offset).map(|()| block)).await;
        self.block =
            written.map_err(io::Error::other).flatten().map_err(|error| DownloadError::Local(cannot_store(error)))?;
        (self.used, self.offset, self.left) = (0, offset + length as u64, self.left - length as u64);
        Ok(())
    }
}
