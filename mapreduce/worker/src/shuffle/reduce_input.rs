//! A reducer's side of the shuffle: gathers its segment of every map's output while maps still run, and then opens them
//! for the reduce task.

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::WorkerUpdate;
use chunkmill_mapreduce_state::ids::{MapOutputId, MapOutputsDigest};
use chunkmill_task::protocol::{ReduceWork, WorkerReply};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::fetcher;
use super::pending_fetches::{FetchedSegment, PendingFetches};
use super::shuffle_file::ShuffleFile;
use super::source::SegmentSource;
use crate::context::AttemptContext;
use crate::disks;
use crate::map_outputs::is_output_damaged;

/// One segment of each map's output, in the maps' order.
pub struct ShuffledInput {
    segments: Vec<FetchedSegment>,
    shuffle_file: Arc<ShuffleFile>,
}

/// Fetches until the reducer has every segment. It never gives up: the leader decides whether a worker is lost, and
/// kills attempts that must end.
pub async fn gather(attempt: &AttemptContext) -> Result<ShuffledInput, Failure> {
    let shuffle_file = Arc::new(ShuffleFile::new(attempt));
    let own_address = attempt.worker.network.as_ref().map(|&(_, address)| address);
    let (mut pending, mut locations) =
        (PendingFetches::new(attempt.description.maps, attempt.id.task.number), attempt.job.locations.subscribe());
    let (mut round, mut seen, mut gathered) = (0, 0, 0);
    let (mut fetches, mut disk_checks) = (FuturesUnordered::new(), tokio::time::interval(disks::CHECK_EVERY));
    loop {
        {
            let known = locations.borrow_and_update();
            if std::mem::replace(&mut round, known.round) != known.round {
                pending.forget_locations();
                seen = 0;
            }
            known.list[seen..].iter().for_each(|&location| pending.learn(location, own_address));
            seen = known.list.len();
        }
        if pending.is_complete() {
            return Ok(ShuffledInput {
                segments: pending.held.into_iter().flatten().collect(),
                shuffle_file: shuffle_file.clone(),
            });
        }
        let now = Instant::now();
        fetches.extend(
            std::iter::from_fn(|| pending.next_batch(now)).map(|batch| fetcher::fetch(attempt, &shuffle_file, batch)),
        );
        let retry = pending.next_retry(now);
        tokio::select! {
            _ = locations.changed() => {}
            _ = disk_checks.tick() => shuffle_file.check_disk()?,
            () = tokio::time::sleep_until(retry.unwrap_or(now).into()), if retry.is_some() => {}
            Some(fetched) = fetches.next() => {
                let fetched = fetched?;
                gathered += fetched.got.iter().flatten().map(|held| held.bytes as i64).sum::<i64>();
                attempt.control.report([("task".into(), [("shuffle_bytes".into(), gathered)].into())].into(), None);
                if pending.finish(Instant::now(), &fetched.batch, &fetched.got, fetched.reached) {
                    let update = WorkerUpdate::FetchFailure { attempt: attempt.id, holder: fetched.batch.holder.0 };
                    attempt.worker.state().notify(update);
                }
            }
        }
    }
}

impl ShuffledInput {
    pub fn work(&self) -> ReduceWork {
        let (segment_bytes, copy_starts) = self.segments.iter().map(|held| (held.bytes, held.copy_at)).unzip();
        ReduceWork { segment_bytes, copy_starts }
    }

    pub fn bytes(&self) -> u64 {
        self.segments.iter().map(|held| held.bytes).sum()
    }

    pub fn maps_hash(&self) -> MapOutputsDigest {
        let mut hash = MapOutputsDigest::default();
        self.segments.iter().zip(0..).for_each(|(held, map)| hash.add(map, held.name.digest));
        hash
    }

    pub fn open(&self, attempt: &AttemptContext, map: u32) -> Result<(WorkerReply, File), Failure> {
        let held = self
            .segments
            .get(map as usize)
            .ok_or_else(|| Failure::misbehaved("it asked for a map that does not exist"))?;
        let (file, start) = match held.copy_at {
            Some(start) => (self.shuffle_file.open()?, start),
            None => {
                let found = SegmentSource::of(attempt).locate(&[held.name]).pop();
                match found.map(|stored| File::open(&stored.file.path).map(|file| (file, stored.start))) {
                    Some(Ok(open)) => open,
                    Some(Err(error)) if !is_output_damaged(&error) => {
                        return Err(Failure::io(format_args!("cannot open the output of map {map}"), &error));
                    }
                    _ => return Err(self.report_damage(attempt, map)),
                }
            }
        };
        Ok((WorkerReply::Range { start, span: held.bytes, lead: 0, length: held.bytes, checksums: Vec::new() }, file))
    }

    /// The failure for a damaged segment. A fetched copy was intact when it arrived, so this node damaged it. A segment
    /// that is read in place means that the whole map output is lost.
    pub fn report_damage(&self, attempt: &AttemptContext, map: u32) -> Failure {
        let message = format!("its segment of the output of map {map} is damaged");
        match self.segments.get(map as usize) {
            Some(FetchedSegment { name, copy_at: None, .. }) => {
                SegmentSource::of(attempt).lose(*name);
                self.check_local_outputs(attempt, *name);
                Failure::new(FailureCause::Shuffle, message)
            }
            _ => Failure::machine(message),
        }
    }

    /// Checks the other outputs that are read in place. A disk that has damaged one may have damaged many, and each
    /// would otherwise cost an attempt to find.
    fn check_local_outputs(&self, attempt: &AttemptContext, except: MapOutputId) {
        let in_place = self.segments.iter().filter(|held| held.copy_at.is_none() && held.name != except);
        let source = SegmentSource::of(attempt);
        for stored in source.locate(&Vec::from_iter(in_place.map(|held| held.name))) {
            source.read(&[stored], |_| !attempt.control.is_killed());
        }
    }
}
