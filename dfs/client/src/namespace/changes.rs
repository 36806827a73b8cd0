//! Changes files, folders and holds.

use std::time::Duration;

use chunkmill_dfs_protocol::MetadataRequest;
use chunkmill_dfs_state::{Change, ChangeOutcome, DfsPath, HoldId, IfExists, Place, Refusal, Removal};

use crate::{Client, Error, ask};

const COPY_RESTARTS: u32 = 8;

impl Client {
    /// Makes one folder. Its parent must exist, and it must not.
    pub async fn make_folder(&self, place: impl Into<Place>) -> Result<(), Error> {
        self.change(Change::MakeFolder { place: place.into(), parents: false }).await.map(drop)
    }

    /// Makes a folder and its parents, unless they exist.
    pub async fn make_folders(&self, place: impl Into<Place>) -> Result<(), Error> {
        self.change(Change::MakeFolder { place: place.into(), parents: true }).await.map(drop)
    }

    /// Moves a file or a tree to exactly `to`, in one step, making its parents.
    pub async fn rename(&self, from: impl Into<Place>, to: impl Into<Place>, if_exists: IfExists) -> Result<(), Error> {
        self.change(Change::Rename { from: from.into(), to: to.into(), if_exists }).await.map(drop)
    }

    /// Copies a file or a tree to exactly `to`, making its parents. No data moves, and the copy appears whole.
    ///
    /// It shows the tree as it was at one moment. If a folder of thousands of files is moved or removed in it
    /// meanwhile, the copy starts over, a few times at most.
    pub async fn copy(&self, from: impl Into<Place>, to: impl Into<Place>, if_exists: IfExists) -> Result<(), Error> {
        let (from, to, mut restarts) = (from.into(), to.into(), 0..COPY_RESTARTS);
        loop {
            match self.copy_once(&from, &to, if_exists).await {
                Err(Error::Refused(Refusal::Rearranged(_))) if restarts.next().is_some() => {}
                outcome => return outcome,
            }
        }
    }

    async fn copy_once(&self, from: &Place, to: &Place, if_exists: IfExists) -> Result<(), Error> {
        let mut outcome = self.change(Change::Copy { from: from.clone(), to: to.clone(), if_exists }).await?;
        while let ChangeOutcome::Copying(progress) = outcome {
            outcome = self.change(Change::CopyMore { from: from.clone(), to: to.clone(), if_exists, progress }).await?;
        }
        Ok(())
    }

    pub async fn remove(&self, place: impl Into<Place>, removal: Removal) -> Result<(), Error> {
        self.change(Change::Remove { place: place.into(), removal }).await.map(drop)
    }

    /// Brings back the latest version from the trash, also out of a removed folder. It never overwrites.
    pub async fn undelete(&self, path: &DfsPath) -> Result<(), Error> {
        self.change(Change::Undelete(path.clone())).await.map(drop)
    }

    pub async fn empty_trash(&self) -> Result<(), Error> {
        while self.change(Change::EmptyTrash).await? == ChangeOutcome::More {}
        Ok(())
    }

    /// Sets the number of replicas of a file, or of all files in a tree. The cluster adds or deletes them afterwards.
    pub async fn set_replicas(&self, place: impl Into<Place>, replicas: u8) -> Result<(), Error> {
        let (place, mut after) = (place.into(), None);
        while let ChangeOutcome::MoreAfter(cursor) =
            self.change(Change::SetReplicas { place: place.clone(), replicas, after }).await?
        {
            after = Some(cursor);
        }
        Ok(())
    }

    /// Sets an attribute of a file or a folder, or with `None` removes it. Together they may take 8 KiB.
    pub async fn set_attribute(&self, place: impl Into<Place>, key: &str, value: Option<&[u8]>) -> Result<(), Error> {
        let change = Change::SetAttribute { place: place.into(), key: key.to_owned(), value: value.map(Vec::from) };
        self.change(change).await.map(drop)
    }

    /// Makes a hidden folder that vanishes, with all in it, after `lifetime`. Build a tree there and
    /// [`rename`](Self::rename) it out, and it appears whole or not at all.
    pub async fn create_hold(&self, lifetime: Duration) -> Result<HoldId, Error> {
        match self.change(Change::CreateHold { lifetime }).await? {
            ChangeOutcome::Hold(hold) => Ok(hold),
            _ => Err(Error::UnexpectedAnswer),
        }
    }

    /// Lets a hold live for `lifetime` from now.
    pub async fn renew_hold(&self, hold: HoldId, lifetime: Duration) -> Result<(), Error> {
        self.change(Change::RenewHold { hold, lifetime }).await.map(drop)
    }

    pub async fn drop_hold(&self, hold: HoldId) -> Result<(), Error> {
        self.change(Change::DropHold(hold)).await.map(drop)
    }

    pub(crate) async fn change(&self, change: Change) -> Result<ChangeOutcome, Error> {
        ask!(self, MetadataRequest::Change(change), Changed)
    }
}
