//! The leader's dealings with one node about its copy of the metadata, for as long as that node's process lives.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::{CopyInquiry, CopyOrder, CopyOrders, CopyPosition};
use chunkmill_dfs_state::{Command, NodeAddress};
use tokio::sync::watch;
use tokio::time::sleep;

use super::Progress;
use super::holders::{Duty, Found};
use super::stream::{CopyStream, text};
use crate::server::{Host, Leading};

/// Changes are gathered for this long, so that a busy master costs a node four syncs a second.
const SEND_EVERY: Duration = Duration::from_millis(250);
/// A node that has just started reads all of its copy before it answers.
const ANSWER_WAIT: Duration = Duration::from_secs(120);
/// Each try may cost a snapshot, so the pause doubles between these.
const RETRY_AFTER: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(300));
const TELL_AGAIN_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Tender<M: Host> {
    pub leading: Leading<M>,
    pub node: NodeAddress,
    pub duty: watch::Receiver<Duty>,
    pub holders: watch::Receiver<Vec<NodeAddress>>,
    pub progress: Arc<Mutex<Progress>>,
}

impl<M: Host> Tender<M> {
    pub async fn run(self) {
        let mut pause = RETRY_AFTER.0;
        loop {
            let began = Instant::now();
            let Err(problem) = tokio::try_join!(self.tell_holders(), self.follow_duty());
            self.note(|progress| {
                if progress.problem.replace(problem.clone()).is_none() && *self.duty.borrow() == Duty::Hold {
                    tracing::warn!(node = self.node.name, problem, "cannot update a copy of the metadata");
                }
                progress.stop_feeding();
            });
            pause = if began.elapsed() > RETRY_AFTER.1 { RETRY_AFTER.0 } else { RETRY_AFTER.1.min(2 * pause) };
            sleep(pause).await;
        }
    }

    async fn tell_holders(&self) -> Result<Infallible, String> {
        let mut holders = self.holders.clone();
        loop {
            let nodes = holders.borrow_and_update().clone();
            // A node whose disk is too full for the list may still have a copy to discard.
            if nodes.is_empty() || self.order(CopyOrder::NoteHolders(nodes)).await.is_ok() {
                holders.changed().await.map_err(text)?;
            } else {
                sleep(TELL_AGAIN_AFTER).await;
            }
        }
    }

    async fn follow_duty(&self) -> Result<Infallible, String> {
        let mut duties = self.duty.clone();
        loop {
            let copy = self.inquire().await?;
            if let Some(copy) = copy.filter(|copy| !self.supersedes(copy)) {
                self.await_release(copy).await?;
                continue;
            }
            let duty = *duties.borrow_and_update();
            self.note(|progress| {
                progress.found = if copy.is_some() { Found::Superseded } else { Found::Nothing };
                progress.problem.take_if(|_| duty != Duty::Hold);
            });
            match (duty, copy) {
                (Duty::Hold, _) => tokio::select! {
                    failed = self.feed(copy) => return failed,
                    changed = duties.changed() => changed.map_err(text)?,
                },
                (Duty::Discard, Some(copy)) => drop(self.order(CopyOrder::Discard(copy)).await?),
                _ => duties.changed().await.map_err(text)?,
            }
        }
    }

    async fn inquire(&self) -> Result<Option<CopyPosition>, String> {
        let answer = self.leading.endpoint().call::<CopyInquiry>(self.node.address, &(), ANSWER_WAIT).await;
        let copy = answer.map_err(text)??.copy;
        self.note(|progress| progress.copy = copy.map(|copy| (copy, copy.time.into())));
        Ok(copy)
    }

    async fn order(&self, order: CopyOrder) -> Result<bool, String> {
        self.leading.endpoint().call::<CopyOrders>(self.node.address, &order, ANSWER_WAIT).await.map_err(text)?
    }

    fn supersedes(&self, copy: &CopyPosition) -> bool {
        self.leading.log().peek(|machine| copy.is_superseded_by(self.leading.reign(), machine.namespace()))
    }

    /// A copy that this log cannot account for shows it to be an old one, just as a node's replicas can.
    async fn await_release(&self, copy: CopyPosition) -> Result<(), String> {
        self.note(|progress| (progress.found, progress.problem) = (Found::Newer, None));
        tracing::warn!(node = self.node.name, "the node's copy of the metadata is newer, and is kept until a release");
        loop {
            let (is_superseded, is_news) = self.leading.log().peek(|machine| {
                let namespace = machine.namespace();
                (copy.is_superseded_by(self.leading.reign(), namespace), namespace.is_surprised_by(copy.mark))
            });
            if is_superseded {
                return Ok(());
            } else if is_news {
                drop(self.leading.propose(None, Command::Doubt(copy.mark)).await.map_err(text)?);
            }
            sleep(SEND_EVERY).await;
        }
    }

    async fn feed(&self, replaces: Option<CopyPosition>) -> Result<Infallible, String> {
        let mut stream = self.start(replaces).await?;
        loop {
            while !stream.wants_snapshot() {
                self.keep_up(&mut stream).await?;
            }
            let replaces = lock(&self.progress).copy.map(|(copy, _)| copy);
            // The former stream goes on until the node takes the next in its place, which ends it with an error.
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
    async fn start(&self, replaces: Option<CopyPosition>) -> Result<CopyStream<M>, String> {
        let mut stream = CopyStream::open(&self.leading, self.node.address, replaces).await?;
        while !self.send_changes(&mut stream).await? {}
        Ok(stream)
    }

    async fn keep_up(&self, stream: &mut CopyStream<M>) -> Result<(), String> {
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

    async fn send_changes(&self, stream: &mut CopyStream<M>) -> Result<bool, String> {
        let as_of = SystemTime::now();
        let Some(position) = stream.send_changes().await? else { return Ok(false) };
        self.note(|progress| {
            *progress = Progress { found: Found::Current, copy: Some((position, as_of)), problem: None }
        });
        Ok(true)
    }

    fn note(&self, change: impl FnOnce(&mut Progress)) {
        change(&mut lock(&self.progress));
    }
}
