//! Runs a whole job on the real engine, in one thread, with its input and output in memory.
//!
//! `chunkmill_job::Trial` is the stable API for this. Chunkmill's own tests use the rest to set any option.

mod job;
mod results;
mod runner;
mod worker;

pub use job::InMemoryJob;
pub use results::InMemoryResults;
