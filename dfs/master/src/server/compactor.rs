//! Carries out compaction's plans, one chunk at a time, for as long as this master leads.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{NotLeader, RpcError};
use chunkmill_dfs_protocol::{RewriteOrder, Rewrites, Rewritten};
use chunkmill_dfs_state::{Command, Extent, NodeAddress, Outcome, Refusal, Step, WRITE_LEASE, WriteId};

use super::{Host, Leading};
use crate::{Plan, Rewrite, plan_compaction};

/// The wait between looks, in which appends and removals gather. It is shorter where `dead-after` is.
const PAUSE: Duration = Duration::from_secs(5);
/// Planning takes at most one part in this many of a core.
pub(super) const PLANNING_SHARE: u32 = 20;
/// After this long a plan is made, though nothing is known to call for one.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Work that has failed is tried again after a pause that doubles up to this.
const LONGEST_RETRY: Duration = Duration::from_secs(60);
const COPY_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
enum Setback {
    #[error("this master no longer leads")]
    Deposed,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Network(#[from] RpcError),
    #[error("{0}")]
    Copy(String),
}

impl From<NotLeader> for Setback {
    fn from(_: NotLeader) -> Self {
        Self::Deposed
    }
}

impl<M: Host> Leading<M> {
    /// Runs until it is dropped.
    pub(super) async fn compact(&self) {
        let (mut planned_at, mut due, mut retry) = (None, Instant::now(), Duration::ZERO);
        loop {
            let pause = self.log().peek(|machine| PAUSE.min(machine.namespace().settings().dead_after / 2));
            tokio::time::sleep(pause).await;
            let (may, stirrings) = self.with_both(|leader, namespace| {
                (leader.may_sweep() && !namespace.in_safe_mode(), Some(namespace.stirrings()))
            });
            if !may || (stirrings == planned_at && Instant::now() < due) {
                continue;
            }
            planned_at = stirrings;
            let started = Instant::now();
            let Plan { rewrites, is_blocked } = self.plan().await;
            let rested = started + started.elapsed() * PLANNING_SHARE;
            let mut has_progressed = false;
            let is_stuck = is_blocked || !rewrites.is_empty();
            for rewrite in rewrites {
                match self.rewrite(rewrite).await {
                    Ok(()) => has_progressed = true,
                    Err(setback) => tracing::warn!(%setback, "cannot compact a chunk; it will be tried again"),
                }
            }
            retry = if is_stuck && !has_progressed { (retry * 2).clamp(pause, LONGEST_RETRY) } else { Duration::ZERO };
            due = Instant::now() + if is_stuck { retry } else { LONGEST_PAUSE };
            tokio::time::sleep_until(rested.into()).await;
        }
    }

    async fn plan(&self) -> Plan {
        let (snapshot, this) = (self.log().peek(|machine| machine.namespace().clone()), self.clone());
        let (takers, room) = self.with_leader(|leader| (leader.takers_of(1), leader.rewrite_room(&snapshot)));
        let plan = move || {
            let can_move = |chunk| this.with_leader(|leader| leader.can_rewrite(&snapshot, chunk, takers));
            plan_compaction(&snapshot, room, can_move)
        };
        tokio::task::spawn_blocking(plan).await.unwrap_or_default()
    }

    async fn rewrite(&self, rewrite: Rewrite) -> Result<(), Setback> {
        let sources = rewrite.sources();
        let (wanted, takers) =
            (self.copies_wanted(&rewrite), self.with_leader(|leader| leader.takers_of(rewrite.length)));
        if takers < wanted {
            return Err(Setback::Copy(format!("only {takers} of {wanted} nodes have room for it")));
        }
        let node = self.copier(&sources).ok_or_else(|| Setback::Copy("no live node has its bytes".to_owned()))?;
        let Outcome::Write(write) = self.take(Step::Begin { copier: node.name.clone() }).await? else {
            return Err(Setback::Deposed);
        };
        let order = rewrite.order(write);
        let outcome = tokio::select! {
            outcome = self.copy_and_relocate(&node, order, rewrite) => outcome,
            outcome = self.keep_open(write) => outcome,
        };
        self.take(Step::End(write)).await?;
        outcome
    }

    async fn copy_and_relocate(
        &self,
        node: &NodeAddress,
        order: RewriteOrder,
        rewrite: Rewrite,
    ) -> Result<(), Setback> {
        let Rewritten { nodes, table_length } =
            self.endpoint().call::<Rewrites>(node.address, &order, COPY_WAIT).await?.map_err(Setback::Copy)?;
        // A user's write makes do with fewer, but the old chunks are not given up for a chunk that is less safe.
        let wanted = self.copies_wanted(&rewrite);
        if nodes.len() < wanted {
            return Err(Setback::Copy(format!("only {} of {wanted} copies could be made", nodes.len())));
        }
        self.with_leader(|leader| leader.expect_chunk(Instant::now(), order.chunk, &nodes));
        for step in rewrite.into_steps(order.chunk, table_length) {
            self.take(step).await?;
        }
        Ok(())
    }

    /// As many as the best kept of the old chunks has.
    fn copies_wanted(&self, rewrite: &Rewrite) -> usize {
        let chunks = BTreeSet::from_iter(rewrite.sources().into_iter().map(|source| source.chunk));
        let at_stake = |chunk| self.with_both(|leader, namespace| leader.copies_at_stake(namespace, chunk));
        chunks.into_iter().map(at_stake).max().unwrap_or(0).min(rewrite.replicas.into())
    }

    /// A node that has some of the bytes. It is drawn at random, so that one that fails holds nothing up for long.
    fn copier(&self, sources: &[Extent]) -> Option<NodeAddress> {
        let source = fastrand::choice(sources)?;
        fastrand::choice(self.with_leader(|leader| leader.holders(source.chunk))).map(|node| NodeAddress::clone(&node))
    }

    async fn keep_open(&self, write: WriteId) -> Result<(), Setback> {
        loop {
            tokio::time::sleep(WRITE_LEASE / 4).await;
            self.take(Step::Renew(write)).await?;
        }
    }

    async fn take(&self, step: Step) -> Result<Outcome, Setback> {
        Ok(self.propose(None, Command::Compact(step)).await??)
    }
}
