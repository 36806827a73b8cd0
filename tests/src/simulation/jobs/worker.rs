//! A simulated worker: what it keeps for each job, and how it carries out commands.

use std::collections::BTreeMap;
use std::sync::Arc;

use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptPhase, JobDescription, WorkerCommand, WorkerRegistration, WorkerUpdate,
};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_state::AttemptSuccess;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_worker::map_outputs::catalogue::Catalogue;

use super::attempt::Attempt;
use super::outputs::{Disk, have_same_folders};
use super::{Checked, Event, World};

#[derive(Default)]
pub(super) struct Worker {
    pub slots: u32,
    pub is_up: bool,
    pub link: Option<usize>,
    pub jobs: BTreeMap<JobId, OpenJob>,
    pub attempts: BTreeMap<AttemptId, Attempt>,
    pub disk: Disk,
    pub cut_off_until_ms: u64,
    /// Until this time the worker reaches the masters, but no other worker.
    pub isolated_until_ms: u64,
    pub slow_until_ms: u64,
    pub full_until_ms: u64,
}

pub(super) struct OpenJob {
    pub description: Arc<JobDescription>,
    pub finished: Vec<AttemptSuccess>,
    pub locations: Vec<MapOutputLocation>,
    pub catalogue: Catalogue<u64>,
    /// Tells this catalogue from earlier ones.
    pub listing: u64,
}

impl Worker {
    pub fn with_slots(slots: u32) -> Self {
        Self { slots, ..Self::default() }
    }

    pub fn reaches_masters(&self, now_ms: u64) -> bool {
        self.is_up && now_ms >= self.cut_off_until_ms
    }

    pub fn reaches_peers(&self, now_ms: u64) -> bool {
        self.reaches_masters(now_ms) && now_ms >= self.isolated_until_ms
    }
}

impl World {
    pub(super) fn restart(&mut self, node: usize) {
        self.workers[node].is_up = true;
        self.after(0, Event::Dial { node, after: None });
    }

    pub(super) fn registration(&self, node: usize) -> WorkerRegistration {
        let worker = &self.workers[node];
        let running = worker.attempts.iter();
        WorkerRegistration {
            slots: worker.slots,
            memory_bytes: 1 << 30,
            running: running.map(|(&id, attempt)| (id, attempt.phase)).collect(),
            ..WorkerRegistration::default()
        }
    }

    pub(super) fn handle_command(&mut self, link: usize, command: WorkerCommand) -> Checked {
        let node = self.links[link].node;
        if self.workers[node].link != Some(link) {
            return Ok(());
        }
        match command {
            WorkerCommand::KeepOnly(running) => self.close(node, |job| !running.contains(&job)),
            WorkerCommand::Close(ended) => self.close(node, |job| job == ended),
            WorkerCommand::Open(description) => self.open(node, description),
            WorkerCommand::Start { attempt, task_input, .. } => return self.start(node, attempt, task_input),
            WorkerCommand::GrantSlot(attempt) => return self.grant_slot(node, attempt),
            WorkerCommand::Kill(attempt) => {
                if self.workers[node].attempts.contains_key(&attempt) {
                    self.end(node, attempt, AttemptOutcome::Killed);
                }
            }
            WorkerCommand::OutputLocations { job, locations } => {
                let open = self.workers[node].jobs.get_mut(&job).ok_or("places came for a job that is not open")?;
                let locations = Vec::from_iter(locations.iter());
                open.locations.extend_from_slice(&locations);
                self.reducers_of(node, job).into_iter().for_each(|id| self.learn(node, id, &locations));
            }
        }
        Ok(())
    }

    fn reducers_of(&self, node: usize, job: JobId) -> Vec<AttemptId> {
        let attempts = self.workers[node].attempts.iter();
        attempts
            .filter(|(id, attempt)| id.job == job && attempt.phase == AttemptPhase::Shuffling)
            .map(|(&id, _)| id)
            .collect()
    }

    fn open(&mut self, node: usize, description: Arc<JobDescription>) {
        let (job, serial) = (description.job, description.serial);
        let Worker { jobs, disk, attempts, .. } = &mut self.workers[node];
        let (mut finished, mut known) = (Vec::new(), None);
        if let Some(open) = jobs.remove(&job) {
            known = have_same_folders(&open.description, &description).then_some((open.catalogue, open.listing));
            finished = open.finished;
        }
        let (catalogue, listing) = known.unwrap_or_else(|| {
            let (catalogue, found) = disk.list(&description);
            finished.extend(found);
            (catalogue, self.summary.events)
        });
        jobs.insert(
            job,
            OpenJob { description, finished: finished.clone(), locations: Vec::new(), catalogue, listing },
        );
        attempts
            .iter_mut()
            .filter(|(id, _)| id.job == job)
            .for_each(|(_, attempt)| attempt.pending_fetches.forget_locations());
        self.notify(
            node,
            WorkerUpdate::FinishedAttempts {
                job,
                description_serial: serial,
                successes: finished.into_iter().rev().collect(),
            },
        );
    }

    fn close(&mut self, node: usize, has_ended: impl Fn(JobId) -> bool) {
        let to_kill: Vec<_> = self.workers[node].attempts.keys().copied().filter(|id| has_ended(id.job)).collect();
        to_kill.into_iter().for_each(|attempt| self.end(node, attempt, AttemptOutcome::Killed));
        self.workers[node].jobs.retain(|&job, _| !has_ended(job));
        self.workers[node].disk.remove_folders(has_ended);
    }
}
