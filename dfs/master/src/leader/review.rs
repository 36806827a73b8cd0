//! Finding the chunks that need judging, a bounded number at a time: those that the log has touched, those on a node
//! whose state has changed, and those still in trouble.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use chunkmill_dfs_state::{ChunkId, Namespace, Touched};

use super::Leader;
use super::nodes::NodeIndex;

/// The chunks judged, and the location records merely looked at, in one step of a scan.
const JUDGED_PER_STEP: usize = 2048;
const SKIMMED_PER_STEP: usize = 32 * JUDGED_PER_STEP;
/// The pause between steps over the chunks in trouble, which find those that could not be helped before. Without one,
/// the leader would be busy for as long as a large node is away.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// There is no list of chunks by node: skimming the location records is quick, and saves the memory.
enum Scan {
    Nodes(BTreeSet<NodeIndex>),
    AllReplicas,
    /// Finds the chunks of which no node has reported anything.
    AllChunks,
}

pub(super) struct Review {
    pub several_racks: bool,
    /// Every chunk judged since the last full scan was ordered could be deleted if it was spare.
    pub deleting: bool,
    journal_position: u64,
    /// To be judged soon, most of them because the journal names them.
    pub touched: VecDeque<ChunkId>,
    running: Option<(Scan, Option<ChunkId>)>,
    /// Waits for the running scan to end, so that a flapping node cannot keep one from finishing.
    next: Option<Scan>,
    retry_at: Instant,
    retry_cursor: Option<ChunkId>,
    takers: usize,
    /// A further node takes replicas, so this pass over the chunks in trouble makes no pauses.
    hurried: bool,
}

impl Review {
    pub fn new(now: Instant, namespace: &Namespace) -> Self {
        Self {
            several_racks: false,
            deleting: false,
            journal_position: namespace.chunks().journal_end(),
            touched: VecDeque::new(),
            running: None,
            next: Some(Scan::AllReplicas),
            retry_at: now,
            retry_cursor: None,
            takers: 0,
            hurried: false,
        }
    }

    pub fn rescan_all(&mut self) {
        self.next = Some(Scan::AllReplicas);
    }

    pub fn rescan_node(&mut self, node: NodeIndex) {
        if let Scan::Nodes(nodes) = self.next.get_or_insert(Scan::Nodes(BTreeSet::new())) {
            nodes.insert(node);
        }
    }

    pub fn is_scanning(&self) -> bool {
        self.running.is_some() || self.next.is_some() || !self.touched.is_empty()
    }
}

impl Leader {
    /// Whether every change to the chunks has been taken from the journal.
    pub(super) fn has_caught_up(&self, namespace: &Namespace) -> bool {
        self.review.journal_position == namespace.chunks().journal_end()
    }

    /// Returns whether a scan has more to do.
    pub(super) fn review_step(&mut self, now: Instant, namespace: &Namespace) -> bool {
        let mut chunks = self.locations.expire_claims(now);
        self.follow_journal(namespace);
        chunks.extend(std::iter::from_fn(|| self.review.touched.pop_front()).take(JUDGED_PER_STEP));
        if !self.informed {
            return false;
        }
        let staying = self.nodes.up().filter(|(_, node)| node.stays()).map(|(index, _)| index);
        let (several_racks, deleting) = (self.nodes.span_racks(staying), self.may_delete(namespace));
        if (several_racks && !self.review.several_racks) || (deleting && !self.review.deleting) {
            self.review.rescan_all();
        }
        (self.review.several_racks, self.review.deleting) = (several_racks, deleting);
        self.scan_step(namespace, &mut chunks);
        self.retry_step(now, &mut chunks);
        self.examine_all(namespace, &chunks);
        self.review.is_scanning() || self.review.hurried
    }

    fn retry_step(&mut self, now: Instant, chunks: &mut Vec<ChunkId>) {
        let (takers, review) = (self.takers().count(), &mut self.review);
        if takers > std::mem::replace(&mut review.takers, takers) {
            (review.hurried, review.retry_cursor) = (true, None);
        }
        let is_due = now >= review.retry_at;
        if is_due {
            review.retry_at = now + RETRY_PAUSE;
            chunks.extend(self.repairs.rested(now).take(JUDGED_PER_STEP));
        }
        if is_due || review.hurried {
            let troubled = Vec::from_iter(self.repairs.troubled_after(review.retry_cursor).take(JUDGED_PER_STEP));
            review.retry_cursor = troubled.get(JUDGED_PER_STEP - 1).copied();
            review.hurried &= review.retry_cursor.is_some();
            chunks.extend(troubled);
        }
    }

    fn follow_journal(&mut self, namespace: &Namespace) {
        let position = std::mem::replace(&mut self.review.journal_position, namespace.chunks().journal_end());
        let Some(journal) = namespace.chunks().touched_since(position) else { return self.review.rescan_all() };
        let chunks = &mut self.review.touched;
        for touched in journal {
            match touched {
                Touched::Chunk(chunk) => chunks.push_back(chunk),
                Touched::Write(write) => {
                    let first = write.first_chunk();
                    chunks.extend(write.chunks_among(self.locations.chunks_from(first)));
                    let sealed = write.chunks_among(namespace.chunks().ids_from(first));
                    chunks.extend(sealed.filter(|chunk| self.locations.of(*chunk).is_empty()));
                }
            }
        }
    }

    fn scan_step(&mut self, namespace: &Namespace, chunks: &mut Vec<ChunkId>) {
        let review = &mut self.review;
        let Some((scan, cursor)) = review.running.take().or_else(|| Some((review.next.take()?, None))) else { return };
        let cursor = match &scan {
            Scan::Nodes(nodes) => {
                let records = self.locations.after(cursor.as_ref());
                skim(
                    records
                        .map(|(chunk, replicas)| (chunk, replicas.iter().any(|replica| nodes.contains(&replica.node)))),
                    chunks,
                )
            }
            Scan::AllReplicas => skim(self.locations.after(cursor.as_ref()).map(|(chunk, _)| (chunk, true)), chunks),
            Scan::AllChunks => {
                let ids = namespace.chunks().ids_after(cursor.as_ref());
                skim(ids.map(|chunk| (chunk, self.locations.of(chunk).is_empty())), chunks)
            }
        };
        review.running = match (scan, cursor) {
            (scan, Some(cursor)) => Some((scan, Some(cursor))),
            (Scan::AllReplicas, None) => Some((Scan::AllChunks, None)),
            (_, None) => None,
        };
    }
}

/// Collects a step's worth of the flagged chunks, and returns the cursor unless it came to the end.
fn skim(flagged: impl Iterator<Item = (ChunkId, bool)>, chunks: &mut Vec<ChunkId>) -> Option<ChunkId> {
    let enough = chunks.len() + JUDGED_PER_STEP;
    for (skimmed, (chunk, wanted)) in flagged.enumerate() {
        if wanted {
            chunks.push(chunk);
        }
        if chunks.len() == enough || skimmed == SKIMMED_PER_STEP {
            return Some(chunk);
        }
    }
    None
}
