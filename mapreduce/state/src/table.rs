//! The job table: it admits planned jobs, records their tasks and committed attempts, and publishes their output.

use alloc::borrow::ToOwned;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_dfs_state::HoldId;
use chunkmill_state::{Context, Digest, DigestHasher, Digested, DigestedMap};
use serde::{Deserialize, Serialize};

use crate::hold::is_output_name;
use crate::ids::{JobId, TaskId, TaskKind};
use crate::incremental;
use crate::output_committer::publish_staged;
use crate::{
    AttemptCommit, EarlierRun, EarlierRuns, Inputs, JobAnswer, JobCommand, JobOutcome, JobPhase, JobPlan, JobRecord,
    JobRefusal, JobRun, JobSummary, Lineages, OutputCommitter, OutputState, Publication, Split, TaskList, TaskOutput,
    TaskResults, is_within,
};

/// A member may start a job while they have fewer running than there are places free. So one member alone gets half of
/// the places, and a flood always leaves as many as it takes.
const MAX_RUNNING_JOBS: usize = 2000;
/// The most that a job's distinct reports of columns may add up to.
const MAX_COLUMN_REPORT_BYTES: u64 = 128 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct JobTable {
    pub(crate) jobs: DigestedMap<JobId, Arc<JobRecord>>,
    pub(crate) running: BTreeSet<JobId>,
    /// The ended jobs whose inputs are still known.
    pub(crate) replayable: BTreeSet<JobId>,
    /// The ended jobs that need a cleanup outside the cluster.
    pub(crate) unclean: BTreeSet<JobId>,
    pub(crate) last_number: u64,
    pub lineages: Digested<Lineages>,
    pub earlier_runs: EarlierRuns,
}

/// A job that is ready to be admitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PlannedJob {
    pub plan: JobPlan,
    pub release: String,
    /// The keys that separate range partitions. Absent if a sample must be taken.
    pub boundaries: Option<Vec<Vec<u8>>>,
    /// How many input files, shipped files and roots it has. All must have been pinned.
    pub inputs: usize,
    /// What was at the output's path.
    pub seen: OutputState,
}

impl Digest for JobTable {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.jobs.feed(hasher.add(&self.last_number));
        self.lineages.feed(hasher);
        self.earlier_runs.feed(hasher);
    }
}

impl JobTable {
    pub fn get(&self, id: JobId) -> Option<&JobRecord> {
        self.jobs.get(&id).map(Arc::as_ref)
    }

    /// Finds a job by its id, or by its number alone.
    pub fn find(&self, name: &str) -> Option<&JobRecord> {
        let number = name.parse().ok().or_else(|| name.split('-').nth(1)?.parse().ok())?;
        let same_number = self.jobs.iter_from(&JobId { number, era: 0 }).take_while(|(id, _)| id.number == number);
        same_number.filter(|(id, _)| id.matches_name(name)).last().map(|(_, record)| &**record)
    }

    /// All jobs, oldest first.
    pub fn all(&self) -> impl Iterator<Item = &JobRecord> {
        self.jobs.iter().map(|(_, record)| &**record)
    }

    pub fn running(&self) -> impl Iterator<Item = &JobRecord> {
        self.running.iter().filter_map(|id| self.get(*id))
    }

    /// The ended jobs whose attempts may have left something outside the cluster.
    pub fn unclean(&self) -> impl Iterator<Item = &JobRecord> {
        self.unclean.iter().filter_map(|id| self.get(*id))
    }

    pub fn next_id(&self, context: Context) -> JobId {
        JobId { number: self.last_number + 1, era: context.era as u32 }
    }

    /// Refuses a job whose output overlaps that of a running job, or one job too many of its owner's.
    pub fn check_can_start(&self, owner: &str, output: &str) -> Result<(), JobRefusal> {
        self.check_claims(output)?;
        let (own, all) = (self.running().filter(|job| job.plan.owner == owner).count(), self.running.len());
        if own + all < MAX_RUNNING_JOBS { Ok(()) } else { Err(JobRefusal::TooManyJobs { own, all }) }
    }

    pub(crate) fn check_claims(&self, output: &str) -> Result<(), JobRefusal> {
        let overlaps = |other: &str| is_within(output, other) || is_within(other, output);
        if let Some(JobRecord { id, plan, .. }) =
            self.running().chain(self.unclean()).find(|record| overlaps(&record.plan.output))
        {
            return Err(JobRefusal::Claimed {
                output: output.to_owned(),
                other_job: *id,
                claimed: plan.output.clone(),
            });
        }
        Ok(())
    }

    /// Adds a job that has passed [`Self::check_can_start`], and whose workspace has been made.
    pub fn admit(&mut self, context: Context, id: JobId, job: PlannedJob, hold: Option<HoldId>, inputs: Inputs) {
        let PlannedJob { plan, release, boundaries, .. } = job;
        let record = JobRecord {
            id,
            submitted_ms: context.time_ms,
            submitted_uptime_ms: context.uptime_ms,
            plan: Arc::new(plan),
            hold,
            inputs,
            run: JobRun { release, samples: boundaries.is_none(), ..JobRun::default() },
            boundaries,
            results: TaskResults::default(),
            summary: None,
        };
        self.last_number = id.number;
        self.running.insert(id);
        self.jobs.insert(id, Arc::new(record));
    }

    pub fn apply(&mut self, tree: &mut impl OutputCommitter, context: Context, command: JobCommand) -> JobAnswer {
        let job = command.job();
        let answer = self.apply_keeping_all(tree, context, command);
        self.forget_excess_jobs(tree, Some(job));
        answer
    }

    /// As [`Self::apply`], but forgets no finished job.
    pub(crate) fn apply_keeping_all(
        &mut self,
        tree: &mut impl OutputCommitter,
        context: Context,
        command: JobCommand,
    ) -> JobAnswer {
        use JobCommand::{CleanedUp, EndPublishing, ExtendManifest, Publish};
        let job = command.job();
        if let CleanedUp { warning, .. } = command {
            if self.unclean.remove(&job) {
                self.edit(job, |record| note_cleanup(record, warning));
            }
            return JobAnswer::Done;
        }
        let is_too_late = self.get(job).is_some_and(JobRecord::is_finishing)
            && !matches!(command, EndPublishing { .. } | ExtendManifest { .. });
        if !self.running.contains(&job) || is_too_late {
            return JobAnswer::Done;
        }
        let publishes = matches!(command, Publish { .. } | EndPublishing { .. });
        match self.edit(job, |record| advance(tree, record, command)) {
            // In a version 1 log a job succeeds by `End`, not `Publish`, and keeps nothing for a replay.
            Ok(Some(JobOutcome::Succeeded)) if publishes => {
                self.close(tree, context, job, JobOutcome::Succeeded, true);
                self.forget_earlier_successes(tree, job);
            }
            Ok(Some(outcome)) => self.end(tree, context, job, outcome),
            Ok(None) => {}
            Err(rejection) => return rejection,
        }
        JobAnswer::Done
    }

    pub(crate) fn edit<R>(&mut self, job: JobId, edit: impl FnOnce(&mut JobRecord) -> R) -> R {
        self.jobs.edit(&job, |record| edit(Arc::make_mut(record))).expect("the job is in the table")
    }

    /// The caller then calls [`Self::forget_excess_jobs`], once for all the jobs that it ends.
    pub(crate) fn end(&mut self, tree: &mut impl OutputCommitter, context: Context, job: JobId, outcome: JobOutcome) {
        let is_replayable = matches!(outcome, JobOutcome::Failed { .. });
        self.close(tree, context, job, outcome, is_replayable);
    }

    fn close(
        &mut self,
        tree: &mut impl OutputCommitter,
        context: Context,
        job: JobId,
        outcome: JobOutcome,
        is_replayable: bool,
    ) {
        if let Some(JobRecord { plan, boundaries: Some(boundaries), .. }) = self.jobs.get(&job).map(Arc::as_ref)
            && let Some(lineage) = &plan.lineage
        {
            self.lineages.change(|lineages| lineages.remember(lineage, plan.reducers, boundaries.clone()));
        }
        let earlier_run = self.edit(job, |record| {
            record.summary = Some(Arc::new(JobSummary {
                skew: matches!(outcome, JobOutcome::Succeeded).then(|| record.results.skew()).flatten(),
                outcome,
                duration_ms: context.uptime_ms.saturating_sub(record.submitted_uptime_ms),
                maps: record.maps().unwrap_or(0),
                totals: record.results.totals(),
                reuse: record.reuse(),
                needs_cleanup: record.writes_outside(),
            }));
            (record.results, record.run.staged) = Default::default();
            tree.close(record.hold, is_replayable.then_some(&record.inputs));
            take_manifest(record)
        });
        earlier_run.into_iter().for_each(|run| self.earlier_runs.remember(run));
        if is_replayable {
            self.replayable.insert(job);
        } else {
            self.edit(job, forget_inputs);
        }
        self.running.remove(&job);
        self.unclean.extend(self.get(job).is_some_and(JobRecord::is_finishing).then_some(job));
    }
}

/// Takes the manifest out of a job that has ended. It is worth keeping if the job was incremental and succeeded.
fn take_manifest(record: &mut JobRecord) -> Option<EarlierRun> {
    let (manifest, plan) = (core::mem::take(&mut record.run.manifest), &record.plan);
    let is_kept = manifest.header.is_some() && matches!(record.outcome(), Some(JobOutcome::Succeeded));
    let columns = Some(core::mem::take(&mut record.run.columns)).filter(|_| plan.reducers == 0).unwrap_or_default();
    let (owner, output) = (plan.owner.clone(), plan.output.clone());
    is_kept.then_some(EarlierRun { job: record.id, owner, output, manifest, columns })
}

/// Applies a command to a running job's record. Returns the job's outcome if the command ends it. An error is the
/// answer that rejects the command.
fn advance(
    tree: &mut impl OutputCommitter,
    record: &mut JobRecord,
    command: JobCommand,
) -> Result<Option<JobOutcome>, JobAnswer> {
    match command {
        JobCommand::Tasks { kind, first, splits, is_last, .. } => {
            list_tasks(record, kind, first, splits, is_last).map(|()| None)
        }
        JobCommand::CommitAttempt { commit, attempts, .. } => {
            record.results.attempts = attempts;
            commit_attempt(tree, record, *commit)?;
            Ok(check_limits(record).err().map(JobOutcome::failure))
        }
        JobCommand::Publish { attempts, publication, .. } => {
            record.results.attempts = attempts;
            let (Publication { commit_count, seen, mode, mark }, output) = (*publication, &record.plan.output);
            if commit_count != record.run.commit_count || !record.is_complete() || seen != tree.inspect_output(output) {
                return Err(JobAnswer::Rejected);
            }
            let published = tree
                .seal(record.hold, mark.clone())
                .and_then(|()| publish_staged(tree, record.hold, output, &mode, mark));
            Ok(Some(published.map_or_else(JobOutcome::failure, |()| JobOutcome::Succeeded)))
        }
        JobCommand::End { outcome, attempts, .. } => {
            record.results.attempts = attempts.unwrap_or(record.results.attempts);
            Ok(Some(outcome))
        }
        JobCommand::StartOver { release, .. } => {
            if release != record.run.release {
                tree.clear(record.hold);
                let (number, samples) = (record.run.number + 1, record.boundaries.is_none());
                (record.run, record.results) =
                    (JobRun { release, number, samples, ..JobRun::default() }, TaskResults::default());
            }
            Ok(None)
        }
        JobCommand::Reuse { .. } if record.maps().is_some() => Err(JobAnswer::Rejected),
        JobCommand::Reuse { batch, .. } => Ok(incremental::reuse(tree, record, *batch).err().map(JobOutcome::failure)),
        JobCommand::ExtendManifest { batch, .. } => {
            incremental::extend_manifest(&mut record.run.manifest, *batch);
            Ok(None)
        }
        JobCommand::RerunTasks { commit_count, tasks, spec, warning, .. } => {
            if commit_count != record.run.commit_count {
                return Err(JobAnswer::Rejected);
            }
            record.run.commit_count += 1;
            for dropped in Vec::from_iter(tasks.into_iter().filter_map(|task| record.results.remove(task))) {
                withdraw(tree, record, dropped.serial, &dropped.files);
            }
            if let Some(spec) = spec {
                let plan = Arc::make_mut(&mut record.plan);
                plan.spec = spec;
                plan.warnings.extend(warning);
            }
            Ok(None)
        }
        JobCommand::BeginPublishing { attempts, commit_count, mode, .. } => {
            if commit_count != record.run.commit_count || !record.is_complete() {
                return Err(JobAnswer::Rejected);
            }
            (record.results.attempts, record.run.staged.publishing) = (attempts, Some(mode));
            Ok(None)
        }
        JobCommand::EndPublishing { error, .. } => Ok(Some(error.map_or(JobOutcome::Succeeded, JobOutcome::failure))),
        JobCommand::CleanedUp { .. } => Ok(None),
    }
}

fn note_cleanup(record: &mut JobRecord, warning: Option<String>) {
    record.summary.iter_mut().for_each(|summary| Arc::make_mut(summary).needs_cleanup = false);
    warning.into_iter().for_each(|warning| Arc::make_mut(&mut record.plan).warnings.push(warning));
}

/// Takes an attempt's files out of the job's output.
fn withdraw(tree: &mut impl OutputCommitter, record: &mut JobRecord, serial: u64, names: &[String]) {
    if record.writes_outside() && !names.is_empty() {
        record.run.staged.note_withdrawn(serial);
    }
    for name in names {
        if record.writes_outside() { record.run.staged.remove(name) } else { tree.withdraw(record.hold, name) }
    }
}

fn list_tasks(
    record: &mut JobRecord,
    kind: TaskKind,
    first: u32,
    splits: Vec<Split>,
    is_last: bool,
) -> Result<(), JobAnswer> {
    let tasks = match (record.phase(), kind) {
        (JobPhase::Listing(TaskKind::Plan), TaskKind::Plan) => &mut record.run.plan_tasks,
        (JobPhase::Listing(_), TaskKind::Map) => &mut record.run.map_tasks,
        _ => return Err(JobAnswer::Rejected),
    };
    // A new leader restarts a task list that an earlier leader left unfinished.
    if first == 0 {
        *tasks = TaskList::default();
    } else if first as usize != tasks.splits.len() {
        return Err(JobAnswer::Rejected);
    }
    tasks.splits.extend(splits);
    tasks.is_complete = is_last;
    Ok(())
}

/// Moves the attempt's files into the collection, replacing those of any earlier attempt. If some are gone, the task is
/// left with no committed attempt.
fn commit_attempt(
    tree: &mut impl OutputCommitter,
    record: &mut JobRecord,
    mut commit: AttemptCommit,
) -> Result<(), JobAnswer> {
    if commit.task.kind == TaskKind::Plan && record.maps().is_some() {
        return Ok(());
    }
    record.run.commit_count += 1;
    if let Some(earlier) = record.results.remove(commit.task) {
        withdraw(tree, record, earlier.serial, &earlier.files);
    }
    let (folder, files) = (commit.success.attempt.folder(), &commit.success.files);
    let serial = commit.success.attempt.serial;
    let mut staged =
        if record.run.staged.is_withdrawn(serial) { &[] } else { &commit.success.staged[..] }.iter().cloned();
    let mut collect = |name: &String| match record.writes_outside() {
        true => staged.next().is_some_and(|file| record.run.staged.add(name, file)),
        false => tree.collect(record.hold, &folder, name).is_ok(),
    };
    if let Some(gone) = files.iter().position(|name| !is_output_name(name) || !collect(name)) {
        withdraw(tree, record, serial, &files[..gone]);
        return Err(explain_rejection(record, &files[gone]));
    }
    if let TaskOutput::Boundaries(boundaries) = &commit.success.output {
        record.boundaries = Some(boundaries.clone());
    }
    let reused = commit.success.attempt.job != record.id;
    record.run.columns.commit(commit.task, commit.success.columns.take());
    record.results.record(commit, reused);
    Ok(())
}

/// The answer for an attempt whose file `name` could not be collected.
fn explain_rejection(record: &JobRecord, name: &str) -> JobAnswer {
    let clashes = |other: &String| is_output_name(name) && (is_within(name, other) || is_within(other, name));
    let other = [TaskKind::Map, TaskKind::Reduce].into_iter().find_map(|kind| {
        let (number, _) = record.results.committed_attempts(kind).find(|(_, it)| it.files.iter().any(clashes))?;
        Some(TaskId { kind, number })
    });
    let mut reused = record.run.manifest.reused.iter().flat_map(|result| &result.files);
    if other.is_some() || reused.any(|(other, _)| clashes(other)) {
        JobAnswer::NameTaken { name: name.to_owned(), other }
    } else {
        JobAnswer::Rejected
    }
}

fn check_limits(record: &JobRecord) -> Result<(), String> {
    let (results, limits) = (&record.results, record.plan.limits);
    if results.skipped_records() > limits.bad_records {
        let most = limits.bad_records;
        return Err(format!(
            "more than {most} records are bad; see \"skipped\" in the report, or raise --skip-bad-records"
        ));
    }
    if results.skipped_files() > limits.bad_files {
        let most = limits.bad_files;
        return Err(format!(
            "more than {most} files are bad; see \"skipped\" in the report, or raise --skip-bad-files"
        ));
    }
    if results.counter_count() > limits.counters {
        let most = limits.counters;
        return Err(format!("the job has more than {most} counters, which is the limit; emit records instead"));
    }
    if record.run.columns.bytes() > MAX_COLUMN_REPORT_BYTES {
        return Err(format!(
            "the columns that the tasks have inferred take more than {} MiB, which is the limit; give --schema, or \
             use fewer tasks",
            MAX_COLUMN_REPORT_BYTES >> 20
        ));
    }
    Ok(())
}

pub(crate) fn forget_inputs(record: &mut JobRecord) {
    (record.inputs, record.boundaries, record.run) = Default::default();
}
