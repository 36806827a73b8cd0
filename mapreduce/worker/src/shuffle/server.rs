//! The shuffle server: answers other workers' requests for segments of this worker's map outputs.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::rpc::{RpcError, RpcSender, within};
use chunkmill_mapreduce_protocol::services::{FetchRequest, FoundSegments};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::block::WireBlock;
use super::pending_fetches::MAX_SEGMENTS_PER_FETCH;
use super::source::SegmentSource;
use crate::context::WorkerContext;

/// A transfer must move a block in this time, which sets its least rate.
pub const BLOCK_TIMEOUT: Duration = Duration::from_secs(15);
/// Bounds the memory and the descriptors that serving takes, however many reducers ask.
static SERVING: Semaphore = Semaphore::const_new(32);

/// A request that cannot be served yet gets no answer, and the reducer asks again.
pub async fn serve(worker: Arc<WorkerContext>, request: FetchRequest, mut sender: RpcSender) -> Result<(), RpcError> {
    let Some((job, outputs)) = worker.map_outputs(request.job, request.ticket) else { return Ok(()) };
    if request.names.len() > MAX_SEGMENTS_PER_FETCH || request.partition >= outputs.reducers {
        return Ok(());
    }
    let source = SegmentSource { worker, job, outputs, partition: request.partition };
    let _turn = SERVING.acquire().await;
    let (parts, mut read) = mpsc::channel(2);
    spawn_blocking(move || {
        let segments = source.begin_fetch(&request.names, request.maps_have_ended);
        // The list goes with the first block, so a small answer takes one change of threads and one packet.
        let mut list: Option<FoundSegments> = Some(segments.iter().map(|it| (it.position, it.segment)).collect());
        source.read(&segments, |block| parts.blocking_send((list.take(), Some(WireBlock::new(block)))).is_ok());
        let _reducer_gone = list.map(|list| parts.blocking_send((Some(list), None)));
    });
    // A disk that hangs must not keep the turn.
    while let Ok(Some((list, block))) = tokio::time::timeout(BLOCK_TIMEOUT, read.recv()).await {
        if let Some(list) = list {
            within(BLOCK_TIMEOUT, sender.send(&list)).await?;
        }
        if let Some(block) = block {
            within(BLOCK_TIMEOUT, block.send(&mut sender)).await?;
        }
    }
    Ok(())
}
