//! Decides what a reducer fetches from which worker, as map outputs are announced and fetches succeed or fail. It does
//! no I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::MapOutputId;

const MAX_FETCHES: usize = 8;
pub const MAX_SEGMENTS_PER_FETCH: usize = 4096;
/// While maps still run, a worker that has just been asked is not asked again for this long, times the number of
/// workers that hold outputs. Asking for each segment as it is announced would take one request per map and reducer.
const BACKOFF_PER_HOLDER: Duration = Duration::from_millis(100);
/// This many segments are worth a request at any time.
const SEGMENTS_TO_END_BACKOFF: usize = 32;
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A holder that has been out of reach this long is reported, and again at each further try.
const REPORT_FAILURE_AFTER: Duration = Duration::from_secs(2);

/// A worker that holds map outputs: the leader's number for it, and its address unless it is this worker.
pub type Holder = (u32, Option<SocketAddr>);

/// A segment that a reducer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchedSegment {
    pub name: MapOutputId,
    pub bytes: u64,
    /// Where its copy starts in the reducer's file. A large segment on this worker is not copied.
    pub copy_at: Option<u64>,
}

/// One reducer's segments: those that it has, and a queue for each worker of those that it still needs.
pub struct PendingFetches {
    /// By map number.
    pub held: Vec<Option<FetchedSegment>>,
    missing: usize,
    /// The latest location of each map's output.
    locations: Vec<Option<(Holder, MapOutputId)>>,
    /// How many maps have no location yet.
    unlocated: usize,
    queues: BTreeMap<Holder, HolderQueue>,
    /// Holders are asked in turn. Each reducer starts elsewhere, so that they do not all ask the same one.
    turn: u32,
    fetches: usize,
}

#[derive(Default)]
struct HolderQueue {
    maps: Vec<u32>,
    busy: bool,
    not_before: Option<Instant>,
    batching_until: Option<Instant>,
    failing_since: Option<Instant>,
}

impl HolderQueue {
    fn is_waiting(&self) -> bool {
        !self.busy && !self.maps.is_empty()
    }

    fn held_back_until(&self, maps_run: bool) -> Option<Instant> {
        self.not_before.max(self.batching_until.filter(|_| maps_run && self.maps.len() < SEGMENTS_TO_END_BACKOFF))
    }
}

/// One request to one worker, for the segments of these maps.
#[derive(Debug)]
pub struct FetchBatch {
    pub holder: Holder,
    pub maps: Vec<(u32, MapOutputId)>,
    /// Every map has a location, so the holder expects no more outputs to merge with these.
    pub maps_have_ended: bool,
    pub started: Instant,
}

impl PendingFetches {
    pub fn new(maps: u32, partition: u32) -> Self {
        let maps = maps as usize;
        Self {
            held: vec![None; maps],
            missing: maps,
            locations: vec![None; maps],
            unlocated: maps,
            queues: BTreeMap::new(),
            turn: partition,
            fetches: 0,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing == 0
    }

    /// A new leader announces all locations again. What has been fetched is kept.
    pub fn forget_locations(&mut self) {
        self.locations.fill(None);
        self.unlocated = self.locations.len();
    }

    /// Notes where a map's output is. A segment that was fetched from a different output of that map is dropped.
    pub fn learn(&mut self, location: MapOutputLocation, own_address: Option<SocketAddr>) {
        let Some(held) = self.held.get_mut(location.map as usize) else { return };
        let holder = (location.holder, location.address.filter(|&address| Some(address) != own_address));
        // This worker's own file may be what was lost, so a new location elsewhere replaces it.
        let stale =
            |held: &mut FetchedSegment| held.name != location.name || (held.copy_at.is_none() && holder.1.is_some());
        self.missing += usize::from(held.take_if(stale).is_some());
        self.unlocated -= usize::from(self.locations[location.map as usize].replace((holder, location.name)).is_none());
        if held.is_none() {
            let queue = self.queues.entry(holder).or_default();
            queue.maps.push(location.map);
            queue.not_before = None;
        }
    }

    /// The next request to make, if one may be made now.
    pub fn next_batch(&mut self, now: Instant) -> Option<FetchBatch> {
        while self.fetches < MAX_FETCHES {
            let holder = self.next_holder(now)?;
            let queue = self.queues.get_mut(&holder)?;
            self.turn = holder.0.wrapping_add(1);
            let wanted = |map: u32| {
                let (at, name) = self.locations[map as usize].filter(|_| self.held[map as usize].is_none())?;
                (at == holder).then_some((map, name))
            };
            let queued = std::iter::from_fn(|| queue.maps.pop());
            let mut maps: Vec<_> = queued.filter_map(wanted).take(MAX_SEGMENTS_PER_FETCH).collect();
            maps.sort_unstable_by_key(|&(map, _)| map);
            maps.dedup();
            if !maps.is_empty() {
                queue.busy = true;
                self.fetches += 1;
                return Some(FetchBatch { holder, maps, maps_have_ended: self.unlocated == 0, started: now });
            }
        }
        None
    }

    fn next_holder(&self, now: Instant) -> Option<Holder> {
        let start = (self.turn % self.queues.last_key_value()?.0.0.saturating_add(1), None);
        let is_open = |queue: &HolderQueue| {
            queue.is_waiting() && queue.held_back_until(self.unlocated > 0).is_none_or(|time| now >= time)
        };
        let mut in_turn = self.queues.range(start..).chain(self.queues.range(..start));
        in_turn.find(|(_, queue)| is_open(queue)).map(|(&holder, _)| holder)
    }

    /// Takes the result of a request. `got` is what arrived, in the batch's order, and `reached` says that the transfer
    /// did not break off. Returns whether to report a fetch failure to the leader.
    pub fn finish(&mut self, now: Instant, batch: &FetchBatch, got: &[Option<FetchedSegment>], reached: bool) -> bool {
        let backoff = BACKOFF_PER_HOLDER * self.queues.len() as u32;
        let queue = self.queues.entry(batch.holder).or_default();
        queue.busy = false;
        self.fetches -= 1;
        let mut is_incomplete = false;
        for (index, &(map, name)) in batch.maps.iter().enumerate() {
            let (held, location) = (&mut self.held[map as usize], self.locations[map as usize]);
            match got.get(index).copied().flatten() {
                Some(segment) if held.is_none() && location.is_some_and(|(_, wanted)| wanted == name) => {
                    *held = Some(segment);
                    self.missing -= 1;
                }
                None if held.is_none() && location.is_some_and(|(at, _)| at == batch.holder) => {
                    queue.maps.push(map);
                    is_incomplete = true;
                }
                _ => {}
            }
        }
        queue.not_before = is_incomplete.then_some(now + RETRY_AFTER);
        queue.batching_until = (!is_incomplete).then_some(now + backoff);
        let stuck = is_incomplete && !reached && got.iter().all(Option::is_none);
        queue.failing_since = stuck.then(|| queue.failing_since.unwrap_or(batch.started));
        queue.failing_since.is_some_and(|since| now >= since + REPORT_FAILURE_AFTER)
    }

    /// When a request that is held back may be made.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.queues
            .values()
            .filter(|queue| queue.is_waiting())
            .filter_map(|queue| queue.held_back_until(self.unlocated > 0))
            .filter(|&time| time > now)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(map: u32, digest: u64, holder: u16) -> MapOutputLocation {
        let address = Some(SocketAddr::from(([127, 0, 0, 1], holder)));
        MapOutputLocation { map, name: MapOutputId { split_key: map.into(), digest }, holder: holder.into(), address }
    }

    fn all_of(batch: &FetchBatch) -> Vec<Option<FetchedSegment>> {
        batch.maps.iter().map(|&(_, name)| Some(FetchedSegment { name, bytes: 1, copy_at: Some(0) })).collect()
    }

    #[test]
    fn a_reducer_keeps_what_it_has_and_follows_the_rest() {
        let (mut pending, now) = (PendingFetches::new(2, 0), Instant::now());
        [location(0, 7, 1), location(1, 7, 1)].into_iter().for_each(|location| pending.learn(location, None));
        let broken = pending.next_batch(now).unwrap();
        assert!(!pending.finish(now, &broken, &all_of(&broken)[..1], false));
        assert!(pending.next_batch(now).is_none());

        let retry = pending.next_batch(now + RETRY_AFTER).unwrap();
        assert!(pending.finish(now + RETRY_AFTER + REPORT_FAILURE_AFTER, &retry, &[], false));

        [location(0, 7, 2), location(1, 7, 2)].into_iter().for_each(|location| pending.learn(location, None));
        let moved = pending.next_batch(now).unwrap();
        assert_eq!((moved.holder.0, moved.maps.len(), moved.maps[0].0), (2, 1, 1));
        pending.finish(now, &moved, &all_of(&moved), true);
        assert!(pending.is_complete());
    }

    #[test]
    fn a_reducer_asks_for_many_segments_at_once_while_maps_run_and_for_the_last_ones_without_delay() {
        let (maps, holders, mut now) = (5000, 50, Instant::now());
        let (mut pending, mut requests) = (PendingFetches::new(maps, 0), 0);
        for map in 0..maps {
            now += Duration::from_millis(10);
            pending.learn(location(map, 7, (map % holders) as u16), None);
            while let Some(batch) = pending.next_batch(now) {
                pending.finish(now, &batch, &all_of(&batch), true);
                requests += 1;
            }
            let is_behind = pending.held[..=map as usize].contains(&None);
            assert_eq!(pending.next_retry(now).is_some(), is_behind, "{map}");
        }
        assert!(pending.is_complete() && requests < maps / 5, "{requests} requests");
    }

    #[test]
    fn reducers_start_with_different_holders() {
        let first_asked = |partition| {
            let mut pending = PendingFetches::new(3, partition);
            (0..3).for_each(|map| pending.learn(location(map, 7, map as u16), None));
            pending.next_batch(Instant::now()).unwrap().holder.0
        };
        assert_eq!([0, 1, 2, 3].map(first_asked), [0, 1, 2, 0]);
    }

    #[test]
    fn a_map_that_came_out_differently_is_fetched_again() {
        let (mut pending, now) = (PendingFetches::new(1, 0), Instant::now());
        pending.learn(location(0, 7, 1), None);
        let old = pending.next_batch(now).unwrap();
        pending.learn(location(0, 8, 2), None);
        pending.finish(now, &old, &all_of(&old), true);
        assert!(!pending.is_complete());

        let new = pending.next_batch(now).unwrap();
        pending.finish(now, &new, &all_of(&new), true);
        assert_eq!(pending.held[0].unwrap().name.digest, 8);
        pending.learn(location(0, 9, 1), None);
        assert!(!pending.is_complete());
    }
}
