//! The job behind `mapreduce run --mapper`: shell commands whose lines pass as printed, keyed by their first fields.

mod commands;
mod job;
mod rows;
#[cfg(test)]
mod tests;

pub use commands::Script;
pub(crate) use job::new_job;
