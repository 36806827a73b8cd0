//! The file system's master, in two halves. `decisions` is plain code that does no I/O and is told the time. `server`
//! does the I/O: it receives requests, reads the clock, writes to the log, and acts on those decisions.
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod decisions;
mod server;

pub use decisions::access_control::Rights;
pub use decisions::compaction::{CompactionPlan, LiveCopies, RestoreSearch, Rewrite, plan_compaction};
pub use decisions::namespace_queries::glob;
pub use decisions::{Leader, NodeEvent};
pub use server::{ActiveLeader, AdmissionPermit, DfsMachine, Master, MembershipService, RequestClass};
