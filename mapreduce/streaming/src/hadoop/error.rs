//! The error for arguments that cannot be accepted.

/// Why Hadoop Streaming's arguments are rejected.
#[derive(Debug, thiserror::Error)]
pub enum ArgumentError {
    #[error("{0}")]
    Invalid(String),
    #[error("{setting} names the Java class {class}, which has no equivalent in Chunkmill; use {known}")]
    JavaClass { setting: String, class: String, known: String },
    #[error("cannot read the settings in {path}: {cause}")]
    SettingsFile { path: String, cause: String },
}

pub type Parsed<T = ()> = Result<T, ArgumentError>;

pub fn invalid(message: impl Into<String>) -> ArgumentError {
    ArgumentError::Invalid(message.into())
}
