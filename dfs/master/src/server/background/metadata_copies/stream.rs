//! One stream to a node: a snapshot without secrets, and then the changes since.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chunkmill_common::rpc::{NotLeader, RpcError, RpcStream, within};
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_protocol::{
    CopyCommandProtocol, MetadataCopyCommand, MetadataCopyError, MetadataCopyPosition, MetadataCopyRecord,
};
use chunkmill_raft::{ChangeFeed, FeedEnded, FeedSnapshot, Redaction};
use chunkmill_state::LeaderEpoch;
use tokio::sync::{mpsc, watch};

use crate::server::{ActiveLeader, DfsMachine};

const PIECE_BYTES: usize = 1 << 20;
const NODE_WAIT: Duration = Duration::from_secs(30);
/// A new snapshot is sent once the changes take this much, and as much as the last snapshot did. So snapshots add no
/// more than the changes themselves, however large the state is.
const SNAPSHOT_AFTER_BYTES: usize = 16 << 20;
/// A new snapshot is also sent after this long, so that corruption of a copy does not go unnoticed.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(86_400);

/// Why the leader cannot update a node's copy. The status shows the text.
#[derive(Debug, thiserror::Error)]
pub(crate) enum CopyUpdateError {
    #[error(transparent)]
    Network(#[from] RpcError),
    #[error(transparent)]
    Node(#[from] MetadataCopyError),
    #[error("it has answered twice")]
    AnsweredTwice,
    #[error(transparent)]
    Snapshot(#[from] io::Error),
    #[error(transparent)]
    FeedEnded(#[from] FeedEnded),
    #[error(transparent)]
    NotLeader(#[from] NotLeader),
    /// The task that assigns copies to nodes has ended.
    #[error(transparent)]
    Stopped(#[from] watch::error::RecvError),
}

pub(crate) struct CopyStream<M: DfsMachine> {
    stream: RpcStream,
    feed: ChangeFeed<M>,
    epoch: LeaderEpoch,
    opened: Instant,
    snapshot_bytes: usize,
    change_bytes: usize,
}

impl<M: DfsMachine> CopyStream<M> {
    /// Returns once the snapshot has been sent. `replaces` is what the node has, which this leader supersedes.
    pub async fn open(
        leading: &ActiveLeader<M>,
        node: SocketAddr,
        replaces: Option<MetadataCopyPosition>,
    ) -> Result<Self, CopyUpdateError> {
        let command = MetadataCopyCommand::Feed { replaces };
        let stream = within(NODE_WAIT, leading.endpoint().open::<CopyCommandProtocol>(node, &command)).await?;
        let redaction = Redaction::<M> {
            machine: |machine| drop(machine.dfs_mut().take_secrets()),
            command: |machine, command| machine.dfs().redact(M::unwrap_command(command)?).map(M::wrap),
        };
        let epoch = leading.epoch();
        let (snapshot, feed) = leading.log().feed(epoch, redaction)?;
        let mut this = Self { stream, feed, epoch, opened: Instant::now(), snapshot_bytes: 0, change_bytes: 0 };
        this.send_snapshot(snapshot).await.map(|()| this)
    }

    async fn send_snapshot(&mut self, snapshot: FeedSnapshot<M>) -> Result<(), CopyUpdateError> {
        let (sender, mut pieces) = mpsc::channel(4);
        let writing = OwnedTask::blocking(move || snapshot.write(&mut PieceSender(sender)));
        while let Some(piece) = pieces.recv().await {
            self.snapshot_bytes += piece.len();
            self.send(MetadataCopyRecord::Snapshot(piece)).await?;
        }
        Ok(writing.await?)
    }

    pub fn has_changes(&self) -> bool {
        !self.feed.is_empty()
    }

    pub fn wants_snapshot(&self) -> bool {
        self.change_bytes >= SNAPSHOT_AFTER_BYTES.max(self.snapshot_bytes) || self.opened.elapsed() >= SNAPSHOT_EVERY
    }

    /// Sends the latest changes, and returns the position that the node has on disk. Returns `None` while this stream's
    /// copy has not yet replaced that of an earlier stream.
    pub async fn send_changes(&mut self) -> Result<Option<MetadataCopyPosition>, CopyUpdateError> {
        let epoch = self.epoch;
        let (pieces, position) =
            self.feed.take(|machine| MetadataCopyPosition::of(epoch, machine.dfs().namespace()))?;
        for piece in pieces {
            // The 32 bytes are about what the node's file adds to each record.
            self.change_bytes += piece.len() + 32;
            self.send(MetadataCopyRecord::Changes(piece)).await?;
        }
        self.send(MetadataCopyRecord::Reached(position)).await?;
        Ok(self.answer().await??.then_some(position))
    }

    /// Resolves, with the reason, when the node ends the stream between two answers.
    pub async fn ended(&mut self) -> CopyUpdateError {
        match self.stream.receiver.receive::<Result<bool, MetadataCopyError>>().await {
            Ok(Ok(_)) => CopyUpdateError::AnsweredTwice,
            Ok(Err(error)) => error.into(),
            Err(error) => error.into(),
        }
    }

    async fn send(&mut self, record: MetadataCopyRecord) -> Result<(), CopyUpdateError> {
        match within(NODE_WAIT, self.stream.sender.send(&record)).await {
            // A node that gives up says why.
            Err(error @ RpcError::Lost { .. }) => {
                Err(self.answer().await.ok().and_then(Result::err).map_or(error.into(), CopyUpdateError::Node))
            }
            sent => Ok(sent?),
        }
    }

    async fn answer(&mut self) -> Result<Result<bool, MetadataCopyError>, RpcError> {
        within(NODE_WAIT, self.stream.receiver.receive()).await
    }
}

struct PieceSender(mpsc::Sender<Bytes>);

impl Write for PieceSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Bytes::copy_from_slice(piece)).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
