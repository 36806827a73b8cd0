//! Requests about the cluster as a whole. Most are for administrators.

mod cluster;
pub(crate) mod maintenance;
pub(crate) mod members;
