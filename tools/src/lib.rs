//! The programs `chunkmill`, `dfs` and `mapreduce`.
//!
//! This library exists for those programs and makes no promise of stability. Jobs are written against
//! `chunkmill-job`, and other programs reach a cluster through `chunkmill-dfs` and `chunkmill-mapreduce`.

#[doc(hidden)]
pub mod admin;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod dfs;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
#[doc(hidden)]
pub mod jobs;
#[doc(hidden)]
pub mod mapreduce;
#[doc(hidden)]
pub mod s3;

mod daemon;
mod doctor;
mod hadoop;
mod local;
mod machine;
mod toml_file;
mod web;
