//! The replicated state of Chunkmill's file system, and every type that it stores.
//!
//! Nothing here plans: patterns and compaction are worked out by the leader, and the log holds the results. What a
//! command does is part of the stored format. `chunkmill-dfs` shows what is promised to programs.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod change;
mod cluster;
mod file;
mod host;
mod id;
mod invitation;
mod member;
mod namespace;
pub mod object;
mod packs;
mod path;
mod refusal;
mod settings;
mod time;

pub use change::*;
pub use cluster::*;
pub use file::*;
pub use host::*;
pub use id::*;
pub use invitation::*;
pub use member::*;
pub use namespace::*;
pub use packs::*;
pub use path::*;
pub use refusal::*;
pub use settings::*;
pub use time::*;
