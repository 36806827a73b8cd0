//! R and the range boundaries of incremental jobs: kept map outputs fit only a run that has the same.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

const MOST_LINEAGES: usize = 256;

/// The latest comes first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineages(pub VecDeque<Lineage>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    pub key: u128,
    /// Hashes of some of its paths. The same code over unrelated files is another lineage.
    pub path_hashes: Vec<u64>,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
}

/// The lineage that a job is to leave.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineagePlan {
    pub key: u128,
    pub path_hashes: Vec<u64>,
    /// A witness of the one whose place it takes.
    pub replaces: Option<u64>,
}

impl Lineages {
    pub(crate) fn remember(&mut self, plan: &LineagePlan, reducers: u32, boundaries: Vec<Vec<u8>>) {
        let is_replaced = |old: &Lineage| plan.replaces.is_some_and(|witness| old.path_hashes.contains(&witness));
        if let Some(index) = self.0.iter().position(|old| old.key == plan.key && is_replaced(old)) {
            self.0.remove(index);
        }
        self.0.push_front(Lineage { key: plan.key, path_hashes: plan.path_hashes.clone(), reducers, boundaries });
        self.0.truncate(MOST_LINEAGES);
    }
}
