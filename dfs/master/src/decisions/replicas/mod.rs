//! Decisions about replicas: where to place them, when to copy them, and when to delete them.
//!
//! A lost replica takes this path:
//!
//! 1. `replica_reports` learns that it is gone or corrupt, or `nodes::dead_nodes` finds its node dead.
//! 2. `rescan` finds the chunks that are affected, a bounded number at a time.
//! 3. `under_replicated` counts each chunk's replicas, and queues the chunk if they are too few.
//! 4. `re_replication` picks a source and a destination, and the destination's next heartbeat takes the command.

pub(crate) mod balancer;
mod chunk_health;
mod corrupt_replicas;
mod garbage_collection;
mod placement;
pub(crate) mod re_replication;
mod replica_reports;
pub(crate) mod rescan;
mod under_replicated;
mod verify_before_delete;
