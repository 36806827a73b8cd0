//! What can be learnt of a job's tasks: their progress, their timeline, and the input with which to replay one.

pub(crate) mod live_progress;
pub mod log_budget;
pub mod replay_inputs;
pub mod timeline;
