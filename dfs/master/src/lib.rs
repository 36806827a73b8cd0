//! The master: the leader's decisions about the namespace and its replicas, and the server that acts on them.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod access;
mod compaction;
mod leader;
mod reads;
mod server;

pub use access::Rights;
pub use compaction::{CompactionPlan, LiveCopies, RestoreSearch, Rewrite, plan_compaction};
pub use leader::{Leader, NodeEvent};
pub use reads::glob;
pub use server::{ActiveLeader, Host, Master, MembershipService};
