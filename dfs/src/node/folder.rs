//! The layout of a node's folder, and the two small files that say whose it is and which leader it last obeyed.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{self, Disk};
use chunkmill_common::identity::ClusterId;
use chunkmill_common::lock::FolderLock;

use super::NodeError;
use super::catalogue::Record;
use crate::ChunkId;
use crate::protocol::Witnessed;

const WITNESSED_FILE: &str = "witnessed";
const WITNESSED: Format = Format::new("record of the last leader", *b"CMwt", 1);

pub(super) struct Folder {
    pub disk: Arc<dyn Disk>,
    root: PathBuf,
    /// Sealed replicas, each named by its chunk's id.
    pub chunks: PathBuf,
    /// Replicas found damaged.
    pub quarantine: PathBuf,
    /// Files on their way in or out, which a start throws away.
    pub incoming: PathBuf,
    pub catalogue: PathBuf,
    _lock: FolderLock,
}

impl Folder {
    /// Takes the folder for this cluster, unless it is another's.
    pub fn claim(root: &Path, disk: Arc<dyn Disk>, cluster: ClusterId) -> Result<Self, NodeError> {
        let [chunks, quarantine, incoming, catalogue] =
            ["chunks", "quarantine", "incoming", "catalogue"].map(|name| root.join(name));
        for folder in [&chunks, &quarantine, &incoming] {
            durable::create_folder(folder).map_err(NodeError::io(folder))?;
        }
        let _lock = FolderLock::acquire(&catalogue)?;
        let folder = Self {
            disk,
            root: root.to_owned(),
            chunks,
            quarantine,
            incoming,
            catalogue: catalogue.join("sled"),
            _lock,
        };
        cluster.claim(folder.disk.as_ref(), root)?;
        // A killed process may have left names unsynced, and the leader will count on whatever is reported.
        if let Err(error) = folder.disk.sync_folder(&folder.chunks) {
            tracing::warn!(%error, "cannot sync {}", folder.chunks.display());
        }
        let clear = || fs::read_dir(&folder.incoming)?.try_for_each(|file| fs::remove_file(file?.path()));
        clear().map_err(NodeError::io(&folder.incoming))?;
        Ok(folder)
    }

    pub fn witnessed(&self) -> Result<Witnessed, NodeError> {
        let path = self.root.join(WITNESSED_FILE);
        Ok(durable::load_record(&path, WITNESSED).map_err(NodeError::io(&path))?.unwrap_or_default())
    }

    pub fn save_witnessed(&self, witnessed: &Witnessed) -> io::Result<()> {
        durable::save_record(self.disk.as_ref(), &self.root.join(WITNESSED_FILE), WITNESSED, witnessed)
    }
}

/// The replicas in one folder, each as last checked when it was written. Other files are left alone.
pub(super) fn scan(folder: &Path) -> io::Result<BTreeMap<ChunkId, Record>> {
    let mut found = BTreeMap::new();
    for file in fs::read_dir(folder)? {
        let file = file?;
        if let Some(chunk) = file.file_name().to_str().and_then(|name| name.parse().ok())
            && let Ok(metadata) = file.metadata()
        {
            found.insert(chunk, Record { file_bytes: metadata.len(), checked: metadata.modified()?.into() });
        }
    }
    Ok(found)
}
