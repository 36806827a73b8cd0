//! A job's committed attempts by task. They are kept in copy-on-write pages, so that a commit during a snapshot copies
//! only one page.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::TaskOutput;
use crate::ids::{TaskId, TaskKind};

const TASKS_PER_PAGE: u32 = 256;

/// How far a map ran from its input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LocalityLevel {
    Node,
    Rack,
    Remote,
}

/// What the job table keeps of the attempt whose result counts for a task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommittedAttempt {
    pub serial: u64,
    pub node: String,
    pub output: TaskOutput,
    /// The files that it added to the job's staging folder.
    pub files: Vec<String>,
    /// How many of them, from the first on, are no side files.
    pub parts: u32,
    pub(crate) locality: LocalityLevel,
    pub reused: bool,
    /// Each counter is an index into the job's totals, because its name would take more space than all the rest.
    pub(crate) counters: Vec<(u32, i64)>,
}

type AttemptPage = BTreeMap<TaskId, CommittedAttempt>;

/// The pages are serialized as one flat map, so the page size is not part of the stored format.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "AttemptPage")]
pub(crate) struct CommittedAttempts(BTreeMap<(TaskKind, u32), Arc<AttemptPage>>);

fn page_of(task: TaskId) -> (TaskKind, u32) {
    (task.kind, task.number / TASKS_PER_PAGE)
}

impl CommittedAttempts {
    pub fn get(&self, task: TaskId) -> Option<&CommittedAttempt> {
        self.0.get(&page_of(task))?.get(&task)
    }

    pub fn of_kind(&self, kind: TaskKind) -> impl Iterator<Item = (u32, &CommittedAttempt)> {
        let pages = self.0.range((kind, 0)..=(kind, u32::MAX));
        pages.flat_map(|(_, page)| page.iter()).map(|(task, committed)| (task.number, committed))
    }

    pub fn insert(&mut self, task: TaskId, committed: CommittedAttempt) {
        Arc::make_mut(self.0.entry(page_of(task)).or_default()).insert(task, committed);
    }

    pub fn remove(&mut self, task: TaskId) -> Option<CommittedAttempt> {
        Arc::make_mut(self.0.get_mut(&page_of(task))?).remove(&task)
    }
}

impl From<AttemptPage> for CommittedAttempts {
    fn from(all: AttemptPage) -> Self {
        let mut committed = Self::default();
        all.into_iter().for_each(|(task, attempt)| committed.insert(task, attempt));
        committed
    }
}

impl Serialize for CommittedAttempts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.values().map(|page| page.len()).sum()))?;
        let mut all = self.0.values().flat_map(|page| page.iter());
        all.try_for_each(|(task, committed)| map.serialize_entry(task, committed))?;
        map.end()
    }
}
