//! Gets one chunk onto a chain of nodes. It keeps the pieces, so that a broken chain costs only a new one.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::Client;
use super::suspects::to_blame;
use crate::node::Relay;
use crate::protocol::{Allocation, Chain};
use crate::transfer::{ChainFault, Downstream, Piece};
use crate::{ChunkId, Error, Refusal};

/// How long the last link may take over a piece. Each new chain gets more, since then all may be slow.
const FIRST_PATIENCE: Duration = Duration::from_secs(5);
const CHAINS: usize = 8;

/// One chunk of a write. The channel's closing ends the chunk, whose size bounds the channel.
pub(super) struct Upload {
    pub client: Client,
    pub chunk: ChunkId,
    pub replicas: u8,
    pub most_bytes: u32,
    pub incoming: mpsc::UnboundedReceiver<Piece>,
    pub pieces: Vec<Piece>,
}

/// Why a chunk could not be stored.
pub(super) struct UploadFailure {
    pub reason: String,
    pub lacks_space: bool,
}

enum Head {
    Local(Relay),
    Remote(Downstream),
}

impl Upload {
    /// Returns the nodes that have synced the chunk, or why too few could. `offered` is the first chain to try, if any.
    pub async fn run(mut self, offered: Option<Chain>) -> Result<Vec<String>, UploadFailure> {
        let suspects = self.client.data.failed_to_write.current(Instant::now());
        let mut next = offered.filter(|chain| chain.nodes.iter().all(|node| !suspects.contains(&node.name)));
        let (mut faults, mut reset_links) = (Vec::new(), BTreeSet::new());
        while faults.len() < CHAINS {
            let chain = match next.take() {
                Some(chain) => chain,
                None => self.place(&faults).await.map_err(|error| UploadFailure {
                    reason: explain(&error, &faults),
                    lacks_space: matches!(error, Error::Refused(Refusal::DisksFull { .. })),
                })?,
            };

            match self.send(&chain, FIRST_PATIENCE * (faults.len() as u32 + 1)).await {
                Ok(()) => {
                    return Ok(chain.nodes.into_iter().map(|node| node.name).collect());
                }
                // Each link gets one fresh connection before either end is blamed.
                Err(ChainFault::Link { from, to, was_reset: true, .. })
                    if reset_links.insert((from.clone(), to.clone())) =>
                {
                    next = Some(chain);
                }
                Err(fault) => {
                    tracing::debug!(chunk = %self.chunk, %fault, "a chain broke");
                    faults.push(fault);
                    to_blame(&faults)
                        .iter()
                        .for_each(|node| self.client.data.failed_to_write.add(node, Instant::now()));
                }
            }
        }
        let reason =
            explain(&format_args!("{CHAINS} chains of nodes failed in turn; see \"chunkmill status\""), &faults);
        Err(UploadFailure { reason, lacks_space: false })
    }

    /// Leaves out the nodes that failed other chunks too, unless that leaves too few.
    async fn place(&self, faults: &[ChainFault]) -> Result<Chain, Error> {
        let allocate = |avoid: BTreeSet<String>| {
            let full = faults.iter().filter_map(ChainFault::full_node).cloned().collect();
            let anywhere = Allocation::new(self.replicas, self.most_bytes);
            self.client
                .allocate(self.chunk.write(), Allocation { avoid: avoid.into_iter().collect(), full, ..anywhere })
        };
        let blamed = to_blame(faults);
        let suspected = &blamed | &self.client.data.failed_to_write.current(Instant::now());
        let suspects_more = suspected != blamed;
        match allocate(suspected).await {
            Err(Error::Refused(_)) if suspects_more => allocate(blamed).await,
            other => other,
        }
    }

    async fn send(&mut self, chain: &Chain, patience: Duration) -> Result<(), ChainFault> {
        let mut head = self.open(chain, patience).await?;
        for index in 0.. {
            if index == self.pieces.len() {
                let Some(piece) = self.incoming.recv().await else { break };
                self.pieces.push(piece);
            }
            head = match head {
                Head::Local(relay) => Head::Local(relay.push(self.pieces[index].clone()).await?),
                Head::Remote(mut link) => link.push(&self.pieces[index]).await.map(|()| Head::Remote(link))?,
            };
        }
        match head {
            Head::Local(relay) => relay.finish().await,
            Head::Remote(link) => link.finish().await,
        }
    }

    async fn open(&self, chain: &Chain, patience: Duration) -> Result<Head, ChainFault> {
        let no_nodes = || ChainFault::Node { node: "the master".to_owned(), reason: "it named no node".to_owned() };
        let (first, rest) = chain.nodes.split_first().ok_or_else(no_nodes)?;
        let endpoint = self.client.masters.endpoint();
        match self.client.store_of(first) {
            Some(store) => {
                Relay::open(store, endpoint, self.chunk, &chain.ticket, rest, patience).await.map(Head::Local)
            }
            None => Downstream::open(endpoint, None, self.chunk, &chain.ticket, (first, rest), patience)
                .await
                .map(Head::Remote),
        }
    }
}

fn explain(error: &dyn std::fmt::Display, faults: &[ChainFault]) -> String {
    faults.last().map_or_else(|| error.to_string(), |fault| format!("{error} ({fault})"))
}
