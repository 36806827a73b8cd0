//! A simulated attempt: it fetches its input, takes some time, and produces output that records what it read.

use std::collections::BTreeMap;
use std::time::Instant;

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, AttemptPhase, TaskInput, WorkerUpdate};
use chunkmill_mapreduce_protocol::output_locations::MapOutputLocation;
use chunkmill_mapreduce_protocol::output_names::part_name;
use chunkmill_mapreduce_state::hold::attempt_place;
use chunkmill_mapreduce_state::ids::{AttemptId, MapOutputId, MapOutputsDigest, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_mapreduce_worker::shuffle::pending_fetches::{FetchBatch, FetchedSegment, PendingFetches};
use chunkmill_task::protocol::Counters;

use super::backend::CHUNK_BYTES;
use super::outputs::Output;
use super::{Checked, Event, World, address_of};

pub(super) const COUNTER_GROUP: &str = "simulation";

pub(super) struct Attempt {
    pub phase: AttemptPhase,
    pub pending_fetches: PendingFetches,
    /// When it will next look for something to fetch.
    alarm: Option<Instant>,
    task_input: TaskInput,
    /// The outputs whose segments it has copied. A segment's place in its file is an index here.
    copies: Vec<Output>,
}

/// An attempt's counters. Every map and reduce adds 1 to `tasks`, and a map adds its version to `versions`.
pub(super) fn counters(version: u64) -> Counters {
    let values = [("tasks".to_owned(), 1), ("versions".to_owned(), version as i64)];
    BTreeMap::from([(COUNTER_GROUP.to_owned(), values.into())])
}

impl World {
    pub(super) fn start(&mut self, node: usize, id: AttemptId, task_input: TaskInput) -> Checked {
        let open = self.workers[node].jobs.get(&id.job).ok_or("an attempt came for a job that is not open")?;
        let (is_reduce, locations) = (matches!(task_input, TaskInput::Reduce), open.locations.clone());
        let pending_fetches = PendingFetches::new(if is_reduce { open.description.maps } else { 0 }, id.task.number);
        let phase = if is_reduce { AttemptPhase::Shuffling } else { AttemptPhase::Ready };
        self.workers[node]
            .attempts
            .insert(id, Attempt { phase, pending_fetches, alarm: None, task_input, copies: Vec::new() });
        if is_reduce {
            self.learn(node, id, &locations);
            return Ok(());
        }
        self.grant_slot(node, id)
    }

    pub(super) fn grant_slot(&mut self, node: usize, id: AttemptId) -> Checked {
        let Some(attempt) = self.workers[node].attempts.get_mut(&id) else { return Ok(()) };
        if std::mem::replace(&mut attempt.phase, AttemptPhase::Running) != AttemptPhase::Ready {
            return Err(format!("{} was given a slot when it was not ready for one", id.task));
        }
        let slowness = if self.now_ms < self.workers[node].slow_until_ms { 10 } else { 1 };
        let typical_ms = self.oracle.user_job(id.job).task_ms;
        let task_ms = self.rng.u64(typical_ms..typical_ms * 3 / 2) * slowness;
        self.after(task_ms, Event::TaskEnds { node, attempt: id });
        Ok(())
    }

    pub(super) fn learn(&mut self, node: usize, id: AttemptId, locations: &[MapOutputLocation]) {
        let own_address = Some(address_of(node).address);
        let learn = |attempt: &mut Attempt| {
            locations.iter().for_each(|&location| attempt.pending_fetches.learn(location, own_address))
        };
        self.workers[node].attempts.entry(id).and_modify(learn);
        self.fetch(node, id);
    }

    pub(super) fn fetch(&mut self, node: usize, id: AttemptId) {
        let now = self.now();
        let attempt = self.workers[node].attempts.get_mut(&id);
        let Some(attempt) = attempt.filter(|attempt| attempt.phase == AttemptPhase::Shuffling) else { return };
        if attempt.pending_fetches.is_complete() {
            attempt.phase = AttemptPhase::Ready;
            return self.notify(node, WorkerUpdate::Shuffled { attempt: id, bytes: 1 });
        }
        let batches: Vec<_> = std::iter::from_fn(|| attempt.pending_fetches.next_batch(now)).collect();
        if let Some(time) =
            attempt.pending_fetches.next_retry(now).filter(|&time| attempt.alarm.replace(time) != Some(time))
        {
            self.after((time - now).as_millis() as u64, Event::Fetch { node, attempt: id });
        }
        for batch in batches {
            let delay_ms = self.delay_ms();
            self.after(delay_ms, Event::Fetched { node, attempt: id, batch });
        }
    }

    pub(super) fn fetched(&mut self, node: usize, id: AttemptId, batch: FetchBatch) {
        if self.workers[node].attempts.get(&id).is_none_or(|attempt| attempt.phase != AttemptPhase::Shuffling) {
            return;
        }
        let remote = batch.holder.1.map(|address| usize::from(address.port()));
        let reached = remote.is_none_or(|holder| {
            let connected = [node, holder].iter().all(|&end| self.workers[end].reaches_peers(self.now_ms));
            connected && self.workers[holder].jobs.contains_key(&id.job) && !self.draw_fault()
        });
        let served = if reached { batch.maps.len() } else { 0 };
        let names = Vec::from_iter(batch.maps[..served].iter().map(|&(_, name)| name));
        self.note_fetch(remote.unwrap_or(node), id.job, &names, reached && batch.maps_have_ended);
        let got: Vec<_> = names.into_iter().map(|name| self.segment(node, id, remote, name)).collect();
        let now = self.now();
        let pending_fetches = &mut self.workers[node].attempts.get_mut(&id).expect("it still fetches").pending_fetches;
        if pending_fetches.finish(now, &batch, &got, reached) {
            self.count("fetch failure");
            self.notify(node, WorkerUpdate::FetchFailure { attempt: id, holder: batch.holder.0 });
        }
        self.fetch(node, id);
    }

    /// A copy is checked as it is made. A segment on the reducer's own worker may be read in place, and is checked then.
    fn segment(
        &mut self,
        node: usize,
        id: AttemptId,
        remote: Option<usize>,
        name: MapOutputId,
    ) -> Option<FetchedSegment> {
        let holder = remote.unwrap_or(node);
        let is_copied = remote.is_some() || self.rng.u8(..4) == 0;
        let Some(output) =
            self.output(holder, id.job, name).filter(|output| !(is_copied && output.is_corrupt)).cloned()
        else {
            self.lose_output(holder, id.job, name);
            return None;
        };
        let copies = &mut self.workers[node].attempts.get_mut(&id)?.copies;
        copies.push(output);
        Some(FetchedSegment { name, bytes: 1, copy_at: is_copied.then_some(copies.len() as u64 - 1) })
    }

    pub(super) fn end_task(&mut self, node: usize, id: AttemptId) {
        let Some(attempt) = self.workers[node].attempts.get(&id) else { return };
        let task_input = attempt.task_input.clone();
        let outcome = match self.work(node, id, task_input) {
            Ok(Some(success)) => AttemptOutcome::Succeeded(Box::new(success)),
            Ok(None) => return self.within(500, Event::TaskEnds { node, attempt: id }),
            Err(cause) => {
                self.oracle.task_failed(id, cause);
                AttemptOutcome::Failed(Failure::new(cause, "as simulated"))
            }
        };
        if id.task.kind == TaskKind::Reduce && matches!(outcome, AttemptOutcome::Succeeded(_)) {
            self.corrupt_after_a_reduce(id.job);
        }
        self.end(node, id, outcome);
    }

    /// `None` means that it has to wait for a leader.
    fn work(
        &mut self,
        node: usize,
        id: AttemptId,
        task_input: TaskInput,
    ) -> Result<Option<AttemptSuccess>, FailureCause> {
        let (user_job, description) =
            (self.oracle.user_job(id.job), self.workers[node].jobs[&id.job].description.clone());
        let stores_part =
            id.task.kind == TaskKind::Reduce || (id.task.kind == TaskKind::Map && description.reducers == 0);
        if stores_part && !(self.masters.has_leader && self.workers[node].reaches_masters(self.now_ms)) {
            return Ok(None);
        } else if self.now_ms < self.workers[node].full_until_ms {
            return Err(FailureCause::Space);
        } else if user_job.poisoned == Some(id.task) || self.draw_fault() {
            return Err(FailureCause::Task);
        }
        let version = if user_job.is_deterministic { 1 } else { self.rng.u64(1..4) };
        let (output, read) = match task_input {
            TaskInput::Scan { input, .. } => {
                let cuts = (0..input.piece.file_bytes).step_by(CHUNK_BYTES as usize).skip(1);
                (TaskOutput::SplitPoints(cuts.collect()), Vec::new())
            }
            TaskInput::Sample { .. } => (TaskOutput::Boundaries(vec![vec![version as u8]]), Vec::new()),
            TaskInput::Map { .. } if stores_part => (TaskOutput::PartFile, vec![version]),
            TaskInput::Map { split_key, .. } => {
                let digest = version;
                (TaskOutput::MapOutput { name: MapOutputId { split_key, digest }, bytes: 1 }, Vec::new())
            }
            TaskInput::Reduce => self.reduce(node, id)?,
        };
        let files: Vec<_> = stores_part.then(|| part_name(id.task.number)).into_iter().collect();
        let mut staged = Vec::new();
        if let Some(name) = files.first() {
            let place = attempt_place(description.hold, &id.folder(), name).expect("the path is sound");
            let stamp = self.oracle.part_written(id.task, read);
            if user_job.writes_bucket {
                let path = format!("{}/{name}", description.spec.options.output);
                staged.push(self.masters.backend.bucket().lock().stage(id.job, path, stamp).ok_or(FailureCause::Node)?);
            } else if !self.write_file(place, 1, stamp) {
                return Err(FailureCause::Node);
            }
        }
        let counters = counters(if id.task.kind == TaskKind::Map { version } else { 0 });
        let success = AttemptSuccess {
            attempt: id,
            output,
            counters,
            skipped: JsonEncoded::new(Vec::new()),
            parts: files.len() as u32,
            files,
            columns: None,
            staged,
        };
        if let TaskOutput::MapOutput { name, .. } = success.output {
            let input_stamp = user_job.input_stamp;
            self.add_output(node, Output { success: success.clone(), name, version, input_stamp, is_corrupt: false });
        }
        Ok(Some(success))
    }

    /// Also returns the version of each map that it read.
    fn reduce(&mut self, node: usize, id: AttemptId) -> Result<(TaskOutput, Vec<u64>), FailureCause> {
        let (mut read, mut versions) = (MapOutputsDigest::default(), Vec::new());
        let held = Vec::from_iter(self.workers[node].attempts[&id].pending_fetches.held.iter().flatten().copied());
        for (held, map) in held.into_iter().zip(0..) {
            let copy = held.copy_at.map(|index| &self.workers[node].attempts[&id].copies[index as usize]);
            let Some(output) =
                copy.or_else(|| self.output(node, id.job, held.name)).filter(|it| !it.is_corrupt).cloned()
            else {
                self.lose_output(node, id.job, held.name);
                return Err(FailureCause::Shuffle);
            };
            self.oracle.segment_read(id, held.name, &output);
            if output.success.attempt.job != id.job {
                self.count("output of an earlier job read");
            }
            read.add(map, held.name.digest);
            versions.push(output.version);
        }
        Ok((TaskOutput::Reduced { read, bytes: 1, heavy_keys: Vec::new() }, versions))
    }

    pub(super) fn end(&mut self, node: usize, attempt: AttemptId, outcome: AttemptOutcome) {
        self.workers[node].attempts.remove(&attempt);
        if let AttemptOutcome::Succeeded(success) = &outcome {
            self.workers[node]
                .jobs
                .entry(attempt.job)
                .and_modify(|open| open.finished.push(AttemptSuccess::clone(success)));
        }
        self.notify(node, WorkerUpdate::Ended { attempt, outcome, log: JsonEncoded::new(Default::default()) });
    }
}
