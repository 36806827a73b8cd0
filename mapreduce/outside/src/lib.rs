//! Reads and writes storage outside the cluster: S3, and folders that every node mounts.
//!
//! Everything here goes by the `Access` that it is given. Only [`aws_settings`] looks at the environment, and only a
//! submitter calls it.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod aws_settings;
mod folder;
mod s3;
mod storage;

use bytes::Bytes;
use chunkmill_mapreduce_protocol::outside::OutsideError;
use futures_util::stream::BoxStream;

pub use self::folder::SharedFolders;
pub use self::storage::{Connector, Storage, blocking_stream};

pub type Outcome<T> = Result<T, OutsideError>;
pub type ByteStream = BoxStream<'static, Outcome<Bytes>>;
