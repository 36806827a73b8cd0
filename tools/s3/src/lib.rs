//! A gateway that serves the file system to S3 clients, and the access keys with which they sign.
//!
//! The gateway keeps no state. `server` owns the connections. `service` takes each request through `validation` and
//! through `s3s`, which checks its signature and parses it. Then `handlers` carries it out, with a file system client
//! that acts for the key's owner.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod checksums;
mod conditions;
mod context;
mod error;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod handlers;
mod headers;
pub mod keys;
mod memory_budget;
mod naming;
mod query;
mod server;
mod service;
mod tags;
mod tls;
mod upload_body;
mod validation;

pub use server::{BindError, GatewayServer};
pub use tls::{Tls, TlsError};

/// The target of the gateway's log lines. The manual names it as a filter for `CHUNKMILL_LOG`.
const LOG_TARGET: &str = "chunkmill::s3";
