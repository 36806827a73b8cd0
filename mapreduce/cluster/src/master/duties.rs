//! Says what a job's tasks were given to do, so that one can be run again elsewhere.

use chunkmill_dfs::Settings;

use super::layout::{Layout, Sources};
use super::record::JobRecord;
use crate::Error;
use crate::ids::{Kind, TaskId};
use crate::protocol::Duties;
use crate::report::JobState;

/// Keeps an answer within the size limit of a message.
const MOST_PIECES: usize = 2048;

/// `sources` is absent once the job's files are no longer pinned.
pub fn duties(
    record: &JobRecord,
    sources: Option<Sources>,
    settings: &Settings,
    from: Option<TaskId>,
    most: u32,
) -> Result<Duties, Error> {
    let refuse = |why: String| Error::Refused(format!("cannot replay {}: {why}", record.id));
    let ending = record.ending.as_deref();
    if let Some(state) = ending.map(|report| report.state).filter(|&state| state != JobState::Failed) {
        return Err(refuse(format!("it has {state}, and only a failed or running job keeps its input")));
    }
    let sources =
        sources.ok_or_else(|| refuse("its input was kept for trash-for, which has passed; run it again".into()))?;
    let from = match (from, ending.and_then(|report| report.failed_task.as_ref())) {
        (Some(task), _) => task,
        (None, Some(task)) => task.parse()?,
        (None, None) => return Err(refuse("no task made it fail; name one, such as map-0".into())),
    };
    if from.kind != Kind::Plan && record.maps.is_none() {
        return Err(refuse("its plan tasks did not finish, so it has no others".into()));
    }
    let layout = Layout::new(record, from.kind.min(Kind::Map), sources, settings, 0);
    let count = if from.kind == Kind::Reduce { record.reducers } else { layout.tasks.len() as u32 };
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
    Ok(Duties { duties: tasks.map(|task| (task, layout.duty(task))).collect(), brief: layout.brief })
}
