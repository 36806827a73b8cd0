//! A task's share of the job's output.
//!
//! Output is committed in two steps. A task commits each part file as it ends it: the worker stores the file in the
//! attempt's own hidden folder, and says so. A file that is never committed is dropped with its attempt. Then the
//! master commits the job, by publishing the files of each task's committed attempt in one step.

mod folder;
mod part_writer;
mod table_writer;
mod task_output;

pub use table_writer::TableWriter;
pub use task_output::Output;
