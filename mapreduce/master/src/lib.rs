//! The master's decisions about jobs, in the order of a job's life: [`plan`], [`schedule`], [`commit`] and [`history`].
//! [`incremental`] adds to the plan and to the commit of a job that reuses earlier work.
//!
//! The [`coordinator`] drives them. It runs on a cluster's leader (`chunkmill-mapreduce-server`), under `--local`
//! (`chunkmill-mapreduce-local`), and in the simulator. The replicated job table is in `chunkmill-mapreduce-state`.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

pub mod commit;
pub mod coordinator;
pub mod file_tree;
pub mod history;
pub mod incremental;
pub mod outside;
pub mod plan;
pub mod schedule;
