//! Says what a job's tasks were given to do, so that one can be run again elsewhere.

use chunkmill_dfs::{Extent, Settings};
use chunkmill_dfs_state::Namespace;
use chunkmill_mapreduce_protocol::error::{JobServiceError, ReplayError};
use chunkmill_mapreduce_protocol::services::ReplayTasks;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::hold::{Pin, place};
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::{JobFile, JobOutcome, JobRecord, is_outside};
use chunkmill_task::protocol::FileSplit;

use crate::plan::task_inputs::TaskInputs;

/// Keeps an answer within the size limit of a message.
const MAX_PIECES: usize = 2048;

fn refusal(record: &JobRecord, reason: ReplayError) -> JobServiceError {
    JobServiceError::CannotReplay { job: record.id, reason }
}

/// Where the bytes of one of a job's files are now. After the job ends, they exist only while some file, in the trash
/// or not, refers to them.
pub fn extents(namespace: &Namespace, record: &JobRecord, pin: Pin) -> Result<Vec<Extent>, JobServiceError> {
    let file = record.inputs.get(pin).ok_or_else(|| refusal(record, ReplayError::Expired))?;
    // Moves by compaction are forgotten in time, so a file that still has the same content is asked first.
    let pinned = namespace.describe(&pin.place(record.hold)).ok().map(JobFile::from);
    let in_place = || Some(JobFile::from(namespace.describe(&place(None, &file.path).ok()?).ok()?));
    let same = pinned.or_else(|| in_place().filter(|now| (now.stamp, now.bytes) == (file.stamp, file.bytes)));
    let extents = same.map_or_else(|| namespace.follow(&file.extents), |same| same.extents);
    let gone = || refusal(record, ReplayError::InputFreed(file.path.clone()));
    Some(extents).filter(|extents| namespace.keeps(extents)).ok_or_else(gone)
}

/// Refuses a replay whose files are gone, which would otherwise look like a failure of the task.
pub fn check_files(
    namespace: &Namespace,
    record: &JobRecord,
    replay_tasks: &ReplayTasks,
) -> Result<(), JobServiceError> {
    let mut pins = replay_tasks.files().filter_map(|input| Some(input.pinned.as_ref()?.pin));
    pins.try_for_each(|pin| extents(namespace, record, pin).map(drop))
}

/// The same for local files.
pub fn check_local_files(record: &JobRecord, replay_tasks: &ReplayTasks) -> Result<(), JobServiceError> {
    let is_gone = |piece: &&FileSplit| !std::fs::metadata(&piece.path).is_ok_and(|file| file.len() >= piece.file_bytes);
    replay_tasks
        .files()
        .map(|input| &input.piece)
        .filter(|piece| !is_outside(&piece.path))
        .find(is_gone)
        .map_or(Ok(()), |piece| Err(refusal(record, ReplayError::LocalInputGone(piece.path.clone()))))
}

/// The inputs of up to `most` tasks, starting at `from`. `is_held` says whether the job's hold still exists, or it
/// needed none.
pub fn replay_tasks(
    record: &JobRecord,
    is_held: bool,
    settings: &Settings,
    from: Option<TaskId>,
    most: u32,
) -> Result<ReplayTasks, JobServiceError> {
    let refuse = |reason| refusal(record, reason);
    let failed_task = match record.outcome() {
        None | Some(JobOutcome::Succeeded) => None,
        Some(JobOutcome::Failed { task, .. }) => *task,
        Some(_) => return Err(refuse(ReplayError::Killed)),
    };
    if !is_held {
        return Err(refusal(record, ReplayError::Expired));
    }
    let from = from.or(failed_task).ok_or_else(|| refuse(ReplayError::NoFailedTask))?;
    if from.kind != TaskKind::Plan && record.maps().is_none() {
        return Err(refuse(ReplayError::PlanTasksUnfinished));
    }
    let task_inputs =
        TaskInputs::new(record, JobSpec::of(record)?, from.kind.min(TaskKind::Map), settings, Default::default());
    let count = if from.kind == TaskKind::Reduce { record.plan.reducers } else { task_inputs.tasks.len() as u32 };
    if from.number >= count {
        return Err(refuse(ReplayError::NoSuchTask { task: from, count }));
    }
    let mut pieces = 0;
    let tasks = (from.number..count).take(most.max(1) as usize).map(|number| TaskId { number, ..from });
    let tasks = tasks.take_while(|task| {
        let fits = pieces < MAX_PIECES;
        pieces += task_inputs.tasks.get(task.index()).map_or(1, Vec::len);
        fits
    });
    Ok(ReplayTasks {
        tasks: tasks.map(|task| (task, task_inputs.task_input(task))).collect(),
        description: task_inputs.description,
    })
}
