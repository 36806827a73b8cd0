//! The names under which the script job and the Streaming job are registered in the built-in program.

/// The name of the job that [`Script`](crate::Script) configures.
pub const SCRIPT_JOB: &str = "script";

/// The name of the job that [`Submission`](crate::hadoop::Submission) configures.
pub const STREAMING_JOB: &str = "streaming";
