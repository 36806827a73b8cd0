//! The k-way merge of runs, in several passes if they are too many. Equal keys keep the order of the runs.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use super::record::{ShuffleRecord, append, load_short};
use super::run::{Run, RunReader, RunWriter};
use crate::protocol::Fault;
use crate::task::Task;

const PREFIX_BYTES: usize = 14;

/// The sort key of a run's current record. From the high bits down: 14 bytes of key, the key's length (15 if longer),
/// and the run's number.
#[derive(Clone, Copy)]
struct RunHead(u128);

impl RunHead {
    /// After every record, since no key has this length.
    const END: Self = Self(u128::MAX);

    #[inline(always)]
    fn advance(reader: &mut RunReader, run: usize) -> Result<Self, Fault> {
        if !reader.advance()? {
            return Ok(Self::END);
        }
        let (block, layout) = reader.place();
        let length = layout.payload - layout.sort;
        let prefix = load_short(block, layout.sort, length.min(PREFIX_BYTES)).swap_bytes();
        Ok(Self(prefix | (length.min(PREFIX_BYTES + 1) << 8 | run) as u128))
    }

    #[inline(always)]
    fn run(self) -> usize {
        usize::from(self.0 as u8)
    }

    #[inline(always)]
    fn is_partial(self) -> bool {
        usize::from((self.0 >> 8) as u8) == PREFIX_BYTES + 1
    }

    #[inline(always)]
    fn precedes(self, other: Self, readers: &[RunReader]) -> bool {
        if self.is_partial() && (self.0 ^ other.0) >> 8 == 0 {
            let whole = |head: Self| (readers[head.run()].record().sort, head.run());
            return whole(self) < whole(other);
        }
        self.0 < other.0
    }
}

/// A tournament tree: each inner node holds the loser of its match, and node 0 the overall winner.
pub(super) struct Merge {
    readers: Vec<RunReader>,
    tree: Vec<RunHead>,
}

impl Merge {
    /// Merges neighbouring runs on disk until the rest can be merged at once. The result stands at its first record.
    pub fn open(task: &Task, runs: impl IntoIterator<Item = Run>) -> Result<Self, Fault> {
        let mut fan_in = task.budget().fan_in;
        let mut waiting = VecDeque::from_iter(runs);
        loop {
            let mut merged = Vec::new();
            let mut writer = None;
            while merged.is_empty() || (waiting.len() > 1 && merged.len() + waiting.len() > fan_in) {
                // No more is rewritten than it takes to come down to one merge.
                let excess = (merged.len() + waiting.len()).saturating_sub(fan_in);
                let most = if excess == 0 { fan_in } else { fan_in.min(excess + 1) };
                let merge = Self::open_some(task, &mut waiting, most)?;
                if merged.is_empty() && waiting.is_empty() {
                    return Ok(merge);
                }
                if merge.readers.len() < most && !waiting.is_empty() {
                    fan_in = merge.readers.len();
                }
                let writer = match &mut writer {
                    Some(writer) => writer,
                    None => writer.insert(RunWriter::temporary(task)?),
                };
                merge.copy_to(writer)?;
                merged.push(writer.end_run()?.0);
                writer.flush()?;
            }
            waiting = merged.into_iter().chain(waiting).collect();
        }
    }

    /// Takes up to `most` runs from the front, or fewer if their records are so long that they fill the memory.
    fn open_some(task: &Task, runs: &mut VecDeque<Run>, most: usize) -> Result<Self, Fault> {
        let (mut readers, mut buffered_bytes) = (Vec::new(), 0);
        while readers.len() < most && (readers.len() < 2 || buffered_bytes < task.budget().half().bytes) {
            let Some(run) = runs.pop_front() else { break };
            let reader = RunReader::open(task, run)?;
            buffered_bytes += reader.buffered_bytes();
            readers.push(reader);
        }

        let leaves = readers.len().next_power_of_two();
        let mut winners = vec![RunHead::END; 2 * leaves];
        for (run, reader) in readers.iter_mut().enumerate() {
            winners[leaves + run] = RunHead::advance(reader, run)?;
        }
        let mut tree = vec![RunHead::END; leaves];
        for node in (1..leaves).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], tree[node]) = if left.precedes(right, &readers) { (left, right) } else { (right, left) };
        }
        tree[0] = winners[1];
        Ok(Self { readers, tree })
    }

    #[inline(always)]
    pub fn current(&self) -> Option<ShuffleRecord<'_>> {
        self.readers.get(self.tree[0].run()).map(RunReader::record)
    }

    /// The first 14 bytes of the current record's key, from the top.
    #[inline(always)]
    pub fn prefix(&self) -> u128 {
        self.tree[0].0
    }

    /// Whether the current record's group is `group`, whose first record had this [`prefix`](Self::prefix).
    #[inline(always)]
    pub fn is_in_group(&self, group: &[u8], prefix: u128) -> bool {
        let agreeing_bytes = (self.prefix() ^ prefix).leading_zeros() as usize / 8;
        agreeing_bytes >= group.len().min(PREFIX_BYTES)
            && self.current().is_some_and(|record| {
                record.group_len == group.len() && (group.len() <= PREFIX_BYTES || record.group() == group)
            })
    }

    /// Replaces `key` with the current record's sort bytes, and returns the length of its group.
    #[inline(always)]
    pub fn copy_key(&self, key: &mut Vec<u8>) -> Option<usize> {
        let (block, layout) = self.readers.get(self.tree[0].run())?.place();
        key.clear();
        append(key, block, layout.sort..layout.payload);
        Some(layout.group_len)
    }

    /// Moves past the current record, which must exist.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<(), Fault> {
        let run = self.tree[0].run();
        let mut winner = RunHead::advance(&mut self.readers[run], run)?;
        let mut node = (self.tree.len() + run) / 2;
        while node > 0 {
            let rival = self.tree[node];
            let lost = rival.precedes(winner, &self.readers);
            self.tree[node] = select_unpredictable(lost, winner, rival);
            winner = select_unpredictable(lost, rival, winner);
            node /= 2;
        }
        self.tree[0] = winner;
        Ok(())
    }

    pub fn copy_to(mut self, writer: &mut RunWriter) -> Result<(), Fault> {
        while let Some(reader) = self.readers.get(self.tree[0].run()) {
            let (block, layout) = reader.place();
            writer.push(block, layout)?;
            self.advance()?;
        }
        Ok(())
    }
}
