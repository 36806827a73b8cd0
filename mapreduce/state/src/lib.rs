//! The replicated state of a master: the job table, joined with the file system's namespace, and all that it stores.
//!
//! Nothing here plans. The leader finds a job's files, cuts its splits and chooses how to publish it, and the log holds
//! those decisions. Applying one checks that what it rested on still stands, and then does what it says.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod cluster;
mod command;
mod committed_attempts;
mod dfs_workspace;
pub mod hold;
pub mod ids;
mod inputs;
pub mod json_encoded;
mod lineage;
mod record;
mod submission;
mod success;
mod summary;
mod table;
mod task_results;
mod v1;
mod workspace;

pub use cluster::*;
pub use command::*;
pub use inputs::*;
pub use lineage::*;
pub use record::*;
pub use submission::*;
pub use success::*;
pub use summary::*;
pub use table::*;
pub use task_results::*;
pub use workspace::*;
