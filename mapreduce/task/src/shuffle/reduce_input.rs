//! A reduce task's input: merged records, divided into groups, and a count of the largest groups.

use super::group_key::GroupKey;
use super::merge::Merge;
use super::record::ShuffleRecord;
use super::run::Run;
use crate::error::Result;
use crate::protocol::{Fault, HeavyKey};
use crate::task::{Choice, RecordSelector, Task};

const HEAVY_KEYS: usize = 5;
const SHOWN_KEY_BYTES: usize = 200;

#[derive(Clone, Copy, PartialEq)]
enum GroupState {
    /// The merge stands at the first record of a group that has not been opened, or at its end.
    Between,
    /// The merge stands at the open group's first record, which has not been given out.
    Opened,
    /// The merge stands at the record that was given out last.
    Within,
}

/// The records of one partition, in order of their sort bytes.
pub struct ReduceInput {
    merge: Merge,
    state: GroupState,
    /// That of the open group.
    key: GroupKey,
    group_records: u64,
    groups: u64,
    records: u64,
    show: fn(ShuffleRecord) -> String,
    /// Heaviest first.
    heavy: Vec<HeavyKey>,
    /// The number of records at which a group earns a place in `heavy`, and the open group's name once it has.
    heavy_from: u64,
    heavy_name: Option<String>,
}

impl ReduceInput {
    pub(crate) fn open(task: &Task, runs: impl IntoIterator<Item = Run>) -> Result<Self, Fault> {
        Ok(Self {
            merge: Merge::open(task, runs)?,
            state: GroupState::Between,
            key: GroupKey::default(),
            group_records: 0,
            groups: 0,
            records: 0,
            show: |record| String::from_utf8_lossy(record.group()).into_owned(),
            heavy: Vec::new(),
            heavy_from: 2,
            heavy_name: None,
        })
    }

    /// Whether the partition has no record at all.
    pub fn is_empty(&self) -> bool {
        self.groups == 0 && self.merge.current().is_none()
    }

    /// Sets how the key of a record is shown to people.
    pub fn show_keys_with(&mut self, show: fn(ShuffleRecord) -> String) {
        self.show = show;
    }

    /// The next record, whichever group it is in.
    #[inline]
    pub fn next_record(&mut self) -> Result<Option<ShuffleRecord<'_>>> {
        let found = self.step()? || (self.next_group()? && self.step()?);
        Ok(if found { self.merge.current() } else { None })
    }

    /// Visits the records of the groups that the task's selection lets through, for a script that reads ahead.
    /// The worker learns how many groups it has been given.
    #[inline]
    pub fn feed(&mut self, task: &Task, mut visit: impl FnMut(ShuffleRecord) -> Result) -> Result {
        let selector = RecordSelector::new(task, "reduce");
        for number in 0.. {
            if selector.is_past(number) || !self.next_group()? {
                break;
            }
            if let Choice::Take = selector.choose(number) {
                if task.is_trial() {
                    task.shared_progress().set_key(self.shown_key().as_bytes());
                }
                task.shared_progress().set_record(number + 1, 0, 0);
                while self.step()? {
                    self.merge.current().map_or(Ok(()), &mut visit)?;
                }
            }
        }
        Ok(())
    }

    /// Passes over what is left of the open group, and opens the next, if there is one.
    #[inline(always)]
    pub(crate) fn next_group(&mut self) -> Result<bool, Fault> {
        if self.state != GroupState::Between {
            self.pass_rest()?;
        }
        self.close_group();
        if !self.merge.keep_key(&mut self.key) {
            return Ok(false);
        }
        self.groups += 1;
        self.state = GroupState::Opened;
        Ok(true)
    }

    #[inline(never)]
    fn pass_rest(&mut self) -> Result<(), Fault> {
        while self.step()? {}
        Ok(())
    }

    /// The sort bytes of the open group's first record.
    #[inline]
    pub(crate) fn key(&self) -> &[u8] {
        self.key.sort()
    }

    /// Copies [`key`](Self::key), before any record of the group has been taken.
    #[inline(always)]
    pub(crate) fn copy_key<'a>(&self, copy: &'a mut Vec<u8>) -> &'a mut [u8] {
        self.merge.copy_key(copy);
        copy
    }

    /// The payload of the open group's next record.
    #[inline]
    pub(crate) fn next_payload(&mut self) -> Result<Option<&[u8]>, Fault> {
        Ok(if self.step()? { self.merge.payload() } else { None })
    }

    /// The open group's next record.
    #[inline]
    pub(crate) fn next_in_group(&mut self) -> Result<Option<ShuffleRecord<'_>>, Fault> {
        Ok(if self.step()? { self.merge.current() } else { None })
    }

    /// What the open group's records share.
    #[inline]
    pub(crate) fn group(&self) -> &[u8] {
        self.key.group()
    }

    /// Moves to the open group's next record, if there is one.
    #[inline(always)]
    fn step(&mut self) -> Result<bool, Fault> {
        match self.state {
            GroupState::Between => return Ok(false),
            GroupState::Opened => {}
            GroupState::Within => {
                self.state = GroupState::Between;
                self.merge.advance()?;
                if !self.merge.is_in_group(&self.key) {
                    return Ok(false);
                }
            }
        }
        self.state = GroupState::Within;
        self.group_records += 1;
        if self.group_records == self.heavy_from {
            self.heavy_name = self.merge.current().map(|record| self.shown(record));
        }
        Ok(true)
    }

    #[inline]
    fn close_group(&mut self) {
        let records = std::mem::take(&mut self.group_records);
        self.records += records;
        if self.heavy_name.is_some() {
            self.note_heavy(records);
        }
    }

    #[cold]
    fn note_heavy(&mut self, records: u64) {
        if let Some(key) = self.heavy_name.take() {
            self.heavy.insert(self.heavy.partition_point(|other| other.records >= records), HeavyKey { key, records });
            self.heavy.truncate(HEAVY_KEYS);
            self.heavy_from = self.heavy.get(HEAVY_KEYS - 1).map_or(2, |lightest| lightest.records + 1);
        }
    }

    #[cold]
    fn shown(&self, record: ShuffleRecord) -> String {
        let mut key = (self.show)(record);
        key.truncate(key.floor_char_boundary(SHOWN_KEY_BYTES));
        key
    }

    /// The open group's key, for people.
    pub(crate) fn shown_key(&self) -> String {
        self.shown(ShuffleRecord { sort: self.key(), group_len: self.group().len(), payload: &[] })
    }

    /// Counts what was read, and names the heaviest groups of more than one record.
    pub(crate) fn finish(mut self, task: &Task) -> Vec<HeavyKey> {
        self.close_group();
        task.count("task", "reduce_input_groups", self.groups as i64);
        task.count("task", "reduce_input_records", self.records as i64);
        self.heavy
    }
}
