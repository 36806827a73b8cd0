//! openraft's log and vote, kept in a raft-log folder.

use std::fmt::Debug;
use std::io::{self, Read, Write};
use std::ops::{Bound, RangeBounds};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::{self, Format};
use openraft::storage::{LogFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader, StorageIOError};
use raft_log::api::raft_log_writer::RaftLogWriter;
use raft_log::codeq::{Decode, Encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard, oneshot, watch};

use crate::disk_reserve::{LogReserve, is_full};
use crate::invalid_data;
use crate::raft::{LogId, MemberOrigin, RaftEntry, StorageError, Types, Vote, size_of_entry};
use crate::torn_tail::{open_despite_zeros, rewrite_end};

const FORMAT: Format = Format::new("metadata log", *b"CMLG", 1);
/// The log is freed a file at a time, and the entries of its last file stay in memory.
const FILE_BYTES: usize = 1 << 20;
/// Small entries take about three times their size in memory.
const CACHE_BYTES: usize = 1 << 20;
/// The most that is sent to a follower at once, unless a single entry is larger.
const SENT_AT_ONCE_BYTES: usize = 1 << 20;

/// A stored value, preceded by its length and a checksum of that length. raft-log truncates a record that runs past the
/// end of the file, so a damaged length would otherwise look like a torn write and lose all later entries.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Framed<T>(pub T);

impl<T: Serialize> Encode for Framed<T> {
    fn encode<W: Write>(&self, mut writer: W) -> io::Result<usize> {
        let body = codec::encode(&self.0);
        let length = (body.len() as u32).to_le_bytes();
        writer.write_all(&length)?;
        writer.write_all(&crc32fast::hash(&length).to_le_bytes())?;
        writer.write_all(&body)?;
        Ok(8 + body.len())
    }
}

impl<T: DeserializeOwned> Decode for Framed<T> {
    fn decode<R: Read>(mut reader: R) -> io::Result<Self> {
        let (mut length, mut crc) = ([0; 4], [0; 4]);
        reader.read_exact(&mut length)?;
        reader.read_exact(&mut crc)?;
        let bytes = u32::from_le_bytes(length) as usize;
        if crc32fast::hash(&length).to_le_bytes() != crc || bytes > codec::MAX_MESSAGE_BYTES {
            return Err(invalid_data("the length of a record fails its checksum"));
        }
        let mut body = vec![0; bytes];
        reader.read_exact(&mut body)?;
        Ok(Self(codec::decode(&body)?))
    }
}

/// The payload alone, since raft-log stores an entry's id beside it.
type Payload = openraft::EntryPayload<Types>;

#[derive(Debug, Default, Clone, PartialEq, Eq)]
struct WalTypes;

impl raft_log::Types for WalTypes {
    type LogId = Framed<LogId>;
    type LogPayload = Framed<Payload>;
    type Vote = Framed<Vote>;
    type Callback = Synced;
    /// [`FORMAT`]'s header and this member's [`MemberOrigin`], which raft-log repeats at the start of each file.
    type UserData = Framed<Vec<u8>>;

    fn log_index(log_id: &Self::LogId) -> u64 {
        log_id.0.index
    }

    fn payload_size(payload: &Self::LogPayload) -> u64 {
        size_of_entry(&payload.0) as u64
    }
}

struct Synced(Box<dyn FnOnce(io::Result<()>) + Send>);

impl raft_log::Callback for Synced {
    fn send(self, outcome: io::Result<()>) {
        (self.0)(outcome);
    }
}

type Wal = raft_log::RaftLog<WalTypes>;

#[derive(Clone)]
pub(super) struct LogStore {
    folder: PathBuf,
    /// The lock is held while the log is being reopened. It holds `None` if that has failed.
    log: Arc<Mutex<Option<Wal>>>,
    /// The last entry that a durable snapshot covers.
    covered: watch::Receiver<Option<LogId>>,
    vote: watch::Sender<Option<Vote>>,
    reserve: Option<LogReserve>,
}

impl LogStore {
    /// Creates the log of a new member, which continues after the entry `after`.
    pub fn create(folder: &Path, origin: MemberOrigin, after: Option<LogId>) -> io::Result<()> {
        chunkmill_common::durable::create_folder(folder)?;
        let mut log = open_folder(folder)?;
        log.save_user_data(Some(Framed(FORMAT.encode(&origin))))?;
        if let Some(after) = after {
            log.purge(Framed(after))?;
        }
        sync(&mut log)
    }

    /// Opens a log, cutting off a torn end, and returns it with its member's origin.
    pub fn open(folder: &Path, covered: watch::Receiver<Option<LogId>>) -> io::Result<(Self, MemberOrigin)> {
        let log = open_durably(folder)?;
        let state = log.log_state();
        let origin = FORMAT.decode(&state.user_data.as_ref().ok_or_else(|| invalid_data("the log is missing"))?.0)?;
        if state.purged().map(|purged| purged.0) > *covered.borrow() {
            return Err(invalid_data("the snapshot from which the log goes on is missing"));
        }
        let vote = watch::Sender::new(state.vote().map(|vote| vote.0));
        let log = Arc::new(Mutex::new(Some(log)));
        Ok((Self { folder: folder.to_owned(), log, covered, vote, reserve: None }, origin))
    }

    /// Makes a full disk no error from now on: a write uses the reserve, or waits for space if that is used up.
    pub fn drawing_on(self, reserve: LogReserve) -> Self {
        Self { reserve: Some(reserve), ..self }
    }

    /// This member's latest vote, which is published before it is synced.
    pub fn vote(&self) -> watch::Receiver<Option<Vote>> {
        self.vote.subscribe()
    }

    #[cfg(test)]
    pub fn syncs(&self) -> u64 {
        self.log.try_lock().unwrap().as_ref().unwrap().stat().flush_metrics.sync_batch_count
    }

    async fn log(&self) -> io::Result<MappedMutexGuard<'_, Wal>> {
        MutexGuard::try_map(self.log.lock().await, Option::as_mut).map_err(|_| io::Error::other("the log is closed"))
    }

    /// Makes a change and waits until it is durable. If the disk is full, `change` is called again, on a log that may
    /// already hold any part of it.
    async fn change(&self, change: impl Fn(&mut Wal) -> io::Result<()>) -> io::Result<()> {
        let begun = begin(&mut *self.log().await?, &change);
        let Err(error) = finish(begun).await else { return Ok(()) };
        let mut slot = self.log.lock().await;
        let mut error = close(&mut slot, error);
        while let Some(reserve) = self.reserve.as_ref().filter(|_| is_full(&error)) {
            reserve.release_or_wait().await;
            let begun = open_durably(&self.folder).and_then(|log| begin(slot.insert(log), &change));
            match finish(begun).await {
                Ok(()) => {
                    reserve.has_written();
                    return Ok(());
                }
                Err(again) => error = close(&mut slot, again),
            }
        }
        Err(error)
    }

    async fn read(&self, start: u64, end: u64, budget_bytes: usize) -> io::Result<Vec<RaftEntry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for record in self.log().await?.read(start, end.max(start)) {
            let (Framed(log_id), Framed(payload)) = record?;
            bytes += size_of_entry(&payload);
            if bytes > budget_bytes && !entries.is_empty() {
                break;
            }
            entries.push(RaftEntry { log_id, payload });
        }
        Ok(entries)
    }
}

/// Makes a change and has it synced.
fn begin(log: &mut Wal, change: impl Fn(&mut Wal) -> io::Result<()>) -> io::Result<oneshot::Receiver<io::Result<()>>> {
    let (done, synced) = oneshot::channel();
    change(log)?;
    log.flush(true, Some(Synced(Box::new(move |outcome| drop(done.send(outcome))))))?;
    Ok(synced)
}

async fn finish(begun: io::Result<oneshot::Receiver<io::Result<()>>>) -> io::Result<()> {
    begun?.await.map_err(io::Error::other)?
}

/// Closes the log after an error, and returns the original cause. Once raft-log's writer has failed, later changes
/// report only that the writer is gone.
fn close(slot: &mut Option<Wal>, error: io::Error) -> io::Error {
    slot.take().and_then(|log| log.wait_worker_idle().err()).unwrap_or(error)
}

fn sync(log: &mut Wal) -> io::Result<()> {
    let queued = log.flush(true, None);
    log.wait_worker_idle().and(queued)
}

/// Opens the log and syncs it. The last run may have left entries only in the page cache, and from here on they count
/// as durable.
fn open_durably(folder: &Path) -> io::Result<Wal> {
    rewrite_end(folder)?;
    let mut log = open_despite_zeros(folder, || open_folder(folder))?;
    sync(&mut log).map(|()| log)
}

fn open_folder(folder: &Path) -> io::Result<Wal> {
    let mut config = raft_log::Config::new(folder.to_str().ok_or_else(|| invalid_data("its path is not UTF-8"))?);
    config.log_cache_capacity = Some(CACHE_BYTES);
    config.wal.chunk_max_size = Some(FILE_BYTES);
    config.wal.read_buffer_size = Some(256 << 10);
    // Commands are batched before they get here, so waiting for more would only add to every write's latency.
    config.wal.flush_batch_wait = Some(Duration::ZERO);
    raft_log::RaftLog::open(Arc::new(config))
}

fn unreadable(error: io::Error) -> StorageError {
    StorageIOError::read_logs(&error).into()
}

fn unwritable(error: io::Error) -> StorageError {
    StorageIOError::write_logs(&error).into()
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Result<Vec<RaftEntry>, StorageError> {
        let start = match range.start_bound() {
            Bound::Included(&index) => index,
            Bound::Excluded(&index) => index + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&index) => index + 1,
            Bound::Excluded(&index) => index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start, end, usize::MAX).await.map_err(unreadable)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Result<Vec<RaftEntry>, StorageError> {
        self.read(start, end, SENT_AT_ONCE_BYTES).await.map_err(unreadable)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Result<LogState<Types>, StorageError> {
        let log = self.log().await.map_err(unreadable)?;
        let state = log.log_state();
        Ok(LogState { last_purged_log_id: state.purged().map(|id| id.0), last_log_id: state.last().map(|id| id.0) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> Result<(), StorageError> {
        self.vote.send_replace(Some(*vote));
        self.change(|log| log.save_vote(Framed(*vote)).map(drop)).await.map_err(unwritable)
    }

    async fn read_vote(&mut self) -> Result<Option<Vote>, StorageError> {
        Ok(*self.vote.borrow())
    }

    async fn append<I>(&mut self, entries: I, callback: LogFlushed<Types>) -> Result<(), StorageError>
    where
        I: IntoIterator<Item = RaftEntry> + Send,
    {
        let entries = Vec::from_iter(entries);
        let append = |log: &mut Wal| {
            let state = log.log_state();
            let (purged, last) = (state.purged().map(|id| id.0.index), state.last().map(|id| id.0));
            // An earlier try may have written some of the entries.
            let written = entries.iter().position(|entry| Some(entry.log_id) == last).map_or(0, |last| last + 1);
            let lacking = entries[written..].iter().filter(|entry| Some(entry.log_id.index) > purged);
            log.append(lacking.map(|entry| (Framed(entry.log_id), Framed(entry.payload.clone())))).map(drop)
        };
        self.change(append).await.map_err(unwritable)?;
        callback.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, log_id: LogId) -> Result<(), StorageError> {
        let is_past_end = |log: &Wal| log.log_state().last().is_none_or(|last| last.0.index < log_id.index);
        self.change(|log| if is_past_end(log) { Ok(()) } else { log.truncate(log_id.index).map(drop) })
            .await
            .map_err(unwritable)
    }

    async fn purge(&mut self, log_id: LogId) -> Result<(), StorageError> {
        // openraft asks for this while a snapshot from the leader is still on its way to the disk.
        let covered = self.covered.wait_for(|&covered| covered >= Some(log_id)).await.map(drop);
        covered.map_err(|_| unwritable(io::Error::other("the snapshot could not be saved")))?;
        self.change(|log| log.purge(Framed(log_id)).map(drop)).await.map_err(unwritable)
    }
}
