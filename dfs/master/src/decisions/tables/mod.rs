//! The leader's in-memory tables of nodes and replicas, which the other modules of `decisions` read and update.

mod chunk_map;
pub(crate) mod node_index;
pub(crate) mod nodes;
pub(crate) mod replica_locations;
pub(crate) mod verification_queue;
