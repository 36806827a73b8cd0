//! The typed errors of the job service, and [`Error`], into which a client turns them for its caller.

mod plan;
mod service;
mod spec;

use serde::{Deserialize, Serialize};

pub use self::plan::PlanError;
pub use self::service::{JobServiceError, OwnerAction, ReplayError};
pub use self::spec::{SpecError, UnreadableSpec};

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

/// What only Chunkmill's own crates use of [`Error`].
#[easy_ext::ext(JobErrorExt)]
pub impl Error {
    /// For `map_err`: `action` is what could not be done to `path`.
    fn local<E: std::fmt::Display>(action: &str, path: &std::path::Path) -> impl FnOnce(E) -> Self {
        move |cause| Self::Local(format!("cannot {action} {}: {cause}", path.display()))
    }
}

impl From<chunkmill_mapreduce_state::ids::NotATask> for Error {
    fn from(error: chunkmill_mapreduce_state::ids::NotATask) -> Self {
        Self::Usage(error.to_string())
    }
}

impl From<JobServiceError> for Error {
    fn from(error: JobServiceError) -> Self {
        match error {
            JobServiceError::Spec(error) => error.into(),
            JobServiceError::NoSuchJob(name) => Self::NoSuchJob(name),
            JobServiceError::Plan(_)
            | JobServiceError::Denied(_)
            | JobServiceError::NotOwner { .. }
            | JobServiceError::NoNodeUp
            | JobServiceError::BadWeight(_)
            | JobServiceError::NoSuchPerson(_)
            | JobServiceError::NotAdmitted(_)
            | JobServiceError::CannotReplay { .. }
            | JobServiceError::UnreadableSpec(_) => Self::Refused(error.to_string()),
            JobServiceError::SubmissionTimedOut
            | JobServiceError::LeaderChanged
            | JobServiceError::RequestIdReused
            | JobServiceError::RequestTooOld
            | JobServiceError::RequestTooLarge => Self::Cluster(error.to_string()),
        }
    }
}

impl From<SpecError> for Error {
    fn from(error: SpecError) -> Self {
        match error {
            SpecError::SetupFailed(_) => Self::Refused(error.to_string()),
            _ => Self::Usage(error.to_string()),
        }
    }
}

impl From<PlanError> for Error {
    fn from(error: PlanError) -> Self {
        Self::Refused(error.to_string())
    }
}

impl From<crate::outside::OutsideError> for Error {
    fn from(error: crate::outside::OutsideError) -> Self {
        match error {
            crate::outside::OutsideError::Unavailable(message) => Self::Cluster(message),
            _ => Self::Refused(error.to_string()),
        }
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

#[cfg(test)]
mod tests {
    use chunkmill_common::codec;
    use chunkmill_mapreduce_state::ids::JobId;

    use super::*;

    fn received(error: impl Into<JobServiceError>) -> Error {
        codec::decode::<JobServiceError>(&codec::encode(&error.into())).unwrap().into()
    }

    #[test]
    fn a_service_error_reaches_the_caller_with_its_kind_and_its_message() {
        assert!(matches!(received(SpecError::NoInput), Error::Usage(text) if text.starts_with("the job has no input")));
        assert!(matches!(received(SpecError::SetupFailed("x".into())), Error::Refused(_)));
        assert!(
            matches!(received(PlanError::ShippedFileGone("/a".into())), Error::Refused(text) if text == "/a is gone")
        );
        assert!(matches!(received(JobServiceError::NoSuchJob("7".into())), Error::NoSuchJob(name) if name == "7"));
        assert!(matches!(received(JobServiceError::LeaderChanged), Error::Cluster(_)));
        let (action, job) = (OwnerAction::ReadLogs, JobId { number: 1, era: 2 });
        assert_eq!(
            received(JobServiceError::NotOwner { action, job, owner: "bea".into() }).to_string(),
            "cannot read the logs of job-1-00000002: only its owner, bea, or an administrator may"
        );
    }
}
