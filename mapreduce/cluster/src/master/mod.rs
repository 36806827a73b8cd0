//! The master's side of MapReduce. The job table is replicated; the scheduler and its coordinator live on the leader.

mod access;
pub(crate) mod admission;
pub mod chronicle;
mod chronicles;
pub mod coordinator;
mod dfs_tree;
mod directory;
mod doom;
pub(crate) mod duties;
pub(crate) mod history;
pub(crate) mod keys;
pub mod layout;
mod leader;
pub(crate) mod ledger;
pub(crate) mod lineage;
mod live;
pub mod machine;
pub mod overview;
mod preparation;
mod publish;
pub mod record;
pub(crate) mod scheduler;
mod server;
pub mod site;
pub(crate) mod splits;
pub mod table;
#[cfg(test)]
mod tests;
pub(crate) mod tree;
mod winners;

pub use dfs_tree::sources;
pub use history::Excerpt;
pub use machine::Cluster;
pub use server::serve;
