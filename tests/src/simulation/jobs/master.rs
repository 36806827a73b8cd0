//! The simulated masters: one committed log, its leader, and perhaps deposed leaders that do not know it yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use chunkmill_common::rpc::RequestId;
use chunkmill_dfs::Place;
use chunkmill_dfs_state as dfs;
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput};
use chunkmill_mapreduce_state::{ClusterAnswer, ClusterCommand, JobAnswer};
use futures_util::FutureExt;

use super::backend::SimulatedBackend;
use super::{Checked, DEAD_AFTER_MS, Event, TICK_MS, World, address_of};

pub(super) struct Masters {
    /// The latest leader's backend, whose log is the committed one.
    pub backend: SimulatedBackend,
    pub term: u64,
    /// False from when a leader is deposed until the next one is elected.
    pub has_leader: bool,
    /// The coordinators by term, each with the time at which it notices that it has been deposed.
    coordinators: BTreeMap<u64, (Coordinator<SimulatedBackend>, u64)>,
    commit_is_due: bool,
}

impl Masters {
    pub fn new(rng: &mut fastrand::Rng, origin: Instant, nodes: usize) -> Self {
        let placement =
            move |rng: &mut fastrand::Rng| (0..2).map(|_| Arc::new(address_of(rng.usize(..nodes)))).collect();
        let settings = [&format!("dead-after={DEAD_AFTER_MS}ms"), "drain-grace=500ms"];
        let backend = SimulatedBackend::new(rng, origin, &settings, Arc::new(placement));
        Self { backend, term: 0, has_leader: false, coordinators: BTreeMap::new(), commit_is_due: false }
    }

    /// The terms whose leaders still take links.
    pub fn terms(&self) -> Vec<u64> {
        self.coordinators.keys().copied().collect()
    }
}

impl World {
    pub(super) fn apply(&mut self, id: Option<RequestId>, command: ClusterCommand) -> ClusterAnswer {
        self.oracle.log_changed = true;
        self.masters.backend.apply(self.now_ms, id, command)
    }

    pub(super) fn apply_to_files(&mut self, command: dfs::DfsCommand) -> dfs::DfsAnswer {
        self.oracle.log_changed = true;
        self.masters.backend.apply_to_files(self.now_ms, command)
    }

    /// Writes a file whose content the stamp stands for. Returns whether it was accepted.
    pub(super) fn write_file(&mut self, place: Place, chunks: u32, stamp: u128) -> bool {
        self.oracle.log_changed = true;
        self.masters.backend.write_file(self.now_ms, place, chunks, stamp)
    }

    /// Lets the coordinator of a term act, if it still exists, and delivers what it sent.
    pub(super) fn coordinate(&mut self, term: u64, act: impl FnOnce(&mut Coordinator<SimulatedBackend>)) -> Checked {
        let Some((coordinator, _)) = self.masters.coordinators.get_mut(&term) else { return Ok(()) };
        self.masters.backend.set_clock(self.now_ms);
        act(coordinator);
        if !self.masters.commit_is_due && !self.masters.backend.view().proposed.is_empty() {
            self.masters.commit_is_due = true;
            let delay_ms = self.delay_ms() + if self.is_fault_period() { self.rng.u64(..200) } else { 0 };
            self.after(delay_ms, Event::Commit);
        }
        self.deliver_commands(term)
    }

    pub(super) fn elect(&mut self) -> Checked {
        let (backend, term) = self.masters.backend.successor(self.now_ms, &mut self.rng);
        self.masters.coordinators.insert(term, (Coordinator::new(backend.clone()), u64::MAX));
        (self.masters.backend, self.masters.term, self.masters.has_leader) = (backend, term, true);
        self.coordinate(term, |coordinator| coordinator.follow_table(true))
    }

    /// Deposes the leader. Some of its proposals are committed all the same, and it may go on sending
    /// commands for a while.
    pub(super) fn depose(&mut self, lingers: bool) {
        if !std::mem::take(&mut self.masters.has_leader) {
            return;
        }
        self.masters.backend.bucket().lock().first_live_term = self.masters.term + 1;
        let proposed = self.masters.backend.view().proposed.len();
        let committed = self.rng.usize(..=proposed);
        (0..committed).for_each(|_| self.commit_one());
        self.count(if committed < proposed { "leader fell ahead of its log" } else { "leader fell" });
        let gone_ms = self.now_ms + if lingers { self.rng.u64(..2000) } else { 0 };
        self.masters.coordinators.entry(self.masters.term).and_modify(|(_, until_ms)| *until_ms = gone_ms);
        self.within(1000, Event::Elect);
    }

    /// Deposes a leader that has fallen at a request to the bucket.
    pub(super) fn notice_fall(&mut self) {
        if self.masters.has_leader && self.masters.backend.has_fallen() {
            self.count("leader fell amid its work in a bucket");
            self.depose(true);
        }
    }

    fn commit_one(&mut self) {
        self.oracle.log_changed = true;
        if let Some(JobAnswer::Rejected) = self.masters.backend.commit_one(self.now_ms) {
            self.count("rejected entry");
        }
    }

    pub(super) fn commit(&mut self) -> Checked {
        self.masters.commit_is_due = false;
        if !self.masters.has_leader {
            return Ok(());
        }
        let proposed = self.masters.backend.view().proposed.len();
        (0..self.rng.usize(proposed.min(1)..=proposed)).for_each(|_| self.commit_one());
        // The coordinator hears of answers and of the changed table in either order.
        let table_first = self.rng.bool();
        self.coordinate(self.masters.term, |coordinator| {
            if table_first {
                coordinator.follow_table(false);
            }
            while coordinator.process_log_answer().now_or_never() == Some(true) {}
            coordinator.follow_table(false);
        })
    }

    pub(super) fn tick(&mut self) -> Checked {
        self.after(TICK_MS, Event::Tick);
        self.masters.coordinators.retain(|_, (_, until_ms)| self.now_ms < *until_ms);
        let terms = self.masters.terms();
        self.break_links(|link| !terms.contains(&link.term));
        if !self.is_fault_period() {
            self.undo_drains();
        }
        let tick = |coordinator: &mut Coordinator<SimulatedBackend>| {
            coordinator.follow_table(false);
            coordinator.tick();
        };
        terms.into_iter().try_for_each(|term| self.coordinate(term, tick))
    }

    pub(super) fn miss(&mut self, node: usize) -> Checked {
        if self.workers[node].reaches_masters(self.now_ms) && !self.draw_fault() {
            return Ok(());
        }
        self.count("declared dead");
        self.coordinate(self.masters.term, |coordinator| {
            coordinator.handle(CoordinatorInput::Dead(address_of(node).name))
        })
    }
}
