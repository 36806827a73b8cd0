//! Reads a range of one chunk. After any fault it fails over to another replica, and continues from the same offset.

use std::collections::VecDeque;
use std::fmt;
use std::hash::BuildHasher;
use std::ops::Range;
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{self, RpcReceiver};
use chunkmill_dfs_protocol::caching_node;
use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{ChunkQuery, Claim, Ticket};
use chunkmill_dfs_protocol::transfer::{
    BLOCK_BYTES, ChunkFrame, ChunkPiece, ChunkProtocol, ChunkRequest, ReadFault, UnavailableCause,
};
use chunkmill_dfs_state::{ChunkId, NodeAddress};
use futures_util::stream::{BoxStream, StreamExt};

use crate::{ChunkExt, Client, Error};

/// How long a replica may take to send a piece. It doubles whenever all have been tried, since all may be slow.
const FIRST_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a node may take to connect while there are others to try.
const QUICK_CONNECT: Duration = Duration::from_millis(300);
const ROUNDS: u32 = 5;
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(100);

/// Why a fetch gave up.
#[derive(Debug, thiserror::Error)]
pub enum FetchError {
    #[error("{0}")]
    NoReplica(ReplicaFaults),
    #[error("the file was removed or replaced while it was being read; read it again")]
    Deleted,
    #[error(transparent)]
    Master(#[from] Error),
}

/// What went wrong at each node that has been tried since the last progress.
#[derive(Debug, Default)]
pub struct ReplicaFaults(Vec<(String, ReadFault)>);

impl fmt::Display for ReplicaFaults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults: Vec<_> = self.0.iter().map(|(node, fault)| format!("{node} {fault}")).collect();
        let cause = if faults.is_empty() { "no live node has a replica".to_owned() } else { faults.join(", ") };
        write!(f, "{cause}; bring back any node that is down, and see \"chunkmill status\" and \"dfs fsck\"")
    }
}

enum ReplicaSource {
    Local(BoxStream<'static, Result<ChunkPiece, ReadFault>>),
    Remote(RpcReceiver),
}

/// Yields verified pieces, from the block that holds the range's start to the one that holds its last byte.
pub struct ChunkFetch {
    client: Client,
    chunk: ChunkId,
    next: u32,
    end: u32,
    source: Option<(NodeAddress, ReplicaSource)>,
    untried: VecDeque<NodeAddress>,
    /// Fetched when a remote node is first needed, and again after a node has rejected it.
    ticket: Option<Ticket>,
    claims: Vec<Claim>,
    faults: ReplicaFaults,
    /// Counts the times that the master has been asked since the last progress.
    rounds: u32,
    timeout: Duration,
}

impl ChunkFetch {
    /// With no `location`, the master is asked once this node's own store has been tried.
    pub fn new(client: Client, chunk: ChunkId, range: Range<u32>, mut location: Option<ChunkLocation>) -> Self {
        let ticket = location.as_mut().and_then(|location| location.ticket.take());
        let own = client.near.iter().filter(|_| client.data.store.is_some());
        let untried = location.map_or_else(|| own.cloned().collect(), |location| client.nearest_first(chunk, location));
        Self { ticket, ..Self::from_nodes(client, chunk, range, untried) }
    }

    /// Adds the claims that a user needs in order to get a new ticket. Bytes that no claim covers are read as zeros.
    pub(crate) fn claiming(self, claims: impl IntoIterator<Item = Claim>) -> Self {
        Self { claims: claims.into_iter().collect(), ..self }
    }

    /// Tries these nodes in the order given, before it asks the master.
    pub fn from_nodes(client: Client, chunk: ChunkId, range: Range<u32>, untried: VecDeque<NodeAddress>) -> Self {
        let (next, end) = (range.start - range.start % BLOCK_BYTES as u32, range.end);
        let (faults, timeout) = (ReplicaFaults::default(), FIRST_TIMEOUT);
        Self {
            client,
            chunk,
            next,
            end,
            source: None,
            untried,
            ticket: None,
            claims: Vec::new(),
            faults,
            rounds: 0,
            timeout,
        }
    }

    /// Where in the chunk the next piece starts.
    pub fn position(&self) -> u32 {
        self.next
    }

    pub async fn next(&mut self) -> Result<Option<ChunkPiece>, FetchError> {
        while self.next < self.end {
            let (node, source) = match self.source.take() {
                Some((node, source)) => (node, Ok(source)),
                None => {
                    let node = self.next_node().await?;
                    let source = self.open(&node).await;
                    (node, source)
                }
            };
            match async { self.pull(source?).await }.await {
                Ok((piece, source)) => {
                    self.next += piece.length();
                    self.source = Some((node, source));
                    // A replica that failed at an earlier block may hold the only good copy of a later one.
                    (self.faults, self.rounds) = (ReplicaFaults::default(), 0);
                    return Ok(Some(piece));
                }
                Err(fault) => self.note(node, fault),
            }
        }
        Ok(None)
    }

    async fn next_node(&mut self) -> Result<NodeAddress, FetchError> {
        loop {
            if let Some(node) = self.untried.pop_front() {
                if self.ticket.is_none() && self.client.store_of(&node).is_none() {
                    self.locate().await?;
                }
                return Ok(node);
            }
            if self.rounds > 0 {
                tokio::time::sleep(PAUSE_BETWEEN_ROUNDS).await;
            }
            let location = self.locate().await?;
            let is_deleted = location.target == 0;
            let is_settled = |node: &NodeAddress| {
                self.faults
                    .0
                    .iter()
                    .any(|(name, fault)| *name == node.name && matches!(fault, ReadFault::Missing | ReadFault::Damaged))
            };
            self.untried = self.client.nearest_first(self.chunk, location);
            self.untried.retain(|node| !is_settled(node));
            if self.untried.is_empty() || self.rounds == ROUNDS {
                return Err(if is_deleted {
                    FetchError::Deleted
                } else {
                    FetchError::NoReplica(std::mem::take(&mut self.faults))
                });
            }
            if self.faults.0.iter().any(|(_, fault)| matches!(fault, ReadFault::Unavailable(_))) {
                self.timeout = self.timeout.max(FIRST_TIMEOUT * (2 << self.rounds.min(3)));
            }
            self.rounds += 1;
        }
    }

    /// Asks the master where the chunk is, which renews the ticket too.
    async fn locate(&mut self) -> Result<ChunkLocation, Error> {
        let query = ChunkQuery { chunk: self.chunk, claims: self.claims.clone() };
        let mut location = self.client.locate_claimed(vec![query]).await?.pop().ok_or(Error::UnexpectedAnswer)?;
        self.ticket = location.ticket.take();
        Ok(location)
    }

    async fn open(&mut self, node: &NodeAddress) -> Result<ReplicaSource, ReadFault> {
        let (chunk, start, end) = (self.chunk, self.next, self.end);
        if let Some(store) = self.client.store_of(node) {
            return Ok(ReplicaSource::Local(store.read_pieces(chunk, start..end)));
        }
        let has_alternatives = self.timeout == FIRST_TIMEOUT && !self.untried.is_empty();
        let limit = if has_alternatives { QUICK_CONNECT } else { self.timeout };
        let ticket = self.ticket.clone().ok_or(UnavailableCause::NoTicket)?;
        let request = ChunkRequest::Read { chunk, start, end, ticket };
        let stream =
            rpc::within(limit, self.client.masters.endpoint().open::<ChunkProtocol>(node.address, &request)).await;
        Ok(ReplicaSource::Remote(stream.map_err(ReadFault::network)?.receiver))
    }

    async fn pull(&mut self, mut source: ReplicaSource) -> Result<(ChunkPiece, ReplicaSource), ReadFault> {
        let pulling = async {
            match &mut source {
                ReplicaSource::Local(pieces) => pieces.next().await.unwrap_or(Err(ReadFault::Damaged)),
                ReplicaSource::Remote(receiver) => match receiver.receive().await.map_err(ReadFault::network)? {
                    ChunkFrame::Piece { length, crcs } => ChunkPiece::receive(receiver, length, &crcs)
                        .await
                        .map_err(ReadFault::network)?
                        .ok_or(ReadFault::Damaged),
                    ChunkFrame::Unreadable(fault) => Err(fault),
                    ChunkFrame::End => Err(ReadFault::Damaged),
                },
            }
        };
        let piece = tokio::time::timeout(self.timeout, pulling).await.map_err(|_| UnavailableCause::TooSlow)??;
        let stops_inside_a_block = !piece.bytes().len().is_multiple_of(BLOCK_BYTES);
        if stops_inside_a_block && self.next + piece.length() < self.end {
            Err(ReadFault::Damaged)
        } else {
            Ok((piece, source))
        }
    }

    fn note(&mut self, node: NodeAddress, fault: ReadFault) {
        tracing::debug!(chunk = %self.chunk, "{} {fault}", node.name);
        match fault {
            ReadFault::Unavailable(_) => self.client.data.slow_to_read.add(&node.name, Instant::now()),
            ReadFault::Damaged => {
                let (client, chunk, name) = (self.client.clone(), self.chunk, node.name.clone());
                tokio::spawn(async move { client.report_bad_replica(chunk, name).await });
            }
            ReadFault::Refused(_) => self.ticket = None,
            ReadFault::Missing => {}
        }
        self.faults.0.retain(|(name, _)| *name != node.name);
        // The local store is tried without asking the master, so a chunk that is missing there is no fault.
        if fault != ReadFault::Missing || self.client.store_of(&node).is_none() || self.rounds > 0 {
            self.faults.0.push((node.name, fault));
        }
    }
}

impl Client {
    /// Among equally near nodes, the one that cached the chunk comes first. Other ties are broken by the chunk's id,
    /// which spreads a file over the nodes and sends a repeated read to a warm cache.
    fn nearest_first(&self, chunk: ChunkId, location: ChunkLocation) -> VecDeque<NodeAddress> {
        let suspects = self.data.slow_to_read.current(Instant::now());
        let ChunkLocation { mut nodes, quarantined, .. } = location;
        let caching = caching_node(chunk, &nodes).map(str::to_owned);
        nodes.sort_by_cached_key(|node| {
            let distance = self.near.as_ref().map(|near| (near.rack != node.rack, near.name != node.name));
            let tiebreak = foldhash::quality::FixedState::default().hash_one((chunk, &node.name));
            (suspects.contains(&node.name), distance, caching.as_ref() != Some(&node.name), tiebreak)
        });
        nodes.into_iter().chain(quarantined).collect()
    }
}
