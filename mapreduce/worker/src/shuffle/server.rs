//! The shuffle server: answers other workers' requests for segments of this worker's map outputs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chunkmill_common::rpc::{RpcError, RpcSender, within};
use chunkmill_mapreduce_protocol::services::FetchRequest;
use chunkmill_mapreduce_state::ids::MapOutputId;
use chunkmill_task::protocol::Segment;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::pending_fetches::MAX_SEGMENTS_PER_FETCH;
use crate::context::WorkerContext;
use crate::map_outputs::{MapOutputStore, is_output_damaged};

/// A transfer must move a block in this time, which sets its least rate.
pub const BLOCK_TIMEOUT: Duration = Duration::from_secs(15);
/// Smaller segments are batched up to this size, or each would cost a packet and a change of threads.
const SMALL_BYTES: usize = 64 << 10;
/// Bounds the memory and the descriptors that serving takes, however many reducers ask.
static SERVING: Semaphore = Semaphore::const_new(32);

/// Finds the requested segments. An output that is missing or damaged is reported lost at once, since no retry would
/// find it.
pub fn look_up(worker: &WorkerContext, store: &MapOutputStore, request: &FetchRequest) -> Vec<Option<Segment>> {
    let segment = |&name: &MapOutputId| {
        let open = store.open(name, request.partition);
        if open.as_ref().is_err_and(is_output_damaged) {
            worker.lose_output(request.job, name);
        }
        open.ok().map(|open| open.segment)
    };
    request.names.iter().map(segment).collect()
}

/// A request that cannot be served yet gets no answer, and the reducer asks again.
pub async fn serve(worker: Arc<WorkerContext>, request: FetchRequest, mut sender: RpcSender) -> Result<(), RpcError> {
    let Some(store) =
        worker.map_outputs(request.job, request.ticket).filter(|_| request.names.len() <= MAX_SEGMENTS_PER_FETCH)
    else {
        return Ok(());
    };
    let _turn = SERVING.acquire().await;
    let (listing, listed) = tokio::sync::oneshot::channel();
    let (blocks, mut read) = mpsc::channel(2);
    spawn_blocking(move || {
        let segments = look_up(&worker, &store, &request);
        let present = request.names.iter().zip(&segments).filter(|(_, segment)| segment.is_some_and(|s| s.bytes > 0));
        let names: Vec<_> = present.map(|(&name, _)| name).collect();
        let _reducer_gone = listing.send(segments);
        let mut block_sender = BlockSender { blocks, gathered: Vec::new() };
        for name in names {
            match store.open(name, request.partition).and_then(|open| open.read(|block| block_sender.send(block))) {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    if is_output_damaged(&error) {
                        worker.lose_output(request.job, name);
                    }
                    break;
                }
            }
        }
        block_sender.flush();
    });
    let Ok(segments) = listed.await else { return Ok(()) };
    sender.send(&segments).await?;
    while let Some(block) = read.recv().await {
        within(BLOCK_TIMEOUT, sender.send_bytes(block)).await?;
    }
    Ok(())
}

/// Passes blocks from the thread that reads them to the stream. Its methods return whether the reducer is still there.
struct BlockSender {
    blocks: mpsc::Sender<Bytes>,
    gathered: Vec<u8>,
}

impl BlockSender {
    fn send(&mut self, block: Bytes) -> bool {
        if block.len() >= SMALL_BYTES {
            return self.flush() && self.blocks.blocking_send(block).is_ok();
        }
        self.gathered.extend_from_slice(&block);
        self.gathered.len() < SMALL_BYTES || self.flush()
    }

    fn flush(&mut self) -> bool {
        self.gathered.is_empty() || self.blocks.blocking_send(std::mem::take(&mut self.gathered).into()).is_ok()
    }
}
