//! Executes compaction's plans, one chunk at a time, for as long as this master leads.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{NotLeader, RpcError};
use chunkmill_dfs_protocol::{RewriteCommand, RewriteError, RewriteProtocol, Rewritten};
use chunkmill_dfs_state::{
    ChangeOutcome, CompactionStep, DfsCommand, Extent, NodeAddress, Refusal, WRITE_LEASE, WriteId,
};

use crate::server::{ActiveLeader, DfsMachine};
use crate::{CompactionPlan, Rewrite, plan_compaction};

/// The pause between rounds, in which appends and removals accumulate. A shorter `dead-after` shortens it.
const PAUSE: Duration = Duration::from_secs(5);
/// Planning takes at most one part in this many of a core.
pub(crate) const PLANNING_SHARE: u32 = 20;
/// After this long a plan is made even if no change has triggered one.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Work that has failed is tried again after a pause that doubles up to this.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const COPY_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
enum CompactionError {
    #[error("this master no longer leads")]
    Deposed,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Network(#[from] RpcError),
    #[error("only {able} of {wanted} nodes have room for it")]
    NoSpace { able: usize, wanted: usize },
    #[error("no live node has its bytes")]
    NoSource,
    #[error(transparent)]
    Node(#[from] RewriteError),
    #[error("only {made} of {wanted} copies could be made")]
    TooFewCopies { made: usize, wanted: usize },
}

impl From<NotLeader> for CompactionError {
    fn from(_: NotLeader) -> Self {
        Self::Deposed
    }
}

impl<M: DfsMachine> ActiveLeader<M> {
    /// Runs until it is dropped.
    pub(crate) async fn compact(&self) {
        let (mut planned_at, mut due, mut retry) = (None, Instant::now(), Duration::ZERO);
        loop {
            let pause = self.log().peek(|machine| PAUSE.min(machine.dfs().settings().dead_after / 2));
            tokio::time::sleep(pause).await;
            let (may, trigger_count) = self.with_both(|leader, dfs| {
                (leader.may_sweep() && !dfs.namespace().in_safe_mode(), Some(dfs.namespace().trigger_count()))
            });
            if !may || (trigger_count == planned_at && Instant::now() < due) {
                continue;
            }
            planned_at = trigger_count;
            let started = Instant::now();
            let CompactionPlan { rewrites, is_blocked } = self.plan().await;
            let resume_at = started + started.elapsed() * PLANNING_SHARE;
            let mut has_progressed = false;
            let is_stuck = is_blocked || !rewrites.is_empty();
            for rewrite in rewrites {
                match self.rewrite(rewrite).await {
                    Ok(()) => has_progressed = true,
                    Err(error) => tracing::warn!(%error, "cannot compact a chunk; it will be tried again"),
                }
            }
            retry = if is_stuck && !has_progressed { (retry * 2).clamp(pause, LONGEST_RETRY) } else { Duration::ZERO };
            due = Instant::now() + if is_stuck { retry } else { LONGEST_PAUSE };
            tokio::time::sleep_until(resume_at.into()).await;
        }
    }

    async fn plan(&self) -> CompactionPlan {
        let (snapshot, this) = (self.log().peek(|machine| machine.dfs().clone()), self.clone());
        let (writable_nodes, max_bytes) =
            self.with_leader(|leader| (leader.nodes_with_space_for(1), leader.max_rewrite_bytes(&snapshot)));
        let plan = move || {
            let can_move = |chunk| this.with_leader(|leader| leader.can_rewrite(&snapshot, chunk, writable_nodes));
            plan_compaction(&snapshot, max_bytes, can_move)
        };
        tokio::task::spawn_blocking(plan).await.unwrap_or_default()
    }

    async fn rewrite(&self, rewrite: Rewrite) -> Result<(), CompactionError> {
        let sources = rewrite.sources();
        let (wanted, writable_nodes) =
            (self.copies_wanted(&rewrite), self.with_leader(|leader| leader.nodes_with_space_for(rewrite.length)));
        if writable_nodes < wanted {
            return Err(CompactionError::NoSpace { able: writable_nodes, wanted });
        }
        let node = self.copier(&sources).ok_or(CompactionError::NoSource)?;
        let ChangeOutcome::Write(write) = self.take(CompactionStep::Begin { copier: node.name.clone() }).await? else {
            return Err(CompactionError::Deposed);
        };
        let command = rewrite.command(write);
        let outcome = tokio::select! {
            outcome = self.copy_and_relocate(&node, command, rewrite) => outcome,
            outcome = self.keep_open(write) => outcome,
        };
        self.take(CompactionStep::End(write)).await?;
        outcome
    }

    async fn copy_and_relocate(
        &self,
        node: &NodeAddress,
        command: RewriteCommand,
        rewrite: Rewrite,
    ) -> Result<(), CompactionError> {
        let Rewritten { nodes, table_length } =
            self.endpoint().call::<RewriteProtocol>(node.address, &command, COPY_WAIT).await??;
        // A user's write may succeed with fewer replicas, but old chunks are never replaced by one that is less safe.
        let wanted = self.copies_wanted(&rewrite);
        if nodes.len() < wanted {
            return Err(CompactionError::TooFewCopies { made: nodes.len(), wanted });
        }
        self.with_leader(|leader| leader.note_written_chunk(Instant::now(), command.chunk, &nodes));
        for step in rewrite.into_steps(command.chunk, table_length) {
            self.take(step).await?;
        }
        Ok(())
    }

    /// The new chunk needs as many replicas as the best replicated of the old chunks has.
    fn copies_wanted(&self, rewrite: &Rewrite) -> usize {
        let chunks = BTreeSet::from_iter(rewrite.sources().into_iter().map(|source| source.chunk));
        let at_stake = |chunk| self.with_both(|leader, dfs| leader.copies_at_stake(dfs, chunk));
        chunks.into_iter().map(at_stake).max().unwrap_or(0).min(rewrite.replicas.into())
    }

    /// Picks the node that writes the new chunk, among those with some of the bytes. The choice is random, so that a
    /// failing node does not block compaction for long.
    fn copier(&self, sources: &[Extent]) -> Option<NodeAddress> {
        let source = fastrand::choice(sources)?;
        fastrand::choice(self.with_leader(|leader| leader.holders(source.chunk))).map(|node| NodeAddress::clone(&node))
    }

    async fn keep_open(&self, write: WriteId) -> Result<(), CompactionError> {
        loop {
            tokio::time::sleep(WRITE_LEASE / 4).await;
            self.take(CompactionStep::Renew(write)).await?;
        }
    }

    async fn take(&self, step: CompactionStep) -> Result<ChangeOutcome, CompactionError> {
        Ok(self.propose(None, DfsCommand::Compact(step)).await??)
    }
}
