//! Simulated users: they submit jobs of every shape, ask again when they hear nothing, watch them, and kill some.

use std::time::Duration;

use chunkmill_common::rpc::RequestId;
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_protocol::link::AttemptProgress;
use chunkmill_mapreduce_protocol::spec::{JobSpec, PipelineStage, SubmitOptions};
use chunkmill_mapreduce_state::hold::place;
use chunkmill_mapreduce_state::ids::{JobId, TaskId};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{ClusterCommand, JobAnswer, JobCommand, JobOutcome};
use chunkmill_task::protocol::{Description, Splitting};
use tokio::sync::oneshot;

use super::attempt::{COUNTER_GROUP, counters};
use super::backend::CHUNK_BYTES;
use super::{Checked, Event, FAULT_PERIOD_MS, World};

const RETRY_MS: u64 = 300;

/// A job that a user wants run.
#[derive(Clone, Copy)]
pub(super) struct UserJob {
    pub job: Option<JobId>,
    /// Names its input and its output.
    pub number: usize,
    pub is_stage: bool,
    pub is_repeated: bool,
    pub writes_bucket: bool,
    /// Stands for the content of its input.
    pub input_stamp: u128,
    pub maps: u32,
    pub reducers: u32,
    pub task_ms: u64,
    /// Whether its maps give the same output each time.
    pub is_deterministic: bool,
    /// A task that fails wherever it runs.
    pub poisoned: Option<TaskId>,
    pub timeout_ms: Option<u64>,
    pub is_killed: bool,
}

pub(super) fn input_of(user_job: UserJob) -> String {
    format!("/in-{}", user_job.number)
}

pub(super) fn output_of(user_job: UserJob) -> String {
    format!("{}/out-{}", if user_job.writes_bucket { "s3://bucket" } else { "" }, user_job.number)
}

impl World {
    pub(super) fn draw_user_jobs(&mut self) {
        for user_job in 0..self.rng.usize(1..=3) {
            let rng = &mut self.rng;
            let (maps, reducers) = (rng.u32(1..=10), rng.u32(..=4));
            let victim = if reducers > 0 && rng.bool() { TaskId::reduce(reducers - 1) } else { TaskId::map(maps / 2) };
            self.oracle.user_jobs.push(UserJob {
                job: None,
                number: user_job,
                is_stage: rng.bool(),
                is_repeated: false,
                writes_bucket: rng.u8(..3) == 0,
                input_stamp: 0,
                maps,
                reducers,
                task_ms: rng.choice([50, 400, 1200]).unwrap_or_default(),
                is_deterministic: rng.bool(),
                poisoned: (rng.u8(..16) == 0).then_some(victim),
                timeout_ms: (rng.u8(..16) == 0).then(|| rng.u64(..FAULT_PERIOD_MS)),
                is_killed: false,
            });
            assert!(self.write_file(
                place(None, &input_of(self.oracle.user_jobs[user_job])).expect("the path is sound"),
                maps,
                0
            ));
            self.within(FAULT_PERIOD_MS / 2, Event::Submit { user_job });
            if self.rng.u8(..16) == 0 {
                self.within(FAULT_PERIOD_MS, Event::Kill { user_job });
            }
        }
    }

    pub(super) fn new_request_id(&mut self) -> RequestId {
        RequestId::new(self.rng.u64(2..), 0)
    }

    pub(super) fn spec(&mut self, user_job: usize) -> JobSpec {
        let user_job @ UserJob { reducers, timeout_ms, is_stage, number, .. } = self.oracle.user_jobs[user_job];
        let description = Description {
            name: "simulated".to_owned(),
            default_reducers: Some(reducers),
            ranged: self.rng.u8(..4) == 0,
            splitting: if self.rng.u8(..4) == 0 { Splitting::ByScan } else { Splitting::Anywhere },
            gather: true,
            positional: false,
        };
        let options = SubmitOptions {
            inputs: vec![input_of(user_job)],
            stage: is_stage.then(|| PipelineStage { pipeline: "daily".into(), name: number.to_string(), force: false }),
            output: output_of(user_job),
            split_bytes: Some(CHUNK_BYTES.into()),
            timeout: timeout_ms.map(Duration::from_millis),
            no_backup_tasks: self.rng.u8(..4) == 0,
            incremental: number % 2 == 0,
            priority: Some(number as i32 / 2),
            ..SubmitOptions::default()
        };
        JobSpec { description, shipped_files: Vec::new(), options }
    }

    pub(super) fn submit(&mut self, user_job: usize) -> Checked {
        if !self.masters.has_leader || self.draw_fault() {
            self.after(RETRY_MS, Event::Submit { user_job });
        }
        if !self.masters.has_leader {
            return Ok(());
        }
        let (spec, is_cut_short) = (self.spec(user_job), self.draw_fault());
        self.masters.backend.set_clock(self.now_ms);
        self.oracle.log_changed = true;
        match self.masters.backend.submit(
            RequestId::new(1, user_job as u64),
            &spec,
            if is_cut_short { 1 } else { usize::MAX },
        ) {
            Some(JobAnswer::Submitted(job)) => self.oracle.submitted(user_job, job)?,
            None => {
                self.count("leader fell amid a submission");
                self.depose(false);
                self.after(RETRY_MS, Event::Submit { user_job });
                return Ok(());
            }
            other => return Err(format!("a sound submission was answered with {other:?}")),
        }
        self.coordinate(self.masters.term, |coordinator| coordinator.follow_table(false))
    }

    pub(super) fn kill_job(&mut self, user_job: usize) -> Checked {
        let Some(job) = self.oracle.user_jobs[user_job].job.filter(|_| self.masters.has_leader) else { return Ok(()) };
        self.oracle.user_jobs[user_job].is_killed = true;
        let outcome = JobOutcome::Killed { by: "user".into() };
        self.apply(None, ClusterCommand::Job(JobCommand::End { job, outcome, attempts: None }));
        // Several jobs may end before the coordinator looks again.
        if user_job > 0 && self.rng.bool() {
            self.kill_job(user_job - 1)?;
        }
        self.coordinate(self.masters.term, |coordinator| coordinator.follow_table(false))
    }

    /// Every running attempt has counted itself already, and a live report must still count no task twice.
    pub(super) fn ask_status(&mut self) -> Checked {
        self.within(2000, Event::Status);
        if self.is_fault_period() {
            self.masters.backend.take_snapshot();
        }
        let user_job = self.oracle.user_jobs[self.rng.usize(..self.oracle.user_jobs.len())];
        let Some(job) = user_job.job else { return Ok(()) };
        let progress =
            |&attempt| AttemptProgress { attempt, counters: counters(0), log: JsonEncoded::new(Default::default()) };
        let reports = self.workers.iter().flat_map(|worker| worker.attempts.keys()).map(progress).collect();
        let (reply, mut answer) = oneshot::channel();
        self.coordinate(self.masters.term, |coordinator| {
            coordinator.handle(CoordinatorInput::Progress(reports));
            coordinator.handle(CoordinatorInput::Ask { job, reply });
        })?;
        let counted = answer.try_recv().map_or(0, |(report, _)| report.counter(COUNTER_GROUP, "tasks"));
        if counted > (user_job.maps + user_job.reducers).into() {
            return Err(format!("the live report of {job} counts {counted} tasks, which is more than it has"));
        }
        Ok(())
    }
}
