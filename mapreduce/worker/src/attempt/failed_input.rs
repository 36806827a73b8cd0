//! Names the file and the record on which an attempt failed, for its log.

use chunkmill_mapreduce_protocol::report::FailedInput;
use chunkmill_task::protocol::{Fault, Phase, Position, RecordPreview};

use super::run_result::RunError;
use crate::context::AttemptContext;

/// A preview comes from the job's own program, which may not have kept it short.
const MAX_PATH_BYTES: usize = 8 << 10;
const MAX_RECORD_BYTES: usize = 1 << 10;

fn start_of(text: &str, most_bytes: usize) -> String {
    text[..text.floor_char_boundary(most_bytes)].to_owned()
}

/// Nothing if no one file is known to be the cause. `proven` says that the code fails on exactly the record at the
/// position.
pub fn find(
    attempt: &AttemptContext,
    error: &RunError,
    position: &Position,
    proven: bool,
    preview: Option<&RecordPreview>,
) -> Option<FailedInput> {
    let file = |index: u32| Some(attempt.inputs().get(index as usize)?.piece.path.clone());
    let mut input = FailedInput::default();
    match (error, preview) {
        (RunError::Fault(Fault::BadFile { file_split, .. } | Fault::BadUnsplitFile { file_split, .. }), _) => {
            input.file = file(*file_split)?;
        }
        _ if !error.may_be_user_code() => return None,
        (_, Some(RecordPreview { path, offset, line, text })) => {
            (input.file, input.offset) = (start_of(path, MAX_PATH_BYTES), Some(*offset));
            (input.line, input.record) = (*line, Some(start_of(text, MAX_RECORD_BYTES)));
        }
        (_, None) => {
            let is_by_file = attempt.description.spec.options.each_file.is_some();
            let is_exact = proven || position.phase == Phase::Record;
            let is_file_known = match position.phase {
                Phase::Record | Phase::Block => true,
                // A script reads ahead, so any of the files that it was fed may be the one.
                Phase::Script => proven || is_by_file || position.file_split == 0,
                Phase::Engine => attempt.inputs().len() == 1,
            };
            input.file = file(position.file_split).filter(|_| is_file_known)?;
            input.offset = (is_exact && !is_by_file).then_some(position.offset);
        }
    }
    Some(input)
}
