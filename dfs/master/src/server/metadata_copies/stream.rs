//! One stream to a node: a snapshot without secrets, and then the changes since.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::Bytes;
use chunkmill_common::rpc::{RpcError, Stream, within};
use chunkmill_common::task::Task;
use chunkmill_dfs_protocol::{CopyCommand, CopyCommandProtocol, CopyPosition, CopyRecord};
use chunkmill_raft::{Feed, FeedSnapshot, Redaction};
use chunkmill_state::Reign;
use tokio::sync::mpsc;

use crate::server::{ActiveLeader, Host};

const PIECE_BYTES: usize = 1 << 20;
const NODE_WAIT: Duration = Duration::from_secs(30);
/// A new snapshot is sent once the changes take this much, and as much as the last snapshot did. So snapshots add no
/// more than the changes themselves, however large the state is.
const SNAPSHOT_AFTER_BYTES: usize = 16 << 20;
/// And after this long, so that no copy rots unseen.
const SNAPSHOT_EVERY: Duration = Duration::from_secs(86_400);

pub(super) struct CopyStream<M: Host> {
    stream: Stream,
    feed: Feed<M>,
    reign: Reign,
    opened: Instant,
    snapshot_bytes: usize,
    change_bytes: usize,
}

impl<M: Host> CopyStream<M> {
    /// Returns once the snapshot has been sent. `replaces` is what the node has, which this leader supersedes.
    pub async fn open(
        leading: &ActiveLeader<M>,
        node: SocketAddr,
        replaces: Option<CopyPosition>,
    ) -> Result<Self, String> {
        let command = CopyCommand::Feed { replaces };
        let stream =
            within(NODE_WAIT, leading.endpoint().open::<CopyCommandProtocol>(node, &command)).await.map_err(text)?;
        let redaction = Redaction::<M> {
            machine: |machine| drop(machine.namespace_mut().take_secrets()),
            command: |machine, command| machine.namespace().redact(M::unwrap_command(command)?).map(M::wrap),
        };
        let reign = leading.reign();
        let (snapshot, feed) = leading.log().feed(reign, redaction).map_err(text)?;
        let mut this = Self { stream, feed, reign, opened: Instant::now(), snapshot_bytes: 0, change_bytes: 0 };
        this.send_snapshot(snapshot).await.map(|()| this)
    }

    async fn send_snapshot(&mut self, snapshot: FeedSnapshot<M>) -> Result<(), String> {
        let (sender, mut pieces) = mpsc::channel(4);
        let writing = Task::blocking(move || snapshot.write(&mut PieceSender(sender)));
        while let Some(piece) = pieces.recv().await {
            self.snapshot_bytes += piece.len();
            self.send(CopyRecord::Snapshot(piece)).await?;
        }
        writing.await.map_err(text)
    }

    pub fn has_changes(&self) -> bool {
        !self.feed.is_empty()
    }

    pub fn wants_snapshot(&self) -> bool {
        self.change_bytes >= SNAPSHOT_AFTER_BYTES.max(self.snapshot_bytes) || self.opened.elapsed() >= SNAPSHOT_EVERY
    }

    /// Returns where the node's copy then is on its disk, unless an earlier stream's copy is still ahead of this one's.
    pub async fn send_changes(&mut self) -> Result<Option<CopyPosition>, String> {
        let reign = self.reign;
        let (pieces, position) =
            self.feed.take(|machine| CopyPosition::of(reign, machine.namespace())).map_err(text)?;
        for piece in pieces {
            // With about what the file adds to it.
            self.change_bytes += piece.len() + 32;
            self.send(CopyRecord::Changes(piece)).await?;
        }
        self.send(CopyRecord::Reached(position)).await?;
        Ok(self.answer().await.map_err(text)??.then_some(position))
    }

    /// Resolves, with the reason, when the node ends the stream between two answers.
    pub async fn ended(&mut self) -> String {
        let answer = self.stream.receiver.receive::<Result<bool, String>>().await;
        answer.map_or_else(text, |answer| answer.err().unwrap_or_else(|| "it has answered twice".to_owned()))
    }

    async fn send(&mut self, record: CopyRecord) -> Result<(), String> {
        match within(NODE_WAIT, self.stream.sender.send(&record)).await {
            // A node that gives up says why.
            Err(error @ RpcError::Lost { .. }) => {
                Err(self.answer().await.ok().and_then(Result::err).unwrap_or(text(error)))
            }
            sent => sent.map_err(text),
        }
    }

    async fn answer(&mut self) -> Result<Result<bool, String>, RpcError> {
        within(NODE_WAIT, self.stream.receiver.receive()).await
    }
}

pub(super) fn text(error: impl ToString) -> String {
    error.to_string()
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
