//! The test oracle: records what really happened, and checks the invariants against that.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_dfs::Hidden;
use chunkmill_dfs_state::{DfsCommand, Namespace, Uptime};
use chunkmill_mapreduce::{Attempts, JobReport, JobState};
use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::link::{AttemptPhase, WorkerCommand};
use chunkmill_mapreduce_protocol::output_names::part_name;
use chunkmill_mapreduce_protocol::report::JobReportExt;
use chunkmill_mapreduce_state::JobOutcome;
use chunkmill_mapreduce_state::hold::place;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, MapOutputId, TaskId, TaskKind};

use super::attempt::COUNTER_GROUP;
use super::outputs::Output;
use super::users::{UserJob, output_of};
use super::{Checked, World};

const MAX_ATTEMPTS: usize = 4;

#[derive(Default)]
pub(super) struct Oracle {
    pub user_jobs: Vec<UserJob>,
    pub log_changed: bool,
    /// Jobs that lost files without the leader's knowledge.
    pub tampered: BTreeSet<JobId>,
    started: BTreeSet<AttemptId>,
    failures: BTreeMap<(JobId, TaskId), usize>,
    /// By its stamp, the task that wrote each part file and the versions of the maps that went into it.
    parts: Vec<(TaskId, Vec<u64>)>,
    /// The jobs whose publishing to the bucket has begun.
    publishing: BTreeSet<JobId>,
    final_states: BTreeMap<JobId, JobState>,
    /// A reduce that was given other bytes than it asked for.
    misled: Option<AttemptId>,
}

fn require(holds: bool, broken: impl FnOnce() -> String) -> Checked {
    if holds { Ok(()) } else { Err(broken()) }
}

/// The names and the stamps of the files in an output of the DFS.
fn files_in(namespace: &Namespace, output: &str) -> Result<Vec<(String, u128)>, String> {
    let files = namespace.walk_files(&place(None, output)?, Hidden::Include, None, usize::MAX);
    let files = files.map_err(|refusal| refusal.to_string())?.items.into_iter();
    Ok(files
        .map(|it| (it.path.name().unwrap_or_default().to_owned(), u128::from_be_bytes(it.stamp.to_bytes())))
        .collect())
}

impl Oracle {
    pub fn user_job(&self, job: JobId) -> UserJob {
        *self.user_jobs.iter().find(|user_job| user_job.job == Some(job)).expect("somebody submitted it")
    }

    pub fn submitted(&mut self, user_job: usize, job: JobId) -> Checked {
        let first = *self.user_jobs[user_job].job.get_or_insert(job);
        let owners = self.user_jobs.iter().filter(|user_job| user_job.job == Some(job)).count();
        require(first == job && owners == 1, || format!("submissions and ids do not pair up at {job}"))
    }

    pub fn task_failed(&mut self, attempt: AttemptId, cause: FailureCause) {
        *self.failures.entry((attempt.job, attempt.task)).or_default() += usize::from(cause != FailureCause::Shuffle);
    }

    pub fn segment_read(&mut self, reduce: AttemptId, wanted: MapOutputId, found: &Output) {
        if found.name != wanted || found.input_stamp != self.user_job(reduce.job).input_stamp {
            self.misled = Some(reduce);
        }
    }

    /// Returns the stamp for the file.
    pub fn part_written(&mut self, task: TaskId, versions: Vec<u64>) -> u128 {
        self.parts.push((task, versions));
        self.parts.len() as u128 - 1
    }

    /// The output has one part for each task, all made from one version of each map, and the counters say the same.
    fn check_output(&self, files: &[(String, u128)], user_job: usize, report: &JobReport) -> Checked {
        let UserJob { maps, reducers, poisoned, .. } = self.user_jobs[user_job];
        require(poisoned.is_none(), || "it succeeded with a task that cannot".to_owned())?;
        let names: Vec<_> = files.iter().map(|(name, _)| name.clone()).collect();
        let parts = (0..if reducers == 0 { maps } else { reducers }).map(part_name);
        let expected: Vec<_> = std::iter::once("_SUCCESS".to_owned()).chain(parts).collect();
        require(names == expected, || format!("its output holds {names:?}"))?;

        let parts: Vec<_> = files[1..].iter().map(|(_, stamp)| &self.parts[*stamp as usize]).collect();
        require(parts.iter().zip(0..).all(|((task, _), number)| task.number == number), || "parts are swapped".into())?;
        let mut read = parts.iter().map(|(_, versions)| versions);
        let versions: Vec<u64> =
            if reducers == 0 { read.clone().flatten().copied().collect() } else { parts[0].1.clone() };
        require(reducers == 0 || read.all(|read| *read == versions), || format!("its reduces disagree: {parts:?}"))?;
        require(versions.len() == maps as usize, || format!("it read {} of {maps} maps", versions.len()))?;

        let counted = ["tasks", "versions"].map(|name| report.counter(COUNTER_GROUP, name) as u64);
        let truth = [u64::from(maps + reducers), versions.iter().sum()];
        require(counted == truth, || format!("its counters are {counted:?} and should be {truth:?}"))?;
        require((report.maps_done, report.reduces_done) == (maps, reducers), || "it miscounts its tasks".to_owned())
    }

    /// A job may fail only through its own fault, its time limit, or as many failures as one task is allowed.
    fn check_failure(&self, job: JobId, report: &JobReport) -> Checked {
        let (user_job, error) = (self.user_job(job), report.error.as_deref().unwrap_or_default());
        let task = report.failed_task.as_ref().and_then(|task| task.parse().ok());
        let is_justified = match task {
            None => user_job.timeout_ms.is_some_and(|limit_ms| (report.seconds * 1000.0).round() as u64 >= limit_ms),
            Some(task) => self.failures.get(&(job, task)).is_some_and(|&failures| failures >= MAX_ATTEMPTS),
        };
        require(is_justified, || format!("it failed without cause: {error}"))
    }
}

impl World {
    pub(super) fn check_command(&mut self, term: u64, command: &WorkerCommand) -> Checked {
        let &WorkerCommand::Start { attempt, .. } = command else { return Ok(()) };
        let AttemptId { job, task, .. } = attempt;
        require(self.oracle.started.insert(attempt), || format!("two attempts of {task} share an id"))?;
        // A leader keeps its own count, and does not learn of a failure whose message is lost.
        let failures = self.oracle.failures.get(&(job, task)).copied().unwrap_or(0);
        let is_bounded = failures < MAX_ATTEMPTS || !self.faults.is_fault_free;
        require(is_bounded, || format!("{task} was started again after {failures} failures"))?;

        let user_job = self.oracle.user_job(job);
        let is_final = if task.kind == TaskKind::Map {
            user_job.reducers == 0
        } else {
            task.kind == TaskKind::Plan || user_job.is_deterministic
        };
        let view = self.masters.backend.view();
        let is_logged =
            view.log.machine().jobs.get(job).is_some_and(|record| record.results.committed_attempt(task).is_some());
        let must_stand = is_final && is_logged && term == self.masters.term && !self.oracle.tampered.contains(&job);
        require(!must_stand, || format!("{task} of {job} was started again though its logged result stands"))
    }

    pub(super) fn check_invariants(&mut self) -> Checked {
        for (node, worker) in self.workers.iter().enumerate() {
            let running = worker.attempts.values().filter(|attempt| attempt.phase == AttemptPhase::Running).count();
            require(running <= worker.slots as usize, || format!("node-{node} runs more attempts than it has slots"))?;
        }
        if let Some(AttemptId { job, task, .. }) = self.oracle.misled {
            return Err(format!("{task} of {job} has read another map's output, or one made from other input"));
        }
        self.check_scheduler_agrees_with_log()?;
        if std::mem::take(&mut self.oracle.log_changed) {
            for user_job in 0..self.oracle.user_jobs.len() {
                let Some(job) = self.oracle.user_jobs[user_job].job else { continue };
                self.check_job(user_job, job).map_err(|broken| format!("{job}: {broken}"))?;
            }
        }
        Ok(())
    }

    /// If the scheduler takes a job for complete and the log does not, the job is reloaded from the log. Its output
    /// then comes out right all the same, so only this check shows that the scheduler was wrong.
    fn check_scheduler_agrees_with_log(&self) -> Checked {
        let begun = &self.masters.backend.view().begun;
        let repeated = begun.iter().enumerate().find(|(index, phase)| begun[..*index].contains(phase));
        repeated
            .map_or(Ok(()), |(_, (job, _))| Err(format!("the scheduler was wrong about {job}, and had to start over")))
    }

    fn check_job(&mut self, user_job: usize, job: JobId) -> Checked {
        let view = self.masters.backend.view();
        let cluster = view.log.machine();
        let record = cluster.jobs.get(job).ok_or("it is forgotten")?;
        let final_report = (record.summary.is_some() && !record.is_finishing()).then(|| JobReport::of(record, 0));
        let (state, wanted) =
            (final_report.as_ref().map_or(JobState::Running, |report| report.state), self.oracle.user_jobs[user_job]);
        let output = output_of(wanted);
        let files = match wanted.writes_bucket {
            true => Some(view.bucket.lock().files_in(&output)).filter(|files| !files.is_empty()),
            false => files_in(cluster.dfs.namespace(), &output).ok(),
        };
        let (has_output, is_publishing) = (files.is_some(), record.run.staged.publishing.is_some());
        let is_published = matches!(record.outcome(), Some(JobOutcome::Succeeded));
        // A bucket is not replaced in one step, so it may be empty while a stage's second job publishes.
        let is_in_flux = is_publishing || wanted.writes_bucket && wanted.is_repeated;
        require(is_in_flux || has_output == (is_published || wanted.is_repeated), || {
            format!("{state}, but has output: {has_output}")
        })?;
        let files = files.unwrap_or_default();
        if is_publishing {
            self.oracle.publishing.insert(job);
            let is_whole = files.len() > if wanted.reducers == 0 { wanted.maps } else { wanted.reducers } as usize;
            let is_marked = files.first().is_some_and(|(name, _)| name == "_SUCCESS");
            require(is_whole || !is_marked || wanted.is_repeated, || "its _SUCCESS has come before a part".to_owned())?;
        }
        let is_cut_short = self.oracle.publishing.contains(&job) && record.summary.is_some() && !is_published;
        require(!is_cut_short, || format!("it began to publish, and ended as {:?}", record.outcome()))?;
        if let Some(&earlier) = self.oracle.final_states.get(&job) {
            return require(state == earlier, || format!("it went from {earlier} to {state}"));
        }
        let Some(report) = &final_report else { return Ok(()) };
        self.oracle.final_states.insert(job, state);
        let Attempts { lost, backup, failed, .. } = report.attempts;
        let outcome = match state {
            JobState::Succeeded => self.oracle.check_output(&files, user_job, report).map(|()| "job succeeded"),
            JobState::Failed => self.oracle.check_failure(job, report).map(|()| "job failed"),
            _ => {
                require(self.oracle.user_jobs[user_job].is_killed, || "nobody killed it".into()).map(|()| "job killed")
            }
        };
        self.summary.count(outcome?);
        if wanted.writes_bucket {
            let is_clean = view.bucket.lock().uploads.values().all(|(path, _)| !path.starts_with(&output));
            require(is_clean, || "it has ended, and has left an upload open".to_owned())?;
            self.summary.count(if is_published { "output in a bucket" } else { "bucket cleaned after a failure" });
        }
        let extras = [(lost, "job with losses"), (backup, "job with backups"), (failed, "job with retries")];
        extras.into_iter().filter(|&(count, _)| count > 0).for_each(|(_, what)| self.summary.count(what));
        let is_wasteful = self.faults.is_fault_free && state == JobState::Succeeded && lost + backup + failed > 0;
        require(!is_wasteful, || format!("nothing went wrong, yet it took {:?}", report.attempts))
    }

    /// Checks that every job has ended, and that every reachable worker has dropped it.
    pub(super) fn check_settled(&self) -> Checked {
        let has_ended =
            |user_job: &UserJob| user_job.job.is_some_and(|job| self.oracle.final_states.contains_key(&job));
        let open = self.oracle.user_jobs.iter().find(|user_job| !has_ended(user_job));
        open.map_or(Ok(()), |&user_job| Err(format!("the job for {} has not ended", output_of(user_job))))?;
        let mut reachable = self.workers.iter().filter(|worker| worker.reaches_masters(self.now_ms));
        let are_bare = reachable.all(|w| w.attempts.is_empty() && w.jobs.is_empty() && !w.disk.has_files_of_jobs());
        require(are_bare, || "a worker keeps something of a job that has ended".to_owned())
    }

    /// Checks that the namespace holds nothing for any job, once the holds of failed jobs have expired.
    pub(super) fn check_nothing_is_left(&mut self) -> Checked {
        let backend = self.masters.backend.clone();
        self.now_ms += backend.view().log.machine().dfs.settings().trash_for.as_millis() as u64;
        while backend.view().log.machine().dfs.namespace().needs_sweep(Uptime(self.now_ms)) {
            self.apply_to_files(DfsCommand::Sweep).map_err(|refusal| refusal.to_string())?;
        }
        let scratch = backend.view().log.machine().dfs.namespace().space().scratch;
        require(scratch.files == 0, || format!("ended jobs still hold {scratch:?}"))?;
        let known: usize = backend.view().log.machine().jobs.all().map(|record| record.inputs.count()).sum();
        require(known == 0, || "the table still knows the input of ended jobs".to_owned())?;
        require(backend.followers_agree(), || "a replay from a snapshot has come to another state".to_owned())
    }
}
