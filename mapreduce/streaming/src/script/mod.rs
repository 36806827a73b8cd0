//! The job behind `mapreduce run --mapper`: shell commands whose output lines are shuffled unchanged,
//! with their first fields as the key.

mod commands;
mod job;
mod rows;
#[cfg(test)]
mod tests;

pub use commands::Script;
pub(crate) use job::new_job;
