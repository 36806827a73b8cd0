//! What a member does while it leads: it logs a first entry that begins its era, batches commands into entries, and
//! confirms its leadership for batches of reads.
//!
//! Each epoch has its own queues. They are dropped when it ends, which tells all waiting callers to find the new
//! leader. They need no bound: each item is an open request, and a connection can have only a few of those.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use chunkmill_common::rpc::RequestId;
use chunkmill_state::{LeaderEpoch, Time, TooOld};
use openraft::ServerState;
use tokio::sync::{mpsc, oneshot, watch};

use crate::applier::Applier;
use crate::heartbeats::MasterHeartbeats;
use crate::raft::{ApplyOutcome, LoggedCommand, Metrics, Proposal, Raft, Vote};

const BATCH_BYTES: usize = 256 << 10;
const RETRY_BARRIER_AFTER: Duration = Duration::from_millis(20);
/// An idle leader logs an empty entry after this long. Its digest lets the followers check the entry before it.
const CHECK_AFTER: Duration = Duration::from_millis(250);
/// An idle leader logs further empty entries at this interval, which bounds the uptime that is lost if it fails.
const NOTE_UPTIME_EVERY: Duration = Duration::from_secs(60);

type EncodedAnswer = Result<Bytes, TooOld>;

/// Whether this member leads, and its queues while it does. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Leadership {
    pub epoch: watch::Sender<Option<LeaderEpoch>>,
    queues: watch::Sender<Option<Arc<Queues>>>,
}

/// Measures the group's uptime, starting from the value in the log.
#[derive(Clone, Copy)]
struct UptimeClock {
    logged_ms: u64,
    since: Instant,
}

impl UptimeClock {
    fn now_ms(self) -> u64 {
        self.logged_ms + self.since.elapsed().as_millis() as u64
    }
}

struct Queues {
    epoch: LeaderEpoch,
    clock: UptimeClock,
    commands: mpsc::UnboundedSender<(LoggedCommand, oneshot::Sender<EncodedAnswer>)>,
    reads: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Leadership {
    /// Queues a command. The answer's sender is dropped if this member does not lead, or stops leading first.
    pub fn submit(&self, id: Option<RequestId>, command: Bytes) -> oneshot::Receiver<EncodedAnswer> {
        let (reply, answer) = oneshot::channel();
        if let Some(queues) = &*self.queues.borrow() {
            let _ = queues.commands.send((LoggedCommand { id, random: fastrand::u64(..), command }, reply));
        }
        answer
    }

    /// Returns the epoch once a majority has confirmed it since this call, and every answered command has been applied.
    pub async fn confirm(&self, raft: &Raft) -> Option<LeaderEpoch> {
        let queues = self.queues.borrow().clone()?;
        if !is_alone(raft) {
            let (reply, confirmed) = oneshot::channel();
            queues.reads.send(reply).ok()?;
            confirmed.await.ok()?;
        }
        Some(queues.epoch)
    }

    /// The group's uptime, while this member leads.
    pub fn uptime_ms(&self) -> Option<u64> {
        self.queues.borrow().as_ref().map(|queues| queues.clock.now_ms())
    }

    /// Acts as the leader each time that this member is elected, until Raft stops.
    pub async fn follow(&self, raft: &Raft, heartbeats: &MasterHeartbeats, machine: &dyn Applier) {
        let leads = |metrics: &Metrics| leads(metrics, heartbeats.has_majority());
        let mut metrics = raft.metrics();
        while let Ok(vote) = metrics.wait_for(leads).await.map(|metrics| metrics.vote) {
            let mut leading = Box::pin(self.lead(raft, heartbeats, vote, machine));
            tokio::select! {
                biased;
                _ = metrics.wait_for(|metrics| !leads(metrics) || metrics.vote != vote) => {}
                () = heartbeats.cut_off() => {}
                () = &mut leading => {}
            }
            // The epoch ends before the queues are dropped, so that a caller who is turned away sees that it is over.
            self.end();
            drop(leading);
            if metrics.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn end(&self) {
        if self.epoch.send_if_modified(|epoch| epoch.take().is_some()) {
            tracing::info!("this master no longer leads");
        }
        self.queues.send_replace(None);
    }

    async fn lead(&self, raft: &Raft, heartbeats: &MasterHeartbeats, vote: Vote, machine: &dyn Applier) {
        let era =
            Proposal::Era { machine: machine.format().header(), time_ms: now_ms(), era: chunkmill_common::random() };
        let Ok(ApplyOutcome::Era(epoch)) = raft.client_write(era).await.map(|written| written.data) else { return };
        let ((commands, queued_commands), (reads, queued_reads)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let clock = UptimeClock { logged_ms: machine.uptime_ms(), since: Instant::now() };
        self.queues.send_replace(Some(Arc::new(Queues { epoch, clock, commands, reads })));
        self.epoch.send_replace(Some(epoch));
        tracing::info!(term = epoch.term, "this master leads");
        tokio::select! {
            () = log_commands(self, raft, machine, (epoch, clock), queued_commands) => {}
            () = confirm_reads(heartbeats, vote, queued_reads) => {}
        }
    }
}

fn is_alone(raft: &Raft) -> bool {
    let metrics = raft.server_metrics();
    let metrics = metrics.borrow();
    metrics.membership_config.nodes().all(|(&id, _)| id == metrics.id)
}

/// Whether this member acts as the leader. Raft keeps a leader until its own removal is committed, but the others may
/// elect a new one before that, so a leader must also be a voter.
fn leads(metrics: &Metrics, heard: bool) -> bool {
    let votes = metrics.membership_config.voter_ids().any(|id| id == metrics.id);
    let alone = metrics.membership_config.voter_ids().count() == 1;
    metrics.running_state.is_ok() && metrics.state == ServerState::Leader && votes && (alone || heard)
}

/// Group commit: the commands that arrive while one entry is being synced go into the next. Only one entry is in flight
/// at a time, so this member's state is always the one to which the next entry will be applied.
async fn log_commands(
    leadership: &Leadership,
    raft: &Raft,
    machine: &dyn Applier,
    (epoch, clock): (LeaderEpoch, UptimeClock),
    mut queue: mpsc::UnboundedReceiver<(LoggedCommand, oneshot::Sender<EncodedAnswer>)>,
) {
    let mut idle_for = CHECK_AFTER;
    while let Some(first) = tokio::time::timeout(idle_for, queue.recv()).await.map_or(Some(None), |next| next.map(Some))
    {
        idle_for = if first.is_some() { CHECK_AFTER } else { NOTE_UPTIME_EVERY };
        let mut bytes = first.as_ref().map_or(0, |(logged, _)| logged.size());
        let mut batch = Vec::from_iter(first);
        while bytes < BATCH_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += next.0.size();
            batch.push(next);
            idle_for = CHECK_AFTER;
        }
        let (commands, replies): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let time = Time { unix_ms: now_ms(), uptime_ms: clock.now_ms() };
        let digest = machine.digest().expect("this leader's era has ended any migration");
        let written = raft.client_write(Proposal::Batch { epoch, time, digest, commands }).await;
        let Ok(ApplyOutcome::Answers(answers)) = written.map(|written| written.data) else { return leadership.end() };
        for (reply, answer) in replies.into_iter().zip(answers) {
            // A proposer need not wait for its answer.
            let _ = reply.send(answer);
        }
    }
}

/// One round of heartbeats confirms all the reads that arrived before it began. They need not wait for the log: entries
/// of earlier epochs were applied before this epoch's first, and its own are applied before they are answered.
async fn confirm_reads(
    heartbeats: &MasterHeartbeats,
    vote: Vote,
    mut queue: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
) {
    let mut waiting = Vec::new();
    while queue.recv_many(&mut waiting, usize::MAX).await > 0 {
        // If no majority answers, the epoch ends and takes this loop with it.
        while !heartbeats.confirm(vote).await {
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
