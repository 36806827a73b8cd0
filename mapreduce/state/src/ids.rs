//! Names of jobs, tasks and attempts.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Serialize};

/// A job's id. `number` counts a cluster's jobs from 1. The leader's `era` keeps a master that was started from an old
/// copy of its state from issuing an id twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobId {
    pub number: u64,
    pub era: u32,
}

impl JobId {
    /// Whether `text` is this id, or its number alone.
    pub fn matches_name(self, text: &str) -> bool {
        text.parse() == Ok(self.number) || text.eq_ignore_ascii_case(&self.to_string())
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.number {
            0 => write!(f, "local-{:08x}", self.era),
            number => write!(f, "job-{number}-{:08x}", self.era),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum TaskKind {
    Plan,
    Map,
    Reduce,
}

impl TaskKind {
    pub fn word(self) -> &'static str {
        match self {
            Self::Plan => "plan",
            Self::Map => "map",
            Self::Reduce => "reduce",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TaskId {
    pub kind: TaskKind,
    pub number: u32,
}

impl TaskId {
    pub fn map(number: u32) -> Self {
        Self { kind: TaskKind::Map, number }
    }

    pub fn reduce(number: u32) -> Self {
        Self { kind: TaskKind::Reduce, number }
    }

    pub fn index(self) -> usize {
        self.number as usize
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:05}", self.kind.word(), self.number)
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no task: write it as map-3 or reduce-00001")]
pub struct NotATask(String);

impl FromStr for TaskId {
    type Err = NotATask;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parsed = text.split_once('-').and_then(|(word, number)| {
            let kinds = [TaskKind::Plan, TaskKind::Map, TaskKind::Reduce];
            let kind = kinds.into_iter().find(|kind| word.eq_ignore_ascii_case(kind.word()))?;
            Some(Self { kind, number: number.parse().ok()? })
        });
        parsed.ok_or_else(|| NotATask(text.to_owned()))
    }
}

/// An attempt's id. Serial numbers start at random under each leader, so no two attempts share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId {
    pub job: JobId,
    pub task: TaskId,
    pub serial: u64,
}

impl AttemptId {
    /// The name of the attempt's private folders, unique within its job.
    pub fn folder(self) -> String {
        format!("{}.{:x}", self.task, self.serial)
    }
}

/// Identifies a map's output by the key of its split and the digest of its bytes, so that copies are interchangeable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct MapOutputId {
    pub split_key: u128,
    pub digest: u64,
}

/// One hash over the digests of all of a job's map outputs. It is a sum, so one map's term can be replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MapOutputsDigest(u64);

impl MapOutputsDigest {
    pub fn add(&mut self, map: u32, digest: u64) {
        self.0 = self.0.wrapping_add(Self::term(map, digest));
    }

    pub fn remove(&mut self, map: u32, digest: u64) {
        self.0 = self.0.wrapping_sub(Self::term(map, digest));
    }

    fn term(map: u32, digest: u64) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&digest.to_le_bytes(), map.into())
    }
}
