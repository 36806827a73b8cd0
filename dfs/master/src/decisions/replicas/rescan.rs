//! Finds the chunks whose replication must be checked, a bounded number at a time: those that the log has changed,
//! those on a node that has died or reported afresh, and those that still lack replicas.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use chunkmill_dfs_state::{ChunkEvent, ChunkId, Namespace};

use crate::decisions::Leader;
use crate::decisions::tables::node_index::NodeIndex;

/// The chunks checked, and the location records merely scanned, in one step.
const CHECKED_PER_STEP: usize = 2048;
const SCANNED_PER_STEP: usize = 32 * CHECKED_PER_STEP;
/// The pause between steps over the chunks that lack replicas, which find those that could not be copied before.
/// Without it, the leader would be busy for as long as a large node is away.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// There is no list of chunks by node: scanning the location records is quick, and saves the memory.
enum ScanScope {
    Nodes(BTreeSet<NodeIndex>),
    AllReplicas,
    /// Finds the chunks of which no node has reported anything.
    AllChunks,
}

pub(crate) struct Rescan {
    pub several_racks: bool,
    /// Deletion has been allowed for every chunk that was checked since the last full scan was requested.
    pub deleting: bool,
    journal_position: u64,
    /// Chunks to be checked soon, most of them because the namespace's journal of changed chunks names them.
    pub touched: VecDeque<ChunkId>,
    running: Option<(ScanScope, Option<ChunkId>)>,
    /// Waits for the running scan to end, so that a flapping node cannot keep one from finishing.
    next: Option<ScanScope>,
    retry_at: Instant,
    retry_cursor: Option<ChunkId>,
    writable_nodes: usize,
    /// Another node has begun to accept replicas, so this pass over the under-replicated chunks makes no pauses.
    is_urgent: bool,
}

impl Rescan {
    pub fn new(now: Instant, namespace: &Namespace) -> Self {
        Self {
            several_racks: false,
            deleting: false,
            journal_position: namespace.chunks().journal_end(),
            touched: VecDeque::new(),
            running: None,
            next: Some(ScanScope::AllReplicas),
            retry_at: now,
            retry_cursor: None,
            writable_nodes: 0,
            is_urgent: false,
        }
    }

    pub fn rescan_all(&mut self) {
        self.next = Some(ScanScope::AllReplicas);
    }

    pub fn rescan_node(&mut self, node: NodeIndex) {
        if let ScanScope::Nodes(nodes) = self.next.get_or_insert(ScanScope::Nodes(BTreeSet::new())) {
            nodes.insert(node);
        }
    }

    pub fn is_scanning(&self) -> bool {
        self.running.is_some() || self.next.is_some() || !self.touched.is_empty()
    }
}

impl Leader {
    /// Whether every change to the chunks has been taken from the journal.
    pub(crate) fn has_caught_up(&self, namespace: &Namespace) -> bool {
        self.rescan.journal_position == namespace.chunks().journal_end()
    }

    /// Returns whether a scan has more to do.
    pub(crate) fn rescan_step(&mut self, now: Instant, namespace: &Namespace) -> bool {
        let mut chunks = self.locations.expire_claims(now);
        self.follow_journal(namespace);
        chunks.extend(std::iter::from_fn(|| self.rescan.touched.pop_front()).take(CHECKED_PER_STEP));
        if !self.has_initial_reports {
            return false;
        }
        let staying = self.nodes.up().filter(|(_, node)| node.stays()).map(|(index, _)| index);
        let (several_racks, deleting) = (self.nodes.span_racks(staying), self.may_delete(namespace));
        if (several_racks && !self.rescan.several_racks) || (deleting && !self.rescan.deleting) {
            self.rescan.rescan_all();
        }
        (self.rescan.several_racks, self.rescan.deleting) = (several_racks, deleting);
        self.scan_step(namespace, &mut chunks);
        self.retry_step(now, &mut chunks);
        self.check_replication_of(namespace, &chunks);
        self.rescan.is_scanning() || self.rescan.is_urgent
    }

    fn retry_step(&mut self, now: Instant, chunks: &mut Vec<ChunkId>) {
        let (writable_nodes, rescan) = (self.writable_nodes().count(), &mut self.rescan);
        if writable_nodes > std::mem::replace(&mut rescan.writable_nodes, writable_nodes) {
            (rescan.is_urgent, rescan.retry_cursor) = (true, None);
        }
        let is_due = now >= rescan.retry_at;
        if is_due {
            rescan.retry_at = now + RETRY_PAUSE;
            chunks.extend(self.repairs.backoff_expired(now).take(CHECKED_PER_STEP));
        }
        if is_due || rescan.is_urgent {
            let needed = Vec::from_iter(self.repairs.needed_after(rescan.retry_cursor).take(CHECKED_PER_STEP));
            rescan.retry_cursor = needed.get(CHECKED_PER_STEP - 1).copied();
            rescan.is_urgent &= rescan.retry_cursor.is_some();
            chunks.extend(needed);
        }
    }

    fn follow_journal(&mut self, namespace: &Namespace) {
        let position = std::mem::replace(&mut self.rescan.journal_position, namespace.chunks().journal_end());
        let Some(journal) = namespace.chunks().touched_since(position) else { return self.rescan.rescan_all() };
        let chunks = &mut self.rescan.touched;
        for touched in journal {
            match touched {
                ChunkEvent::Chunk(chunk) => chunks.push_back(chunk),
                ChunkEvent::Write(write) => {
                    let first = write.first_chunk();
                    chunks.extend(write.chunks_among(self.locations.chunks_from(first)));
                    let sealed = write.chunks_among(namespace.chunks().ids_from(first));
                    chunks.extend(sealed.filter(|chunk| self.locations.of(*chunk).is_empty()));
                }
            }
        }
    }

    fn scan_step(&mut self, namespace: &Namespace, chunks: &mut Vec<ChunkId>) {
        let rescan = &mut self.rescan;
        let Some((scan, cursor)) = rescan.running.take().or_else(|| Some((rescan.next.take()?, None))) else { return };
        let cursor = match &scan {
            ScanScope::Nodes(nodes) => {
                let records = self.locations.after(cursor.as_ref());
                collect_batch(
                    records
                        .map(|(chunk, replicas)| (chunk, replicas.iter().any(|replica| nodes.contains(&replica.node)))),
                    chunks,
                )
            }
            ScanScope::AllReplicas => {
                collect_batch(self.locations.after(cursor.as_ref()).map(|(chunk, _)| (chunk, true)), chunks)
            }
            ScanScope::AllChunks => {
                let ids = namespace.chunks().ids_after(cursor.as_ref());
                collect_batch(ids.map(|chunk| (chunk, self.locations.of(chunk).is_empty())), chunks)
            }
        };
        rescan.running = match (scan, cursor) {
            (scan, Some(cursor)) => Some((scan, Some(cursor))),
            (ScanScope::AllReplicas, None) => Some((ScanScope::AllChunks, None)),
            (_, None) => None,
        };
    }
}

/// Collects a step's worth of the flagged chunks, and returns the cursor unless it came to the end.
fn collect_batch(flagged: impl Iterator<Item = (ChunkId, bool)>, chunks: &mut Vec<ChunkId>) -> Option<ChunkId> {
    let enough = chunks.len() + CHECKED_PER_STEP;
    for (scanned, (chunk, wanted)) in flagged.enumerate() {
        if wanted {
            chunks.push(chunk);
        }
        if chunks.len() == enough || scanned == SCANNED_PER_STEP {
            return Some(chunk);
        }
    }
    None
}
