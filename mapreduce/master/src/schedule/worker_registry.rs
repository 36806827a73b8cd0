//! The workers, their links and their slots.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_dfs_state::DrainState;
use chunkmill_mapreduce_protocol::labels::Labels;
use chunkmill_mapreduce_protocol::link::WorkerRegistration;
use chunkmill_mapreduce_protocol::resources::Resources;

use super::{LinkId, RackId, WorkerHost, WorkerId};

pub(super) struct WorkerRegistry {
    workers: Vec<WorkerRecord>,
    /// Of the workers that have any.
    labels: BTreeMap<WorkerId, Labels>,
    attached: BTreeSet<WorkerId>,
    /// Attached workers with a free slot.
    free: BTreeSet<WorkerId>,
    /// Workers that have no link but are expected back, and since when.
    detached: BTreeMap<WorkerId, Instant>,
    /// Workers that are being drained, or have been.
    leaving: BTreeSet<WorkerId>,
    last_departure: Instant,
    /// The sum over the attached workers that are not drained.
    capacity: Resources,
}

#[derive(Clone, Copy)]
pub(super) struct WorkerRecord {
    pub rack: RackId,
    pub address: Option<SocketAddr>,
    pub capacity: Resources,
    pub busy: Resources,
    pub availability: WorkerAvailability,
    pub refuses_users: bool,
    link: Option<LinkId>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WorkerAvailability {
    InService,
    Draining { since: Instant },
    Drained,
}

const NOTHING: Resources = Resources { cores: 0, memory_bytes: 0, gpus: 0 };
const UNKNOWN: WorkerRecord = WorkerRecord {
    rack: RackId(u32::MAX),
    address: None,
    capacity: NOTHING,
    busy: NOTHING,
    availability: WorkerAvailability::InService,
    refuses_users: false,
    link: None,
};

impl WorkerRecord {
    fn offered(&self) -> Resources {
        if self.link.is_some() && self.availability != WorkerAvailability::Drained { self.capacity } else { NOTHING }
    }
}

impl WorkerRegistry {
    pub fn new(now: Instant) -> Self {
        let [attached, free, leaving] = Default::default();
        let (workers, labels, detached) = Default::default();
        Self { workers, labels, attached, free, detached, leaving, last_departure: now, capacity: NOTHING }
    }

    pub fn get(&self, id: WorkerId) -> WorkerRecord {
        self.workers.get(id.0 as usize).copied().unwrap_or(UNKNOWN)
    }

    pub fn capacity(&self) -> Resources {
        self.capacity
    }

    pub fn labels(&self, id: WorkerId) -> Option<&Labels> {
        self.labels.get(&id)
    }

    fn update(&mut self, id: WorkerId, change: impl FnOnce(&mut WorkerRecord)) {
        let index = id.0 as usize;
        self.workers.resize(self.workers.len().max(index + 1), UNKNOWN);
        let worker = &mut self.workers[index];
        let offered = worker.offered();
        change(worker);
        self.capacity = self.capacity.minus(offered).plus(worker.offered());
        let mark = |set: &mut BTreeSet<_>, member| if member { set.insert(id) } else { set.remove(&id) };
        mark(&mut self.attached, worker.link.is_some());
        mark(&mut self.free, worker.link.is_some() && worker.busy.cores < worker.capacity.cores);
        mark(&mut self.leaving, worker.availability != WorkerAvailability::InService);
    }

    pub fn attach(
        &mut self,
        host: WorkerHost,
        link: LinkId,
        address: Option<SocketAddr>,
        registration: &WorkerRegistration,
    ) {
        self.detached.remove(&host.worker);
        match registration.labels.is_empty() {
            true => self.labels.remove(&host.worker),
            false => self.labels.insert(host.worker, registration.labels.clone()),
        };
        let &WorkerRegistration { slots: cores, memory_bytes, gpus, .. } = registration;
        let capacity = Resources { cores, memory_bytes, gpus };
        let (rack, refuses_users, link) = (host.rack, registration.refuses_users, Some(link));
        self.update(host.worker, |worker| {
            *worker = WorkerRecord { rack, address, capacity, refuses_users, link, ..*worker }
        });
    }

    pub fn detach(&mut self, id: WorkerId, link: LinkId, now: Instant) {
        if self.is_current(id, link) {
            self.unlink(id, now);
        }
    }

    pub fn unlink(&mut self, id: WorkerId, now: Instant) {
        self.update(id, |worker| worker.link = None);
        self.detached.insert(id, now);
        self.last_departure = now;
    }

    pub fn set_drain_states(&mut self, drain_states: &BTreeMap<WorkerId, DrainState>, now: Instant) {
        for id in Vec::from_iter(self.leaving().chain(drain_states.keys().copied())) {
            self.update(id, |worker| {
                worker.availability = match (drain_states.get(&id), worker.availability) {
                    (None, _) => WorkerAvailability::InService,
                    (Some(DrainState::Draining), leaving @ WorkerAvailability::Draining { .. }) => leaving,
                    (Some(DrainState::Draining), _) => WorkerAvailability::Draining { since: now },
                    (Some(DrainState::Drained), _) => WorkerAvailability::Drained,
                }
            });
        }
    }

    pub fn leaving(&self) -> impl Iterator<Item = WorkerId> {
        self.leaving.iter().copied()
    }

    pub fn all(&self) -> impl Iterator<Item = WorkerId> {
        (0..self.workers.len() as u32).map(WorkerId)
    }

    /// Notes a worker that the log names. It has as long to show up as one whose link broke.
    pub fn expect(&mut self, id: WorkerId, now: Instant) {
        if !self.is_attached(id) {
            self.detached.entry(id).or_insert(now);
        }
    }

    /// Returns whether it still had a link.
    pub fn mark_dead(&mut self, id: WorkerId) -> bool {
        let attached = self.is_attached(id);
        self.update(id, |worker| worker.link = None);
        self.detached.remove(&id);
        attached
    }

    pub fn overdue(&mut self, now: Instant, timeout: Duration) -> Vec<WorkerId> {
        if !self.attached.is_empty() {
            self.last_departure = now;
        }
        self.detached.iter().filter(|&(_, &since)| now >= since + timeout).map(|(&id, _)| id).collect()
    }

    pub fn empty_since(&self) -> Option<Instant> {
        self.attached.is_empty().then_some(self.last_departure)
    }

    pub fn is_current(&self, id: WorkerId, link: LinkId) -> bool {
        self.get(id).link == Some(link)
    }

    pub fn is_attached(&self, id: WorkerId) -> bool {
        self.get(id).link.is_some()
    }

    pub fn is_free(&self, id: WorkerId) -> bool {
        self.free.contains(&id)
    }

    pub fn attached(&self) -> impl Iterator<Item = WorkerId> {
        self.attached.iter().copied()
    }

    pub fn attached_count(&self) -> usize {
        self.attached.len()
    }

    pub fn free(&self) -> impl Iterator<Item = WorkerId> {
        self.free.iter().copied()
    }

    pub fn occupy(&mut self, id: WorkerId, demand: Resources) {
        self.update(id, |worker| worker.busy = worker.busy.plus(demand));
    }

    pub fn release(&mut self, id: WorkerId, demand: Resources) {
        self.update(id, |worker| worker.busy = worker.busy.minus(demand));
    }
}
