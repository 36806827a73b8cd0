//! Storage outside the cluster: objects in S3, and files in a folder that every node mounts.
//!
//! On a cluster only nodes touch such storage. A client asks the leader, which checks the request and passes it on.

mod access;
pub mod location;
mod services;
mod storage;

pub use chunkmill_mapreduce_state::{FILE_SCHEME, S3_SCHEME, is_outside};

pub use self::access::{Access, Credentials, EncryptedCredentials, OutsideOptions, S3Endpoint};
pub use self::services::*;
pub use self::storage::{Object, OutsideError, OutsideStorage, StorageRequest, StorageResponse};
