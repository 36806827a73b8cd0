//! The names under which the jobs of this crate are registered in the built-in program.

/// The name of the job that [`Script`](crate::Script) configures.
pub const SCRIPT_JOB: &str = "script";

/// The name of the job that [`Submission`](crate::hadoop::Submission) configures.
pub const STREAMING_JOB: &str = "streaming";

/// The name of the job that [`configure_each_file`](crate::configure_each_file) configures.
pub const EACH_FILE_JOB: &str = "each-file";
