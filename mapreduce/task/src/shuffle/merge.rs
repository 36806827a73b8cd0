//! The k-way merge of runs, in several passes if they are too many. Equal keys keep the order of the runs.

use std::collections::VecDeque;
use std::hint::select_unpredictable;

use super::group_key::GroupKey;
use super::record::{ShuffleRecord, append};
use super::run::{Run, RunReader, RunWriter};
use super::run_cursor::{RecordPlace, RunCursor, RunHead};
use crate::protocol::Fault;
use crate::task::Task;

/// A tournament tree: each inner node, numbered from 1, holds the loser of its match.
pub(super) struct Merge {
    cursors: Vec<RunCursor>,
    tree: Vec<RunHead>,
    winner: RunHead,
    /// Where the winner lies in its block.
    place: RecordPlace,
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
                if merge.cursors.len() < most && !waiting.is_empty() {
                    fan_in = merge.cursors.len();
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
        let (mut cursors, mut buffered_bytes) = (Vec::new(), 0);
        while cursors.len() < most && (cursors.len() < 2 || buffered_bytes < task.budget().half().bytes) {
            let Some(run) = runs.pop_front() else { break };
            let reader = RunReader::open(task, run)?;
            buffered_bytes += reader.buffered_bytes();
            cursors.push(RunCursor::new(reader, cursors.len() as u8));
        }

        let leaves = cursors.len().next_power_of_two();
        let mut winners = vec![RunHead::END; 2 * leaves];
        for (run, cursor) in cursors.iter_mut().enumerate() {
            winners[leaves + run] = cursor.advance()?;
        }
        let mut tree = vec![RunHead::END; leaves];
        for node in (1..leaves).rev() {
            let (left, right) = (winners[2 * node], winners[2 * node + 1]);
            (winners[node], tree[node]) = if precedes(left, right, &cursors) { (left, right) } else { (right, left) };
        }
        let mut merge = Self { cursors, tree, winner: RunHead::END, place: RecordPlace::default() };
        merge.set_winner(winners[1]);
        Ok(merge)
    }

    #[inline(always)]
    fn set_winner(&mut self, winner: RunHead) {
        self.winner = winner;
        if let Some(cursor) = self.cursors.get(winner.run()) {
            self.place = *cursor.place();
        }
    }

    /// The current record's block, and its place there.
    #[inline(always)]
    fn place(&self) -> Option<(&[u8], &RecordPlace)> {
        self.cursors.get(self.winner.run()).map(|cursor| (cursor.block(), &self.place))
    }

    #[inline(always)]
    pub fn current(&self) -> Option<ShuffleRecord<'_>> {
        self.place().map(|(block, place)| place.record_in(block))
    }

    #[inline(always)]
    pub fn payload(&self) -> Option<&[u8]> {
        self.place().map(|(block, place)| &block[place.payload_range()])
    }

    /// Replaces `key` with that of the current record, and returns whether there is one.
    #[inline(always)]
    pub fn keep_key(&self, key: &mut GroupKey) -> bool {
        let Some((block, place)) = self.place() else { return false };
        key.set(self.winner, block, place);
        true
    }

    /// Replaces `copy` with the current record's sort bytes.
    #[inline(always)]
    pub fn copy_key(&self, copy: &mut Vec<u8>) {
        copy.clear();
        if let Some((block, place)) = self.place() {
            append(copy, block, place.sort_range());
        }
    }

    /// Whether the current record has the group of `key`.
    #[inline(always)]
    pub fn is_in_group(&self, key: &GroupKey) -> bool {
        key.may_share_group(self.winner) && self.place().is_some_and(|(block, place)| key.shares_group(block, place))
    }

    /// Moves past the current record, which must exist.
    #[inline(always)]
    pub fn advance(&mut self) -> Result<(), Fault> {
        let run = self.winner.run();
        let mut winner = self.cursors[run].advance()?;
        let tree = self.tree.as_mut_slice();
        let mut node = (tree.len() + run) / 2;
        while node > 0 {
            let rival = tree[node];
            let lost = precedes(rival, winner, &self.cursors);
            tree[node] = select_unpredictable(lost, winner, rival);
            winner = select_unpredictable(lost, rival, winner);
            node /= 2;
        }
        self.set_winner(winner);
        Ok(())
    }

    pub fn copy_to(mut self, writer: &mut RunWriter) -> Result<(), Fault> {
        while let Some(cursor) = self.cursors.get(self.winner.run()) {
            writer.push(cursor.block(), cursor.encoded_range())?;
            self.advance()?;
        }
        Ok(())
    }
}

#[inline(always)]
fn precedes(a: RunHead, b: RunHead, cursors: &[RunCursor]) -> bool {
    if a.ties_with(b) { whole_key_precedes(a.run(), b.run(), cursors) } else { a.0 < b.0 }
}

#[inline(never)]
fn whole_key_precedes(a: usize, b: usize, cursors: &[RunCursor]) -> bool {
    let key = |run: usize| (&cursors[run].block()[cursors[run].place().sort_range()], run);
    key(a) < key(b)
}
