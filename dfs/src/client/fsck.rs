//! Where a file's replicas are, and whether a tree is whole.

use std::collections::{HashMap, HashSet};
use std::time::Instant;

use futures_util::{StreamExt, future::join_all, stream};

use super::Client;
use crate::{
    ChunkId, ChunkLocation, Error, FileDescription, FsckReport, Hidden, LocatedExtent, Place,
    protocol::{Request, TICKET_LIFE},
};

const CHUNKS_VERIFIED_AT_ONCE: usize = 8;
const LOCATE_TRIES: u32 = 4;

impl Client {
    /// A file's extents in order, each with the live nodes that hold a good replica.
    pub async fn locate(&self, file: impl Into<Place>) -> Result<Vec<LocatedExtent>, Error> {
        let (place, mut tries) = (file.into(), 1..LOCATE_TRIES);
        let (file, locations) = loop {
            let file = self.describe(&place).await?;
            let chunks: Vec<ChunkId> = file.extents.iter().map(|extent| extent.chunk).collect();
            let locations = self.locate_in_batches(&chunks, Request::Survey).await?;
            // Compaction may have replaced a chunk between the two questions.
            if locations.iter().all(|location| location.target > 0) || tries.next().is_none() {
                break (file, locations);
            }
        };
        let located = file.extents_with_offsets().zip(locations).map(|((offset, extent), location)| LocatedExtent {
            chunk: extent.chunk,
            offset,
            length: extent.length.into(),
            nodes: location.nodes,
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

    /// Adds the chunks not met before to the report, and notes whether each is missing.
    async fn check_chunks(
        &self,
        files: &[FileDescription],
        verify: bool,
        is_missing: &mut HashMap<ChunkId, bool>,
        report: &mut FsckReport,
    ) -> Result<(), Error> {
        let all: HashSet<ChunkId> = files.iter().flat_map(|file| &file.extents).map(|extent| extent.chunk).collect();
        let new: Vec<ChunkId> = all.into_iter().filter(|chunk| !is_missing.contains_key(chunk)).collect();
        let locations = self.locate_in_batches(&new, Request::Survey).await?;
        let surveyed = Instant::now();
        let checks = stream::iter(new.into_iter().zip(locations)).map(|(chunk, mut location)| async move {
            if verify && surveyed.elapsed() > TICKET_LIFE / 2 {
                location = self.locate_chunks(&[chunk]).await?.pop().ok_or(Error::UnexpectedAnswer)?;
            }
            let bad = if verify { self.count_bad_replicas(chunk, &location).await } else { 0 };
            // Its replicas are rightly gone if it has been compacted, or its files removed, since the survey.
            if bad > 0 && self.locate_chunks(&[chunk]).await?.iter().all(|now| now.target == 0) {
                return Ok((chunk, ChunkLocation::default(), 0));
            }
            Ok::<_, Error>((chunk, location, bad))
        });
        let mut checks = checks.buffer_unordered(CHUNKS_VERIFIED_AT_ONCE);
        while let Some((chunk, location, bad)) = checks.next().await.transpose()? {
            let good = location.nodes.len() - bad;
            // A chunk whose last file has been removed meanwhile has a target of zero.
            let short = good < location.target.into();
            report.chunks += 1;
            report.bad_replicas += bad as u64;
            report.under_replicated += u64::from(short && good > 0);
            report.missing += u64::from(short && good == 0);
            is_missing.insert(chunk, short && good == 0);
        }
        Ok(())
    }

    async fn count_bad_replicas(&self, chunk: ChunkId, location: &ChunkLocation) -> usize {
        // One that reads whole after all leaves quarantine, and counts from the next check on.
        join_all(location.quarantined.iter().map(|node| self.verify_replica(node, chunk, location))).await;
        let verdicts = join_all(location.nodes.iter().map(|node| self.verify_replica(node, chunk, location))).await;
        verdicts.into_iter().filter(|good| !good).count()
    }
}
