//! What lies on a node's disks: data disks, replica files, the catalogue and the node's own folder.

pub(crate) mod catalogue;
pub(crate) mod data_disk;
pub(crate) mod inventory;
pub(crate) mod node_folder;
pub(crate) mod replica_file;
pub(crate) mod watchdog;
