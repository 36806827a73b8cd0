//! Says what a job's tasks were given to do, so that one can be run again elsewhere.

use chunkmill_dfs::{Extent, Settings};
use chunkmill_dfs_state::Namespace;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::services::ReplayTasks;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::hold::{Pin, place};
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::{JobFile, JobOutcome, JobRecord};
use chunkmill_task::protocol::FileSplit;

use crate::plan::task_inputs::TaskInputs;

const EXPIRED: &str = "its program was kept until trash-for passed, the trash was emptied or later jobs took its place; \
                       run the job again";
/// Keeps an answer within the size limit of a message.
const MOST_PIECES: usize = 2048;

fn refusal(record: &JobRecord, why: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot replay {}: {why}", record.id))
}

/// Where the bytes of one of a job's files lie now. An ended job's last only while a file, in the trash or not, has them.
pub fn extents(namespace: &Namespace, record: &JobRecord, pin: Pin) -> Result<Vec<Extent>, Error> {
    let file = record.inputs.get(pin).ok_or_else(|| refusal(record, EXPIRED))?;
    // Moves by compaction are forgotten in time, so a file that still has the same content is asked first.
    let pinned = namespace.describe(&pin.place(record.hold)).ok().map(JobFile::from);
    let in_place = || Some(JobFile::from(namespace.describe(&place(None, &file.path).ok()?).ok()?));
    let same = pinned.or_else(|| in_place().filter(|now| (now.stamp, now.bytes) == (file.stamp, file.bytes)));
    let extents = same.map_or_else(|| namespace.follow(&file.extents), |same| same.extents);
    let freed = "has been removed or replaced, and its space freed; run the job again";
    let gone = || refusal(record, format_args!("its input {} {freed}", file.path));
    Some(extents).filter(|extents| namespace.keeps(extents)).ok_or_else(gone)
}

/// Refuses duties whose files are gone, which would otherwise look like a failure of the task.
pub fn check_files(namespace: &Namespace, record: &JobRecord, replay_tasks: &ReplayTasks) -> Result<(), Error> {
    let mut pins = replay_tasks.files().filter_map(|input| Some(input.pinned.as_ref()?.pin));
    pins.try_for_each(|pin| extents(namespace, record, pin).map(drop))
}

/// The same for local files.
pub fn check_local_files(record: &JobRecord, replay_tasks: &ReplayTasks) -> Result<(), Error> {
    let is_gone = |piece: &&FileSplit| !std::fs::metadata(&piece.path).is_ok_and(|file| file.len() >= piece.file_bytes);
    replay_tasks.files().map(|input| &input.piece).find(is_gone).map_or(Ok(()), |piece| {
        Err(refusal(record, format_args!("its input {} has been removed or cut short; run the job again", piece.path)))
    })
}

/// `is_held` says whether the job's private place is still there, or needed none.
pub fn replay_tasks(
    record: &JobRecord,
    is_held: bool,
    settings: &Settings,
    from: Option<TaskId>,
    most: u32,
) -> Result<ReplayTasks, Error> {
    let refuse = |why: String| refusal(record, why);
    let failed_task = match record.outcome() {
        None | Some(JobOutcome::Succeeded) => None,
        Some(JobOutcome::Failed { task, .. }) => *task,
        Some(_) => return Err(refuse("it was killed, and a killed job keeps neither program nor input".into())),
    };
    if !is_held {
        return Err(refusal(record, EXPIRED));
    }
    let from = from.or(failed_task).ok_or_else(|| refuse("no task made it fail; name one, such as map-0".into()))?;
    if from.kind != TaskKind::Plan && record.maps().is_none() {
        return Err(refuse("its plan tasks did not finish, so it has no others".into()));
    }
    let layout =
        TaskInputs::new(record, JobSpec::of(record)?, from.kind.min(TaskKind::Map), settings, Default::default());
    let count = if from.kind == TaskKind::Reduce { record.plan.reducers } else { layout.tasks.len() as u32 };
    if from.number >= count {
        return Err(refuse(format!("it has no task {from}; there are {count} of that kind, numbered from 0")));
    }
    let mut pieces = 0;
    let tasks = (from.number..count).take(most.max(1) as usize).map(|number| TaskId { number, ..from });
    let tasks = tasks.take_while(|task| {
        let fits = pieces < MOST_PIECES;
        pieces += layout.tasks.get(task.index()).map_or(1, Vec::len);
        fits
    });
    Ok(ReplayTasks {
        tasks: tasks.map(|task| (task, layout.task_input(task))).collect(),
        description: layout.description,
    })
}
