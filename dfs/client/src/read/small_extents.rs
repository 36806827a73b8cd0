//! Reads many small extents into one piece. Those that lie near each other in a chunk share a fetch, in whatever order
//! they are wanted.

use std::ops::Range;

use bytes::Bytes;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{ChunkQuery, Claim};
use chunkmill_dfs_protocol::transfer::{BLOCK_BYTES, PieceBuffer};
use chunkmill_dfs_state::ChunkId;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::chunk_fetch::{ChunkFetch, FetchError};
use crate::{ChunkExt, Client};

const SPANS_AT_ONCE: usize = 8;

/// What is wanted of one extent.
pub(crate) struct ExtentPart {
    pub chunk: ChunkId,
    pub wanted: Range<u32>,
    pub claim: Option<Claim>,
    pub location: Option<ChunkLocation>,
}

/// Parts of one chunk with no whole block between them.
struct ChunkSpan<'a> {
    query: ChunkQuery,
    range: Range<u32>,
    location: Option<ChunkLocation>,
    /// In the chunk's order.
    slots: Vec<PieceSlot<'a>>,
}

/// The bytes of the piece that one part fills.
struct PieceSlot<'a> {
    offset_in_chunk: usize,
    offset_in_piece: usize,
    buffer: &'a mut [u8],
}

/// Sends the parts as one piece. If one cannot be read, it sends the bytes before that part, and then the error.
pub(crate) async fn gather(client: Client, parts: Vec<ExtentPart>, sender: mpsc::Sender<Result<Bytes, FetchError>>) {
    let length = parts.iter().map(|part| part.wanted.len()).sum();
    let mut piece = PieceBuffer::new(length);
    let failure = fill(&client, spans(parts, &mut piece)).await.err();
    let good = failure.as_ref().map_or(length, |(offset, _)| *offset);
    let bytes = (good > 0).then(|| Ok(piece.freeze(good)));
    for message in bytes.into_iter().chain(failure.map(|(_, error)| Err(error))) {
        let _reader_is_gone = sender.send(message).await;
    }
}

/// Groups the parts into spans, in the order in which the piece first needs them.
fn spans(parts: Vec<ExtentPart>, mut piece: &mut [u8]) -> Vec<ChunkSpan<'_>> {
    let length = piece.len();
    let with_slot = |part: ExtentPart| {
        let offset_in_piece = length - piece.len();
        let buffer = piece.split_off_mut(..part.wanted.len()).expect("the piece is as long as the parts");
        (PieceSlot { offset_in_chunk: part.wanted.start as usize, offset_in_piece, buffer }, part)
    };
    let mut parts: Vec<_> = parts.into_iter().map(with_slot).collect();
    parts.sort_by_key(|(_, part)| (part.chunk, part.wanted.start));
    let mut spans = Vec::<ChunkSpan>::new();
    for (slot, ExtentPart { chunk, wanted, claim, location }) in parts {
        match spans.last_mut() {
            Some(span) if span.query.chunk == chunk && wanted.start < span.range.end + BLOCK_BYTES as u32 => {
                span.range.end = span.range.end.max(wanted.end);
                span.query.claims.extend(claim);
                span.slots.push(slot);
                // The location's ticket covers only one extent, so the span needs a new one.
                span.location = None;
            }
            _ => {
                let query = ChunkQuery { chunk, claims: claim.into_iter().collect() };
                spans.push(ChunkSpan { query, range: wanted, location, slots: vec![slot] });
            }
        }
    }
    spans.sort_by_cached_key(ChunkSpan::first_needed);
    spans
}

/// An error comes with the offset in the piece of the first byte that is missing.
async fn fill(client: &Client, mut spans: Vec<ChunkSpan<'_>>) -> Result<(), (usize, FetchError)> {
    let unlocated: Vec<_> = spans.iter_mut().filter(|span| span.location.is_none()).collect();
    // On a node, each fetch tries the node's own store before it asks the master.
    if unlocated.len() > 1 && client.data.store.is_none() {
        let query = unlocated.iter().map(|span| span.query.clone()).collect();
        let locations = client.locate_claimed(query).await.map_err(|error| (0, error.into()))?;
        unlocated.into_iter().zip(locations).for_each(|(span, location)| span.location = Some(location));
    }
    let starts: Vec<usize> = spans.iter().map(ChunkSpan::first_needed).collect();
    let fetches: Vec<_> = spans.into_iter().map(|span| span.fetch(client)).collect();
    let mut fetches = stream::iter(fetches).buffered(SPANS_AT_ONCE);
    let mut failure: Option<(usize, FetchError)> = None;
    for start in starts {
        if failure.as_ref().is_some_and(|(offset, _)| *offset <= start) {
            break;
        }
        let latest = fetches.next().await.and_then(Result::err);
        failure = failure.into_iter().chain(latest).min_by_key(|(offset, _)| *offset);
    }
    failure.map_or(Ok(()), Err)
}

impl ChunkSpan<'_> {
    fn first_needed(&self) -> usize {
        self.first_missing(0)
    }

    /// The offset in the piece of the first byte that is missing, once the chunk has been read up to `reached`.
    fn first_missing(&self, reached: usize) -> usize {
        let unfilled = self.slots.iter().filter(|slot| slot.offset_in_chunk + slot.buffer.len() > reached);
        unfilled.map(|slot| slot.offset_in_piece + reached.saturating_sub(slot.offset_in_chunk)).min().unwrap_or(0)
    }

    async fn fetch(mut self, client: &Client) -> Result<(), (usize, FetchError)> {
        let fetch = ChunkFetch::new(client.clone(), self.query.chunk, self.range.clone(), self.location.take());
        let mut fetch = fetch.claiming(std::mem::take(&mut self.query.claims));
        loop {
            let start = fetch.position() as usize;
            let Some(piece) = fetch.next().await.map_err(|error| (self.first_missing(start), error))? else {
                return Ok(());
            };
            for PieceSlot { offset_in_chunk, buffer, .. } in &mut self.slots {
                let from = start.max(*offset_in_chunk);
                let to = (start + piece.bytes().len()).min(*offset_in_chunk + buffer.len());
                if from < to {
                    buffer[from - *offset_in_chunk..to - *offset_in_chunk]
                        .copy_from_slice(&piece.bytes()[from - start..to - start]);
                }
            }
        }
    }
}
