//! The job table: a deterministic state machine that admits jobs, logs their winners and publishes their output.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chunkmill_dfs::{HoldId, Settings};
use serde::{Deserialize, Serialize};

use super::admission::{self, Inputs};
use super::ledger::{Ledger, Win};
use super::lineage::Lineages;
use super::record::JobRecord;
use super::tree::{Pin, Tree, Workspace, is_within};
use super::{keys, publish, splits};
use crate::Error;
use crate::hold::{input_pin, is_output_name, shipment_pin};
use crate::ids::{JobId, Kind, TaskId};
use crate::link::Made;
use crate::portable::Portable;
use crate::report::{Attempts, JobState};
use crate::spec::{JobSpec, MAX_COUNTERS, MAX_MAPS, Origin};

const MOST_FINISHED_JOBS: usize = 1000;
const MOST_RUNNING_JOBS: usize = 1000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobTable {
    jobs: BTreeMap<JobId, Arc<JobRecord>>,
    running: BTreeSet<JobId>,
    last_number: u64,
    pub lineages: Arc<Lineages>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobCommand {
    Submit { owner: String, spec: Portable<JobSpec>, uploads: Option<HoldId> },
    Win { job: JobId, win: Box<Win>, attempts: Attempts },
    Publish { job: JobId, attempts: Attempts },
    End { job: JobId, ending: Ending, attempts: Option<Attempts> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    Failed { error: String, task: Option<TaskId> },
    Killed { by: String },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum JobAnswer {
    Submitted(JobId),
    /// A pipeline stage that need not run.
    Unchanged,
    Refused(Error),
    Done,
    /// A winner whose files are gone, or a job that is not complete.
    Rejected,
}

/// When a command is applied, and under which settings.
#[derive(Clone, Copy)]
pub struct Moment {
    pub time_ms: u64,
    pub era: u32,
    pub settings: Settings,
    /// Jobs under `--local` are numbered 0.
    pub numbered: bool,
}

impl JobTable {
    pub fn get(&self, id: JobId) -> Option<&JobRecord> {
        self.jobs.get(&id).map(Arc::as_ref)
    }

    pub fn find(&self, name: &str) -> Result<&JobRecord, Error> {
        self.all().rfind(|record| record.id.answers_to(name)).ok_or_else(|| Error::NoSuchJob(name.to_owned()))
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = &JobRecord> {
        self.jobs.values().map(Arc::as_ref)
    }

    pub fn running(&self) -> impl Iterator<Item = &JobRecord> {
        self.running.iter().map(|id| &*self.jobs[id])
    }

    pub fn apply(&mut self, tree: &mut impl Workspace, moment: Moment, command: JobCommand) -> JobAnswer {
        let (job, attempts) = match &command {
            JobCommand::Submit { owner, spec, uploads } => {
                return self.submit(tree, moment, owner, spec, *uploads).unwrap_or_else(JobAnswer::Refused);
            }
            JobCommand::Win { job, attempts, .. } | JobCommand::Publish { job, attempts } => (*job, Some(*attempts)),
            JobCommand::End { job, attempts, .. } => (*job, *attempts),
        };
        let Some(record) = self.jobs.get_mut(&job).filter(|record| record.ending.is_none()) else {
            return JobAnswer::Done;
        };
        let record = Arc::make_mut(record);
        record.ledger.attempts = attempts.unwrap_or(record.ledger.attempts);
        let failed = |error| Ending::Failed { error, task: None };
        let ending = match command {
            JobCommand::Win { win, .. } => match take_winner(tree, record, *win) {
                false => return JobAnswer::Rejected,
                true => conclude_plan(record).and_then(|()| check_limits(record)).err().map(failed),
            },
            JobCommand::Publish { .. }
                if !record.maps.is_some_and(|m| record.ledger.is_complete(m, record.reducers)) =>
            {
                return JobAnswer::Rejected;
            }
            JobCommand::Publish { .. } => {
                Some(publish::publish(tree, record).map_or_else(failed, |()| Ending::Succeeded))
            }
            JobCommand::End { ending, .. } => Some(ending),
            JobCommand::Submit { .. } => None,
        };
        if let Some(ending) = ending {
            self.end(tree, moment, job, ending);
        }
        JobAnswer::Done
    }

    /// All that submission checks, with nothing changed. `None` means a pipeline stage that need not run.
    pub fn check(&self, tree: &impl Tree, owner: &str, spec: &JobSpec) -> Result<Option<Inputs>, Error> {
        let output = &spec.options.output;
        let overlaps = |other: &str| is_within(output, other) || is_within(other, output);
        if let Some(rival) = self.running().find(|record| overlaps(&record.spec.options.output)) {
            return Err(Error::Refused(format!(
                "cannot write {output}: the running job {} claims {}; wait for it, kill it, or choose another output",
                rival.id, rival.spec.options.output
            )));
        }
        if self.running.len() >= MOST_RUNNING_JOBS {
            return Err(Error::Refused(format!("{MOST_RUNNING_JOBS} jobs are running, which is the limit; try later")));
        }
        let inputs = admission::find_inputs(tree, owner, spec).map_err(Error::Refused)?;
        if admission::is_unchanged(tree, spec, &inputs) {
            return Ok(None);
        }
        admission::check_output(tree, &spec.options, &inputs).map_err(Error::Refused)?;
        Ok(Some(inputs))
    }

    fn submit(
        &mut self,
        tree: &mut impl Workspace,
        moment: Moment,
        owner: &str,
        spec: &Portable<JobSpec>,
        uploads: Option<HoldId>,
    ) -> Result<JobAnswer, Error> {
        let Some(inputs) = self.check(tree, owner, spec)? else { return Ok(JobAnswer::Unchanged) };
        let split_bytes = spec.options.split_bytes.unwrap_or(moment.settings.chunk_size.into()).max(1);
        check_maps(splits::count_cuts(&inputs.files, &spec.description, split_bytes)).map_err(Error::Refused)?;
        let (reducers, boundaries) = self.partitioning(owner, spec, &inputs);
        let mut record = JobRecord {
            id: JobId { number: if moment.numbered { self.last_number + 1 } else { 0 }, era: moment.era },
            owner: owner.to_owned(),
            submitted_ms: moment.time_ms,
            spec: spec.clone(),
            hold: None,
            inputs: Arc::new(inputs),
            split_bytes,
            memory_bytes: spec.options.effective_task_memory(moment.settings.task_memory),
            reducers,
            boundaries,
            scan_count: 0,
            maps: None,
            ledger: Ledger::default(),
            ending: None,
            warnings: Default::default(),
        };
        record.scan_count = record.scans().len() as u32;
        conclude_plan(&mut record).map_err(Error::Refused)?;
        record.hold = tree.open(owner, &pins(&record, uploads)).map_err(Error::Refused)?;
        let id = record.id;
        self.last_number = id.number;
        self.running.insert(id);
        self.jobs.insert(id, Arc::new(record));
        Ok(JobAnswer::Submitted(id))
    }

    /// R, and the boundaries if they need no sample.
    fn partitioning(&self, owner: &str, spec: &JobSpec, inputs: &Inputs) -> (u32, Option<Vec<Vec<u8>>>) {
        let chosen = spec.options.reducers.or(spec.description.default_reducers);
        let fresh = splits::default_reducers(&inputs.files);
        let earlier = spec.options.incremental.then(|| keys::lineage_key(owner, spec, inputs));
        if let Some(lineage) = earlier.and_then(|key| self.lineages.find(key, &inputs.files, chosen, fresh)) {
            return (lineage.reducers, Some(lineage.boundaries.clone()));
        }
        let reducers = chosen.unwrap_or(fresh);
        let sampled = spec.description.ranged && reducers > 1 && inputs.files.iter().any(|file| file.bytes > 0);
        (reducers, (!sampled).then(Vec::new))
    }

    fn end(&mut self, tree: &mut impl Workspace, moment: Moment, job: JobId, ending: Ending) {
        let Some(record) = self.jobs.get_mut(&job).map(Arc::make_mut) else { return };
        let mut report = record.report(moment.time_ms);
        match ending {
            Ending::Succeeded => (report.state, report.skew) = (JobState::Succeeded, record.ledger.skew()),
            Ending::Killed { by } => (report.state, report.error) = (JobState::Killed, Some(format!("killed by {by}"))),
            Ending::Failed { error, task } => {
                (report.state, report.error) = (JobState::Failed, Some(error));
                report.failed_task = task.map(|task| task.to_string());
            }
        }
        if let (true, Some(boundaries)) = (record.keeps_map_outputs(), &record.boundaries) {
            let key = keys::lineage_key(&record.owner, &record.spec, &record.inputs);
            Arc::make_mut(&mut self.lineages).remember(key, &record.inputs.files, record.reducers, boundaries.clone());
        }
        let replayable = report.state == JobState::Failed;
        tree.close(record.hold, replayable);
        record.ending = Some(Portable::new(report));
        record.ledger.keep_only_plans();
        if !replayable {
            (record.inputs, record.boundaries, record.ledger) = Default::default();
        }
        self.running.remove(&job);
        if self.jobs.len() > self.running.len() + MOST_FINISHED_JOBS {
            let oldest = self.jobs.keys().copied().find(|id| !self.running.contains(id) && *id != job);
            self.jobs.retain(|id, _| Some(*id) != oldest);
        }
    }
}

fn pins(record: &JobRecord, uploads: Option<HoldId>) -> Vec<Pin<'_>> {
    let inputs = record.inputs.files.iter().enumerate();
    let inputs = inputs.map(|(index, file)| Pin { source_hold: None, source: &file.path, name: input_pin(index) });
    let shipments = record.spec.shipments.iter().enumerate().map(|(index, shipment)| {
        let (source_hold, source) = match &shipment.origin {
            Origin::Upload { file_name } => (uploads, file_name),
            Origin::Stored { path } | Origin::Local { path, .. } => (None, path),
        };
        Pin { source_hold, source, name: shipment_pin(index) }
    });
    inputs.chain(shipments).collect()
}

/// Puts the winner's files in the place of any earlier winner's. If some are gone, the task is left with no winner.
fn take_winner(tree: &mut impl Workspace, record: &mut JobRecord, win: Win) -> bool {
    if win.task.kind == Kind::Plan && record.maps.is_some() {
        return true;
    }
    for name in record.ledger.strike(win.task).iter().flat_map(|earlier| &earlier.files) {
        tree.withdraw(record.hold, name);
    }
    let (folder, files) = (win.success.attempt.folder(), &win.success.files);
    let is_gone = |name: &String| !is_output_name(name) || tree.collect(record.hold, &folder, name).is_err();
    if let Some(gone) = files.iter().position(is_gone) {
        files[..gone].iter().for_each(|name| tree.withdraw(record.hold, name));
        return false;
    }
    if let Made::Boundaries(boundaries) = &win.success.made {
        record.boundaries = Some(boundaries.clone());
    }
    let reused = win.success.attempt.job != record.id;
    record.ledger.record(win, reused);
    true
}

/// Counts the maps, once all that they depend on is known.
fn conclude_plan(record: &mut JobRecord) -> Result<(), String> {
    if record.maps.is_none() && record.boundaries.is_some() {
        let sampled = record.ledger.winner(TaskId { kind: Kind::Plan, number: record.scan_count }).is_some();
        if record.ledger.plans_done() == record.scan_count + u32::from(sampled) {
            let maps = record.splits().len();
            check_maps(maps as u64)?;
            record.maps = Some(maps as u32);
        }
    }
    Ok(())
}

fn check_maps(maps: u64) -> Result<(), String> {
    if maps > MAX_MAPS {
        return Err(format!("the job would have {maps} maps, and the limit is {MAX_MAPS}; raise --split-size"));
    }
    Ok(())
}

fn check_limits(record: &JobRecord) -> Result<(), String> {
    let (ledger, options) = (&record.ledger, &record.spec.options);
    if ledger.skipped_records() > options.skip_bad_records {
        let most = options.skip_bad_records;
        return Err(format!(
            "more than {most} records are bad; see \"skipped\" in the report, or raise --skip-bad-records"
        ));
    }
    if ledger.skipped_files() > options.skip_bad_files {
        let most = options.skip_bad_files;
        return Err(format!(
            "more than {most} files are bad; see \"skipped\" in the report, or raise --skip-bad-files"
        ));
    }
    if ledger.counter_count() > MAX_COUNTERS {
        return Err(format!("the job has more than {MAX_COUNTERS} counters, which is the limit; emit records instead"));
    }
    Ok(())
}
