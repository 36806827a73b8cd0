//! Hadoop Streaming: its arguments, and the job that gives Hadoop's bytes in Hadoop's part files.

mod aggregate;
mod arguments;
mod command;
mod environment;
#[cfg(feature = "fuzz")]
pub mod fuzz;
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

pub(crate) use job::new_job;
pub use location::{Shipped, Store, locate};
pub use submission::{Request, Submission};

/// Why Hadoop Streaming's arguments make no job.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("{0}")]
    Invalid(String),
    #[error("{setting} names the Java class {class}, which has no equivalent in Chunkmill; use {known}")]
    JavaClass { setting: String, class: String, known: String },
    #[error("cannot read the settings in {path}: {cause}")]
    SettingsFile { path: String, cause: String },
}

type Parsed<T = ()> = Result<T, ArgumentError>;

fn invalid(message: impl Into<String>) -> ArgumentError {
    ArgumentError::Invalid(message.into())
}

/// The equivalent of one of Hadoop's own classes, which may be named with its package or without.
fn find_class<T: Clone>(class: &str, known: &[(&str, T)]) -> Option<T> {
    let class = class.trim();
    let name = class.strip_prefix("org.apache.hadoop.").and_then(|rest| rest.rsplit('.').next()).unwrap_or(class);
    known.iter().find(|(known, _)| *known == name).map(|(_, equivalent)| equivalent.clone())
}

/// As [`find_class`], refusing any other class by name.
fn choose_class<T: Clone>(setting: &str, class: &str, known: &[(&str, T)]) -> Parsed<T> {
    find_class(class, known).ok_or_else(|| ArgumentError::JavaClass {
        setting: setting.into(),
        class: class.into(),
        known: known.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(" or "),
    })
}
