//! The master: the replicated namespace, the leader's decisions about replicas, and the server that acts on both.

mod access;
mod leader;
mod namespace;
mod paged;
mod server;

pub use access::Rights;
pub use leader::{Leader, NodeEvent};
pub use namespace::{AdmissionCommand, Answer, Command, Fate, Namespace, Plan, Rewrite, Step};
pub use server::{Doorkeeper, Host, Leading, Master};
