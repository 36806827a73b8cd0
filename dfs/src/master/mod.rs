//! The master: the replicated namespace, the leader's decisions about replicas, and the server that acts on both.

mod access;
mod leader;
mod namespace;
mod paged;
mod server;

pub use access::Rights;
pub use leader::{Leader, NodeEvent};
pub use namespace::{Answer, Command, Fate, Namespace, Plan, Rewrite, Step};
pub use server::{Host, Leading, Master};
