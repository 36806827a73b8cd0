//! The fetcher: one request of a reducer to one worker, whose answer is written to disk. Each segment's length and
//! checksum are checked.

use std::io;
use std::sync::Arc;

use chunkmill_common::rpc::{RpcError, RpcReceiver, within};
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::services::{FetchRequest, FoundSegments, ShuffleService};

use super::block::ReceivedBlock;
use super::pending_fetches::{FetchBatch, FetchedSegment};
use super::segment_checker::SegmentChecker;
use super::server::BLOCK_TIMEOUT;
use super::shuffle_file::{ShuffleFile, cannot_store};
use super::source::SegmentSource;
use crate::context::AttemptContext;
use crate::map_outputs::StoredSegment;

/// A task asks its worker for each segment that it reads in place. With this many maps, copying the segments that are
/// smaller than `COPY_BELOW_BYTES` is quicker.
const COPY_FROM_MAPS: u32 = 64;
const COPY_BELOW_BYTES: u64 = 64 << 10;

pub struct FetchResult {
    pub batch: FetchBatch,
    /// In the batch's order.
    pub got: Vec<Option<FetchedSegment>>,
    pub reached: bool,
}

impl FetchResult {
    fn set(&mut self, position: u32, bytes: u64, copy_at: Option<u64>) {
        if let Some(&(_, name)) = self.batch.maps.get(position as usize) {
            self.got[position as usize] = Some(FetchedSegment { name, bytes, copy_at });
        }
    }

    /// Notes the intact ones of the segments that were copied back to back from `start`.
    fn set_copies(&mut self, segments: &FoundSegments, verdicts: &[bool], mut start: u64) {
        for (&(position, segment), &is_intact) in segments.iter().zip(verdicts) {
            if is_intact {
                self.set(position, segment.bytes, Some(start));
            }
            start += segment.bytes;
        }
    }
}

/// Returns an error only for a fault of this node. A transfer that breaks off gives a partial result.
pub async fn fetch(
    attempt: &AttemptContext,
    shuffle_file: &Arc<ShuffleFile>,
    batch: FetchBatch,
) -> Result<FetchResult, Failure> {
    let request = FetchRequest {
        job: attempt.id.job,
        partition: attempt.id.task.number,
        names: batch.maps.iter().map(|&(_, name)| name).collect(),
        maps_have_ended: batch.maps_have_ended,
        ticket: attempt.description.shuffle_ticket,
    };
    let mut result = FetchResult { got: vec![None; batch.maps.len()], batch, reached: true };
    let (Some(address), Some((endpoint, _))) = (result.batch.holder.1, &attempt.worker.network) else {
        return fetch_locally(attempt, shuffle_file.clone(), request, result).await;
    };
    let transferred = match endpoint.open::<ShuffleService>(address, &request).await {
        Ok(stream) => download(attempt, stream.receiver, shuffle_file, &mut result).await?,
        Err(error) => Err(error),
    };
    if let Err(error) = transferred {
        tracing::debug!(%error, %address, "a fetch broke off");
        result.reached = false;
    }
    Ok(result)
}

async fn in_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).map_err(cannot_store)?
}

async fn fetch_locally(
    attempt: &AttemptContext,
    shuffle_file: Arc<ShuffleFile>,
    request: FetchRequest,
    mut result: FetchResult,
) -> Result<FetchResult, Failure> {
    let (source, has_many_maps) = (SegmentSource::of(attempt), attempt.description.maps >= COPY_FROM_MAPS);
    attempt.control.unpaused().await;
    in_thread(move || {
        let is_copied = |stored: &StoredSegment| has_many_maps && stored.segment.bytes < COPY_BELOW_BYTES;
        let found = source.begin_fetch(&request.names, request.maps_have_ended);
        let (copied, in_place): (Vec<_>, Vec<_>) = found.into_iter().partition(is_copied);
        in_place.iter().for_each(|stored| result.set(stored.position, stored.segment.bytes, None));

        let start = shuffle_file.allocate(copied.iter().map(|stored| stored.segment.bytes).sum());
        let (mut offset, mut stored) = (start, Ok(()));
        let verdicts = source.read(&copied, |block| {
            stored = shuffle_file.write(&block, offset);
            offset += block.len() as u64;
            stored.is_ok()
        });
        result.set_copies(&copied.iter().map(|stored| (stored.position, stored.segment)).collect(), &verdicts, start);
        stored.map(|()| result)
    })
    .await
}

/// The outer error is this node's. A block is written before any of it counts as fetched.
async fn download(
    attempt: &AttemptContext,
    mut receiver: RpcReceiver,
    shuffle_file: &Arc<ShuffleFile>,
    result: &mut FetchResult,
) -> Result<Result<(), RpcError>, Failure> {
    let segments: FoundSegments = match within(BLOCK_TIMEOUT, receiver.receive()).await {
        Ok(segments) => segments,
        Err(error) => return Ok(Err(error)),
    };
    let total = segments.iter().fold(0u64, |total, (_, segment)| total.saturating_add(segment.bytes));
    let (start, mut written) = (shuffle_file.allocate(total), 0);
    let mut checker = SegmentChecker::new(segments.iter().map(|&(_, segment)| segment).collect());
    let (mut block, mut transferred) = (ReceivedBlock::default(), Ok(()));
    while written < total {
        match within(BLOCK_TIMEOUT, block.receive(&mut receiver, total - written)).await {
            Ok(true) => attempt.control.unpaused().await,
            stopped => {
                transferred = stopped.map(drop);
                break;
            }
        }
        let shuffle_file = shuffle_file.clone();
        let length;
        (block, checker, length) = in_thread(move || {
            let bytes = block.unpack().unwrap_or_default();
            shuffle_file.write(bytes, start + written)?;
            checker.update(bytes);
            let length = bytes.len() as u64;
            Ok((block, checker, length))
        })
        .await?;
        if length == 0 {
            break;
        }
        written += length;
    }
    result.set_copies(&segments, &checker.verdicts, start);
    Ok(transferred)
}
