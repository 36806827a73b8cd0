//! The replicated state of a master: the job table, joined with the file system's namespace, and all that it stores.
//!
//! Nothing here plans. The leader finds a job's files, cuts its splits and chooses how to publish it, and the log holds
//! those decisions. Applying one checks that the state on which it was based is unchanged, and then carries it out.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod audit;
mod cluster_state;
mod command;
mod dfs_committer;
mod draft;
pub mod hold;
pub mod ids;
mod incremental;
pub mod json_encoded;
mod output_committer;
mod output_quota;
mod record;
mod retention;
mod round_robin;
mod state_machine;
mod submission;
mod table;
mod v1;

pub use cluster_state::*;
pub use command::*;
pub use draft::*;
pub use output_committer::*;
pub use output_quota::check_output_quota;
pub use record::*;
pub use round_robin::round_robin;
pub use table::*;
