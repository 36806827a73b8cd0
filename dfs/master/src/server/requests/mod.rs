//! The handlers of the requests that clients, nodes and administrators send, and the checks that those share.

mod authorisation;
pub(crate) mod backup;
mod full_disk;
mod heartbeats;
mod maintenance;
pub(crate) mod membership;
mod metadata;
mod scratch_holders;
mod snapshots;
mod tickets;
