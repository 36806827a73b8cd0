//! Streams a range of one version of a file, or of many files end to end, reading ahead across their chunks.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{Claim, TICKET_LIFE};
use chunkmill_dfs_protocol::transfer::PIECE_BYTES;
use chunkmill_dfs_protocol::{ClaimedExtent, LOCATE_LIMIT, MetadataRequest};
use chunkmill_dfs_state::{Extent, FileDescription, Place};
use tokio::sync::mpsc;

use super::chunk_fetch::{ChunkFetch, FetchError};
use super::small_extents::{ExtentPart, gather};
use crate::{ChunkExt, Client, Error, ask};

/// The pieces of one fetch that may wait for the caller.
const WAITING_PIECES: usize = 8;
const AHEAD_BYTES: usize = 3 * WAITING_PIECES * PIECE_BYTES;
const AHEAD_FETCHES: usize = 16;
/// The most small extents that are gathered into one piece.
const PARTS_PER_PIECE: usize = 512;

/// The bytes of a file as it was when it was opened. Every byte has been checked against its writer's checksum.
///
/// A node that fails, stalls or holds a damaged replica is passed over, and the read goes on at another.
pub struct Reader {
    client: Client,
    /// The offset at which each file starts, and its name.
    names: Vec<(u64, String)>,
    /// The offset at which each extent starts, and the extent.
    extents: Vec<(u64, ClaimedExtent)>,
    /// The locations of the first extents, and when they were fetched.
    locations: (Vec<ChunkLocation>, Instant),
    length: u64,
    /// The bytes for which no fetch has been started.
    range: Range<u64>,
    running: VecDeque<RunningFetch>,
    /// Why the byte at the start of `range` could not be read.
    failure: Option<ReadFailure>,
}

enum ReadFailure {
    /// Compaction may have taken the bytes elsewhere.
    ChunkGone,
    Final(String),
}

struct RunningFetch {
    /// The bytes that the fetch has yet to deliver.
    range: Range<u64>,
    pieces: mpsc::Receiver<Result<Bytes, FetchError>>,
    _task: OwnedTask<()>,
}

impl Client {
    /// Opens a file. Nothing is fetched before the first [`Reader::next`].
    pub async fn open(&self, place: impl Into<Place>) -> Result<Reader, Error> {
        let located = self.open_file(place.into()).await?;
        Ok(Reader { locations: (located.locations, Instant::now()), ..self.read_described(&located.file) })
    }

    /// Reads a whole file into memory.
    pub async fn read(&self, place: impl Into<Place>) -> Result<Vec<u8>, Error> {
        let (mut reader, mut all) = (self.open(place).await?, Vec::new());
        while let Some(bytes) = reader.next().await? {
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }
}

/// Reading files whose extents are known already.
#[easy_ext::ext(ReadExt)]
pub impl Client {
    /// Reads the version that was described, wherever it is now.
    fn read_described(&self, file: &FileDescription) -> Reader {
        self.read_files([file])
    }

    /// Reads the versions that were described, end to end. Small files that share a chunk are fetched together.
    fn read_files<'a>(&self, files: impl IntoIterator<Item = &'a FileDescription>) -> Reader {
        let mut reader = Reader::new(self.clone());
        for file in files {
            let with_claim = |(index, &extent)| ClaimedExtent { extent, claim: Claim::of(file, index) };
            reader.add(file.path.to_string(), file.extents.iter().enumerate().map(with_claim));
        }
        reader
    }

    /// Reads the file that has these extents, wherever it is now. Errors call it `name`. It does not work for users,
    /// since nodes serve them only the extents to which they have claims.
    fn read_extents(&self, name: impl fmt::Display, extents: Vec<Extent>) -> Reader {
        let mut reader = Reader::new(self.clone());
        reader.add(name.to_string(), extents.into_iter().map(|extent| ClaimedExtent { extent, claim: None }));
        reader
    }
}

impl Reader {
    fn new(client: Client) -> Self {
        let (names, extents, running) = Default::default();
        let locations = (Vec::new(), Instant::now());
        Self { client, names, extents, locations, length: 0, range: 0..0, running, failure: None }
    }

    /// The length of the whole file.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Limits a reader that has not been read from to the bytes of the file that lie in `range`.
    #[must_use]
    pub fn range(self, range: Range<u64>) -> Self {
        Self { range: range.start..range.end.min(self.length), ..self }
    }

    /// The next bytes, up to 1 MiB of them, or `None` at the end. If the future is dropped, nothing is lost.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            match &self.failure {
                Some(ReadFailure::Final(reason)) => return Err(self.unreadable(reason.clone())),
                Some(ReadFailure::ChunkGone) => {
                    self.failure = self.follow().await.err().map(|error| ReadFailure::Final(error.to_string()));
                    continue;
                }
                None => self.read_ahead(),
            }
            let Some(first) = self.running.front_mut() else { return Ok(None) };
            self.failure = Some(match first.pieces.recv().await {
                Some(Ok(bytes)) => {
                    first.range.start += bytes.len() as u64;
                    self.running.pop_front_if(|first| first.range.is_empty());
                    return Ok(Some(bytes));
                }
                Some(Err(FetchError::Deleted)) => ReadFailure::ChunkGone,
                Some(Err(error)) => ReadFailure::Final(error.to_string()),
                None => ReadFailure::Final("the read was interrupted".to_owned()),
            });
            self.range.start = first.range.start;
            self.running.clear();
        }
    }

    /// The index of the extent that holds the first byte of `range`.
    fn index(&self) -> usize {
        self.extents.partition_point(|(start, _)| *start <= self.range.start) - 1
    }

    fn unreadable(&self, reason: String) -> Error {
        let (start, ClaimedExtent { extent, .. }) = &self.extents[self.index()];
        let (origin, name) = &self.names[self.names.partition_point(|(origin, _)| origin <= start) - 1];
        let end = self.range.end.min(start + u64::from(extent.length));
        Error::Unreadable { path: name.clone(), start: self.range.start - origin, end: end - origin, reason }
    }

    /// Asks where compaction has moved the next extents. It fails if the first has not moved.
    async fn follow(&mut self) -> Result<(), FetchError> {
        let first = self.index();
        let asked: Vec<ClaimedExtent> =
            self.extents[first..].iter().take(LOCATE_LIMIT).map(|(_, claimed)| claimed.clone()).collect();
        let gone = asked[0].extent.chunk;
        let followed = ask!(self.client, MetadataRequest::Follow(asked), Followed)?;
        if followed.first().is_none_or(|claimed| claimed.extent.chunk == gone) {
            return Err(FetchError::Deleted);
        }
        self.locations.0.clear();
        self.extents[first..].iter_mut().zip(followed).for_each(|((_, old), new)| *old = new);
        Ok(())
    }

    fn read_ahead(&mut self) {
        let buffered = |running: &RunningFetch| {
            (WAITING_PIECES * PIECE_BYTES).min((running.range.end - running.range.start) as usize)
        };
        while !self.range.is_empty()
            && self.running.len() < AHEAD_FETCHES
            && self.running.iter().map(buffered).sum::<usize>() < AHEAD_BYTES
        {
            let parts = self.next_parts();
            let length: u64 = parts.iter().map(|part| part.wanted.len() as u64).sum();
            let range = self.range.start..self.range.start + length;
            self.range.start = range.end;
            let (sender, pieces) = mpsc::channel(WAITING_PIECES);
            let task = match <[ExtentPart; 1]>::try_from(parts) {
                Ok([ExtentPart { chunk, wanted, claim, location }]) => {
                    let fetch = ChunkFetch::new(self.client.clone(), chunk, wanted.clone(), location).claiming(claim);
                    OwnedTask::spawn(deliver(fetch, wanted, sender))
                }
                Err(parts) => OwnedTask::spawn(gather(self.client.clone(), parts, sender)),
            };
            self.running.push_back(RunningFetch { range, pieces, _task: task });
        }
    }

    /// The wanted part of the next extent, and of as many more as fit in one piece with it.
    fn next_parts(&self) -> Vec<ExtentPart> {
        // An old location's ticket may have expired.
        let locations = if self.locations.1.elapsed() < TICKET_LIFE / 2 { &self.locations.0[..] } else { &[] };
        let mut parts = Vec::new();
        for (index, (start, ClaimedExtent { extent, claim })) in self.extents.iter().enumerate().skip(self.index()) {
            let end = self.range.end.min(start + u64::from(extent.length));
            let is_full = parts.len() == PARTS_PER_PIECE || end - self.range.start > PIECE_BYTES as u64;
            if *start >= self.range.end || (is_full && !parts.is_empty()) {
                break;
            }
            let in_chunk = |offset: u64| extent.offset + (offset - start) as u32;
            let wanted = in_chunk(self.range.start.max(*start))..in_chunk(end);
            parts.push(ExtentPart {
                chunk: extent.chunk,
                wanted,
                claim: claim.clone(),
                location: locations.get(index).cloned(),
            });
        }
        parts
    }
}

/// Joining files into one stream.
#[easy_ext::ext(ReaderExt)]
pub impl Reader {
    /// Puts another file at the end of a reader that has been neither limited nor read from.
    fn add(&mut self, name: String, extents: impl IntoIterator<Item = ClaimedExtent>) {
        self.names.push((self.length, name));
        for claimed in extents {
            let start = self.length;
            self.length += u64::from(claimed.extent.length);
            self.extents.push((start, claimed));
        }
        self.range.end = self.length;
    }
}

/// Trims whole blocks to the bytes that are wanted.
async fn deliver(mut fetch: ChunkFetch, wanted: Range<u32>, sender: mpsc::Sender<Result<Bytes, FetchError>>) {
    while let Ok(slot) = sender.reserve().await {
        let start = fetch.position();
        match fetch.next().await {
            Ok(Some(piece)) => {
                let (from, to) = (wanted.start.saturating_sub(start), piece.length().min(wanted.end - start));
                slot.send(Ok(piece.bytes().slice(from as usize..to as usize)));
            }
            Ok(None) => return,
            Err(error) => return slot.send(Err(error)),
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = self.names.first().map(|(_, name)| name);
        f.debug_struct("Reader").field("path", &path).field("length", &self.length).finish_non_exhaustive()
    }
}
