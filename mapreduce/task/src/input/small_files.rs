//! Fetches consecutive small files of a task's input as one group, in one stream, which saves a request for each.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{BufReader, Read};
use std::ops::Range;

use crate::protocol::{Fault, FileSplit, TaskRequest, WorkerReply};
use crate::task::Task;

pub(super) struct SmallFiles {
    /// For each group, the indexes of its files that have yet to be read.
    waiting: VecDeque<Range<u32>>,
    /// The stream of the first group, once the worker has been asked for it.
    stream: Option<BufReader<File>>,
}

impl SmallFiles {
    pub fn new(task: &Task, file_splits: &[FileSplit]) -> Self {
        let (spec, most_bytes) = (task.spec(), 4 * task.budget().io_bytes as u64);
        let fits = |(index, file_split): &(u32, &FileSplit)| {
            let is_whole = file_split.start == 0 && file_split.end >= file_split.file_bytes;
            is_whole
                && file_split.file_bytes <= most_bytes
                && spec.selection.skip_file_splits.binary_search(index).is_err()
        };
        let mut waiting = VecDeque::<Range<u32>>::new();
        // Local files are opened one by one in any case.
        let is_remote = |(_, file_split): &(u32, &FileSplit)| !spec.local || file_split.path.starts_with("s3://");
        for (index, _) in (0..).zip(file_splits).filter(is_remote).filter(fits) {
            match waiting.back_mut() {
                Some(group) if group.end == index => group.end += 1,
                _ => waiting.push_back(index..index + 1),
            }
        }
        waiting.retain(|group| group.len() > 1);
        Self { waiting, stream: None }
    }

    /// The bytes of a file split's file, if it is in a group. File splits must be taken in order.
    pub fn take(&mut self, task: &Task, index: u32, file_split: &FileSplit) -> Result<Option<Vec<u8>>, Fault> {
        let Some(group) = self.waiting.front_mut().filter(|group| group.start == index) else { return Ok(None) };
        let mut stream = match self.stream.take() {
            Some(stream) => stream,
            None => match task.ask(TaskRequest::ReadFiles { file_splits: group.clone() })? {
                (WorkerReply::Stream { .. }, Some(file)) => BufReader::with_capacity(task.budget().io_bytes, file),
                _ => return Err(task.fail(Fault::Worker)),
            },
        };
        let mut bytes = vec![0; file_split.file_bytes as usize];
        stream.read_exact(&mut bytes).map_err(|_| task.fail(Fault::Worker))?;
        task.consume(bytes.len());
        group.start += 1;
        if self.waiting.pop_front_if(|group| group.start == group.end).is_none() {
            self.stream = Some(stream);
        }
        Ok(Some(bytes))
    }
}
