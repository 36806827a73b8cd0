//! What clients, masters and workers say to each other about jobs, and the limits on it.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod cache_keys;
pub mod clock;
pub mod each_file;
pub mod error;
pub mod existing_table;
pub mod failure;
pub mod labels;
pub mod limits;
pub mod link;
pub mod output_locations;
pub mod output_names;
pub mod outside;
pub mod report;
pub mod resources;
pub mod scheduler_status;
pub mod services;
pub mod spec;
pub mod workflow;

pub use error::Error;

/// A running job starts over under another release, whose built-in jobs, splits and records may differ.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");
