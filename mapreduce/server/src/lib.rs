//! Serves jobs on a cluster's leader: it checks clients' requests, links workers to the coordinator, and logs its
//! decisions through Raft. The decisions themselves are in `chunkmill-mapreduce-master`.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod access;
mod dfs_tree;
mod history;
mod inbox;
mod job_list;
mod leader;
mod outside;
pub mod overview;
mod requests;
pub mod submission;
#[cfg(test)]
mod tests;
mod workflows;

pub use dfs_tree::DfsTree;
pub use history::AttemptRange;
pub use requests::serve;
