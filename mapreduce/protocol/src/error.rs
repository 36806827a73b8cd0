//! The job client's errors.

use serde::{Deserialize, Serialize};

/// Why a request about a job came to nothing. A job that ran and failed is no error: its report says so.
#[derive(Clone, Debug, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Error {
    /// The options are wrong whatever the cluster holds: an unknown job or parameter, a value past a limit.
    #[error("{0}")]
    Usage(String),
    /// The job cannot start as things stand: a missing input, an existing output, a program that is no job.
    #[error("{0}")]
    Refused(String),
    /// The cluster knows no job by this name.
    #[error("there is no job {0}; see \"mapreduce list\"")]
    NoSuchJob(String),
    /// The cluster could not be reached, or could not take the job's files.
    #[error("{0}")]
    Cluster(String),
    /// A file on this machine could not be read or written.
    #[error("{0}")]
    Local(String),
}

impl Error {
    /// For `map_err`: `action` is what could not be done to `path`.
    pub fn local<E: std::fmt::Display>(action: &str, path: &std::path::Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Local(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl From<chunkmill_mapreduce_state::ids::NotATask> for Error {
    fn from(error: chunkmill_mapreduce_state::ids::NotATask) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<chunkmill_mapreduce_state::JobRefusal> for Error {
    fn from(refusal: chunkmill_mapreduce_state::JobRefusal) -> Self {
        Self::Refused(refusal.to_string())
    }
}

impl From<chunkmill_dfs::Error> for Error {
    fn from(error: chunkmill_dfs::Error) -> Self {
        Self::Cluster(error.to_string())
    }
}

impl From<chunkmill_common::rpc::RpcError> for Error {
    fn from(error: chunkmill_common::rpc::RpcError) -> Self {
        Self::Cluster(error.to_string())
    }
}

impl From<chunkmill_dfs_protocol::TooLong> for Error {
    fn from(error: chunkmill_dfs_protocol::TooLong) -> Self {
        Self::Usage(error.to_string())
    }
}
