//! Injects faults: many during the fault period, and perhaps one that lasts for good.

use chunkmill_dfs::Removal;
use chunkmill_dfs_state::{AdminOperation, Change, DfsCommand};
use chunkmill_mapreduce_master::coordinator::backend::CoordinatorBackend;
use chunkmill_mapreduce_protocol::link::WorkerUpdate;
use chunkmill_mapreduce_state::ClusterCommand;
use chunkmill_mapreduce_state::hold::attempt_place;
use chunkmill_mapreduce_state::ids::JobId;

use super::{DEAD_AFTER_MS, Event, FAULT_PERIOD_MS, LONGEST_DELAY_MS, World, address_of};

pub(super) struct FaultProfile {
    /// Nothing goes wrong at all, so no task may run twice.
    pub is_fault_free: bool,
    /// The share, in percent, of messages that are late and of fetches and attempts that fail.
    unreliability: u32,
    longest_pause_ms: u64,
    /// Any fault of this node lasts for ever.
    broken_for_good: Option<usize>,
}

impl FaultProfile {
    pub fn new(rng: &mut fastrand::Rng, nodes: usize) -> Self {
        let is_fault_free = rng.u8(..16) == 0;
        let unreliability = rng.choice([0, 3, 12]).filter(|_| !is_fault_free).unwrap_or_default();
        let longest_pause_ms = rng.choice([400, 1200, 4000]).unwrap_or_default();
        Self {
            is_fault_free,
            unreliability,
            longest_pause_ms,
            broken_for_good: (nodes > 2 && rng.bool()).then(|| rng.usize(..nodes)),
        }
    }
}

impl World {
    pub(super) fn draw_fault(&mut self) -> bool {
        self.is_fault_period() && self.rng.u32(..100) < self.faults.unreliability
    }

    pub(super) fn message_is_lost(&mut self) -> bool {
        self.draw_fault() && self.rng.u8(..4) == 0
    }

    pub(super) fn delay_ms(&mut self) -> u64 {
        let most_ms = if self.draw_fault() { LONGEST_DELAY_MS } else { 10 };
        self.rng.u64(1..most_ms)
    }

    pub(super) fn inject_fault(&mut self) {
        if !self.is_fault_period() || self.faults.is_fault_free {
            return;
        }
        self.within(self.faults.longest_pause_ms, Event::Fault);
        let node = self.rng.usize(..self.workers.len());
        let passing_ms = FAULT_PERIOD_MS.min(self.now_ms + self.rng.u64(..6000));
        let until_ms = if self.faults.broken_for_good == Some(node) { u64::MAX } else { passing_ms };
        let worker = &mut self.workers[node];
        match self.rng.u8(..28) {
            0..3 => self.crash(node, until_ms),
            3 => {
                worker.disk.wipe();
                self.crash(node, until_ms);
            }
            4 | 5 => {
                worker.cut_off_until_ms = until_ms;
                self.fall_silent(node);
            }
            6 | 7 => worker.isolated_until_ms = until_ms,
            8 | 9 => worker.slow_until_ms = until_ms,
            10 => worker.full_until_ms = until_ms,
            11..14 => {
                let outputs = Vec::from_iter(worker.disk.outputs_mut());
                self.rng.choice(outputs).into_iter().for_each(|output| output.is_corrupt = true);
            }
            14 => self.break_links(|link| link.node == node),
            15 => self.lose_attempts_files(),
            16 | 17 => self.depose(true),
            18 | 19 => self.depose(false),
            20 | 21 => {
                self.count("clean stop");
                self.notify(node, WorkerUpdate::Stopping);
                self.crash(node, until_ms);
            }
            22..25 => self.masters.backend.bucket().lock().changes_left = Some(self.rng.u32(..6)),
            25 => {
                let [added, removed] = [(); 2].map(|()| vec![format!("file:///{}", self.rng.u8(..3))]);
                self.apply(None, ClusterCommand::Allow { by: "admin".into(), added, removed });
            }
            _ => self.drain(node),
        }
    }

    /// Perhaps corrupts a map output just after a reduce has finished. A map can run again after a reduce has read it
    /// only between the end of a job's first reduce and its last. That time is short, so random faults seldom hit it.
    pub(super) fn corrupt_after_a_reduce(&mut self, job: JobId) {
        if self.is_fault_period() && !self.faults.is_fault_free && self.rng.u8(..3) == 0 {
            let outputs = self.workers.iter_mut().flat_map(|worker| worker.disk.outputs_mut());
            let of_job = Vec::from_iter(outputs.filter(|output| output.success.attempt.job == job));
            self.rng.choice(of_job).into_iter().for_each(|output| output.is_corrupt = true);
        }
    }

    fn drain(&mut self, node: usize) {
        self.count("drain");
        let node = address_of(node);
        for command in [DfsCommand::RegisterNode(node.clone()), DfsCommand::Operate(AdminOperation::Drain(node.name))] {
            self.apply_to_files(command).expect("the node is known");
        }
    }

    /// Drains end with the fault period, since the nodes that stay may be broken for good.
    pub(super) fn undo_drains(&mut self) {
        let drain_states = self.masters.backend.drain_states();
        for node in drain_states.into_keys() {
            self.apply_to_files(DfsCommand::Operate(AdminOperation::Undrain(node))).expect("the node is known");
        }
    }

    fn crash(&mut self, node: usize, until_ms: u64) {
        let worker = &mut self.workers[node];
        if !std::mem::take(&mut worker.is_up) {
            return;
        }
        worker.link = None;
        worker.jobs.clear();
        worker.attempts.clear();
        worker.disk.obsolete.clear();
        self.count(if until_ms == u64::MAX { "node gone for good" } else { "crash" });
        self.fall_silent(node);
        self.event_queue.add(until_ms, Event::Restart { node });
    }

    fn fall_silent(&mut self, node: usize) {
        self.break_links(|link| link.node == node);
        // A leader may miss the node's death, and then sees only the broken link.
        if self.rng.u8(..4) > 0 {
            self.after(DEAD_AFTER_MS, Event::Missed { node });
        }
    }

    /// Removes what a job's attempts have stored and the log has not yet collected.
    fn lose_attempts_files(&mut self) {
        let jobs: Vec<_> =
            self.masters.backend.view().log.machine().jobs.running().map(|job| (job.id, job.hold)).collect();
        let Some((job, hold)) = self.rng.choice(jobs).filter(|_| self.masters.has_leader) else { return };
        self.oracle.tampered.insert(job);
        let place = attempt_place(hold, "", "").expect("the path is sound");
        let change = Change::Remove { place, removal: Removal::default().recursive(true).skip_trash(true) };
        let _none_there = self.apply_to_files(DfsCommand::Change { caller: "admin".into(), change });
    }
}
