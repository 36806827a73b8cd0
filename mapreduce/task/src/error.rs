//! The errors of a job's code and of the formats.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Any error. `?` converts to it, and so does `"a message".into()`.
pub type Error = Box<dyn std::error::Error + Send + Sync>;

/// The result of a job's code.
pub type Result<T = (), E = Error> = std::result::Result<T, E>;

/// A file is intact, but it is not what the job's format expects. The message does not repeat the file's path.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(pub String);

/// The job's options are wrong, so no other attempt and no other file would do better.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OptionsError(pub String);

/// Turns a panic into an error.
pub fn catch_panic<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    fn message(panic: &dyn Any) -> &str {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
    }
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(format!("panicked: {}", message(&*panic)).into()))
}
