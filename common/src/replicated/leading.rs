//! What a member does while it leads: it logs an era, then batches commands into entries and reads into barriers.
//!
//! Each reign has its own queues. When it ends they are dropped, which tells everyone waiting to find the new leader.
//! They need no bound of their own, since all that waits in them is a request, and each connection has few of those.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use openraft::ServerState;
use tokio::sync::{mpsc, oneshot, watch};

use super::raft::{Logged, Metrics, Outcome, Proposal, Raft};
use super::{Reign, TooOld};
use crate::codec::Format;
use crate::rpc::RequestId;

/// A leader that no majority has answered for this long stops acting as one. By then another may have been elected.
const CUT_OFF_AFTER_MS: u64 = 1500;
const BATCH_BYTES: usize = 256 << 10;
const RETRY_BARRIER_AFTER: Duration = Duration::from_millis(20);

type Answer = Result<Bytes, TooOld>;

/// This member's side of whether it leads. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Leadership {
    pub reign: watch::Sender<Option<Reign>>,
    queues: watch::Sender<Option<Arc<Queues>>>,
}

struct Queues {
    reign: Reign,
    commands: mpsc::UnboundedSender<(Logged, oneshot::Sender<Answer>)>,
    reads: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Leadership {
    /// Queues a command. The answer's sender is dropped if this member does not lead, or stops leading first.
    pub fn submit(&self, id: Option<RequestId>, command: Bytes) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        if let Some(queues) = &*self.queues.borrow() {
            let _ = queues.commands.send((Logged { id, random: fastrand::u64(..), command }, reply));
        }
        answer
    }

    /// Returns the reign once a majority has confirmed it since this call, and all that was committed has been applied.
    pub async fn confirm(&self, raft: &Raft) -> Option<Reign> {
        let queues = self.queues.borrow().clone()?;
        if !is_alone(raft) {
            let (reply, confirmed) = oneshot::channel();
            queues.reads.send(reply).ok()?;
            confirmed.await.ok()?;
        }
        Some(queues.reign)
    }

    /// Takes up each spell of leading in turn, until Raft stops.
    pub async fn follow(&self, raft: &Raft, machine: Format) {
        let mut metrics = raft.metrics();
        while let Ok(vote) = metrics.wait_for(leads).await.map(|metrics| metrics.vote) {
            let mut leading = Box::pin(self.lead(raft, machine));
            tokio::select! {
                biased;
                _ = metrics.wait_for(|metrics| !leads(metrics) || metrics.vote != vote) => {}
                () = &mut leading => {}
            }
            // In this order, so that whoever is turned away finds the reign over.
            self.end();
            drop(leading);
            if metrics.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn end(&self) {
        if self.reign.send_if_modified(|reign| reign.take().is_some()) {
            tracing::info!("this master no longer leads");
        }
        self.queues.send_replace(None);
    }

    async fn lead(&self, raft: &Raft, machine: Format) {
        let era = Proposal::Era { machine: machine.header(), time_ms: now_ms(), era: crate::random() };
        let Ok(Outcome::Era(reign)) = raft.client_write(era).await.map(|written| written.data) else { return };
        let ((commands, queued_commands), (reads, queued_reads)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        self.queues.send_replace(Some(Arc::new(Queues { reign, commands, reads })));
        self.reign.send_replace(Some(reign));
        tracing::info!(term = reign.term, "this master leads");
        tokio::select! {
            () = log_commands(self, raft, reign, queued_commands) => {}
            () = confirm_reads(raft, queued_reads) => {}
        }
    }
}

fn is_alone(raft: &Raft) -> bool {
    let metrics = raft.server_metrics();
    let metrics = metrics.borrow();
    metrics.membership_config.nodes().all(|(&id, _)| id == metrics.id)
}

/// Raft's leader stays one until its own removal is committed, but the others may elect another before that.
fn leads(metrics: &Metrics) -> bool {
    let votes = metrics.membership_config.voter_ids().any(|id| id == metrics.id);
    let alone = metrics.membership_config.voter_ids().count() == 1;
    let heard = metrics.millis_since_quorum_ack.is_some_and(|millis| millis < CUT_OFF_AFTER_MS);
    metrics.running_state.is_ok() && metrics.state == ServerState::Leader && votes && (alone || heard)
}

/// Whatever arrives while one entry is being synced goes into the next.
async fn log_commands(
    leadership: &Leadership,
    raft: &Raft,
    reign: Reign,
    mut queue: mpsc::UnboundedReceiver<(Logged, oneshot::Sender<Answer>)>,
) {
    while let Some(first) = queue.recv().await {
        let mut bytes = first.0.size();
        let mut batch = vec![first];
        while bytes < BATCH_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += next.0.size();
            batch.push(next);
        }
        let (commands, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let written = raft.client_write(Proposal::Batch { reign, time_ms: now_ms(), commands }).await;
        let Ok(Outcome::Answers(answers)) = written.map(|written| written.data) else { return leadership.end() };
        for (reply, answer) in replies.into_iter().zip(answers) {
            // A proposer need not wait for its answer.
            let _ = reply.send(answer);
        }
    }
}

/// One round of heartbeats serves all the reads that arrived before it began.
async fn confirm_reads(raft: &Raft, mut queue: mpsc::UnboundedReceiver<oneshot::Sender<()>>) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        // If no majority answers, the reign ends and takes this loop with it.
        while raft.ensure_linearizable().await.is_err() {
            tokio::time::sleep(RETRY_BARRIER_AFTER).await;
        }
        for reply in waiting.drain(..) {
            let _ = reply.send(());
        }
    }
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}
