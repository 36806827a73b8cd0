//! The subcommands of `dfs`. Each file holds the arguments and the work of a few related ones.

pub mod append;
pub mod get;
pub mod health;
pub mod list;
pub mod put;
pub mod quota;
pub mod rearrange;
pub mod remove;
pub mod show;
pub mod space;
pub mod sync;
