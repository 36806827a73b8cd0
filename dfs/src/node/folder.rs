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
use chunkmill_common::rpc::Message;

use super::NodeError;
use super::catalogue::Record;
use crate::ChunkId;
use crate::protocol::Witnessed;

const DISK_LABEL: Format = Format::new("disk label", *b"CMdk", 1);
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
        match folder.load::<ClusterId>("disk", DISK_LABEL)? {
            Some(found) if found != cluster => {
                return Err(NodeError::OtherCluster { folder: root.into(), found, cluster });
            }
            Some(_) => {}
            None => folder.save("disk", DISK_LABEL, &cluster).map_err(NodeError::io(root))?,
        }
        let clear = || fs::read_dir(&folder.incoming)?.try_for_each(|file| fs::remove_file(file?.path()));
        clear().map_err(NodeError::io(&folder.incoming))?;
        Ok(folder)
    }

    pub fn witnessed(&self) -> Result<Witnessed, NodeError> {
        Ok(self.load("witnessed", WITNESSED)?.unwrap_or_default())
    }

    pub fn save_witnessed(&self, witnessed: &Witnessed) -> io::Result<()> {
        self.save("witnessed", WITNESSED, witnessed)
    }

    fn save(&self, name: &str, format: Format, value: &impl Message) -> io::Result<()> {
        let mut bytes = format.encode(value);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        durable::write_atomically(self.disk.as_ref(), &self.root.join(name), &bytes)
    }

    fn load<T: Message>(&self, name: &str, format: Format) -> Result<Option<T>, NodeError> {
        let path = self.root.join(name);
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            other => other.map_err(NodeError::io(&path))?,
        };
        match bytes.split_last_chunk() {
            Some((body, &crc)) if crc32fast::hash(body).to_le_bytes() == crc => {
                format.decode(body).map(Some).map_err(|error| NodeError::io(&path)(error.into()))
            }
            _ => Err(NodeError::Damaged(path)),
        }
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
