//! Says why an attempt failed, where in its input, and whether another attempt could do better.

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, TaskInput};
use chunkmill_task::protocol::{Fault, Phase, Position, RecordPreview};

use super::Attempt;
use super::task_server::Mishap;
use crate::shuffle::Shuffled;

const STDERR_BYTES: usize = 4096;
const STDERR_LINES: usize = 20;
const LISTED_FILES: usize = 5;

/// Whether the user's code may have brought this about.
pub fn is_death(mishap: &Mishap) -> bool {
    matches!(mishap, Mishap::Fault(Fault::Code(_)) | Mishap::Died(_) | Mishap::Silent(_) | Mishap::Memory(..))
}

/// `proven` says that the code dies on exactly the record at the position, again and again.
pub fn explain(
    attempt: &Attempt,
    shuffled: Option<&Shuffled>,
    mishap: Mishap,
    position: &Position,
    proven: bool,
    excerpt: Option<RecordPreview>,
) -> Failure {
    let most_records = attempt.description.spec.options.skip_bad_records;
    let cause = match mishap {
        Mishap::Fault(Fault::Code(message)) => message,
        Mishap::Died(exit) => {
            format!("its process ended with {}, at a peak of {}", exit.status, ByteSize(exit.peak_bytes))
        }
        Mishap::Silent(limit) => {
            format!(
                "it timed out: it neither read, wrote nor reported for {}; see --task-timeout",
                humantime::format_duration(limit)
            )
        }
        Mishap::Memory(None, peak) => {
            format!("the kernel killed it when memory ran out, at a peak of {}", ByteSize(peak))
        }
        Mishap::Memory(Some(limit), peak) => {
            format!(
                "it was killed for memory at a peak of {}, over its --memory of {}",
                ByteSize(peak),
                ByteSize(limit)
            )
        }
        Mishap::Fault(Fault::Usage(message)) => return Failure::new(FailureCause::Job, message),
        Mishap::Fault(Fault::BadFile { file_split, message }) => return bad_file(attempt, file_split, &message, false),
        Mishap::Fault(Fault::BadUnsplitFile { file_split, message }) => {
            return bad_file(attempt, file_split, &message, true);
        }
        Mishap::Fault(Fault::BadSegment { map }) => {
            return shuffled
                .map_or_else(|| Failure::misbehaved("a map read a segment"), |shuffled| shuffled.disown(attempt, map));
        }
        Mishap::Fault(Fault::Machine(message)) => return Failure::machine(message),
        Mishap::Fault(Fault::Worker) | Mishap::Killed => return Failure::misbehaved("it gave up for no reason"),
        Mishap::Worker(failure) => return with_stderr(attempt, failure),
    };
    let place = excerpt.map_or_else(|| locate(attempt, position, proven), quote);
    let mut failure = Failure::new(FailureCause::Task, format!("{}\n{place}", cause.trim_end()));
    if proven && attempt.may_skip(position) {
        failure.cause = FailureCause::Job;
        failure.message += &format!("\nMore than {most_records} records are bad; raise --skip-bad-records.");
    } else if most_records > 0 && position.phase == Phase::Script && matches!(attempt.task_input, TaskInput::Map { .. })
    {
        failure.message += "\nA mapper must succeed on no input and fail on a bad record alone. This one does not, so none is skipped.";
    }
    with_stderr(attempt, failure)
}

fn bad_file(attempt: &Attempt, file_split: u32, message: &str, is_unsplit: bool) -> Failure {
    let Some(input) = attempt.inputs().get(file_split as usize).map(|input| &input.piece) else {
        return Failure::misbehaved("it blames a file that it does not have");
    };
    let remedy = match attempt.description.spec.options.skip_bad_files {
        _ if !is_unsplit && (input.start, input.end) != (0, input.file_bytes) => String::new(),
        0 => "\nTo leave such files out, use --skip-bad-files.".to_owned(),
        most => format!("\nMore than {most} files are bad; raise --skip-bad-files."),
    };
    Failure::new(FailureCause::Job, format!("cannot read {}: {message}{remedy}", input.path))
}

fn quote(RecordPreview { path, offset, line, text }: RecordPreview) -> String {
    let line = line.map(|line| format!(", on line {line}")).unwrap_or_default();
    format!("Input: {path}, the record at byte {offset}{line}: {text:?}")
}

fn list(inputs: &[InputPiece]) -> String {
    let paths = Vec::from_iter(inputs.iter().take(LISTED_FILES).map(|input| input.piece.path.as_str())).join(", ");
    match inputs.len().saturating_sub(LISTED_FILES) {
        0 => paths,
        more => format!("{paths} and {more} more, up to {}", inputs[inputs.len() - 1].piece.path),
    }
}

fn locate(attempt: &Attempt, position: &Position, proven: bool) -> String {
    let exact = proven || position.phase == Phase::Record;
    let Some(input) = attempt.inputs().get(position.file_split as usize).map(|input| &input.piece) else {
        return match (&attempt.task_input, proven || exact && !position.key.is_empty()) {
            (TaskInput::Reduce, true) => format!("Input: the key {:?}", String::from_utf8_lossy(&position.key)),
            _ => format!("Input: partition {} of the maps' output", attempt.id.task.number),
        };
    };
    let (path, offset) = (&input.path, position.offset);
    match position.phase {
        _ if exact => format!("Input: {path}, the record at byte {offset}"),
        Phase::Block => format!("Input: {path}, at or after byte {offset}"),
        // A script reads ahead, so any of the files that it was fed may be the one.
        Phase::Script if position.file_split > 0 => {
            let fed = &attempt.inputs()[..=position.file_split as usize];
            format!("Input: one of {} files, which it was fed together: {}", fed.len(), list(fed))
        }
        Phase::Engine if attempt.inputs().len() > 1 => {
            format!("Input: {}; no one record is to blame", list(attempt.inputs()))
        }
        Phase::Script => {
            format!("Input: {path}, fed from byte {} to about byte {}", input.start, offset.max(input.start))
        }
        Phase::Engine | Phase::Record => {
            format!("Input: {path}, bytes {} to {}; no one record is to blame", input.start, input.end)
        }
    }
}

fn with_stderr(attempt: &Attempt, mut failure: Failure) -> Failure {
    let tail = attempt.control.log.tail(STDERR_BYTES);
    let lines: Vec<_> = tail.trim_end().lines().collect();
    if !lines.is_empty() {
        failure.message += "\nIts standard error ends:";
        lines[lines.len().saturating_sub(STDERR_LINES)..]
            .iter()
            .for_each(|line| failure.message += &format!("\n    {line}"));
    }
    failure
}
