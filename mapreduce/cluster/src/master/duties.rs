//! Says what a job's tasks were given to do, so that one can be run again elsewhere.

use chunkmill_dfs::master::Namespace;
use chunkmill_dfs::{Extent, Settings};
use chunkmill_mapreduce_state::{Ending, InputFile, JobRecord};

use super::layout::Layout;
use crate::Error;
use crate::hold::{Pin, place};
use crate::ids::{Kind, TaskId};
use crate::protocol::Duties;
use crate::report::JobReport;
use crate::spec::JobSpec;

const EXPIRED: &str = "its program was kept until trash-for passed or the trash was emptied; run the job again";
/// Keeps an answer within the size limit of a message.
const MOST_PIECES: usize = 2048;

fn refusal(record: &JobRecord, why: impl std::fmt::Display) -> Error {
    Error::Refused(format!("cannot replay {}: {why}", record.id))
}

/// Where the bytes of one of a job's files lie now. A failed job's last only while a file, in the trash or not, has them.
pub fn extents(namespace: &Namespace, record: &JobRecord, pin: Pin) -> Result<Vec<Extent>, Error> {
    let file = record.inputs.get(pin).ok_or_else(|| refusal(record, EXPIRED))?;
    // Moves by compaction are forgotten in time, so a file that still has the same content is asked first.
    let pinned = namespace.describe(&pin.place(record.hold)).ok().map(InputFile::from);
    let in_place = || Some(InputFile::from(namespace.describe(&place(None, &file.path).ok()?).ok()?));
    let same = pinned.or_else(|| in_place().filter(|now| (now.stamp, now.bytes) == (file.stamp, file.bytes)));
    let extents = same.map_or_else(|| namespace.follow(&file.extents), |same| same.extents);
    let gone = || refusal(record, format_args!("{} is no longer there as the job read it; run it again", file.path));
    Some(extents).filter(|extents| namespace.keeps(extents)).ok_or_else(gone)
}

/// `is_held` says whether the job's private place is still there, or needed none.
pub fn duties(
    record: &JobRecord,
    is_held: bool,
    settings: &Settings,
    from: Option<TaskId>,
    most: u32,
) -> Result<Duties, Error> {
    let refuse = |why: String| refusal(record, why);
    let failed_task = match record.ending() {
        None => None,
        Some(Ending::Failed { task, .. }) => *task,
        Some(_) => {
            let state = JobReport::of(record, 0).state;
            return Err(refuse(format!("it has {state}, and only a failed or running job keeps its input")));
        }
    };
    if !is_held {
        return Err(refusal(record, EXPIRED));
    }
    let from = from.or(failed_task).ok_or_else(|| refuse("no task made it fail; name one, such as map-0".into()))?;
    if from.kind != Kind::Plan && record.maps().is_none() {
        return Err(refuse("its plan tasks did not finish, so it has no others".into()));
    }
    let layout = Layout::new(record, JobSpec::of(record)?, from.kind.min(Kind::Map), settings, Default::default());
    let count = if from.kind == Kind::Reduce { record.plan.reducers } else { layout.tasks.len() as u32 };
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
