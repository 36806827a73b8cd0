//! The names under which the built-in program holds the two jobs.

/// The name of the job that [`Script`](crate::Script) configures.
pub const SCRIPT_JOB: &str = "script";

/// The name of the job that [`Submission`](crate::hadoop::Submission) configures.
pub const STREAMING_JOB: &str = "streaming";
