//! How many bytes each member has in holds.

use alloc::borrow::ToOwned;
use alloc::string::String;

use chunkmill_state::PagedMap;
use serde::{Deserialize, Serialize};

/// It follows from the holds, and no command depends on it, so no digest covers it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct ScratchTotals(PagedMap<String, u64>);

impl ScratchTotals {
    pub fn get(&self, owner: &str) -> u64 {
        self.0.get(&owner.to_owned()).copied().unwrap_or(0)
    }

    pub fn change(&mut self, owner: &str, added: u64, removed: u64) {
        if added != removed {
            self.0.update(owner.to_owned(), |total| total.unwrap_or(&0).saturating_add(added).saturating_sub(removed));
        }
    }
}
