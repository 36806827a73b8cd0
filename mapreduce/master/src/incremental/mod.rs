//! Plans what an incremental job takes over from an earlier run, and what it leaves for the next.
//!
//! A job with reducers reuses map outputs that workers have kept, which the scheduler sees to. A job without reducers
//! reuses files of an earlier run's output folder, which the leader finds in that run's manifest before any map starts.

mod batches;
mod earlier_run;
mod manifest;
mod reasons;
mod reuse;

pub use manifest::plan_manifest;
pub use reuse::Reuse;
