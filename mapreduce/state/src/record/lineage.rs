//! The lineages of incremental jobs. A lineage is the number of reducers and the range boundaries that successive runs
//! share, because a kept map output fits only a run that has the same ones.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use serde::{Deserialize, Serialize};

const MAX_LINEAGES: usize = 256;

/// The remembered lineages, latest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineages(pub VecDeque<Lineage>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lineage {
    pub key: u128,
    /// Hashes of some of its input paths. The same code over unrelated files is another lineage.
    pub path_hashes: Vec<u64>,
    pub reducers: u32,
    pub boundaries: Vec<Vec<u8>>,
}

/// The lineage that is recorded when a job ends.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineagePlan {
    pub key: u128,
    pub path_hashes: Vec<u64>,
    /// One path hash of the earlier lineage that it replaces.
    pub replaces: Option<u64>,
}

impl Lineages {
    pub(crate) fn remember(&mut self, plan: &LineagePlan, reducers: u32, boundaries: Vec<Vec<u8>>) {
        let is_replaced = |old: &Lineage| plan.replaces.is_some_and(|path_hash| old.path_hashes.contains(&path_hash));
        if let Some(index) = self.0.iter().position(|old| old.key == plan.key && is_replaced(old)) {
            self.0.remove(index);
        }
        self.0.push_front(Lineage { key: plan.key, path_hashes: plan.path_hashes.clone(), reducers, boundaries });
        self.0.truncate(MAX_LINEAGES);
    }
}
