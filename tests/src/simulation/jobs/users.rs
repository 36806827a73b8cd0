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
use super::desk::CHUNK_BYTES;
use super::{Checked, Event, STORM_MS, World};

const RETRY_MS: u64 = 300;

/// A job that a user wants run.
#[derive(Clone, Copy)]
pub(super) struct Wish {
    pub job: Option<JobId>,
    /// Names its input and its output.
    pub number: usize,
    pub is_stage: bool,
    pub is_repeated: bool,
    pub maps: u32,
    pub reducers: u32,
    pub task_ms: u64,
    /// Whether its maps give the same output each time.
    pub is_steady: bool,
    /// A task that fails wherever it runs.
    pub poisoned: Option<TaskId>,
    pub timeout_ms: Option<u64>,
    pub is_killed: bool,
}

pub(super) fn input_of(wish: Wish) -> String {
    format!("/in-{}", wish.number)
}

pub(super) fn output_of(wish: Wish) -> String {
    format!("/out-{}", wish.number)
}

impl World {
    pub(super) fn make_wishes(&mut self) {
        for wish in 0..self.rng.usize(1..=3) {
            let rng = &mut self.rng;
            let (maps, reducers) = (rng.u32(1..=10), rng.u32(..=4));
            let victim = if reducers > 0 && rng.bool() { TaskId::reduce(reducers - 1) } else { TaskId::map(maps / 2) };
            self.oracle.wishes.push(Wish {
                job: None,
                number: wish,
                is_stage: rng.bool(),
                is_repeated: false,
                maps,
                reducers,
                task_ms: rng.choice([50, 400, 1200]).unwrap_or_default(),
                is_steady: rng.bool(),
                poisoned: (rng.u8(..16) == 0).then_some(victim),
                timeout_ms: (rng.u8(..16) == 0).then(|| rng.u64(..STORM_MS)),
                is_killed: false,
            });
            assert!(self.write_file(
                place(None, &input_of(self.oracle.wishes[wish])).expect("the path is sound"),
                maps,
                0
            ));
            self.within(STORM_MS / 2, Event::Submit { wish });
            if self.rng.u8(..16) == 0 {
                self.within(STORM_MS, Event::Kill { wish });
            }
        }
    }

    pub(super) fn new_request_id(&mut self) -> RequestId {
        RequestId::new(self.rng.u64(2..), 0)
    }

    pub(super) fn spec(&mut self, wish: usize) -> JobSpec {
        let wish @ Wish { reducers, timeout_ms, is_stage, number, .. } = self.oracle.wishes[wish];
        let description = Description {
            name: "simulated".to_owned(),
            default_reducers: Some(reducers),
            ranged: self.rng.u8(..4) == 0,
            splitting: if self.rng.u8(..4) == 0 { Splitting::ByScan } else { Splitting::Anywhere },
            gather: true,
            positional: false,
        };
        let options = SubmitOptions {
            inputs: vec![input_of(wish)],
            stage: is_stage.then(|| PipelineStage { pipeline: "daily".into(), name: number.to_string(), force: false }),
            output: output_of(wish),
            split_bytes: Some(CHUNK_BYTES.into()),
            timeout: timeout_ms.map(Duration::from_millis),
            no_backup_tasks: self.rng.u8(..4) == 0,
            ..SubmitOptions::default()
        };
        JobSpec { description, shipped_files: Vec::new(), options }
    }

    pub(super) fn submit(&mut self, wish: usize) -> Checked {
        if !self.masters.has_leader || self.mishap() {
            self.after(RETRY_MS, Event::Submit { wish });
        }
        if !self.masters.has_leader {
            return Ok(());
        }
        let (spec, is_cut_short) = (self.spec(wish), self.mishap());
        self.masters.desk.set_clock(self.now_ms);
        self.oracle.log_changed = true;
        match self.masters.desk.submit(RequestId::new(1, wish as u64), &spec, if is_cut_short { 1 } else { usize::MAX })
        {
            Some(JobAnswer::Submitted(job)) => self.oracle.submitted(wish, job)?,
            None => {
                self.count("leader fell amid a submission");
                self.depose(false);
                self.after(RETRY_MS, Event::Submit { wish });
                return Ok(());
            }
            other => return Err(format!("a sound submission was answered with {other:?}")),
        }
        self.coordinate(self.masters.term, |coordinator| coordinator.follow_table(false))
    }

    pub(super) fn kill_job(&mut self, wish: usize) -> Checked {
        let Some(job) = self.oracle.wishes[wish].job.filter(|_| self.masters.has_leader) else { return Ok(()) };
        self.oracle.wishes[wish].is_killed = true;
        let outcome = JobOutcome::Killed { by: "user".into() };
        self.apply(None, ClusterCommand::Job(JobCommand::End { job, outcome, attempts: None }));
        // Several jobs may end before the coordinator looks again.
        if wish > 0 && self.rng.bool() {
            self.kill_job(wish - 1)?;
        }
        self.coordinate(self.masters.term, |coordinator| coordinator.follow_table(false))
    }

    /// Every running attempt has counted itself already, and a live report must still count no task twice.
    pub(super) fn ask_status(&mut self) -> Checked {
        self.within(2000, Event::Status);
        if self.is_storm() {
            self.masters.desk.take_snapshot();
        }
        let wish = self.oracle.wishes[self.rng.usize(..self.oracle.wishes.len())];
        let Some(job) = wish.job else { return Ok(()) };
        let progress =
            |&attempt| AttemptProgress { attempt, counters: counters(0), log: JsonEncoded::new(Default::default()) };
        let news = self.workers.iter().flat_map(|worker| worker.attempts.keys()).map(progress).collect();
        let (reply, mut answer) = oneshot::channel();
        self.coordinate(self.masters.term, |coordinator| {
            coordinator.take(CoordinatorInput::Progress(news));
            coordinator.take(CoordinatorInput::Ask { job, reply });
        })?;
        let counted = answer.try_recv().map_or(0, |(report, _)| report.counter(COUNTER_GROUP, "tasks"));
        if counted > (wish.maps + wish.reducers).into() {
            return Err(format!("the live report of {job} counts {counted} tasks, which is more than it has"));
        }
        Ok(())
    }
}
