//! The leader's in-memory tables of nodes and replicas. The folders beside this one decide by them.

pub(crate) mod node_index;
pub(crate) mod nodes;
pub(crate) mod replica_locations;
pub(crate) mod verification_queue;
