//! The audit log's records, encoded in blocks and bounded in size.
//!
//! Each member's records of each action are a series, and space is taken back from the largest series. A flood thus
//! pushes out only its own kind of record, and only its sender's.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_state::PagedMap;
use chunkmill_state::codec::{self, Decoder, ValueSource};
use serde::{Deserialize, Serialize};

use super::record::{AuditAction, AuditEvent, AuditFilter, AuditPage, AuditRecord};
use crate::Timestamp;

/// Records are dropped a block at a time. A block is closed once it has this much.
const BLOCK_BYTES: usize = 4 << 10;
/// The most blocks that one new record drops. A log that is far over a lowered limit shrinks over several records.
const DROPS_PER_RECORD: usize = 256;
const PAGE_BYTES: usize = if cfg!(test) { 200 } else { 2 << 20 };

/// Who changed what, and when. It is part of the replicated state, so every master has all of it.
///
/// No digest covers it and no command depends on it, so what is recorded may change without a new format version.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AuditLog {
    series: PagedMap<(String, AuditAction), Arc<Series>>,
    bytes: u64,
    last_id: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Series {
    blocks: VecDeque<Arc<Block>>,
    bytes: u64,
    dropped_until: Option<Timestamp>,
    last_dropped_id: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Block {
    last_id: u64,
    latest: Timestamp,
    /// Each record's id, time, path, source and details.
    #[serde(with = "serde_bytes")]
    records: Vec<u8>,
}

impl AuditLog {
    /// The size of the encoded records.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn record(&mut self, time: Timestamp, event: AuditEvent, most_bytes: u64) {
        self.last_id += 1;
        let (id, key) = (self.last_id, (event.user, event.action));
        if self.series.get(&key).is_none() {
            self.series.insert(key.clone(), Arc::default());
        }
        let series = Arc::make_mut(self.series.get_mut(&key).expect("it has been inserted"));
        self.bytes += series.push(id, time, &(id, time, event.path, event.from, event.details));
        for _ in 0..DROPS_PER_RECORD {
            if self.bytes <= most_bytes {
                break;
            }
            let largest = self.series.iter().max_by_key(|(_, series)| series.bytes).map(|(key, _)| key.clone());
            let largest = largest.and_then(|key| self.series.get_mut(&key)).expect("a series has just been added to");
            self.bytes -= Arc::make_mut(largest).drop_oldest();
        }
    }

    /// The first records after the id `after` that the filter chooses. It may read the whole log.
    pub fn page(&self, filter: &AuditFilter, after: u64) -> AuditPage {
        let chosen = || self.series.iter().filter(|((user, action), _)| filter.allows(user, *action));
        let with_gaps = chosen().filter(|(_, series)| series.last_dropped_id > after);
        let dropped_until = with_gaps.filter_map(|(_, series)| series.dropped_until).max();
        let mut streams = Vec::from_iter(chosen().map(|(key, series)| {
            let blocks =
                series.blocks.iter().filter(|block| block.last_id > after && Some(block.latest) >= filter.since);
            let records = blocks.flat_map(move |block| block.records(key));
            records.filter(|(record, _)| record.id > after && filter.matches_time_and_path(record))
        }));
        // A merge by id: this holds the next record of each series.
        let mut advance = |index: usize| streams[index].next().map(|next| (next.0.id, (index, next)));
        let mut heads = BTreeMap::from_iter((0..chosen().count()).filter_map(&mut advance));
        let (mut records, mut bytes) = (Vec::new(), 0);
        while bytes < PAGE_BYTES
            && let Some((_, (index, (record, record_bytes)))) = heads.pop_first()
        {
            bytes += record_bytes + record.event.user.len();
            records.push(record);
            heads.extend(advance(index));
        }
        let dropped_until = dropped_until.filter(|until| Some(*until) >= filter.since);
        AuditPage { records, has_more: !heads.is_empty(), dropped_until }
    }
}

impl Series {
    /// Returns the record's size.
    fn push(&mut self, id: u64, time: Timestamp, record: &impl Serialize) -> u64 {
        if self.blocks.back().is_none_or(|last| last.records.len() >= BLOCK_BYTES) {
            self.blocks.push_back(Arc::default());
        }
        let block = Arc::make_mut(self.blocks.back_mut().expect("there is an open block"));
        let before = block.records.len();
        block.records = codec::encode_after(core::mem::take(&mut block.records), record);
        (block.last_id, block.latest) = (id, block.latest.max(time));
        if block.records.len() >= BLOCK_BYTES {
            block.records.shrink_to_fit();
        }
        let added = (block.records.len() - before) as u64;
        self.bytes += added;
        added
    }

    /// Returns how much it has freed.
    fn drop_oldest(&mut self) -> u64 {
        let Some(block) = self.blocks.pop_front() else { return 0 };
        self.dropped_until = self.dropped_until.max(Some(block.latest));
        self.last_dropped_id = block.last_id;
        self.bytes -= block.records.len() as u64;
        block.records.len() as u64
    }
}

impl Block {
    /// Each record, with its encoded size.
    fn records(&self, (user, action): &(String, AuditAction)) -> impl Iterator<Item = (AuditRecord, usize)> {
        let mut source = Decoder(&self.records[..]);
        core::iter::from_fn(move || {
            let left = source.0.len();
            let (id, time, path, from, details) = source.next().ok()?;
            let event = AuditEvent { user: user.clone(), action: *action, path, from, details };
            Some((AuditRecord { id, time, event }, left - source.0.len()))
        })
    }
}
