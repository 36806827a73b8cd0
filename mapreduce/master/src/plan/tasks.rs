//! Lists the tasks of a job's next phase, as log entries of bounded size.

use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::outside::OutsideError;
use chunkmill_mapreduce_protocol::spec::{JobSpec, MAX_MAPS};
use chunkmill_mapreduce_state::ids::TaskKind;
use chunkmill_mapreduce_state::{FileRange, JobCommand, JobPhase, JobRecord, JobTable, Split, TaskOutput};
use chunkmill_task::protocol::{Format, Splitting};

use super::{each_file, splits};
use crate::file_tree::FileTree;
use crate::incremental::Reuse;
use crate::outside::OutsideListing;

/// An entry ends with the task that brings it to so many pieces of files. Unit tests take many small steps.
const RANGES_PER_ENTRY: usize = if cfg!(test) { 1 } else { 16 << 10 };

/// The plan tasks if the job needs any and has had none, else the maps. `slots` is how many tasks can run at once.
pub fn plan_tasks(
    (table, tree, outside): (&JobTable, &dyn FileTree, Option<&OutsideListing>),
    record: &JobRecord,
    spec: &JobSpec,
    slots: u32,
) -> Result<Vec<JobCommand>, PlanError> {
    let mut planning = Vec::new();
    if record.phase() == JobPhase::Listing(TaskKind::Plan) {
        planning.extend(scans(record, spec));
        planning.extend(
            record.run.samples.then(|| splits::sample(&record.inputs.files, &spec.description, record.plan.reducers)),
        );
    }
    if !planning.is_empty() {
        return Ok(list(record, TaskKind::Plan, planning));
    }
    let (files, split_bytes) = (&record.inputs.files, record.plan.split_bytes);
    let fresh_group_bytes = || splits::incremental_group_bytes(files, split_bytes);
    let new_reuse = || Reuse::new((table, tree, outside), record, spec, fresh_group_bytes());
    match plan_maps(record, spec, slots, spec.options.incremental.then(new_reuse)) {
        // Not every server can copy objects, and not all keys may read the earlier output.
        Err(PlanError::Outside(OutsideError::Refused(_) | OutsideError::Changed(_))) => {
            plan_maps(record, spec, slots, Some(new_reuse().offering_nothing()))
        }
        planned => planned,
    }
}

fn plan_maps(
    record: &JobRecord,
    spec: &JobSpec,
    slots: u32,
    mut reuse: Option<Reuse>,
) -> Result<Vec<JobCommand>, PlanError> {
    let (files, split_bytes) = (&record.inputs.files, record.plan.split_bytes);
    let maps = if let Some(each) = &spec.options.each_file {
        let due = files.iter().enumerate().filter(|(_, file)| !reuse.as_mut().is_some_and(|it| it.take_file(file)));
        each_file::group(&Vec::from_iter(due), each, split_bytes, slots)
    } else {
        let maps = maps(record, spec, reuse.as_ref().map(Reuse::group_bytes))?;
        reuse.iter_mut().for_each(|reuse| reuse.take_maps(&maps));
        maps
    };
    let reused = reuse.map(Reuse::into_entries).transpose()?.unwrap_or_default();
    Ok(reused.into_iter().chain(list(record, TaskKind::Map, maps)).collect())
}

fn list(record: &JobRecord, kind: TaskKind, tasks: Vec<Split>) -> Vec<JobCommand> {
    let (mut entries, mut first, mut tasks) = (Vec::new(), 0, tasks.into_iter().peekable());
    loop {
        let (mut splits, mut slices) = (Vec::new(), 0);
        while let Some(split) = tasks.next_if(|_| slices < RANGES_PER_ENTRY) {
            slices += split.len();
            splits.push(split);
        }
        let (count, is_last) = (splits.len() as u32, tasks.peek().is_none());
        entries.push(JobCommand::Tasks { job: record.id, kind, first, splits, is_last });
        if is_last {
            return entries;
        }
        first += count;
    }
}

/// The files that a plan task must go through, to find where they can be cut.
fn scans(record: &JobRecord, spec: &JobSpec) -> impl Iterator<Item = Split> {
    let by_lines = spec.options.setup.input.lines_per_task.is_some() || !spec.description.gather;
    let files = record.inputs.files.iter().enumerate();
    let scanned = files.filter(|(_, file)| splits::splitting(file, &spec.description) == Splitting::ByScan);
    let large = scanned.filter(move |(_, file)| file.bytes > if by_lines { 0 } else { record.plan.split_bytes });
    large.map(|(index, file)| vec![FileRange::whole(index, file)])
}

fn maps(record: &JobRecord, spec: &JobSpec, group_bytes: Option<u64>) -> Result<Vec<Split>, PlanError> {
    let mut cuts = vec![None; record.inputs.files.len()];
    for (number, committed) in record.results.committed_attempts(TaskKind::Plan) {
        let scanned = record.run.plan_tasks.splits.get(number as usize).and_then(|split| split.first());
        if let (Some(slice), TaskOutput::SplitPoints(found)) = (scanned, &committed.output) {
            cuts[slice.file as usize] = Some(&found[..]);
        }
    }
    let mut maps =
        splits::cut(&record.inputs.files, &spec.description, (record.plan.split_bytes, group_bytes), |file| {
            cuts[file as usize]
        });
    // Even without input files, a table needs a part.
    if maps.is_empty() && matches!(spec.options.table.output_format, Some(Format::Parquet | Format::Csv)) {
        maps.push(Vec::new());
    }
    let wanted = spec.options.only_splits.clone().unwrap_or(0..usize::MAX);
    let maps = Vec::from_iter(maps.into_iter().take(wanted.end).skip(wanted.start));
    check_maps(maps.len() as u64).map(|()| maps)
}

pub(super) fn check_maps(maps: u64) -> Result<(), PlanError> {
    if maps > MAX_MAPS {
        return Err(PlanError::TooManyMaps { maps, limit: MAX_MAPS });
    }
    Ok(())
}
