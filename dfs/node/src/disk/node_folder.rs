//! The node's own folder, and the small files that say whose it is, which leader it last accepted, and which disks it
//! has used.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::{fs, io};

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{self, Disk};
use chunkmill_common::identity::ClusterId;
use chunkmill_common::lock::FolderLock;
use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::LastLeader;

use super::data_disk::{DataDisk, Labelling, Owner};
use super::watchdog::Watchdog;
use crate::NodeError;

const LAST_LEADER_FILE: &str = "witnessed";
const LAST_LEADER: Format = Format::new("record of the last leader", *b"CMwt", 1);
const USED_DISKS_FILE: &str = "used-disks";
const USED_DISKS: Format = Format::new("list of used disks", *b"CMud", 1);

pub(crate) struct NodeFolder {
    pub disk: Arc<dyn Disk>,
    pub root: PathBuf,
    pub owner: Owner,
    pub catalogue: PathBuf,
    pub device: u64,
    /// Tells this folder from its copies, on this machine and on any other.
    pub fingerprint: u64,
    /// Also that of the data disk in this folder, if there is one.
    pub watchdog: Arc<Watchdog>,
    /// Every path at which this node has had a data disk.
    used_disks: Mutex<BTreeSet<String>>,
    _lock: FolderLock,
}

impl NodeFolder {
    /// Takes the folder for this cluster, unless it is another's.
    pub fn claim(root: &Path, disk: Arc<dyn Disk>, cluster: ClusterId, node: String) -> Result<Self, NodeError> {
        let (catalogue, list) = (root.join("catalogue"), root.join(USED_DISKS_FILE));
        let _lock = FolderLock::acquire(&catalogue)?;
        cluster.claim(disk.as_ref(), root)?;
        let begin = || {
            let record = (chunkmill_common::random(), BTreeSet::new());
            durable::save_record(disk.as_ref(), &list, USED_DISKS, &record).map(|()| record)
        };
        let record = durable::load_record(&list, USED_DISKS).and_then(|found| found.map_or_else(begin, Ok));
        let (id, used_disks) = record.map_err(NodeError::io(&list))?;
        let (owner, used_disks) = (Owner { cluster, id, node }, Mutex::new(used_disks));
        let device = root.metadata().map_err(NodeError::io(root))?.dev();
        let (fingerprint, catalogue) = (fingerprint(&catalogue), catalogue.join("sled"));
        Ok(Self {
            disk,
            root: root.to_owned(),
            owner,
            catalogue,
            device,
            fingerprint,
            watchdog: Arc::default(),
            used_disks,
            _lock,
        })
    }

    pub fn last_leader(&self) -> Result<LastLeader, NodeError> {
        let path = self.root.join(LAST_LEADER_FILE);
        Ok(durable::load_record(&path, LAST_LEADER).map_err(NodeError::io(&path))?.unwrap_or_default())
    }

    pub fn save_last_leader(&self, last_leader: &LastLeader) -> io::Result<()> {
        let _operation = self.watchdog.begin()?;
        durable::save_record(self.disk.as_ref(), &self.root.join(LAST_LEADER_FILE), LAST_LEADER, last_leader)
    }

    pub fn data_disk(&self, root: PathBuf) -> DataDisk {
        let watchdog = if root == self.root { self.watchdog.clone() } else { Arc::default() };
        DataDisk::new(self.disk.clone(), root, watchdog)
    }

    /// An empty folder where a disk has been is most likely a bare mount point, and is left alone.
    pub fn labelling(&self, disk: &DataDisk) -> Labelling {
        if lock(&self.used_disks).contains(&self.key(&disk.root)) { Labelling::None } else { Labelling::Blank }
    }

    pub fn remember(&self, disk: &DataDisk) {
        let mut used = lock(&self.used_disks);
        if used.insert(self.key(&disk.root))
            && let Err(error) = durable::save_record(
                self.disk.as_ref(),
                &self.root.join(USED_DISKS_FILE),
                USED_DISKS,
                &(self.owner.id, used.clone()),
            )
        {
            tracing::warn!(%error, "cannot record that {} is in use", disk.root.display());
        }
    }

    pub fn warn_of_unlisted(&self, roots: &[PathBuf]) {
        for root in lock(&self.used_disks).iter().map(|key| self.root.join(key)).filter(|root| !roots.contains(root)) {
            if fs::read_dir(root.join("chunks")).is_ok_and(|mut files| files.next().is_some()) {
                tracing::warn!(
                    "{} still holds replicas, which count as lost until it is listed in disks",
                    root.display()
                );
            }
        }
    }

    /// Relative if it can be, so that the folder can move, and the same however its slashes are written.
    fn key(&self, root: &Path) -> String {
        PathBuf::from_iter(root.strip_prefix(&self.root).unwrap_or(root).components()).to_string_lossy().into_owned()
    }
}

/// Identifies the folder until the next reboot. If that fails, the number is random, and the leader assumes that the
/// node has moved.
fn fingerprint(folder: &Path) -> u64 {
    let (Ok(boot), Ok(found)) = (fs::read("/proc/sys/kernel/random/boot_id"), folder.metadata()) else {
        return chunkmill_common::random();
    };
    xxhash_rust::xxh3::xxh3_64(&[&boot[..], &found.dev().to_le_bytes(), &found.ino().to_le_bytes()].concat())
}
