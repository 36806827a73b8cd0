//! The leader's decisions about a job: whether it starts, what its tasks are, and how it is published.
//!
//! They are made on a snapshot, ahead of the log, which holds only their results. So they may take their time, and a
//! later release may make them differently.

mod dfs_tree;
mod input_files;
pub(crate) mod keys;
mod lineage;
mod output;
mod pinning;
mod publication;
mod splits;
mod submission;
mod tasks;
mod tree;
mod warnings;

pub use pinning::pin_batches;
pub use publication::plan_publication;
pub use submission::plan_submission;
pub use tasks::plan_tasks;
pub use tree::{Found, FoundFile, Tree};

/// A running job starts over under another release, whose built-in jobs, splits and records may differ.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
