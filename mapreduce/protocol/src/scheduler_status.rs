//! Who uses the cluster and who waits for it, as every member may see it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::labels::Labels;

pub const MAX_WEIGHT: u32 = 1000;
pub const MAX_WAITING_JOBS_LISTED: usize = 100;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SchedulerStatus {
    /// Those who have a running job or a weight of their own, by name.
    pub users: Vec<UserShare>,
    /// The oldest of the jobs that could run a task and run none.
    pub waiting: Vec<WaitingJob>,
    /// By name, the nodes that take tasks now.
    pub nodes: BTreeMap<String, NodeTraits>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UserShare {
    pub name: String,
    pub weight: u32,
    pub jobs: u32,
    /// The part of the cluster, from 0 to 1, that is this user's if all who have jobs can use theirs.
    pub share: f64,
    /// The part of the cluster's slots or of its memory that their tasks hold, whichever is larger.
    pub used: f64,
    pub slots: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
    pub waiting_tasks: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WaitingJob {
    pub job: String,
    pub owner: String,
    pub priority: i32,
    /// As [`JobReport::waiting_for`](crate::report::JobReport::waiting_for).
    pub waiting_for: String,
}

/// What sets a node apart, for a job that chooses its nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeTraits {
    pub gpus: u32,
    pub labels: Labels,
}
