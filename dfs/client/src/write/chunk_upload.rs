//! Writes one chunk to a chain of nodes. It keeps the pieces, so that it can resend them if the chain breaks.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use chunkmill_dfs_protocol::Allocation;
use chunkmill_dfs_protocol::ticket::Chain;
use chunkmill_dfs_protocol::transfer::{ChainFault, ChunkPiece, Downstream, LinkError, StoreError};
use chunkmill_dfs_state::{ChunkId, Refusal};
use futures_util::stream::{self, StreamExt};
use tokio::sync::mpsc;

use crate::suspect_nodes::nodes_to_exclude;
use crate::{ChunkExt, Client, Error};

/// The timeout for one piece on the last link. Each new chain gets longer, since all nodes may be slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(5);
const CHAINS: usize = 8;
/// How long a chunk waits for a node that is not running, if too few others can take it.
const RESTART_WAIT: Duration = Duration::from_secs(5);
const RESTART_POLL: Duration = Duration::from_millis(100);

/// One chunk of a write. The channel's closing ends the chunk.
pub(crate) struct ChunkUpload {
    pub client: Client,
    pub chunk: ChunkId,
    pub replicas: u8,
    pub most_bytes: u32,
    pub incoming: mpsc::Receiver<ChunkPiece>,
    pub pieces: Vec<ChunkPiece>,
}

/// Why a chunk could not be stored. `last_fault` is how the latest chain broke, if any was tried.
#[derive(Debug, thiserror::Error)]
pub enum UploadError {
    #[error("{error}{}", in_brackets(last_fault))]
    NoChain { error: Error, last_fault: Option<ChainFault> },
    #[error("{CHAINS} chains of nodes failed in turn; see \"chunkmill status\"{}", in_brackets(last_fault))]
    ChainsFailed { last_fault: Option<ChainFault> },
}

fn in_brackets(fault: &Option<ChainFault>) -> String {
    fault.as_ref().map(|fault| format!(" ({fault})")).unwrap_or_default()
}

impl UploadError {
    pub(crate) fn lacks_space(&self) -> bool {
        matches!(self, Self::NoChain { error: Error::Refused(Refusal::DisksFull { .. }), .. })
    }
}

/// Stores a chunk whose pieces are all in memory, and returns the nodes that have synced it.
pub async fn upload_chunk(
    client: &Client,
    chunk: ChunkId,
    replicas: u8,
    pieces: Vec<ChunkPiece>,
) -> Result<Vec<String>, UploadError> {
    let (most_bytes, (_, incoming)) = (pieces.iter().map(ChunkPiece::length).sum(), mpsc::channel(1));
    ChunkUpload { client: client.clone(), chunk, replicas, most_bytes, incoming, pieces }.run(None).await
}

/// A node that starts opens its port first, and resets requests until it has read its disks.
fn may_be_restarting(fault: &ChainFault, stopped_since: &mut Option<Instant>) -> bool {
    let since = match fault {
        ChainFault::Link { cause: LinkError::NotRunning, .. } => Some(*stopped_since.get_or_insert_with(Instant::now)),
        ChainFault::Link { cause: LinkError::Reset(_), .. } => *stopped_since,
        _ => None,
    };
    since.is_some_and(|since| since.elapsed() < RESTART_WAIT)
}

impl ChunkUpload {
    /// Returns the nodes that have synced the chunk, or why too few could. `offered` is the first chain to try, if any.
    pub async fn run(mut self, offered: Option<Chain>) -> Result<Vec<String>, UploadError> {
        let suspects = self.client.data.failed_to_write.current(Instant::now());
        let mut next = offered.filter(|chain| chain.nodes.iter().all(|node| !suspects.contains(&node.name)));
        let (mut faults, mut reset_links) = (Vec::new(), BTreeSet::new());
        let mut stopped_since = None;
        while faults.len() < CHAINS {
            let chain = match next.take() {
                Some(chain) => chain,
                None => self
                    .place(&faults)
                    .await
                    .map_err(|error| UploadError::NoChain { error, last_fault: faults.last().cloned() })?,
            };

            match self.send(&chain, FIRST_TIMEOUT * (faults.len() as u32 + 1)).await {
                Ok(()) => {
                    return Ok(chain.nodes.into_iter().map(|node| node.name).collect());
                }
                // Each link gets one fresh connection before either end is left out.
                Err(ChainFault::Link { from, to, cause: LinkError::Reset(_) })
                    if reset_links.insert((from.clone(), to.clone())) =>
                {
                    next = Some(chain);
                }
                Err(fault)
                    if may_be_restarting(&fault, &mut stopped_since) && !self.can_avoid(&faults, &fault).await =>
                {
                    tokio::time::sleep(RESTART_POLL).await;
                    next = Some(chain);
                }
                Err(fault) => {
                    tracing::debug!(chunk = %self.chunk, %fault, "a chain broke");
                    faults.push(fault);
                    nodes_to_exclude(&faults)
                        .iter()
                        .for_each(|node| self.client.data.failed_to_write.add(node, Instant::now()));
                }
            }
        }
        Err(UploadError::ChainsFailed { last_fault: faults.pop() })
    }

    /// False only if the master says that too few nodes would be left.
    async fn can_avoid(&self, earlier: &[ChainFault], fault: &ChainFault) -> bool {
        !matches!(self.place(&[earlier, std::slice::from_ref(fault)].concat()).await, Err(Error::Refused(_)))
    }

    /// Asks for a chain. It also excludes the nodes that failed for other chunks, unless that leaves too few.
    async fn place(&self, faults: &[ChainFault]) -> Result<Chain, Error> {
        let allocate = |avoid: BTreeSet<String>| {
            let full = faults.iter().filter_map(ChainFault::full_node).cloned().collect();
            let anywhere = Allocation::new(self.replicas, self.most_bytes);
            self.client
                .allocate(self.chunk.write(), Allocation { avoid: avoid.into_iter().collect(), full, ..anywhere })
        };
        let excluded = nodes_to_exclude(faults);
        let suspected = &excluded | &self.client.data.failed_to_write.current(Instant::now());
        let suspects_more = suspected != excluded;
        match allocate(suspected).await {
            Err(Error::Refused(_)) if suspects_more => allocate(excluded).await,
            other => other,
        }
    }

    /// Sends the pieces that have arrived already, and then the others as they come.
    async fn send(&mut self, chain: &Chain, timeout: Duration) -> Result<(), ChainFault> {
        let no_nodes = || ChainFault::Node { node: "the master".to_owned(), cause: StoreError::EmptyChain };
        let (first, rest) = chain.nodes.split_first().ok_or_else(no_nodes)?;
        let endpoint = self.client.masters.endpoint();
        let unsent = (&mut self.pieces, &mut self.incoming, 0);
        let pieces = stream::unfold(unsent, |(pieces, incoming, index)| async move {
            if index == pieces.len() {
                pieces.push(incoming.recv().await?);
            }
            Some((pieces[index].clone(), (pieces, incoming, index + 1)))
        });
        let mut pieces = pieces.boxed();
        if let Some(store) = self.client.store_of(first) {
            return store.write_pieces(endpoint, self.chunk, &chain.ticket, rest, timeout, pieces).await;
        }
        let mut link = Downstream::open(endpoint, None, self.chunk, &chain.ticket, (first, rest), timeout).await?;
        while let Some(piece) = pieces.next().await {
            link.push(&piece).await?;
        }
        link.finish().await
    }
}
