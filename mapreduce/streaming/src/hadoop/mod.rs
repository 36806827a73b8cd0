//! Hadoop Streaming: parses its arguments, and runs a job whose part files match Hadoop's byte for byte.

mod aggregate;
mod arguments;
mod command;
mod environment;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod java_class;
mod job;
mod key_fields;
mod location;
mod order;
mod pairs;
mod partition;
mod rules;
mod settings;
mod submission;
#[cfg(test)]
mod tests;
mod unsupported;

pub use error::ArgumentError;
pub(crate) use job::new_job;
pub use location::{Shipped, Store, is_s3, locate};
pub use submission::{Request, Submission};
