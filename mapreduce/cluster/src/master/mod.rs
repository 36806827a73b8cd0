//! The master's side of MapReduce. The job table is replicated; the scheduler and its coordinator live on the leader.

mod access;
pub mod admission;
pub mod chronicle;
mod chronicles;
pub mod coordinator;
mod directory;
mod doom;
pub mod duties;
pub(crate) mod history;
pub mod keys;
pub mod layout;
mod leader;
pub mod ledger;
pub mod lineage;
mod live;
pub mod machine;
pub mod overview;
mod preparation;
mod publish;
pub mod record;
pub mod scheduler;
mod server;
pub mod site;
pub mod splits;
pub mod table;
#[cfg(test)]
mod tests;
pub mod tree;
mod winners;

pub use history::Excerpt;
pub use leader::sources;
pub use machine::Cluster;
pub use server::serve;
