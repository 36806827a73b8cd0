//! How a node is configured.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use chunkmill_common::durable::{Disk, RealDisk};

/// How to run a node. Its name is the one in its certificate.
pub struct StorageNodeConfig {
    pub folder: PathBuf,
    pub rack: String,
    /// Where the others reach it, if not at its endpoint's own address.
    pub advertised: Option<SocketAddr>,
    /// A folder on each data disk.
    pub disks: Vec<PathBuf>,
    /// The most that its replicas may take, if that is less than the disks hold.
    pub capacity: Option<u64>,
    /// What its worker offers to tasks, for the status.
    pub slots: u32,
    pub memory_bytes: u64,
    pub disk: Arc<dyn Disk>,
}

impl StorageNodeConfig {
    pub fn new(folder: impl Into<PathBuf>, rack: impl Into<String>) -> Self {
        let (folder, rack, disk) = (folder.into(), rack.into(), Arc::new(RealDisk));
        Self {
            disks: vec![folder.clone()],
            folder,
            rack,
            advertised: None,
            capacity: None,
            slots: 0,
            memory_bytes: 0,
            disk,
        }
    }
}
