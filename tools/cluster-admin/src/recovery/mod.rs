//! Brings a cluster back after the loss of its masters, from a backup or from the metadata that is left.

pub(crate) mod metadata_search;
mod recover;
mod rejoin;
pub(crate) mod restored_log;
mod sole_master;

pub use metadata_search::MetadataSources;
pub use recover::{RecoverOptions, RecoveredMaster, recover};
pub use rejoin::{Rejoined, rejoin};
pub use sole_master::{SoleMaster, SoleMasterOptions, restore_as_master};
