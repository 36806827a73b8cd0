//! Keeps one node's copy of the metadata up to date, or has it discarded, for as long as that node's process lives.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::{CopyCommandProtocol, CopyInquiryProtocol, MetadataCopyCommand, MetadataCopyPosition};
use chunkmill_dfs_state::{DfsCommand, NodeAddress};
use tokio::sync::watch;
use tokio::time::sleep;

use super::stream::{CopyStream, CopyUpdateError};
use crate::decisions::metadata_copy_placement::{CopyAssignment, MetadataCopyState};
use crate::server::metadata_copy_status::CopyUpdateProgress;
use crate::server::{ActiveLeader, DfsMachine};

/// Changes are gathered for this long, so that a busy master costs a node four syncs a second.
const SEND_EVERY: Duration = Duration::from_millis(250);
/// A node that has just started reads all of its copy before it answers.
const ANSWER_WAIT: Duration = Duration::from_secs(120);
/// Each try may cost a snapshot, so the pause doubles between these.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(300));
const TELL_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(crate) struct CopyUpdater<M: DfsMachine> {
    pub leading: ActiveLeader<M>,
    pub node: NodeAddress,
    pub assignment: watch::Receiver<CopyAssignment>,
    pub holders: watch::Receiver<Vec<NodeAddress>>,
    pub progress: Arc<Mutex<CopyUpdateProgress>>,
}

impl<M: DfsMachine> CopyUpdater<M> {
    pub async fn run(self) {
        let mut pause = RETRY_AFTER.0;
        loop {
            let began = Instant::now();
            let Err(error) = tokio::try_join!(self.tell_holders(), self.follow_assignment());
            let problem = error.to_string();
            self.note(|progress| {
                if progress.problem.replace(problem.clone()).is_none()
                    && *self.assignment.borrow() == CopyAssignment::Hold
                {
                    tracing::warn!(node = self.node.name, problem, "cannot update a copy of the metadata");
                }
                progress.stop_feeding();
            });
            pause = if began.elapsed() > RETRY_AFTER.1 { RETRY_AFTER.0 } else { RETRY_AFTER.1.min(2 * pause) };
            sleep(pause).await;
        }
    }

    async fn tell_holders(&self) -> Result<Infallible, CopyUpdateError> {
        let mut holders = self.holders.clone();
        loop {
            let nodes = holders.borrow_and_update().clone();
            // A node whose disk is too full for the list of holders may still have a copy to discard.
            if nodes.is_empty() || self.command(MetadataCopyCommand::NoteHolders(nodes)).await.is_ok() {
                holders.changed().await?;
            } else {
                sleep(TELL_AGAIN_AFTER).await;
            }
        }
    }

    async fn follow_assignment(&self) -> Result<Infallible, CopyUpdateError> {
        let mut assignments = self.assignment.clone();
        loop {
            let copy = self.inquire().await?;
            if let Some(copy) = copy.filter(|copy| !self.supersedes(copy)) {
                self.await_superseded(copy).await?;
                continue;
            }
            let assignment = *assignments.borrow_and_update();
            self.note(|progress| {
                progress.state =
                    if copy.is_some() { MetadataCopyState::Superseded } else { MetadataCopyState::Nothing };
                progress.problem.take_if(|_| assignment != CopyAssignment::Hold);
            });
            match (assignment, copy) {
                (CopyAssignment::Hold, _) => tokio::select! {
                    failed = self.feed(copy) => return failed,
                    changed = assignments.changed() => changed?,
                },
                (CopyAssignment::Discard, Some(copy)) => drop(self.command(MetadataCopyCommand::Discard(copy)).await?),
                _ => assignments.changed().await?,
            }
        }
    }

    async fn inquire(&self) -> Result<Option<MetadataCopyPosition>, CopyUpdateError> {
        let answer = self.leading.endpoint().call::<CopyInquiryProtocol>(self.node.address, &(), ANSWER_WAIT).await;
        let copy = answer??.copy;
        self.note(|progress| progress.copy = copy.map(|copy| (copy, copy.time.into())));
        Ok(copy)
    }

    async fn command(&self, command: MetadataCopyCommand) -> Result<bool, CopyUpdateError> {
        Ok(self.leading.endpoint().call::<CopyCommandProtocol>(self.node.address, &command, ANSWER_WAIT).await??)
    }

    fn supersedes(&self, copy: &MetadataCopyPosition) -> bool {
        self.leading.log().peek(|machine| copy.is_superseded_by(self.leading.epoch(), machine.dfs().namespace()))
    }

    /// Waits until the node's newer copy is superseded, as by `chunkmill release`. Such a copy shows that this log is
    /// stale, just as a node's unknown replicas do.
    async fn await_superseded(&self, copy: MetadataCopyPosition) -> Result<(), CopyUpdateError> {
        self.note(|progress| (progress.state, progress.problem) = (MetadataCopyState::Newer, None));
        tracing::warn!(node = self.node.name, "the node's copy of the metadata is newer, and is kept until a release");
        loop {
            let (is_superseded, is_news) = self.leading.log().peek(|machine| {
                let dfs = machine.dfs();
                (
                    copy.is_superseded_by(self.leading.epoch(), dfs.namespace()),
                    dfs.namespace().is_unknown_mark(copy.mark),
                )
            });
            if is_superseded {
                return Ok(());
            } else if is_news {
                drop(self.leading.propose(None, DfsCommand::NoteForeignMark(copy.mark)).await?);
            }
            sleep(SEND_EVERY).await;
        }
    }

    async fn feed(&self, replaces: Option<MetadataCopyPosition>) -> Result<Infallible, CopyUpdateError> {
        let mut stream = self.start(replaces).await?;
        loop {
            while !stream.wants_snapshot() {
                self.keep_up(&mut stream).await?;
            }
            let replaces = lock(&self.progress).copy.map(|(copy, _)| copy);
            // The old stream continues until the node switches to the new one, which ends the old one with an error.
            let meanwhile = async {
                while self.keep_up(&mut stream).await.is_ok() {}
                std::future::pending().await
            };
            stream = tokio::select! {
                next = self.start(replaces) => next?,
                never = meanwhile => never,
            };
        }
    }

    /// Returns a stream whose copy has replaced the node's former one.
    async fn start(&self, replaces: Option<MetadataCopyPosition>) -> Result<CopyStream<M>, CopyUpdateError> {
        let mut stream = CopyStream::open(&self.leading, self.node.address, replaces).await?;
        while !self.send_changes(&mut stream).await? {}
        Ok(stream)
    }

    async fn keep_up(&self, stream: &mut CopyStream<M>) -> Result<(), CopyUpdateError> {
        if let Ok(reason) = tokio::time::timeout(SEND_EVERY, stream.ended()).await {
            return Err(reason);
        }
        let now = SystemTime::now();
        if stream.has_changes() {
            self.send_changes(stream).await?;
        } else {
            self.note(|progress| progress.copy.iter_mut().for_each(|(_, as_of)| *as_of = now));
        }
        Ok(())
    }

    async fn send_changes(&self, stream: &mut CopyStream<M>) -> Result<bool, CopyUpdateError> {
        let as_of = SystemTime::now();
        let Some(position) = stream.send_changes().await? else { return Ok(false) };
        self.note(|progress| {
            *progress =
                CopyUpdateProgress { state: MetadataCopyState::Current, copy: Some((position, as_of)), problem: None }
        });
        Ok(true)
    }

    fn note(&self, change: impl FnOnce(&mut CopyUpdateProgress)) {
        change(&mut lock(&self.progress));
    }
}
