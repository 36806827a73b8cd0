//! Decides what a reducer fetches from which worker, as map outputs are announced and fetches succeed or fail. It does
//! no I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::MapOutputId;

const MAX_FETCHES: usize = 8;
pub const MAX_SEGMENTS_PER_FETCH: usize = 4096;
/// While maps still run, a request is made as soon as it would bring this much, judging by the segments so far. Asking
/// for each segment as it is announced would take one request per map and reducer.
const FULL_REQUEST_BYTES: u64 = 256 << 10;
/// Smaller requests are spaced out, by a pause that starts at this for each of the job's maps, and grows by a quarter
/// with each request.
const FIRST_PAUSE_PER_MAP: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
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
    /// The segments that have arrived, and their bytes.
    arrived: (u64, u64),
    small_request_at: Option<Instant>,
    pause: Duration,
}

#[derive(Default)]
struct HolderQueue {
    maps: Vec<u32>,
    busy: bool,
    not_before: Option<Instant>,
    failing_since: Option<Instant>,
}

impl HolderQueue {
    fn is_waiting(&self) -> bool {
        !self.busy && !self.maps.is_empty()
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
            arrived: (0, 0),
            small_request_at: None,
            pause: LONGEST_PAUSE.min(FIRST_PAUSE_PER_MAP * maps as u32),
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
            let is_small = self.is_small(&self.queues[&holder]);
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
                if is_small {
                    self.small_request_at = Some(now + self.pause);
                    self.pause = LONGEST_PAUSE.min(self.pause * 5 / 4);
                }
                return Some(FetchBatch { holder, maps, maps_have_ended: self.unlocated == 0, started: now });
            }
        }
        None
    }

    /// Whether a request for this queue would gain by waiting for more maps. A retry never waits for them.
    fn is_small(&self, queue: &HolderQueue) -> bool {
        let (queued, (segments, bytes)) = (queue.maps.len(), self.arrived);
        let is_full = queued >= MAX_SEGMENTS_PER_FETCH
            || (bytes / segments.max(1)).saturating_mul(queued as u64) >= FULL_REQUEST_BYTES;
        self.unlocated > 0 && !is_full && queue.not_before.is_none()
    }

    fn held_back_until(&self, queue: &HolderQueue) -> Option<Instant> {
        if self.is_small(queue) { self.small_request_at } else { queue.not_before }
    }

    fn next_holder(&self, now: Instant) -> Option<Holder> {
        let start = (self.turn % self.queues.last_key_value()?.0.0.saturating_add(1), None);
        let is_open =
            |queue: &HolderQueue| queue.is_waiting() && self.held_back_until(queue).is_none_or(|time| now >= time);
        let mut in_turn = self.queues.range(start..).chain(self.queues.range(..start));
        in_turn.find(|(_, queue)| is_open(queue)).map(|(&holder, _)| holder)
    }

    /// Takes the result of a request. `got` is what arrived, in the batch's order, and `reached` says that the transfer
    /// did not break off. Returns whether to report a fetch failure to the leader.
    pub fn finish(&mut self, now: Instant, batch: &FetchBatch, got: &[Option<FetchedSegment>], reached: bool) -> bool {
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
                    self.arrived = (self.arrived.0 + 1, self.arrived.1.saturating_add(segment.bytes));
                }
                None if held.is_none() && location.is_some_and(|(at, _)| at == batch.holder) => {
                    queue.maps.push(map);
                    is_incomplete = true;
                }
                _ => {}
            }
        }
        queue.not_before = is_incomplete.then_some(now + RETRY_AFTER);
        let stuck = is_incomplete && !reached && got.iter().all(Option::is_none);
        queue.failing_since = stuck.then(|| queue.failing_since.unwrap_or(batch.started));
        queue.failing_since.is_some_and(|since| now >= since + REPORT_FAILURE_AFTER)
    }

    /// When a request that is held back may be made.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.queues
            .values()
            .filter(|queue| queue.is_waiting())
            .filter_map(|queue| self.held_back_until(queue))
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

    /// Of 5,000 maps on 50 workers. Returns how many requests are made, and how many segments are left when maps end.
    fn requests_and_rest(bytes: u64) -> (u32, usize) {
        let (maps, holders, mut now) = (5000, 50, Instant::now());
        let (mut pending, mut requests, mut rest) = (PendingFetches::new(maps, 0), 0, 0);
        for map in 0..maps {
            (now, rest) = (now + Duration::from_millis(10), pending.missing);
            pending.learn(location(map, 7, (map % holders) as u16), None);
            while let Some(batch) = pending.next_batch(now) {
                let got = all_of(&batch).into_iter().flatten().map(|segment| Some(FetchedSegment { bytes, ..segment }));
                pending.finish(now, &batch, &Vec::from_iter(got), true);
                requests += 1;
            }
            let is_behind = pending.held[..=map as usize].contains(&None);
            assert_eq!(pending.next_retry(now).is_some(), is_behind, "{map}");
        }
        assert!(pending.is_complete());
        (requests, rest)
    }

    #[test]
    fn large_segments_are_fetched_while_maps_run_and_tiny_ones_together_when_they_end() {
        assert_eq!(requests_and_rest(1 << 20), (5000, 1));
        let (requests, rest) = requests_and_rest(16 << 10);
        assert!(requests < 500 && rest < 16 * 50, "{requests} requests, {rest} left");
        let (requests, _) = requests_and_rest(100);
        assert!(requests < 2 * 50, "{requests} requests");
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
