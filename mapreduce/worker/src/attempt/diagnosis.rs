//! Says why an attempt failed, where in its input, and whether another attempt could do better.

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::failure::{CLIENT_LINE_PREFIX, Failure, FailureCause, STDERR_HEADING};
use chunkmill_mapreduce_protocol::link::{InputPiece, TaskInput};
use chunkmill_task::protocol::{Fault, FileSplit, Phase, Position, RecordPreview};

use super::run_result::RunError;
use crate::context::AttemptContext;
use crate::shuffle::ShuffledInput;

const STDERR_BYTES: usize = 4096;
const MAX_CLIENT_LINE_BYTES: usize = 32 << 10;
const STDERR_LINES: usize = 20;
const LISTED_FILES: usize = 5;

/// `proven` says that the code fails on exactly the record at the position, every time.
pub fn explain(
    attempt: &AttemptContext,
    reduce_input: Option<&ShuffledInput>,
    error: RunError,
    position: &Position,
    proven: bool,
    preview: Option<RecordPreview>,
) -> Failure {
    let max_records = attempt.description.spec.options.skip_bad_records;
    // A task that reports its own fault says what it was working on.
    let has_died = !matches!(error, RunError::Fault(_));
    let cause = match error {
        RunError::Fault(Fault::Code(message)) => message,
        RunError::Crashed(exit) => {
            format!("its process ended with {}, at a peak of {}", exit.status, ByteSize(exit.peak_bytes))
        }
        RunError::TimedOut(limit) => {
            format!(
                "it timed out: it neither read, wrote nor reported for {}; see --task-timeout",
                humantime::format_duration(limit)
            )
        }
        RunError::OomKilled { peak_bytes } => {
            format!(
                "the kernel killed it when memory ran out, at a peak of {}\n\
                 Make it use less, or reserve what it needs with --memory.",
                ByteSize(peak_bytes)
            )
        }
        RunError::OverSharedLimit(overrun) => overrun.to_string(),
        RunError::OverMemoryLimit { limit_bytes, peak_bytes } => {
            format!(
                "it was killed for memory at a peak of {}, over its --memory of {}",
                ByteSize(peak_bytes),
                ByteSize(limit_bytes)
            )
        }
        RunError::Fault(Fault::Usage(message)) => return Failure::new(FailureCause::Job, message),
        RunError::Fault(Fault::BadFile { file_split, message }) => {
            return bad_file(attempt, file_split, &message, false);
        }
        RunError::Fault(Fault::BadUnsplitFile { file_split, message }) => {
            return bad_file(attempt, file_split, &message, true);
        }
        RunError::Fault(Fault::BadSegment { map }) => {
            return reduce_input.map_or_else(
                || Failure::misbehaved("a map read a segment"),
                |reduce_input| reduce_input.report_damage(attempt, map),
            );
        }
        RunError::Fault(Fault::DiskFull(message)) => return Failure::new(FailureCause::Space, message),
        RunError::Fault(Fault::Machine(message)) => return Failure::new(cause_of_machine_fault(&message), message),
        RunError::Fault(Fault::Worker) | RunError::Killed => return Failure::misbehaved("it gave up for no reason"),
        RunError::Worker(failure) => return with_stderr(attempt, failure),
    };
    let mut location = preview.map_or_else(|| locate(attempt, position, proven), quote);
    if has_died && position.phase != Phase::Engine && !position.element.is_empty() {
        location = format!("Element: {}\n{location}", String::from_utf8_lossy(&position.element));
    }
    let mut failure = Failure::new(FailureCause::Task, format!("{}\n{location}", cause.trim_end()));
    if proven && attempt.may_skip(position) {
        failure.cause = FailureCause::Job;
        failure.message += &format!("\nMore than {max_records} records are bad; raise --skip-bad-records.");
    } else if max_records > 0 && position.phase == Phase::Script && matches!(attempt.task_input, TaskInput::Map { .. })
    {
        failure.message += "\nA mapper must succeed on no input and fail on a bad record alone. This one does not, so none is skipped.";
    }
    with_stderr(attempt, failure)
}

/// A job that was built with an earlier release has no [`Fault::DiskFull`], and can report a full disk only as the
/// text of a [`Fault::Machine`]. Such jobs must still run, so this one place recognises a full disk by its message.
fn cause_of_machine_fault(message: &str) -> FailureCause {
    let is_full = [libc::ENOSPC, libc::EDQUOT].iter().any(|code| message.contains(&format!("(os error {code})")));
    if is_full { FailureCause::Space } else { FailureCause::Node }
}

/// Whether no other task reads any of this split's file, so that skipping the split skips the file. `is_unsplit` says
/// that the file cannot be read from the middle, in which case its first split reads all of it.
pub fn stands_for_whole_file(split: &FileSplit, is_unsplit: bool) -> bool {
    is_unsplit || (split.start, split.end) == (0, split.file_bytes)
}

fn bad_file(attempt: &AttemptContext, file_split: u32, message: &str, is_unsplit: bool) -> Failure {
    let Some(input) = attempt.inputs().get(file_split as usize).map(|input| &input.piece) else {
        return Failure::misbehaved("it reports a bad file that is not among its inputs");
    };
    let remedy = if stands_for_whole_file(input, is_unsplit) { remedy_for_bad_file(attempt) } else { String::new() };
    Failure::new(FailureCause::Job, format!("cannot read {}: {message}{remedy}", input.path))
}

fn remedy_for_bad_file(attempt: &AttemptContext) -> String {
    match attempt.description.spec.options.skip_bad_files {
        0 => "\nTo leave such files out, use --skip-bad-files MAX.".to_owned(),
        most => format!("\nMore than {most} files are bad; raise --skip-bad-files."),
    }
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

fn locate(attempt: &AttemptContext, position: &Position, proven: bool) -> String {
    let exact = proven || position.phase == Phase::Record;
    let Some(input) = attempt.inputs().get(position.file_split as usize).map(|input| &input.piece) else {
        return match (&attempt.task_input, exact && !position.key.is_empty() || proven && position.element.is_empty()) {
            (TaskInput::Reduce, true) => format!("Input: the key {:?}", String::from_utf8_lossy(&position.key)),
            _ => format!("Input: partition {} of the maps' output", attempt.id.task.number),
        };
    };
    let (path, offset) = (&input.path, position.offset);
    match position.phase {
        Phase::Script if attempt.description.spec.options.each_file.is_some() => {
            format!("Input: {path}{}", remedy_for_bad_file(attempt))
        }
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

fn with_stderr(attempt: &AttemptContext, mut failure: Failure) -> Failure {
    let tail = attempt.control.log.tail(STDERR_BYTES + MAX_CLIENT_LINE_BYTES);
    let shown = tail.trim_end().lines().filter(|line| !line.is_empty() && !line.starts_with(CLIENT_LINE_PREFIX));
    let shown = Vec::from_iter(shown).join("\n");
    let lines = Vec::from_iter(shown[shown.ceil_char_boundary(shown.len().saturating_sub(STDERR_BYTES))..].lines());
    if !lines.is_empty() {
        failure.message += STDERR_HEADING;
        lines[lines.len().saturating_sub(STDERR_LINES)..]
            .iter()
            .for_each(|line| failure.message += &format!("\n    {line}"));
    }
    failure
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn a_full_disk_is_recognised_in_the_message_of_a_job_from_an_earlier_release() {
        let cause = |code| cause_of_machine_fault(&format!("cannot write a: {}", io::Error::from_raw_os_error(code)));
        assert_eq!([libc::ENOSPC, libc::EDQUOT].map(cause), [FailureCause::Space; 2]);
        assert_eq!([libc::EIO, libc::ENOENT].map(cause), [FailureCause::Node; 2]);
    }
}
