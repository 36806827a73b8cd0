//! The programs `chunkmill`, `dfs` and `mapreduce`. They parse arguments, call the libraries and print.
//!
//! This library exists for those programs and makes no promise of stability. Jobs are written against
//! `chunkmill-job`, and other programs reach a cluster through `chunkmill-dfs` and `chunkmill-mapreduce`.

mod admin;
mod cli;
mod dfs;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod hadoop;
mod mapreduce;

pub use admin::main as chunkmill_main;
pub use dfs::main as dfs_main;
pub use mapreduce::main as mapreduce_main;
