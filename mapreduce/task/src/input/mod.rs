//! A task's input. This module fetches the task's files from its worker, has the job's format read them, and passes on
//! the records that the task's selection lets through.

mod map_input;
mod read_context;
mod small_files;
mod worker_file;

pub use map_input::{LocalCopy, MapInput};
pub(crate) use read_context::plan_splits;
