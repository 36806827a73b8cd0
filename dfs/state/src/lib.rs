//! The replicated state of Chunkmill's file system, and every type that it stores.
//!
//! [`DfsState`] composes six parts, each in its own folder: the [`Namespace`] of files, the [`MemberTable`], the
//! [`NodeTable`], [`s3`], the [`Settings`] and the [`AuditLog`].
//!
//! Nothing here makes plans: the leader expands patterns and plans compaction, and the log holds the results. What a
//! command does is part of the stored format. `chunkmill-dfs` re-exports the types that are a stable API.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod audit;
mod command;
mod machine;
mod members;
mod namespace;
mod nodes;
mod redaction;
pub mod s3;
mod settings;
mod state;
#[cfg(test)]
mod tests;
mod types;
pub mod v1;

pub use audit::*;
pub use command::*;
pub use machine::*;
pub use members::*;
pub use namespace::*;
pub use nodes::*;
pub use redaction::*;
pub use settings::*;
pub use state::*;
pub use types::*;
