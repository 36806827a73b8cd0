//! `chunkmill drain`, `balance` and `use-disk`. The leader does the work, so it goes on when the command ends.

use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use chunkmill_common::shell::quote;
use chunkmill_common::units::{count, size};
use chunkmill_dfs::Client;
use chunkmill_dfs_client::MaintenanceExt;
use chunkmill_dfs_protocol::{BalanceProgress, DrainBlocker, DrainProgress};
use chunkmill_dfs_state::{AdminOperation, DrainState};

use crate::cli::{Progress, Stdout, note};

/// The pause between polls grows to this, since each poll of a drain has the leader go through all the node's replicas.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// How long nothing moves before `--wait` gives up. A node that restarts blocks a drain for about this long.
const STUCK_AFTER: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct DrainArgs {
    node: String,
    /// Return when the node is drained, or fail when that needs your help
    #[arg(long)]
    wait: bool,
    /// Put the node back into service
    #[arg(long, conflicts_with = "wait")]
    cancel: bool,
}

impl DrainArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { node, wait, cancel } = self;
        if cancel {
            client.operate(AdminOperation::Undrain(node.clone())).await?;
            return Ok(Stdout::line(format_args!(
                "{node} takes replicas and tasks again; \"chunkmill balance\" gives it its share of the data"
            ))?);
        }
        client.operate(AdminOperation::Drain(node.clone())).await?;
        let progress = if wait { await_drain(client, &node).await? } else { client.drain_progress(&node).await? };
        Ok(Stdout::line(match progress.departure {
            Some(DrainState::Drained) => {
                format!(
                    "{node} is drained and can be stopped; \"chunkmill revoke {}\" removes it for good",
                    quote(&node)
                )
            }
            Some(DrainState::Draining) => format!("{node} is draining: {}", describe(&progress)),
            None => bail!("the drain of {node} has been cancelled meanwhile"),
        })?)
    }
}

async fn await_drain(client: &Client, node: &str) -> anyhow::Result<DrainProgress> {
    let bar = Progress::new(None, "{spinner} {wide_msg}");
    let (began, mut last_progress, mut reported) = (Instant::now(), Instant::now(), Vec::new());
    loop {
        let progress = client.drain_progress(node).await?;
        if progress.departure != Some(DrainState::Draining) {
            return Ok(progress);
        }
        let is_lasting = |(blocker, _): &(DrainBlocker, u64)| blocker.is_lasting();
        if progress.moving > 0 || !progress.blockers.iter().any(is_lasting) {
            last_progress = Instant::now();
        }
        ensure!(
            last_progress.elapsed() < STUCK_AFTER,
            "{node} cannot be drained yet: {}\nThe drain goes on when it can; \"chunkmill drain {} --cancel\" ends it.",
            describe(&progress),
            quote(node)
        );
        for (blocker, replicas) in &progress.blockers {
            if !blocker.is_lasting() && !reported.contains(blocker) && began.elapsed() > LONGEST_PAUSE {
                bar.suspend(|| note(format_args!("Waiting: {}", explain(blocker, *replicas))));
                reported.push(blocker.clone());
            }
        }
        bar.set_message(format!("{} left on {node}", size(progress.bytes)));
        pause(began).await;
    }
}

async fn pause(began: Instant) {
    tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(50), LONGEST_PAUSE)).await;
}

fn describe(progress: &DrainProgress) -> String {
    let head = format!("{} left, {} on the move", size(progress.bytes), count(progress.moving, "replica"));
    progress
        .blockers
        .iter()
        .fold(head, |text, (blocker, replicas)| format!("{text}\n  {}", explain(blocker, *replicas)))
}

fn explain(blocker: &DrainBlocker, chunks: u64) -> String {
    let chunks = count(chunks, "chunk");
    match blocker {
        DrainBlocker::TooFewNodes { copies, nodes } => format!(
            "too few nodes for {chunks} with replicas={copies}: {} would be left; add or bring back a node, or ask \
             for fewer copies with \"dfs setrep\" and \"dfs trash empty\"",
            count((*nodes).into(), "live node")
        ),
        DrainBlocker::NoSpace => format!("no other node has room for {chunks}; add a node or a disk, or free space"),
        DrainBlocker::SafeMode => format!(
            "{chunks} cannot be deleted from it, since the master started from a backup; see \"chunkmill kept\" and \
             \"chunkmill release\""
        ),
        DrainBlocker::Damaged => {
            format!("no good replica is left of {chunks}; see \"dfs fsck\", and remove the damaged files for good")
        }
        DrainBlocker::CopiesFail => format!("copies of {chunks} fail and are tried again; see the other nodes' logs"),
        DrainBlocker::Down => format!(
            "it is down, and the cluster lacks copies of {chunks}; start it, wait for the repair, or see \"dfs fsck\""
        ),
        DrainBlocker::OpenWrite => format!("files that are still being written have {chunks} on it"),
        DrainBlocker::AbsentHolder => {
            format!("another holder of {chunks} is down, and is waited for as long as the setting repair-after says")
        }
        DrainBlocker::Jobs => {
            "running jobs have tasks or map outputs on it. These move once the setting drain-grace has \
                          passed, if another node can run the job; see \"mapreduce list\""
                .to_owned()
        }
    }
}

#[derive(clap::Args)]
pub struct BalanceArgs {
    /// Return when the nodes are even
    #[arg(long)]
    wait: bool,
    /// Start no further moves
    #[arg(long, conflicts_with = "wait")]
    cancel: bool,
}

impl BalanceArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        if self.cancel {
            client.operate(AdminOperation::StopBalancing).await?;
            return Ok(Stdout::line("Balancing has stopped; the moves under way are finished")?);
        }
        if !client.balance_progress().await?.running {
            client.operate(AdminOperation::Balance).await?;
        }
        let (began, bar) = (Instant::now(), Progress::new(None, "{spinner} {wide_msg}"));
        let mut progress = client.balance_progress().await?;
        while self.wait && progress.running {
            bar.set_message(moved(&progress));
            pause(began).await;
            progress = client.balance_progress().await?;
        }
        drop(bar);
        if progress.running {
            return Ok(Stdout::line(format_args!("Balancing runs in the background; {} so far", moved(&progress)))?);
        }
        ensure!(
            progress.failed == 0,
            "balancing ended with {}, and {} failed; see the nodes' logs, and run it again",
            moved(&progress),
            count(progress.failed, "move")
        );
        Ok(Stdout::line(format_args!("Balancing has ended, with {}", moved(&progress)))?)
    }
}

fn moved(progress: &BalanceProgress) -> String {
    format!("{} moved in {}", size(progress.moved_bytes), count(progress.moved_replicas, "replica"))
}

#[derive(clap::Args)]
pub struct UseDiskArgs {
    node: String,
    /// The disk's folder on that node, as "chunkmill status" shows it
    path: String,
}

impl UseDiskArgs {
    pub async fn run(self, client: &Client) -> anyhow::Result<()> {
        let Self { node, path } = self;
        client.use_disk(&node, &path).await.with_context(|| format!("cannot use {path} on {node}"))?;
        Ok(Stdout::line(format_args!("{node} uses {path}"))?)
    }
}
