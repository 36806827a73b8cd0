//! The folder of a node's metadata copy. A new feed from the leader is written to a draft file, which replaces the copy
//! only once it is complete and no older.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_common::codec::Format;
use chunkmill_common::durable::{self, Disk, DurableFile};
use chunkmill_dfs_protocol::{MetadataCopyInventory, MetadataCopyPosition, MetadataCopyRecord};
use chunkmill_dfs_state::NodeAddress;

use super::file;

const FOLDER: &str = "metadata";
const DRAFT_FILE: &str = "copy.draft";
const HOLDERS_FILE: &str = "holders";
const HOLDERS: Format = Format::new("list of the nodes with a copy of the metadata", *b"CMmh", 1);
/// One sync of a whole snapshot would hold up other syncs on the same disk.
const SYNC_EVERY_BYTES: usize = 4 << 20;
/// The copy may use the disk's reserve, but leaves this much free, or a hundredth of the disk if that is less.
const KEEP_FREE_BYTES: u64 = 64 << 20;

/// Where the node with this folder keeps its copy.
pub fn copy_path(node: &Path) -> PathBuf {
    node.join(FOLDER).join("copy")
}

/// What a node's folder holds, whether or not the node runs.
pub fn holding(node: &Path) -> io::Result<MetadataCopyInventory> {
    // The leader sends the list again.
    let holders = durable::load_record(&node.join(FOLDER).join(HOLDERS_FILE), HOLDERS).ok().flatten();
    Ok(MetadataCopyInventory { copy: file::position(&copy_path(node))?, holders: holders.unwrap_or_default() })
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FeedId(u64);

pub(crate) struct CopyStore {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    path: PathBuf,
    holding: MetadataCopyInventory,
    feeds: u64,
    /// The feed that appends to the copy. A file is never appended to again once its feed has ended.
    current: Option<FeedWriter>,
    /// The feed that fills the draft, and the copy that its leader expects it to replace.
    draft: Option<(FeedWriter, Option<MetadataCopyPosition>)>,
}

struct FeedWriter {
    feed: FeedId,
    file: Box<dyn DurableFile>,
    unsynced_bytes: usize,
}

impl FeedWriter {
    fn sync(&mut self) -> io::Result<()> {
        self.unsynced_bytes = 0;
        self.file.sync()
    }
}

impl CopyStore {
    pub fn open(disk: Arc<dyn Disk>, node: &Path) -> io::Result<Self> {
        let (folder, path) = (node.join(FOLDER), copy_path(node));
        durable::create_folder(&folder)?;
        let _ = disk.remove(&folder.join(DRAFT_FILE));
        Ok(Self { disk, folder, path, holding: holding(node)?, feeds: 0, current: None, draft: None })
    }

    pub fn holding(&self) -> MetadataCopyInventory {
        self.holding.clone()
    }

    pub fn note_holders(&mut self, holders: Vec<NodeAddress>) -> io::Result<()> {
        if holders != self.holding.holders {
            durable::save_record(self.disk.as_ref(), &self.folder.join(HOLDERS_FILE), HOLDERS, &holders)?;
            self.holding.holders = holders;
        }
        Ok(())
    }

    pub fn discard(&mut self, expected: MetadataCopyPosition) -> io::Result<bool> {
        let is_same = self.holding.copy == Some(expected);
        if is_same {
            if self.path.exists() {
                self.disk.remove(&self.path)?;
            }
            (self.holding.copy, self.current) = (None, None);
        }
        Ok(is_same)
    }

    /// Ends any feed that is still filling a draft.
    pub fn begin(&mut self, replaces: Option<MetadataCopyPosition>) -> io::Result<FeedId> {
        self.drop_draft();
        durable::create_folder(&self.folder)?;
        let mut file = self.disk.create(&self.folder.join(DRAFT_FILE))?;
        file.write_all(&file::FORMAT.header())?;
        self.feeds += 1;
        self.draft = Some((FeedWriter { feed: FeedId(self.feeds), file, unsynced_bytes: 0 }, replaces));
        Ok(FeedId(self.feeds))
    }

    pub fn end(&mut self, feed: FeedId) {
        self.current.take_if(|writer| writer.feed == feed);
        if self.draft.as_ref().is_some_and(|(writer, _)| writer.feed == feed) {
            self.drop_draft();
        }
    }

    /// Returns whether the node's copy is now durable up to this record. An error ends the feed.
    pub fn append(&mut self, feed: FeedId, record: &MetadataCopyRecord) -> io::Result<bool> {
        self.try_append(feed, record).inspect_err(|_| self.end(feed))
    }

    fn try_append(&mut self, feed: FeedId, record: &MetadataCopyRecord) -> io::Result<bool> {
        let mut writers = self.current.iter_mut().chain(self.draft.iter_mut().map(|(writer, _)| writer));
        let writer = writers.find(|writer| writer.feed == feed).ok_or_else(overtaken)?;
        let (bytes, space) = (file::encode(record), self.disk.space(&self.folder)?);
        if space.free_bytes < bytes.len() as u64 + KEEP_FREE_BYTES.min(space.total_bytes / 100) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        writer.file.write_all(&bytes)?;
        writer.unsynced_bytes += bytes.len();
        if matches!(record, MetadataCopyRecord::Reached(_)) || writer.unsynced_bytes >= SYNC_EVERY_BYTES {
            writer.sync()?;
        }
        let &MetadataCopyRecord::Reached(position) = record else { return Ok(false) };
        match self.draft.as_ref().filter(|(writer, _)| writer.feed == feed) {
            Some(&(_, expected)) if !may_replace(self.holding.copy, expected, position)? => return Ok(false),
            Some(_) => self.install_draft(position)?,
            // Check that the file still exists, since writes to a removed file succeed too.
            None => self.holding.copy = Some(self.path.metadata().map(|_| position)?),
        }
        Ok(true)
    }

    fn install_draft(&mut self, position: MetadataCopyPosition) -> io::Result<()> {
        self.disk.rename(&self.folder.join(DRAFT_FILE), &self.path)?;
        (self.holding.copy, self.current) = (Some(position), self.draft.take().map(|(writer, _)| writer));
        self.disk.sync_folder(&self.folder)
    }

    fn drop_draft(&mut self) {
        if self.draft.take().is_some() {
            // If the draft stays, the next one overwrites it.
            let _ = self.disk.remove(&self.folder.join(DRAFT_FILE));
        }
    }
}

/// Whether a draft that has reached `draft` may replace the copy yet. It is an error if it never may.
fn may_replace(
    copy: Option<MetadataCopyPosition>,
    expected: Option<MetadataCopyPosition>,
    draft: MetadataCopyPosition,
) -> io::Result<bool> {
    match copy {
        // A leader keeps updating the old copy while it sends a new snapshot, so the draft must catch up.
        Some(copy) if copy.mark.era == draft.mark.era => Ok(draft.mark.serial >= copy.mark.serial),
        Some(_) if copy != expected => Err(overtaken()),
        _ => Ok(true),
    }
}

fn overtaken() -> io::Error {
    io::Error::other("another leader, or a later try, has sent a copy meanwhile")
}
