//! Plans a job: whether it may start, which files it reads, and how they are cut into splits and tasks.
//!
//! Planning runs on a snapshot, ahead of the log, which holds only the results. So it may take its time, and a later
//! release may plan differently.

mod each_file;
mod input_files;
mod lineage;
mod pinning;
mod splits;
mod submission;
pub mod task_inputs;
mod tasks;
mod warnings;

pub use pinning::pin_batches;
pub use submission::plan_submission;
pub use tasks::plan_tasks;
