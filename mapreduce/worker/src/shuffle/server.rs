//! Answers other workers' requests for segments of this worker's map outputs.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chunkmill_common::rpc::{RpcError, within, RpcSender};
use chunkmill_mapreduce_protocol::services::FetchRequest;
use chunkmill_mapreduce_state::ids::OutputName;
use chunkmill_task::protocol::Segment;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::spawn_blocking;

use super::pending_fetches::MOST_SEGMENTS_PER_FETCH;
use crate::Worker;
use crate::map_outputs::{Shelf, is_spoilt};

/// A transfer must move a block in this time, which sets its least rate.
pub const BLOCK_WAIT: Duration = Duration::from_secs(15);
/// Smaller segments are gathered up to this size, or each would cost a packet and a change of threads.
const SMALL_BYTES: usize = 64 << 10;
/// Bounds the memory and the descriptors that serving takes, however many reducers ask.
static SERVING: Semaphore = Semaphore::const_new(32);

/// This worker has the last word on its own disk, so an output that is missing or damaged is reported lost at once.
pub fn look_up(worker: &Worker, shelf: &Shelf, request: &FetchRequest) -> Vec<Option<Segment>> {
    let segment = |&name: &OutputName| {
        let open = shelf.open(name, request.partition);
        if open.as_ref().is_err_and(is_spoilt) {
            worker.lose_output(request.job, name);
        }
        open.ok().map(|open| open.segment)
    };
    request.names.iter().map(segment).collect()
}

/// A request that cannot be served yet gets no answer, and the reducer asks again.
pub async fn serve(worker: Arc<Worker>, request: FetchRequest, mut sender: RpcSender) -> Result<(), RpcError> {
    let Some(shelf) =
        worker.shelf(request.job, request.ticket).filter(|_| request.names.len() <= MOST_SEGMENTS_PER_FETCH)
    else {
        return Ok(());
    };
    let _turn = SERVING.acquire().await;
    let (listing, listed) = tokio::sync::oneshot::channel();
    let (blocks, mut read) = mpsc::channel(2);
    spawn_blocking(move || {
        let segments = look_up(&worker, &shelf, &request);
        let present = request.names.iter().zip(&segments).filter(|(_, segment)| segment.is_some_and(|s| s.bytes > 0));
        let names: Vec<_> = present.map(|(&name, _)| name).collect();
        let _reducer_gone = listing.send(segments);
        let mut outbox = Outbox { blocks, gathered: Vec::new() };
        for name in names {
            match shelf.open(name, request.partition).and_then(|open| open.read(|block| outbox.send(block))) {
                Ok(true) => {}
                Ok(false) => return,
                Err(error) => {
                    if is_spoilt(&error) {
                        worker.lose_output(request.job, name);
                    }
                    break;
                }
            }
        }
        outbox.flush();
    });
    let Ok(segments) = listed.await else { return Ok(()) };
    sender.send(&segments).await?;
    while let Some(block) = read.recv().await {
        within(BLOCK_WAIT, sender.send_bytes(block)).await?;
    }
    Ok(())
}

/// The way from the thread that reads to the stream. Its methods say whether the reducer is still there.
struct Outbox {
    blocks: mpsc::Sender<Bytes>,
    gathered: Vec<u8>,
}

impl Outbox {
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
