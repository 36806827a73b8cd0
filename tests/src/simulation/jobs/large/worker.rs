//! A worker among thousands. Its tasks only take time, and its reducers end their shuffle some seconds after it knows a
//! live location for every map.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use chunkmill_mapreduce_master::coordinator::{CoordinatorInput, LinkId};
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptProgress, JobDescription, TaskInput, WorkerCommand, WorkerRegistration, WorkerUpdate,
};
use chunkmill_mapreduce_protocol::output_names::part_name;
use chunkmill_mapreduce_state::hold::attempt_place;
use chunkmill_mapreduce_state::ids::{AttemptId, MapOutputId, MapOutputsDigest};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};

use super::{Event, World};
use crate::simulation::jobs::attempt::counters;

const SLOTS: u32 = 4;
const MAP_MS: Range<u64> = 15_000..25_000;
const LAST_FETCH_MS: Range<u64> = 5_000..15_000;
const REDUCE_MS: Range<u64> = 60_000..90_000;
/// A tenth of the real rate. The scheduler does not see progress, but a job's report is made from it.
const PROGRESS_EVERY_MS: u64 = 4000;

pub(super) struct Worker {
    pub is_up: bool,
    /// One in a hundred takes five times as long.
    slowness: u64,
    description: Option<Arc<JobDescription>>,
    attempts: BTreeMap<AttemptId, Work>,
    heard_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Work {
    Map { split_key: u128 },
    Shuffle,
    Reduce { read: MapOutputsDigest },
}

impl Worker {
    pub fn new(rng: &mut fastrand::Rng) -> Self {
        let slowness = if rng.u8(..100) == 0 { 5 } else { 1 };
        Self { is_up: true, slowness, description: None, attempts: BTreeMap::new(), heard_bytes: 0 }
    }

    pub fn die(&mut self) {
        self.is_up = false;
        self.attempts.clear();
    }

    fn shuffling(&self) -> Vec<AttemptId> {
        self.attempts.iter().filter(|&(_, &work)| work == Work::Shuffle).map(|(&id, _)| id).collect()
    }
}

impl World {
    pub(super) fn join(&mut self, node: usize) {
        let registration = WorkerRegistration { slots: SLOTS, memory_bytes: 4 << 30, ..WorkerRegistration::default() };
        self.leader.link(node, self.shape.address_of(node), registration);
        let delay_ms = self.rng.u64(..PROGRESS_EVERY_MS);
        self.after(delay_ms, Event::Heartbeat { node });
    }

    pub(super) fn handle_command(&mut self, node: usize, command: WorkerCommand) {
        let worker = &mut self.workers[node];
        match command {
            _ if !worker.is_up => {}
            WorkerCommand::KeepOnly(_) | WorkerCommand::Close(_) => worker.attempts.clear(),
            WorkerCommand::Open(description) => {
                let update = WorkerUpdate::FinishedAttempts {
                    job: description.job,
                    description_serial: description.serial,
                    successes: Vec::new(),
                };
                worker.description = Some(description);
                self.notify(node, update);
            }
            WorkerCommand::Start { attempt, task_input: TaskInput::Map { split_key, .. }, .. } => {
                worker.attempts.insert(attempt, Work::Map { split_key });
                self.take_time(node, MAP_MS, Event::TaskEnds { node, attempt });
            }
            WorkerCommand::Start { attempt, .. } => drop(worker.attempts.insert(attempt, Work::Shuffle)),
            WorkerCommand::GrantSlot(attempt) => self.take_time(node, REDUCE_MS, Event::TaskEnds { node, attempt }),
            WorkerCommand::Kill(attempt) => {
                if worker.attempts.remove(&attempt).is_some() {
                    self.end(node, attempt, AttemptOutcome::Killed);
                }
            }
            WorkerCommand::OutputLocations { locations, .. } => {
                worker.heard_bytes += locations.encoded_bytes();
                self.locations.hear(&locations, self.workers[node].heard_bytes, |holder| self.workers[holder].is_up);
            }
        }
    }

    pub(super) fn beat(&mut self, node: usize) {
        if !self.workers[node].is_up {
            return;
        }
        self.after(PROGRESS_EVERY_MS, Event::Heartbeat { node });
        let progress =
            |&attempt| AttemptProgress { attempt, counters: counters(0), log: JsonEncoded::new(Default::default()) };
        self.leader
            .take("progress", CoordinatorInput::Progress(self.workers[node].attempts.keys().map(progress).collect()));
        let Some(read) = self.locations.whole_for(self.workers[node].heard_bytes) else { return };
        for attempt in self.workers[node].shuffling() {
            self.workers[node].attempts.insert(attempt, Work::Reduce { read });
            self.take_time(node, LAST_FETCH_MS, Event::Fetched { node, attempt });
        }
    }

    pub(super) fn report_fetch_failures(&mut self, node: usize, holder: u32) {
        for attempt in self.workers[node].shuffling() {
            self.notify(node, WorkerUpdate::FetchFailure { attempt, holder });
        }
    }

    pub(super) fn end_shuffle(&mut self, node: usize, attempt: AttemptId) {
        if self.workers[node].attempts.contains_key(&attempt) {
            self.notify(node, WorkerUpdate::Shuffled { attempt, bytes: 1 });
        }
    }

    pub(super) fn end_task(&mut self, node: usize, attempt: AttemptId) {
        let (output, files) = match self.workers[node].attempts.remove(&attempt) {
            None | Some(Work::Shuffle) => return,
            Some(Work::Map { split_key }) => {
                let digest = fastrand::Rng::with_seed(split_key as u64).u64(..);
                (TaskOutput::MapOutput { name: MapOutputId { split_key, digest }, bytes: 1 }, Vec::new())
            }
            Some(Work::Reduce { read }) => {
                let (name, description) = (part_name(attempt.task.number), self.workers[node].description.as_ref());
                let part = attempt_place(description.expect("the job is open").hold, &attempt.folder(), &name);
                assert!(self.leader.backend.write_file(self.now_ms, part.expect("the path is sound"), 1, 0));
                (TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() }, vec![name])
            }
        };
        self.succeeded.insert(attempt.task);
        let success = AttemptSuccess {
            attempt,
            output,
            counters: counters(0),
            skipped: JsonEncoded::new(Vec::new()),
            parts: files.len() as u32,
            files,
            columns: None,
            staged: Vec::new(),
        };
        self.end(node, attempt, AttemptOutcome::Succeeded(Box::new(success)));
    }

    fn take_time(&mut self, node: usize, usual_ms: Range<u64>, then: Event) {
        let delay_ms = self.rng.u64(usual_ms) * self.workers[node].slowness;
        self.after(delay_ms, then);
    }

    fn end(&mut self, node: usize, attempt: AttemptId, outcome: AttemptOutcome) {
        self.notify(node, WorkerUpdate::Ended { attempt, outcome, log: JsonEncoded::new(Default::default()) });
    }

    fn notify(&mut self, node: usize, update: WorkerUpdate) {
        self.leader.take("notice", CoordinatorInput::WorkerUpdate { link: LinkId(node as u64), update });
    }
}
