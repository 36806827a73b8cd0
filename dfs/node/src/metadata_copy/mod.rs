//! The copy of the masters' metadata that a node may keep. The node stores it as it is sent, and never looks inside.

mod file;
mod store;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use chunkmill_common::durable::RealDisk;
use chunkmill_common::rpc::{Masters, RpcError, RpcSender, RpcStream, within};
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::{
    CopyCommandProtocol, CopyFetchProtocol, CopyInquiryProtocol, MetadataCopyCommand, MetadataCopyError,
    MetadataCopyRecord, running_master,
};
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;

use self::store::{CopyStore, FeedId};

pub use self::file::{Rebuilt, rebuild};
pub use self::store::{copy_path, holding};

const PIECE_BYTES: usize = 1 << 20;
const PIECE_WAIT: Duration = Duration::from_secs(60);
const DISK_WAIT: Duration = Duration::from_secs(100);

/// The store is opened at its first use, since that reads all of the copy. Clones share it.
#[derive(Clone)]
struct CopyService {
    node: PathBuf,
    store: Arc<Mutex<Option<CopyStore>>>,
}

pub(crate) fn serve(masters: &Masters, node: &Path) {
    let (endpoint, service) = (masters.endpoint(), CopyService { node: node.to_owned(), store: Arc::default() });
    let this = service.clone();
    endpoint.serve::<CopyInquiryProtocol, _>(move |_, ()| this.clone().with_store(|store| Ok(store.holding())));
    endpoint
        .serve_streams::<CopyCommandProtocol, _>(move |_, command, stream| service.clone().execute(command, stream));
    let (masters, path) = (masters.clone(), copy_path(node));
    endpoint
        .serve_streams::<CopyFetchProtocol, _>(move |_, (), stream| send(masters.clone(), path.clone(), stream.sender));
}

impl CopyService {
    async fn with_store<R: Send + 'static>(
        self,
        act: impl FnOnce(&mut CopyStore) -> io::Result<R> + Send + 'static,
    ) -> Result<R, MetadataCopyError> {
        let path = || copy_path(&self.node).display().to_string();
        // A disk that hangs takes one thread, however often the leader tries.
        let slot = tokio::time::timeout(DISK_WAIT, self.store.clone().lock_owned()).await;
        let (mut slot, node) = (slot.map_err(|_| MetadataCopyError::DiskHangs { path: path() })?, self.node.clone());
        let acting = OwnedTask::blocking(move || match &mut *slot {
            Some(store) => act(store),
            none => act(none.insert(CopyStore::open(Arc::new(RealDisk), &node)?)),
        });
        acting.await.map_err(|error| MetadataCopyError::Unusable { path: path(), cause: error.into() })
    }

    async fn execute(self, command: MetadataCopyCommand, mut stream: RpcStream) -> Result<(), RpcError> {
        let outcome = match command {
            MetadataCopyCommand::Discard(expected) => self.with_store(move |store| store.discard(expected)).await,
            MetadataCopyCommand::NoteHolders(nodes) => {
                self.with_store(|store| store.note_holders(nodes).map(|()| true)).await
            }
            MetadataCopyCommand::Feed { replaces } => {
                match self.clone().with_store(move |store| store.begin(replaces)).await {
                    Ok(feed) => {
                        let fed = self.take_feed(feed, &mut stream).await;
                        let end = move |store: &mut CopyStore| {
                            store.end(feed);
                            Ok(())
                        };
                        // Failing that, the next feed removes the draft.
                        let _ = self.with_store(end).await;
                        return fed;
                    }
                    Err(problem) => Err(problem),
                }
            }
        };
        stream.sender.send(&outcome).await
    }

    async fn take_feed(&self, feed: FeedId, stream: &mut RpcStream) -> Result<(), RpcError> {
        while let Some(record) = stream.receiver.next().await? {
            let wants_answer = matches!(record, MetadataCopyRecord::Reached(_));
            match self.clone().with_store(move |store| store.append(feed, &record)).await {
                Ok(_) if !wants_answer => {}
                answer @ Ok(_) => stream.sender.send(&answer).await?,
                failure => return stream.sender.send(&failure).await,
            }
        }
        Ok(())
    }
}

/// Sends the copy's file, but only while no master runs. Otherwise there is nothing to recover, and a node that holds
/// no copy must not learn the names of files.
async fn send(masters: Masters, path: PathBuf, mut sender: RpcSender) -> Result<(), RpcError> {
    if let Some(master) = running_master(masters.endpoint(), masters.addresses()).await {
        let refusal = MetadataCopyError::MasterRunning { name: master.name, address: master.address };
        return sender.send(&Err::<Bytes, _>(refusal)).await;
    }
    let unreadable =
        |error: io::Error| MetadataCopyError::Unreadable { path: path.display().to_string(), cause: error.into() };
    let mut file = match tokio::fs::File::open(&path).await {
        Ok(file) => file,
        Err(error) => return sender.send(&Err::<Bytes, _>(unreadable(error))).await,
    };
    loop {
        let mut piece = BytesMut::with_capacity(PIECE_BYTES);
        let read = file.read_buf(&mut piece).await;
        let is_last = !matches!(read, Ok(1..));
        within(PIECE_WAIT, sender.send(&read.map(|_| piece.freeze()).map_err(unreadable))).await?;
        if is_last {
            return Ok(());
        }
    }
}
