//! A cluster of separate processes on this machine, all in one folder.

mod layout;
mod ports;
mod restore;
mod up;

use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use chunkmill_common::identity::MasterAddress;
use chunkmill_common::lock::FolderLock;
use chunkmill_daemon::folders::{LOCAL_CLUSTER_FILE, is_local_cluster};
use chunkmill_daemon::{process, toml_file};
use futures_util::future::join_all;

pub use layout::LocalOptions;
use layout::{LocalDaemon, LocalLayout};
pub use up::up;

/// A local cluster, locked so that no other command starts, stops or restores it meanwhile.
pub struct LocalCluster {
    folder: PathBuf,
    layout: LocalLayout,
    _lock: FolderLock,
}

impl LocalCluster {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        ensure!(
            is_local_cluster(folder),
            "there is no local cluster in {}; give the folder that \"chunkmill local up\" was given",
            folder.display()
        );
        let lock = FolderLock::acquire(folder)?;
        Ok(Self {
            layout: toml_file::load(&folder.join(LOCAL_CLUSTER_FILE))?,
            folder: std::path::absolute(folder)?,
            _lock: lock,
        })
    }

    /// Stops the nodes, then the masters, and returns how many processes that was.
    pub async fn down(&self) -> anyhow::Result<u64> {
        let (masters, nodes) = self.masters_and_nodes();
        let mut results = Vec::new();
        for group in [nodes, masters] {
            results
                .extend(join_all(group.iter().map(async |member| process::stop(&self.folder_of(member)).await)).await);
        }
        results.into_iter().map(|stopped| stopped.map(u64::from)).sum()
    }

    fn masters_and_nodes(&self) -> (Vec<LocalDaemon>, Vec<LocalDaemon>) {
        self.layout.members(cores()).into_iter().partition(|member| member.node.is_none())
    }

    /// The masters and the nodes that are to run.
    fn in_service(&self) -> (Vec<LocalDaemon>, Vec<LocalDaemon>) {
        let members = self.layout.members(cores()).into_iter();
        members.filter(|member| !self.layout.revoked.contains(&member.name)).partition(|member| member.node.is_none())
    }

    fn master_addresses(&self) -> Vec<MasterAddress> {
        let masters = self.in_service().0.into_iter();
        masters.map(|master| MasterAddress { name: master.name, address: ports::address(master.port) }).collect()
    }

    fn folder_of(&self, member: &LocalDaemon) -> PathBuf {
        self.folder.join(&member.name)
    }

    fn is_running(&self, member: &LocalDaemon) -> bool {
        FolderLock::is_held(self.folder_of(member))
    }

    fn save(&self) -> anyhow::Result<()> {
        toml_file::save(&self.folder.join(LOCAL_CLUSTER_FILE), &self.layout)
    }
}

/// Records that a master of a local cluster is revoked, so that `up` no longer starts it. Revoked nodes need no record,
/// since `up` asks the masters for them. In any other folder this does nothing.
pub fn leave_out(folder: &Path, name: &str) -> anyhow::Result<()> {
    if is_local_cluster(folder) {
        let mut cluster = LocalCluster::open(folder)?;
        cluster.layout.revoked.insert(name.to_owned());
        cluster.save()?;
    }
    Ok(())
}

/// Whether the folder is that of a local cluster of which nothing runs or is being started.
pub fn is_down(folder: &Path) -> bool {
    let Ok(layout) = toml_file::load::<LocalLayout>(&folder.join(LOCAL_CLUSTER_FILE)) else { return false };
    let runs = |member: &LocalDaemon| FolderLock::is_held(folder.join(&member.name));
    !layout.members(NonZeroU32::MIN).iter().any(runs) && !FolderLock::is_held(folder)
}

fn cores() -> NonZeroU32 {
    std::thread::available_parallelism().ok().and_then(|cores| cores.try_into().ok()).unwrap_or(NonZeroU32::MIN)
}
