//! The owners of jobs: their weights, and what their tasks hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::DEFAULT_WEIGHT;
use chunkmill_mapreduce_state::ids::AttemptId;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UserId(usize);

/// Everybody who has had a job under this leader.
#[derive(Default)]
pub(super) struct Users {
    records: Vec<UserRecord>,
    ids: BTreeMap<String, UserId>,
    weights: Arc<BTreeMap<String, u32>>,
}

#[derive(Default)]
pub(super) struct UserRecord {
    pub name: String,
    pub weight: u32,
    pub usage: Usage,
    /// The highest among their jobs.
    pub top_priority: i32,
    /// Among users with equal shares, the one who has waited longest is served.
    pub last_turn: u64,
    /// Likewise for the search for attempts to preempt.
    pub last_search: u64,
    /// The attempt that runs out of turn, because its job was starving.
    pub rescued: Option<AttemptId>,
    pub rescue_ended: Option<Instant>,
    /// When a small job of theirs that had waited for its share last ended.
    pub favoured_job_ended: Option<Instant>,
}

/// What a user's running attempts hold.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub total: Resources,
    /// The part that is held by jobs that need GPUs or labels.
    pub constrained: Resources,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self { total: self.total.plus(other.total), constrained: self.constrained.plus(other.constrained) }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { total: self.total.minus(other.total), constrained: self.constrained.minus(other.constrained) }
    }
}

impl Users {
    pub fn id_of(&mut self, name: &str) -> UserId {
        *self.ids.entry(name.to_owned()).or_insert_with(|| {
            let weight = weight_in(&self.weights, name);
            self.records.push(UserRecord { name: name.to_owned(), weight, ..UserRecord::default() });
            UserId(self.records.len() - 1)
        })
    }

    pub fn get(&self, id: UserId) -> &UserRecord {
        &self.records[id.0]
    }

    pub fn get_mut(&mut self, id: UserId) -> &mut UserRecord {
        &mut self.records[id.0]
    }

    pub fn all(&self) -> impl Iterator<Item = &UserRecord> {
        self.records.iter()
    }

    /// The weights that are not the default.
    pub fn weights(&self) -> &BTreeMap<String, u32> {
        &self.weights
    }

    pub fn set_weights(&mut self, weights: Arc<BTreeMap<String, u32>>) {
        self.records.iter_mut().for_each(|user| user.weight = weight_in(&weights, &user.name));
        self.weights = weights;
    }
}

fn weight_in(weights: &BTreeMap<String, u32>, name: &str) -> u32 {
    weights.get(name).copied().unwrap_or(DEFAULT_WEIGHT).max(1)
}
