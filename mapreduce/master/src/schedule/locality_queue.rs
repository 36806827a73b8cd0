//! The queue of idle maps, indexed by the workers and racks that hold their input.

use std::collections::{BTreeMap, BTreeSet};

use super::{RackId, WorkerHost, WorkerId};

/// A map is queued under each of its preferences. The lowest number goes first, so a map that is lost runs again soon.
#[derive(Default)]
pub(super) struct LocalityQueue {
    by_preference: BTreeMap<Preference, BTreeSet<u32>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Preference {
    Worker(WorkerId),
    Rack(RackId),
    /// Maps that prefer no worker.
    Indifferent,
    /// All others.
    Anywhere,
}

impl LocalityQueue {
    pub fn insert(&mut self, map: u32, hosts: &[WorkerHost]) {
        for preference in preferences_of(hosts) {
            self.by_preference.entry(preference).or_default().insert(map);
        }
    }

    pub fn remove(&mut self, map: u32, hosts: &[WorkerHost]) {
        for preference in preferences_of(hosts) {
            self.by_preference.entry(preference).and_modify(|maps| _ = maps.remove(&map));
        }
    }

    pub fn first(&self, preference: Preference) -> Option<u32> {
        self.in_order(preference).next()
    }

    pub fn in_order(&self, preference: Preference) -> impl Iterator<Item = u32> {
        self.by_preference.get(&preference).into_iter().flatten().copied()
    }
}

fn preferences_of(hosts: &[WorkerHost]) -> impl Iterator<Item = Preference> {
    let near = hosts.iter().flat_map(|host| [Preference::Worker(host.worker), Preference::Rack(host.rack)]);
    near.chain([if hosts.is_empty() { Preference::Indifferent } else { Preference::Anywhere }])
}
