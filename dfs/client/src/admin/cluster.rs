//! The cluster as a whole: its status and settings, backups, and safe mode.

use std::io;
use std::path::Path;
use std::time::Duration;

use chunkmill_common::rpc::within;
use chunkmill_dfs_protocol::status::{ClusterStatus, KeptChunk, ScratchHolder};
use chunkmill_dfs_protocol::{BackupHeader, BackupProtocol, MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{Change, Settings};
use tokio::io::AsyncWriteExt;

use crate::{Client, Error, ask};

/// Long enough for the master to write out a very large namespace.
const BACKUP_WAIT: Duration = Duration::from_secs(600);

impl Client {
    pub async fn status(&self) -> Result<ClusterStatus, Error> {
        ask!(self, MetadataRequest::Status, Status).map(|status| *status)
    }

    /// The hundred largest holders of scratch space. A user is shown only that user's own.
    pub async fn scratch_holders(&self) -> Result<Vec<ScratchHolder>, Error> {
        ask!(self, MetadataRequest::ScratchHolders, ScratchHolders)
    }

    pub async fn settings(&self) -> Result<Settings, Error> {
        ask!(self, MetadataRequest::Read(NamespaceQuery::Settings), Settings)
    }

    /// For administrators.
    pub async fn set_settings(&self, settings: Settings) -> Result<(), Error> {
        self.change(Change::SetSettings(settings)).await.map(drop)
    }

    /// Saves the metadata in a local file, which appears whole and synced, readable by its owner alone.
    /// For administrators.
    pub async fn backup(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let failed = |source: io::Error| Error::LocalFile { path: path.to_owned(), source };
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let (file, partial) = tempfile::NamedTempFile::new_in(folder).map_err(failed)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);

        let mut receiver = self.masters.open::<BackupProtocol>(&()).await?.receiver;
        let length: BackupHeader = within(BACKUP_WAIT, receiver.receive()).await?;
        let mut left = length.map_err(|reason| Error::Cluster(format!("the master cannot make a backup: {reason}")))?;
        while left > 0 {
            let piece = within(BACKUP_WAIT, receiver.receive_bytes(left.try_into().unwrap_or(usize::MAX))).await?;
            file.write_all(&piece).await.map_err(failed)?;
            left -= piece.len() as u64;
        }
        file.flush().await.map_err(failed)?;
        file.sync_all().await.map_err(failed)?;
        partial.persist(path).map_err(|error| failed(error.error))?;
        tokio::fs::File::open(folder).await.map_err(failed)?.sync_all().await.map_err(failed)
    }

    /// The chunks that safe mode keeps and [`Self::release`] would delete. For administrators.
    pub async fn kept_chunks(&self) -> Result<Vec<KeptChunk>, Error> {
        let (mut kept, mut after) = (Vec::new(), None);
        loop {
            let page = ask!(self, MetadataRequest::KeptChunks { after }, Kept)?;
            kept.extend(page.chunks);
            after = page.next;
            if after.is_none() {
                return Ok(kept);
            }
        }
    }

    /// Ends the safe mode that follows a restore, giving up the kept chunks. For administrators.
    pub async fn release(&self) -> Result<(), Error> {
        self.change(Change::Release).await.map(drop)
    }
}
