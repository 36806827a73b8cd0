//! Where a file's replicas are, and whether a tree is whole.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use chunkmill_common::rpc::RpcError;
use chunkmill_dfs_protocol::MetadataRequest;
use chunkmill_dfs_protocol::status::{ChunkLocation, FsckReport, LocatedExtent};
use chunkmill_dfs_protocol::ticket::TICKET_LIFE;
use chunkmill_dfs_protocol::transfer::{ChunkProtocol, ChunkRequest, VerifyResult};
use chunkmill_dfs_state::{ChunkId, FileDescription, Hidden, NodeAddress, Place};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};

use crate::{ChunkExt, Client, Error};

const CHUNKS_VERIFIED_AT_ONCE: usize = 8;
const VERIFY_TIMEOUT: Duration = Duration::from_secs(120);
const LOCATE_TRIES: u32 = 4;

impl Client {
    /// A file's extents in order, each with the live nodes that hold a good replica.
    pub async fn locate(&self, file: impl Into<Place>) -> Result<Vec<LocatedExtent>, Error> {
        let (place, mut tries) = (file.into(), 1..LOCATE_TRIES);
        let (file, locations) = loop {
            let file = self.describe(&place).await?;
            let chunks: Vec<ChunkId> = file.extents.iter().map(|extent| extent.chunk).collect();
            let locations = self.locate_in_batches(&chunks, MetadataRequest::LocateAfterReports).await?;
            // Compaction may have replaced a chunk between the two requests.
            if locations.iter().all(|location| location.target > 0) || tries.next().is_none() {
                break (file, locations);
            }
        };
        let located = file.extents_with_offsets().zip(locations).map(|((offset, extent), location)| {
            LocatedExtent::new(extent.chunk, offset, extent.length.into(), location.nodes)
        });
        Ok(located.collect())
    }

    /// Counts the replicas of a file or a tree. With `verify`, every node first re-reads its own.
    pub async fn fsck(&self, place: impl Into<Place>, verify: bool) -> Result<FsckReport, Error> {
        let place = place.into();
        let mut report = FsckReport::default();
        let mut is_missing = HashMap::new();
        let mut after = None;
        loop {
            let page = self.walk_files_page(&place, Hidden::Include, after).await?;
            self.check_chunks(&page.items, verify, &mut is_missing, &mut report).await?;
            report.files += page.items.len() as u64;
            let is_damaged = |file: &FileDescription| file.extents.iter().any(|extent| is_missing[&extent.chunk]);
            report.damaged_files.extend(page.items.into_iter().filter(is_damaged).map(|file| file.path));
            after = page.next;
            if after.is_none() {
                return Ok(report);
            }
        }
    }

    /// Adds the chunks not seen before to the report, and records whether each is missing.
    async fn check_chunks(
        &self,
        files: &[FileDescription],
        verify: bool,
        is_missing: &mut HashMap<ChunkId, bool>,
        report: &mut FsckReport,
    ) -> Result<(), Error> {
        let all: HashSet<ChunkId> = files.iter().flat_map(|file| &file.extents).map(|extent| extent.chunk).collect();
        let new: Vec<ChunkId> = all.into_iter().filter(|chunk| !is_missing.contains_key(chunk)).collect();
        let locations = self.locate_in_batches(&new, MetadataRequest::LocateAfterReports).await?;
        let located_at = Instant::now();
        let checks = stream::iter(new.into_iter().zip(locations)).map(|(chunk, mut location)| async move {
            if verify && located_at.elapsed() > TICKET_LIFE / 2 {
                location = self.locate_anew(chunk).await?;
            }
            let counts =
                if verify { self.verify_chunk(chunk, &location).await? } else { ReplicaCounts::of(&location, &[]) };
            Ok::<_, Error>((chunk, counts))
        });
        let mut checks = checks.buffer_unordered(CHUNKS_VERIFIED_AT_ONCE);
        while let Some((chunk, ReplicaCounts { good, bad, target })) = checks.next().await.transpose()? {
            // A chunk whose last file has been removed meanwhile has a target of zero.
            let short = good < target.into();
            report.chunks += 1;
            report.bad_replicas += bad as u64;
            report.under_replicated += u64::from(short && good > 0);
            report.missing += u64::from(short && good == 0);
            is_missing.insert(chunk, short && good == 0);
        }
        Ok(())
    }

    async fn verify_chunk(&self, chunk: ChunkId, location: &ChunkLocation) -> Result<ReplicaCounts, Error> {
        // A quarantined replica that passes after all leaves quarantine, and counts from the next check on.
        join_all(location.quarantined.iter().map(|node| self.verify_replica(node, chunk, location))).await;
        let results = join_all(location.nodes.iter().map(|node| self.verify_replica(node, chunk, location))).await;
        let results = Vec::from_iter(location.nodes.iter().zip(results));
        if results.iter().all(|(_, result)| *result == VerifyResult::Whole) {
            return Ok(ReplicaCounts::of(location, &results));
        }
        Ok(ReplicaCounts::of(location, &results).in_view_of(&self.locate_anew(chunk).await?, &results))
    }

    async fn locate_anew(&self, chunk: ChunkId) -> Result<ChunkLocation, Error> {
        self.locate_chunks(&[chunk]).await?.pop().ok_or(Error::UnexpectedAnswer)
    }

    /// Has a node re-read its replica. A replica on an unreachable node counts as bad.
    async fn verify_replica(&self, node: &NodeAddress, chunk: ChunkId, location: &ChunkLocation) -> VerifyResult {
        let Some(ticket) = location.ticket.clone() else { return VerifyResult::Bad };
        let request = ChunkRequest::Verify { chunk, ticket };
        let verify = || self.masters.endpoint().call::<ChunkProtocol>(node.address, &request, VERIFY_TIMEOUT);
        let answer = match verify().await {
            // The connection may date from before the node's restart.
            Err(RpcError::Lost { .. }) => verify().await,
            other => other,
        };
        answer.unwrap_or(VerifyResult::Bad)
    }
}

/// The replicas of one chunk.
#[derive(Debug, Default, PartialEq)]
struct ReplicaCounts {
    good: usize,
    bad: usize,
    target: u8,
}

impl ReplicaCounts {
    fn of(location: &ChunkLocation, results: &[(&NodeAddress, VerifyResult)]) -> Self {
        let bad = results.iter().filter(|(_, result)| *result != VerifyResult::Whole).count();
        Self { good: location.nodes.len() - bad, bad, target: location.target }
    }

    /// Allows for what the leader has done since the chunk was located: it may have moved replicas, or deleted the
    /// chunk.
    fn in_view_of(self, now: &ChunkLocation, results: &[(&NodeAddress, VerifyResult)]) -> Self {
        if now.target == 0 {
            return Self::default();
        }
        let left =
            results.iter().filter(|(node, result)| *result == VerifyResult::NotHeld && !now.nodes.contains(node));
        let came = now.nodes.iter().filter(|node| results.iter().all(|(asked, _)| asked != node));
        let left = left.count();
        Self { good: self.good + came.count().min(left), bad: self.bad - left, target: now.target }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(names: &[&str]) -> ChunkLocation {
        let nodes = names.iter().map(|name| NodeAddress::new(*name, "rack", ([127, 0, 0, 1], 1).into())).collect();
        let mut location = ChunkLocation::default();
        location.nodes = nodes;
        location.target = 2;
        location
    }

    #[test]
    fn a_replica_that_was_moved_during_the_check_is_not_bad() {
        let located_before = on(&["a", "b"]);
        let counts = |of_b, now: ChunkLocation| {
            let results = Vec::from_iter(located_before.nodes.iter().zip([VerifyResult::Whole, of_b]));
            let ReplicaCounts { good, bad, target } =
                ReplicaCounts::of(&located_before, &results).in_view_of(&now, &results);
            (good, bad, target)
        };
        assert_eq!(counts(VerifyResult::NotHeld, on(&["a", "c"])), (2, 0, 2));
        assert_eq!(counts(VerifyResult::NotHeld, on(&["a"])), (1, 0, 2));
        assert_eq!(counts(VerifyResult::NotHeld, on(&["a", "b"])), (1, 1, 2));
        assert_eq!(counts(VerifyResult::Bad, on(&["a", "c"])), (1, 1, 2));
        assert_eq!(counts(VerifyResult::Bad, ChunkLocation::default()), (0, 0, 0));
    }
}
