//! The master: the replicated namespace, the leader's decisions about replicas, and the server that acts on both.

mod namespace;
mod paged;

pub use namespace::{Answer, Command, Fate, Namespace};
