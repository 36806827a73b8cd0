//! The leader's side of compaction. What the log does with its entries is in `chunkmill-dfs-state`.

mod limits;
mod plan;
mod restore_search;
pub(crate) mod restore_sources;
#[cfg(test)]
mod tests;

use chunkmill_dfs_state::ExtentEdit;

pub use plan::{CompactionPlan, Rewrite, held_for_downgrade, plan_compaction};
pub use restore_search::{LiveCopies, RestoreSearch};

/// The most extents that one log entry may process. It is tiny in unit tests, so that they take many steps.
const STEP_BUDGET: usize = if cfg!(test) { 8 } else { chunkmill_dfs_state::STEP_BUDGET };

/// Divides edits into batches, one for each log entry. Each edit comes with its file's number of extents.
fn into_batches(edits: impl IntoIterator<Item = (ExtentEdit, usize)>) -> Vec<Vec<ExtentEdit>> {
    let (mut batches, mut work) = (Vec::<Vec<ExtentEdit>>::new(), 0);
    for (edit, weight) in edits {
        work += weight;
        match batches.last_mut() {
            Some(batch) if work <= STEP_BUDGET => batch.push(edit),
            _ => {
                batches.push(vec![edit]);
                work = weight;
            }
        }
    }
    batches
}
