//! The leader's decisions about a job: whether it starts, what its tasks are, and how it is published.
//!
//! They are made on a snapshot, ahead of the log, which holds only their results. So they may take their time, and a
//! later release may make them differently.

mod input_files;
mod lineage;
pub(crate) mod output;
mod pinning;
mod splits;
mod submission;
pub mod task_inputs;
mod tasks;
mod tree;
mod warnings;

pub use pinning::pin_batches;
pub use submission::plan_submission;
pub use tasks::plan_tasks;
pub use tree::{FileTree, FoundFile, FoundFiles};
