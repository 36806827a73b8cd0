//! Streams a range of one version of a file, reading ahead across its chunks.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use tokio::sync::mpsc;

use super::Client;
use super::fetch::Fetch;
use crate::task::Task;
use crate::ticket::{Claim, TICKET_LIFE};
use crate::transfer::PIECE_BYTES;
use crate::{ChunkLocation, Error, Extent, FileDescription, Place};

/// The pieces of one extent that may wait for the caller.
const WAITING_PIECES: usize = 8;
const AHEAD_BYTES: usize = 3 * WAITING_PIECES * PIECE_BYTES;
const AHEAD_EXTENTS: usize = 16;

/// The bytes of a file as it was when it was opened. Every byte has been checked against its writer's checksum.
///
/// A node that fails, stalls or holds a damaged replica is passed over, and the read goes on at another.
pub struct Reader {
    client: Client,
    name: String,
    length: u64,
    range: Range<u64>,
    /// The extents that no fetch has been started for, and where in the file the first of them lies.
    extents: VecDeque<(Extent, Option<ChunkLocation>)>,
    offset: u64,
    /// For a user, the file and how many of its extents have been started.
    claims: Option<(FileDescription, usize)>,
    located: Instant,
    running: VecDeque<Running>,
    failure: Option<(Range<u64>, String)>,
}

struct Running {
    /// What it has yet to deliver, as offsets in the file.
    range: Range<u64>,
    pieces: mpsc::Receiver<Result<Bytes, String>>,
    _task: Task<()>,
}

impl Client {
    /// Opens a file. Nothing is fetched before the first [`Reader::next`].
    pub async fn open(&self, place: impl Into<Place>) -> Result<Reader, Error> {
        let located = self.open_file(place.into()).await?;
        Ok(Reader::of_file(self.clone(), &located.file, located.locations))
    }

    /// Reads a whole file into memory.
    pub async fn read(&self, place: impl Into<Place>) -> Result<Vec<u8>, Error> {
        let (mut reader, mut all) = (self.open(place).await?, Vec::new());
        while let Some(bytes) = reader.next().await? {
            all.extend_from_slice(&bytes);
        }
        Ok(all)
    }

    /// Reads the version that was described, wherever it is now.
    #[doc(hidden)]
    pub fn read_described(&self, file: &FileDescription) -> Reader {
        Reader::of_file(self.clone(), file, Vec::new())
    }

    /// Reads the file that has these extents, wherever it is now. Errors call it `name`. Not for users, whom nodes
    /// serve only what they have claims to.
    #[doc(hidden)]
    pub fn read_extents(&self, name: impl fmt::Display, extents: Vec<Extent>) -> Reader {
        Reader::new(self.clone(), name.to_string(), extents, Vec::new())
    }
}

impl Reader {
    fn new(client: Client, name: String, extents: Vec<Extent>, locations: Vec<ChunkLocation>) -> Self {
        let length = extents.iter().map(|extent| u64::from(extent.length)).sum();
        let locations = locations.into_iter().map(Some).chain(std::iter::repeat(None));
        let extents = extents.into_iter().zip(locations).collect();
        let (running, located) = (VecDeque::new(), Instant::now());
        Self {
            client,
            name,
            length,
            range: 0..length,
            extents,
            offset: 0,
            claims: None,
            located,
            running,
            failure: None,
        }
    }

    fn of_file(client: Client, file: &FileDescription, locations: Vec<ChunkLocation>) -> Self {
        let claims = file.vouchers.is_some().then(|| (file.clone(), 0));
        Self { claims, ..Self::new(client, file.path.to_string(), file.extents.clone(), locations) }
    }

    fn next_claim(&mut self) -> Option<Claim> {
        let (file, started) = self.claims.as_mut()?;
        *started += 1;
        file.claim(*started - 1)
    }

    /// The length of the whole file.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Limits a reader that has not been read from to the bytes of the file that lie in `range`.
    #[must_use]
    pub fn range(self, range: Range<u64>) -> Self {
        Self { range, ..self }
    }

    /// The next bytes, up to 1 MiB of them, or `None` at the end. If the future is dropped, nothing is lost.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some((range, reason)) = self.failure.clone() {
                return Err(Error::Unreadable { path: self.name.clone(), start: range.start, end: range.end, reason });
            }
            self.read_ahead();
            let Some(first) = self.running.front_mut() else { return Ok(None) };
            match first.pieces.recv().await.unwrap_or_else(|| Err("the read was interrupted".to_owned())) {
                Ok(bytes) => {
                    first.range.start += bytes.len() as u64;
                    self.running.pop_front_if(|first| first.range.is_empty());
                    return Ok(Some(bytes));
                }
                Err(reason) => {
                    self.failure = Some((first.range.clone(), reason));
                    self.running.clear();
                }
            }
        }
    }

    fn read_ahead(&mut self) {
        let room =
            |running: &Running| (WAITING_PIECES * PIECE_BYTES).min((running.range.end - running.range.start) as usize);
        while self.offset < self.range.end
            && self.running.len() < AHEAD_EXTENTS
            && self.running.iter().map(room).sum::<usize>() < AHEAD_BYTES
            && let Some((extent, location)) = self.extents.pop_front()
        {
            let (start, claim) = (self.offset, self.next_claim());
            self.offset += u64::from(extent.length);
            let range = start.max(self.range.start)..self.offset.min(self.range.end);
            if !range.is_empty() {
                let in_chunk = |offset: u64| extent.offset + (offset - start) as u32;
                let wanted = in_chunk(range.start)..in_chunk(range.end);
                // An old location's ticket may have expired.
                let location = location.filter(|_| self.located.elapsed() < TICKET_LIFE / 2);
                let fetch = Fetch::new(self.client.clone(), extent.chunk, wanted.clone(), location).claiming(claim);
                let (sender, pieces) = mpsc::channel(WAITING_PIECES);
                self.running.push_back(Running { range, pieces, _task: Task::spawn(deliver(fetch, wanted, sender)) });
            }
        }
    }
}

/// Trims whole blocks to the bytes that are wanted.
async fn deliver(mut fetch: Fetch, wanted: Range<u32>, sender: mpsc::Sender<Result<Bytes, String>>) {
    while let Ok(slot) = sender.reserve().await {
        let start = fetch.position();
        match fetch.next().await {
            Ok(Some(piece)) => {
                let (from, to) = (wanted.start.saturating_sub(start), piece.length().min(wanted.end - start));
                slot.send(Ok(piece.bytes().slice(from as usize..to as usize)));
            }
            Ok(None) => return,
            Err(error) => return slot.send(Err(error.to_string())),
        }
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("path", &self.name).field("range", &self.range).finish_non_exhaustive()
    }
}
