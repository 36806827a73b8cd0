//! The master's side of MapReduce. Planning, the scheduler and its coordinator live on the leader.
//! The job table is replicated, and is in `chunkmill-mapreduce-state`.

mod access;
pub mod chronicle;
mod chronicles;
pub mod coordinator;
mod decisions;
mod directory;
mod doom;
pub(crate) mod duties;
pub(crate) mod history;
mod history_store;
pub mod layout;
mod leader;
mod live;
pub mod overview;
pub mod plan;
mod preparation;
pub(crate) mod scheduler;
mod server;
pub mod site;
pub mod submitting;
#[cfg(test)]
mod tests;

pub use chunkmill_mapreduce_state::Cluster;
pub use history::Excerpt;
pub use server::serve;
