//! Decides what a reducer fetches from whom, as places are announced and fetches succeed or fail. It does no I/O.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::ids::OutputName;

const MOST_FETCHES: usize = 8;
pub const MOST_SEGMENTS_PER_FETCH: usize = 512;
/// While maps still run, a worker that has just been asked rests this long for each that holds outputs. Asking for
/// each segment as it is announced would come to M times R requests.
const REST_PER_HOLDER: Duration = Duration::from_millis(100);
/// So many segments are worth a request at any time.
const SEGMENTS_TO_END_REST: usize = 32;
const RETRY_AFTER: Duration = Duration::from_millis(200);
/// A holder that has been out of reach this long is reported, and again at each further try.
const COMPLAIN_AFTER: Duration = Duration::from_secs(2);

/// A worker that holds map outputs: the leader's number for it, and its address unless it is this worker.
pub type Holder = (u32, Option<SocketAddr>);

/// A segment that a reducer has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchedSegment {
    pub name: OutputName,
    pub bytes: u64,
    /// Where its copy starts in the reducer's file. A segment on this worker is not copied.
    pub copy_at: Option<u64>,
}

pub struct PendingFetches {
    pub held: Vec<Option<FetchedSegment>>,
    missing: usize,
    /// The latest place of each map.
    locations: Vec<Option<(Holder, OutputName)>>,
    /// Maps that have none yet.
    unplaced: usize,
    lines: BTreeMap<Holder, Line>,
    /// Holders are asked in turn. Each reducer starts elsewhere, so that they do not all ask the same one.
    turn: u32,
    fetches: usize,
}

#[derive(Default)]
struct Line {
    maps: Vec<u32>,
    busy: bool,
    not_before: Option<Instant>,
    resting_until: Option<Instant>,
    failing_since: Option<Instant>,
}

impl Line {
    fn is_waiting(&self) -> bool {
        !self.busy && !self.maps.is_empty()
    }

    fn held_back_until(&self, maps_run: bool) -> Option<Instant> {
        self.not_before.max(self.resting_until.filter(|_| maps_run && self.maps.len() < SEGMENTS_TO_END_REST))
    }
}

#[derive(Debug)]
pub struct FetchBatch {
    pub holder: Holder,
    pub maps: Vec<(u32, OutputName)>,
    pub started: Instant,
}

impl PendingFetches {
    pub fn new(maps: u32, partition: u32) -> Self {
        let maps = maps as usize;
        Self {
            held: vec![None; maps],
            missing: maps,
            locations: vec![None; maps],
            unplaced: maps,
            lines: BTreeMap::new(),
            turn: partition,
            fetches: 0,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.missing == 0
    }

    /// A new leader tells all places again. What has been fetched is kept.
    pub fn forget_places(&mut self) {
        self.locations.fill(None);
        self.unplaced = self.locations.len();
    }

    pub fn learn(&mut self, location: MapOutputLocation, own_address: Option<SocketAddr>) {
        let Some(held) = self.held.get_mut(location.map as usize) else { return };
        let holder = (location.holder, location.address.filter(|&address| Some(address) != own_address));
        // Our own worker's file may be what was lost, so a new place elsewhere displaces it.
        let stale =
            |held: &mut FetchedSegment| held.name != location.name || (held.copy_at.is_none() && holder.1.is_some());
        self.missing += usize::from(held.take_if(stale).is_some());
        self.unplaced -= usize::from(self.locations[location.map as usize].replace((holder, location.name)).is_none());
        if held.is_none() {
            let line = self.lines.entry(holder).or_default();
            line.maps.push(location.map);
            line.not_before = None;
        }
    }

    /// The next request to make, if one may be made now.
    pub fn next_batch(&mut self, now: Instant) -> Option<FetchBatch> {
        while self.fetches < MOST_FETCHES {
            let holder = self.next_holder(now)?;
            let line = self.lines.get_mut(&holder)?;
            self.turn = holder.0.wrapping_add(1);
            let wanted = |map: u32| {
                let (at, name) = self.locations[map as usize].filter(|_| self.held[map as usize].is_none())?;
                (at == holder).then_some((map, name))
            };
            let queued = std::iter::from_fn(|| line.maps.pop());
            let mut maps: Vec<_> = queued.filter_map(wanted).take(MOST_SEGMENTS_PER_FETCH).collect();
            maps.sort_unstable_by_key(|&(map, _)| map);
            maps.dedup();
            if !maps.is_empty() {
                line.busy = true;
                self.fetches += 1;
                return Some(FetchBatch { holder, maps, started: now });
            }
        }
        None
    }

    fn next_holder(&self, now: Instant) -> Option<Holder> {
        let start = (self.turn % self.lines.last_key_value()?.0.0.saturating_add(1), None);
        let is_open =
            |line: &Line| line.is_waiting() && line.held_back_until(self.unplaced > 0).is_none_or(|time| now >= time);
        let mut in_turn = self.lines.range(start..).chain(self.lines.range(..start));
        in_turn.find(|(_, line)| is_open(line)).map(|(&holder, _)| holder)
    }

    /// `got` is what came, in the batch's order. Returns whether to tell the leader that the holder is out of reach.
    pub fn finish(&mut self, now: Instant, batch: &FetchBatch, got: &[Option<FetchedSegment>], reached: bool) -> bool {
        let rest = REST_PER_HOLDER * self.lines.len() as u32;
        let line = self.lines.entry(batch.holder).or_default();
        line.busy = false;
        self.fetches -= 1;
        let mut owed = false;
        for (index, &(map, name)) in batch.maps.iter().enumerate() {
            let (held, location) = (&mut self.held[map as usize], self.locations[map as usize]);
            match got.get(index).copied().flatten() {
                Some(segment) if held.is_none() && location.is_some_and(|(_, wanted)| wanted == name) => {
                    *held = Some(segment);
                    self.missing -= 1;
                }
                None if held.is_none() && location.is_some_and(|(at, _)| at == batch.holder) => {
                    line.maps.push(map);
                    owed = true;
                }
                _ => {}
            }
        }
        line.not_before = owed.then_some(now + RETRY_AFTER);
        line.resting_until = (!owed).then_some(now + rest);
        let stuck = owed && !reached && got.iter().all(Option::is_none);
        line.failing_since = stuck.then(|| line.failing_since.unwrap_or(batch.started));
        line.failing_since.is_some_and(|since| now >= since + COMPLAIN_AFTER)
    }

    /// When a request that is held back may be made.
    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.lines
            .values()
            .filter(|line| line.is_waiting())
            .filter_map(|line| line.held_back_until(self.unplaced > 0))
            .filter(|&time| time > now)
            .min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn location(map: u32, digest: u64, holder: u16) -> MapOutputLocation {
        let address = Some(SocketAddr::from(([127, 0, 0, 1], holder)));
        MapOutputLocation { map, name: OutputName { split_key: map.into(), digest }, holder: holder.into(), address }
    }

    fn all_of(batch: &FetchBatch) -> Vec<Option<FetchedSegment>> {
        batch.maps.iter().map(|&(_, name)| Some(FetchedSegment { name, bytes: 1, copy_at: Some(0) })).collect()
    }

    #[test]
    fn a_reducer_keeps_what_it_has_and_follows_the_rest() {
        let (mut wants, now) = (PendingFetches::new(2, 0), Instant::now());
        [location(0, 7, 1), location(1, 7, 1)].into_iter().for_each(|location| wants.learn(location, None));
        let broken = wants.next_batch(now).unwrap();
        assert!(!wants.finish(now, &broken, &all_of(&broken)[..1], false));
        assert!(wants.next_batch(now).is_none());

        let retry = wants.next_batch(now + RETRY_AFTER).unwrap();
        assert!(wants.finish(now + RETRY_AFTER + COMPLAIN_AFTER, &retry, &[], false));

        [location(0, 7, 2), location(1, 7, 2)].into_iter().for_each(|location| wants.learn(location, None));
        let moved = wants.next_batch(now).unwrap();
        assert_eq!((moved.holder.0, moved.maps.len(), moved.maps[0].0), (2, 1, 1));
        wants.finish(now, &moved, &all_of(&moved), true);
        assert!(wants.is_complete());
    }

    #[test]
    fn a_reducer_asks_for_many_segments_at_once_while_maps_run_and_for_the_last_ones_without_delay() {
        let (maps, holders, mut now) = (5000, 50, Instant::now());
        let (mut wants, mut requests) = (PendingFetches::new(maps, 0), 0);
        for map in 0..maps {
            now += Duration::from_millis(10);
            wants.learn(location(map, 7, (map % holders) as u16), None);
            while let Some(batch) = wants.next_batch(now) {
                wants.finish(now, &batch, &all_of(&batch), true);
                requests += 1;
            }
            let is_behind = wants.held[..=map as usize].contains(&None);
            assert_eq!(wants.next_retry(now).is_some(), is_behind, "{map}");
        }
        assert!(wants.is_complete() && requests < maps / 5, "{requests} requests");
    }

    #[test]
    fn reducers_start_with_different_holders() {
        let first_asked = |partition| {
            let mut wants = PendingFetches::new(3, partition);
            (0..3).for_each(|map| wants.learn(location(map, 7, map as u16), None));
            wants.next_batch(Instant::now()).unwrap().holder.0
        };
        assert_eq!([0, 1, 2, 3].map(first_asked), [0, 1, 2, 0]);
    }

    #[test]
    fn a_map_that_came_out_differently_is_fetched_again() {
        let (mut wants, now) = (PendingFetches::new(1, 0), Instant::now());
        wants.learn(location(0, 7, 1), None);
        let old = wants.next_batch(now).unwrap();
        wants.learn(location(0, 8, 2), None);
        wants.finish(now, &old, &all_of(&old), true);
        assert!(!wants.is_complete());

        let new = wants.next_batch(now).unwrap();
        wants.finish(now, &new, &all_of(&new), true);
        assert_eq!(wants.held[0].unwrap().name.digest, 8);
        wants.learn(location(0, 9, 1), None);
        assert!(!wants.is_complete());
    }
}
