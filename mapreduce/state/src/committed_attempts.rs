//! A job's winners by task, in copy-on-write pages: while a snapshot is written, a new winner copies one page.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;

use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::ids::{TaskId, TaskKind};
use crate::task_results::CommittedAttempt;

const TASKS_PER_PAGE: u32 = 256;

type Page = BTreeMap<TaskId, CommittedAttempt>;

/// It is stored as one map, so the size of a page is no part of the format.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Page")]
pub struct CommittedAttempts(BTreeMap<(TaskKind, u32), Arc<Page>>);

fn page_of(task: TaskId) -> (TaskKind, u32) {
    (task.kind, task.number / TASKS_PER_PAGE)
}

impl CommittedAttempts {
    pub fn get(&self, task: TaskId) -> Option<&CommittedAttempt> {
        self.0.get(&page_of(task))?.get(&task)
    }

    pub fn of_kind(&self, kind: TaskKind) -> impl Iterator<Item = (u32, &CommittedAttempt)> {
        let pages = self.0.range((kind, 0)..=(kind, u32::MAX));
        pages.flat_map(|(_, page)| page.iter()).map(|(task, winner)| (task.number, winner))
    }

    pub fn insert(&mut self, task: TaskId, winner: CommittedAttempt) {
        Arc::make_mut(self.0.entry(page_of(task)).or_default()).insert(task, winner);
    }

    pub fn remove(&mut self, task: TaskId) -> Option<CommittedAttempt> {
        Arc::make_mut(self.0.get_mut(&page_of(task))?).remove(&task)
    }
}

impl From<Page> for CommittedAttempts {
    fn from(all: Page) -> Self {
        let mut winners = Self::default();
        all.into_iter().for_each(|(task, winner)| winners.insert(task, winner));
        winners
    }
}

impl Serialize for CommittedAttempts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(self.0.values().map(|page| page.len()).sum()))?;
        let mut all = self.0.values().flat_map(|page| page.iter());
        all.try_for_each(|(task, winner)| map.serialize_entry(task, winner))?;
        map.end()
    }
}
