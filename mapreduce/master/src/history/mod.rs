//! Job history: the progress of a job's tasks, their timeline and logs, and the input with which to replay one.

pub(crate) mod live_progress;
pub mod log_budget;
pub mod replay_inputs;
pub mod timeline;
