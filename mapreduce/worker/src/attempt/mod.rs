//! One attempt on a worker: fetch what it needs, then run its process, more than once if bad input is to be skipped.

pub(crate) mod bad_record_search;
pub(crate) mod diagnosis;
pub(crate) mod setup;
pub(crate) mod success;
pub(crate) mod task_server;

use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{
    AttemptOutcome, AttemptPhase, InputPiece, JobDescription, TaskInput, WorkerUpdate,
};
use chunkmill_mapreduce_state::ids::AttemptId;
use chunkmill_task::protocol::{Fault, Outcome, Phase, Position, Product, RecordPreview, Selection, TaskSpec, Work};
use chunkmill_mapreduce_state::{Skipped, SkippedExt};
use tokio::runtime::Handle;

use self::bad_record_search::{Hunt, Verdict};
use self::task_server::{Mishap, Run, Session};
use crate::attempt_control::Control;
use crate::disk_reserve::no_space;
use crate::open_job::OpenJob;
use crate::scratch::Scratch;
use crate::shuffle::{self, Shuffled};
use crate::{Worker, confinement};

/// When no record may be skipped, the search for the one that a script dies on serves only the error message.
const NAMING_TIME: Duration = Duration::from_secs(5);
/// A script that hangs costs up to one timeout for each halving, so it is searched only if its timeout is as short.
const NAMING_TIMEOUTS: u32 = 24;
/// Added to the number of an attempt that runs again, which thus stays apart from that of its backup.
const RERUN_NUMBERS: u32 = 1000;

pub struct Attempt {
    pub id: AttemptId,
    pub task_input: TaskInput,
    pub worker: Arc<Worker>,
    pub job: Arc<OpenJob>,
    pub description: Arc<JobDescription>,
    pub control: Arc<Control>,
    pub folder: Scratch,
}

impl Attempt {
    pub async fn run(self) -> AttemptOutcome {
        let prepared = self.control.unless_killed(self.prepare()).await;
        let work = move || {
            let outcome = match prepared {
                Some(Ok(shuffled)) => self.execute(shuffled.as_ref()).unwrap_or_else(AttemptOutcome::Failed),
                Some(Err(failure)) => AttemptOutcome::Failed(failure),
                None => AttemptOutcome::Killed,
            };
            let outcome = if matches!(outcome, AttemptOutcome::Killed) { self.control.killed_end() } else { outcome };
            self.name_refused_path(self.name_full_disk(outcome))
        };
        let panicked = |panic| AttemptOutcome::Failed(Failure::machine(format!("the worker failed: {panic}")));
        tokio::task::spawn_blocking(work).await.unwrap_or_else(panicked)
    }

    fn name_full_disk(&self, mut outcome: AttemptOutcome) -> AttemptOutcome {
        if let AttemptOutcome::Failed(Failure { cause: FailureCause::Space, message }) = &mut outcome {
            *message += &format!("\n{}", self.worker.reserve.describe());
        }
        outcome
    }

    /// The hint names a setting that only a node has.
    fn name_refused_path(&self, mut outcome: AttemptOutcome) -> AttemptOutcome {
        if let AttemptOutcome::Failed(Failure { cause: FailureCause::Task, message }) = &mut outcome
            && self.worker.network.is_some()
            && let Some(hint) = setup::confinement(self).and_then(|it| confinement::hint(&it, message))
        {
            *message += &format!("\n{hint}");
        }
        outcome
    }

    async fn prepare(&self) -> Result<Option<Shuffled>, Failure> {
        // The leader sends no such task, but the node does not rely on that.
        if !self.description.owner_is_admin && self.worker.config.confiner.as_ref().is_some_and(|it| it.refuses_users())
        {
            return Err(Failure::machine("this node cannot confine tasks, and so runs only administrators' jobs"));
        }
        self.job.ship(&self.worker, &self.description).await?;
        if !matches!(self.task_input, TaskInput::Reduce) {
            return Ok(None);
        }
        let shuffled = shuffle::gather(self).await?;
        let ready = WorkerUpdate::Shuffled { attempt: self.id, bytes: shuffled.bytes() };
        self.worker.notify_after(ready, || _ = self.control.phase.send_replace(AttemptPhase::Ready));
        drop(self.control.phase.subscribe().wait_for(|&phase| phase == AttemptPhase::Running).await);
        Ok(Some(shuffled))
    }

    pub fn inputs(&self) -> &[InputPiece] {
        self.task_input.inputs()
    }

    fn execute(&self, shuffled: Option<&Shuffled>) -> Result<AttemptOutcome, Failure> {
        let mut bad_files: Vec<(u32, Skipped)> = Vec::new();
        loop {
            let mut skip_file_splits: Vec<_> = bad_files.iter().map(|(file_split, _)| *file_split).collect();
            skip_file_splits.sort_unstable();
            let (run, over_budget) =
                self.job.guarding_shipments(&self.description, || self.hunt(shuffled, skip_file_splits.clone()))?;
            let mishap = match run.outcome {
                Ok(outcome) => {
                    let left_out = bad_files.into_iter().map(|(_, file)| file).collect();
                    return success::conclude(self, shuffled, outcome, run.used_number, run.files, left_out);
                }
                Err(Mishap::Killed) => return Ok(AttemptOutcome::Killed),
                Err(mishap) => mishap,
            };
            match (self.skippable_file(&mishap, bad_files.len()), &self.task_input) {
                // Uncut, the file comes whole to one map, which leaves it out.
                (Some(_), TaskInput::Scan { .. }) => {
                    let uncut = Outcome {
                        product: Product::Cuts(Vec::new()),
                        counters: Default::default(),
                        skipped: Vec::new(),
                    };
                    return success::conclude(self, None, uncut, false, Vec::new(), Vec::new());
                }
                (Some(file), _) => bad_files.push(file),
                (None, _) => {
                    let is_final = over_budget || self.is_last();
                    let excerpt = (is_final && diagnosis::is_death(&mishap))
                        .then(|| self.excerpt(&run.position, over_budget, skip_file_splits))
                        .flatten();
                    return Err(diagnosis::explain(self, shuffled, mishap, &run.position, over_budget, excerpt));
                }
            }
        }
    }

    fn is_last(&self) -> bool {
        self.control.number + 1 >= self.description.spec.options.effective_max_attempts()
    }

    /// A script's reducer is searched only to name its key.
    pub fn may_skip(&self, position: &Position) -> bool {
        let is_scripts_reduce = matches!(self.task_input, TaskInput::Reduce) && position.phase == Phase::Script;
        self.description.spec.options.skip_bad_records > 0 && !is_scripts_reduce
    }

    /// Has the job's program, which alone knows how its files are read, fetch the record on which a map died.
    fn excerpt(&self, position: &Position, proven: bool, skip_file_splits: Vec<u32>) -> Option<RecordPreview> {
        let record = match position.phase {
            Phase::Record => position.record,
            Phase::Script if proven => position.record.checked_sub(1)?,
            _ => return None,
        };
        let selection =
            Selection { careful: true, trial: Some(record..record + 1), skip: Vec::new(), skip_file_splits };
        let mut task = setup::task(self, self.control.number, None, selection);
        task.work = match task.work {
            Work::Map(map) => Work::RecordPreview { file_splits: map.file_splits, is_sample: false },
            Work::Sample { file_splits } => Work::RecordPreview { file_splits, is_sample: true },
            _ => return None,
        };
        let Product::RecordPreview(excerpt) = self.run_task(None, task).ok()?.outcome.ok()?.product else {
            return None;
        };
        Some(excerpt)
    }

    fn skippable_file(&self, mishap: &Mishap, skipped: usize) -> Option<(u32, Skipped)> {
        let Mishap::Fault(
            fault @ (Fault::BadFile { file_split, message } | Fault::BadUnsplitFile { file_split, message }),
        ) = mishap
        else {
            return None;
        };
        let input = &self.inputs().get(*file_split as usize)?.piece;
        let whole = (input.start, input.end) == (0, input.file_bytes)
            || matches!(fault, Fault::BadUnsplitFile { .. })
            || matches!(self.task_input, TaskInput::Sample { .. });
        let file = Skipped::new(input.path.clone(), 0, None, Some(message.clone()));
        let allowed = (skipped as u64) < self.description.spec.options.skip_bad_files && skipped < self.inputs().len();
        (whole && allowed).then_some((*file_split, file))
    }

    /// Runs until the real run goes through or cannot. Also returns whether it ended on a record proven bad.
    fn hunt(&self, shuffled: Option<&Shuffled>, skip_file_splits: Vec<u32>) -> Result<(Run, bool), Failure> {
        let options = &self.description.spec.options;
        let started = Instant::now();
        let careful = options.skip_bad_records > 0 || self.control.number > 0 || options.effective_max_attempts() == 1;
        let selection = Selection { careful, skip_file_splits: skip_file_splits.clone(), ..Selection::default() };
        let mut run = self.run_once(self.control.number, shuffled, selection)?;

        let skipping = self.may_skip(&run.position);
        let naming_time = match &run.outcome {
            Err(Mishap::Fault(_) | Mishap::Memory(Some(_), _)) => Some(NAMING_TIME.max(started.elapsed() * 4)),
            Err(Mishap::Silent(limit)) if *limit <= NAMING_TIME => Some(*limit * NAMING_TIMEOUTS),
            _ => None,
        };
        let naming = self.is_last() && run.position.phase == Phase::Script && naming_time.is_some();
        let searchable = matches!(self.task_input, TaskInput::Map { .. } | TaskInput::Sample { .. })
            || matches!(run.position.phase, Phase::Record | Phase::Script);
        if !(searchable && (skipping || naming)) {
            return Ok((run, false));
        }
        let deadline = naming_time.filter(|_| !skipping).map(|time| Instant::now() + time);
        // Code that fails only at its first try must not lose a record by being told that it is still there.
        let number = self.control.number + if skipping { RERUN_NUMBERS } else { 0 };
        let (mut hunt, mut first_death) = (Hunt::new(if skipping { options.skip_bad_records } else { 0 }), None);
        loop {
            let verdict = match &run.outcome {
                Ok(_) => hunt.survived(),
                Err(mishap) if diagnosis::is_death(mishap) => hunt.died(&run.position),
                Err(_) => return Ok((run, false)),
            };
            let selection = Selection { skip_file_splits: skip_file_splits.clone(), ..hunt.selection() };
            // A search that only names a record never becomes a second chance.
            let spent = deadline.is_some_and(|deadline| Instant::now() > deadline || selection.trial.is_none());
            match verdict {
                Verdict::Done | Verdict::OverBudget => return Ok((run, verdict == Verdict::OverBudget)),
                Verdict::Again if !spent => {}
                Verdict::Again | Verdict::Blameless => return Ok((first_death.unwrap_or(run), false)),
            }
            let previous = std::mem::replace(&mut run, self.run_once(number, shuffled, selection)?);
            first_death.get_or_insert(previous);
        }
    }

    fn run_once(&self, number: u32, shuffled: Option<&Shuffled>, selection: Selection) -> Result<Run, Failure> {
        self.run_task(shuffled, setup::task(self, number, shuffled, selection))
    }

    fn run_task(&self, shuffled: Option<&Shuffled>, task: TaskSpec) -> Result<Run, Failure> {
        let log = if task.selection.trial.is_some() { Arc::default() } else { self.control.log.clone() };
        let reserve = &self.worker.reserve;
        let launch = reserve
            .admit(0, 0)
            .and_then(|()| setup::prepare_folder(self, task.attempt))
            .map_err(|error| Failure::machine(format!("cannot make the task's folder: {error}")))?;
        let mut run = Session::new(self, shuffled).run(&launch, task, log)?;
        // Code that dies on a full disk must not get a good record skipped.
        if run.outcome.as_ref().is_err_and(diagnosis::is_death) && reserve.is_exhausted() {
            run.outcome = Err(no_space("it failed for lack of disk space").into());
        }
        if run.outcome.is_err() && !run.files.is_empty() {
            Handle::current().block_on(self.worker.store.discard(&self.description, self.id));
        }
        Ok(run)
    }
}
