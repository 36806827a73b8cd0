//! Idle maps, filed by the workers and racks that hold their input.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, RackId, WorkerId};

/// A map is filed in several lines at once. The lowest number goes first, so a map that is lost runs again soon.
#[derive(Default)]
pub(super) struct Queue {
    lines: BTreeMap<Line, BTreeSet<u32>>,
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
    pub fn insert(&mut self, map: u32, hosts: &[Host]) {
        for line in lines_of(hosts) {
            self.lines.entry(line).or_default().insert(map);
        }
    }

    pub fn remove(&mut self, map: u32, hosts: &[Host]) {
        for line in lines_of(hosts) {
            self.lines.entry(line).and_modify(|maps| _ = maps.remove(&map));
        }
    }

    pub fn first(&self, line: Line) -> Option<u32> {
        self.lines.get(&line)?.first().copied()
    }
}

fn lines_of(hosts: &[Host]) -> impl Iterator<Item = Line> {
    let near = hosts.iter().flat_map(|host| [Line::Worker(host.worker), Line::Rack(host.rack)]);
    near.chain([if hosts.is_empty() { Line::Homeless } else { Line::Anywhere }])
}
