//! The file system's errors as S3 reports them.

use chunkmill_dfs::{Error, PathError, Refusal};
use chunkmill_dfs_state::ObjectRefusal;
use hyper::StatusCode;
use s3s::{S3Error, S3ErrorCode as Code, S3Result};

use crate::LOG_TARGET;

/// S3 itself is never full, so it has no code for that.
const FULL: &str = "InsufficientStorage";
/// Nor has it quotas. This is Ceph's code, which comes with 403, so that clients do not retry.
const OVER_QUOTA: &str = "QuotaExceeded";

pub trait ToS3Result<T> {
    fn to_s3(self) -> S3Result<T>;
}

impl<T, E: Into<Error>> ToS3Result<T> for Result<T, E> {
    fn to_s3(self) -> S3Result<T> {
        self.map_err(|error| s3_error_of(&error.into()))
    }
}

fn s3_error_of(error: &Error) -> S3Error {
    let (code, message) = match error {
        _ if error.is_denied() => (Code::AccessDenied, error.to_string()),
        Error::Refused(Refusal::NotAFolder(place)) => {
            (Code::InvalidRequest, format!("{place} is a file, so there can be no key below it; remove it first"))
        }
        Error::Refused(Refusal::IsAFolder(place)) => {
            (Code::InvalidRequest, format!("{place} is a folder, so no object can have its name; remove it first"))
        }
        Error::Refused(Refusal::HoldGone(_)) => {
            (Code::NoSuchUpload, "the upload has been completed or aborted, or has expired".to_owned())
        }
        Error::NoSpace { .. } | Error::Refused(Refusal::DisksFull { .. }) => {
            (Code::Custom(FULL.into()), error.to_string())
        }
        Error::Refused(refusal) => (code_of(refusal), error.to_string()),
        // While the masters or the nodes are away, nothing may look as if it did not exist.
        Error::Network(_) | Error::Unreadable { .. } | Error::Unwritable { .. } => (Code::SlowDown, error.to_string()),
        _ => (Code::InternalError, error.to_string()),
    };
    let mut converted = S3Error::with_message(code, printable(&message));
    match converted.code().as_str() {
        FULL => converted.set_status_code(StatusCode::INSUFFICIENT_STORAGE),
        OVER_QUOTA => converted.set_status_code(StatusCode::FORBIDDEN),
        _ => {}
    }
    if converted.status_code().is_none_or(|status| status.is_server_error()) {
        tracing::warn!(target: LOG_TARGET, %error, "a request failed");
    }
    converted
}

/// XML has no way to write most control characters, and a key may hold them.
fn printable(message: &str) -> String {
    message.replace(char::is_control, "\u{fffd}")
}

fn code_of(refusal: &Refusal) -> Code {
    match refusal {
        Refusal::Object(refusal) => match refusal {
            ObjectRefusal::NoSuchBucket(_) => Code::NoSuchBucket,
            ObjectRefusal::BucketNotEmpty(_) => Code::BucketNotEmpty,
            ObjectRefusal::NoSuchKey(_) => Code::NoSuchKey,
            ObjectRefusal::ConditionFailed(_) => Code::PreconditionFailed,
            ObjectRefusal::SourceChanged(_) => Code::SlowDown,
            ObjectRefusal::NoSuchUpload(_) => Code::NoSuchUpload,
            ObjectRefusal::NoSuchPart(_) => Code::InvalidPart,
            ObjectRefusal::PartsOutOfOrder => Code::InvalidPartOrder,
            ObjectRefusal::NoSuchAccessKey(_) => Code::InvalidAccessKeyId,
            ObjectRefusal::TooManyAccessKeys(_) | ObjectRefusal::NotAPerson(_) => Code::AccessDenied,
        },
        Refusal::Path(PathError::NameTooLong(_) | PathError::TooLong(_) | PathError::TooDeep(_)) => {
            Code::KeyTooLongError
        }
        Refusal::Path(_) | Refusal::Invalid(_) => Code::InvalidArgument,
        _ if refusal.is_over_quota() => Code::Custom(OVER_QUOTA.into()),
        Refusal::Occupied(_) => Code::BucketAlreadyExists,
        Refusal::FileTooLarge(_) => Code::EntityTooLarge,
        Refusal::AttributesTooLarge(_) => Code::MetadataTooLarge,
        Refusal::NotFound(_) => Code::NoSuchKey,
        Refusal::Exists(_) | Refusal::Overlap { .. } | Refusal::Root => Code::InvalidRequest,
        Refusal::TooFewNodes { .. }
        | Refusal::TooFewReachable { .. }
        | Refusal::AwaitingReports
        | Refusal::TooOld
        | Refusal::WriteExpired
        | Refusal::CopiesLost(_) => Code::SlowDown,
        _ => Code::InternalError,
    }
}
