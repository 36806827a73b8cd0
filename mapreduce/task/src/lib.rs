//! The engine that runs inside every task process: it reads input, runs a job's code, sorts, merges and writes output.
//! It uses no async runtime and no network, and reaches the cluster only through its worker.
//!
//! This crate is internal to Chunkmill and may change with any release. Users write jobs with `chunkmill-job`, which
//! exports the stable part of it.
//!
//! Each module uses only those that come before it in this table.
//!
//! | module | holds |
//! |---|---|
//! | [`error`], [`limits`], [`codec`], [`process_tree`] | errors, sizes, compression, and a task's child processes |
//! | [`file`](mod@file) | files with random access, and how they are decompressed, decoded and unpacked |
//! | [`table`] | rows with named columns, and their schemas |
//! | [`record`] | what a map is given |
//! | [`formats`] | the input and output formats, and how to add one |
//! | [`protocol`] | what a task and its worker say to each other |
//! | [`task`] | the running task: its assignment, its counters and its connection to the worker |
//! | [`input`], [`shuffle`], [`output`] | a task's records on their way in, through the sort, and out |
//! | [`raw`] | jobs that drive their own loops over bytes, as scripts do |
//! | [`typed`] | jobs with typed keys and values |
//! | [`job_registry`] | the jobs of one executable |
//! | [`runtime`] | a task process from its start to its end |
//! | [`in_memory`] | a whole job inside a test |

pub mod codec;
mod cpu;
pub mod error;
pub mod file;
pub mod formats;
#[cfg(feature = "fuzz")]
pub mod fuzz;
pub mod in_memory;
pub mod input;
pub mod job_registry;
mod key;
pub mod limits;
pub mod output;
mod page_cache;
pub mod process_tree;
pub mod protocol;
pub mod raw;
pub mod record;
pub mod runtime;
pub mod shuffle;
pub mod table;
pub mod task;
pub mod typed;
mod value;
mod words;

pub use key::{Grouped, Key};
pub use value::{IntoValue, Value};
pub use words::words;
