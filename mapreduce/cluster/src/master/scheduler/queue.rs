//! Idle maps, filed by the workers and racks that hold their input.

use std::collections::{BTreeMap, VecDeque};

use super::{Host, RackId, WorkerId};

/// A map is filed in several lines at once. When it is taken from one, the others drop it as they reach it.
#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<Line, VecDeque<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Line {
    Worker(WorkerId),
    Rack(RackId),
    /// Maps that prefer no worker.
    Homeless,
    /// All others.
    Anywhere,
}

impl Queue {
    pub fn push(&mut self, map: u32, hosts: &[Host]) {
        let near = hosts.iter().flat_map(|host| [Line::Worker(host.worker), Line::Rack(host.rack)]);
        for line in near.chain([if hosts.is_empty() { Line::Homeless } else { Line::Anywhere }]) {
            let maps = self.lines.entry(line).or_default();
            if maps.back() != Some(&map) {
                maps.push_back(map);
            }
        }
    }

    pub fn pop(&mut self, line: Line, is_waiting: impl Fn(u32) -> bool) -> Option<u32> {
        let maps = self.lines.get_mut(&line)?;
        std::iter::from_fn(|| maps.pop_front()).find(|&map| is_waiting(map))
    }
}
