//! Scans a disk for its replicas, when the node starts or the disk comes back.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::{fs, io};

use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_state::{ChunkId, Settings};

use super::catalogue::CatalogueRecord;
use super::data_disk::{DataDisk, DiskId, Labelling};
use super::node_folder::NodeFolder;
use super::watchdog::{self, DiskOperation};

/// What a disk was found to hold.
pub(crate) struct DiskInventory {
    pub id: DiskId,
    pub replicas: BTreeMap<ChunkId, (ReplicaState, CatalogueRecord)>,
}

impl DiskInventory {
    pub fn take(disk: &DataDisk, id: DiskId, operation: &mut DiskOperation) -> io::Result<Self> {
        disk.tidy(operation);
        let mut replicas = BTreeMap::new();
        for (state, folder) in [(ReplicaState::Quarantined, &disk.quarantine), (disk.sealed_state(), &disk.chunks)] {
            replicas.extend(scan(folder, operation)?.into_iter().map(|(chunk, record)| (chunk, (state, record))));
        }
        disk.measure();
        Ok(Self { id, replicas })
    }

    /// Claims and scans all disks in parallel. The thread of a disk that hangs is abandoned.
    pub fn take_all(folder: &NodeFolder, disks: &[Arc<DataDisk>]) -> Vec<io::Result<Self>> {
        let (sender, finished) = mpsc::channel();
        for (index, disk) in disks.iter().cloned().enumerate() {
            // The node's own folder is there, or it could not have started.
            let labelling = if disk.root == folder.root { Labelling::Any } else { folder.labelling(&disk) };
            let (sender, owner) = (sender.clone(), folder.owner.clone());
            std::thread::spawn(move || {
                let mut operation = disk.watchdog.begin_anyway();
                let inventory = disk.claim(&owner, labelling).and_then(|id| Self::take(&disk, id, &mut operation));
                drop(operation);
                let _given_up = sender.send((index, inventory));
            });
        }
        drop(sender);
        let limit = watchdog::hang_limit(&Settings::default());
        let mut inventories = Vec::from_iter(disks.iter().map(|_| None));
        while inventories.iter().zip(disks).any(|(inventory, disk)| inventory.is_none() && !disk.watchdog.is_hung()) {
            match finished.recv_timeout(watchdog::TICK) {
                Ok((index, inventory)) => inventories[index] = Some(inventory),
                Err(mpsc::RecvTimeoutError::Timeout) => disks.iter().for_each(|disk| _ = disk.watchdog.tick(limit)),
                Err(mpsc::RecvTimeoutError::Disconnected) => panic!("the listing of a disk has panicked"),
            }
        }
        inventories.into_iter().map(|inventory| inventory.unwrap_or_else(|| Err(watchdog::hung(limit)))).collect()
    }
}

/// The replicas in one folder, each as last checked when it was written. Other files are left alone.
fn scan(folder: &Path, operation: &mut DiskOperation) -> io::Result<BTreeMap<ChunkId, CatalogueRecord>> {
    let mut found = BTreeMap::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        if let Some(chunk) = file.file_name().to_str().and_then(|name| name.parse().ok())
            && let Ok(metadata) = file.metadata()
        {
            found.insert(chunk, CatalogueRecord { file_bytes: metadata.len(), checked: metadata.modified()?.into() });
        }
        operation.advance();
    }
    Ok(found)
}
