//! Decisions about nodes: their heartbeats, their deaths, and their departure from the cluster.

pub(crate) mod dead_nodes;
pub(crate) mod drain;
mod duplicate_processes;
mod heartbeats;
pub(crate) mod mixed_releases;
