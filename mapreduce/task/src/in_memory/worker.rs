//! A stand-in for the worker, which keeps every file in memory.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use rustix::fs::MemfdFlags;

use crate::protocol::{CHECKSUM_BLOCK_BYTES, CsvOptions, TaskRequest, WorkerReply};
use crate::task::{WorkerConnection, lock};

/// Serves one task.
#[derive(Default)]
pub(super) struct InMemoryWorker {
    /// For each file split, its whole file.
    pub inputs: Vec<Arc<Vec<u8>>>,
    /// For each map, its output and this task's segment of it.
    pub segments: Vec<(PathBuf, Range<u64>)>,
    pub csv: CsvOptions,
    pub open: Mutex<Vec<Option<(String, File)>>>,
    pub stored: Mutex<BTreeMap<String, Vec<u8>>>,
}

impl WorkerConnection for InMemoryWorker {
    fn ask(&self, request: TaskRequest) -> Option<(WorkerReply, Option<File>)> {
        self.answer(request).ok()
    }
}

impl InMemoryWorker {
    fn answer(&self, request: TaskRequest) -> io::Result<(WorkerReply, Option<File>)> {
        Ok(match request {
            TaskRequest::Read { file_split, offset, length, .. } => {
                // As from a replica: whole blocks with their checksums.
                let bytes = &self.inputs[file_split as usize];
                let lead = offset % CHECKSUM_BLOCK_BYTES;
                let end = bytes.len().min((offset + length).next_multiple_of(CHECKSUM_BLOCK_BYTES) as usize);
                let span = &bytes[(offset - lead) as usize..end];
                let checksums = span.chunks(CHECKSUM_BLOCK_BYTES as usize).map(crc32fast::hash).collect();
                let mut file = memory_file()?;
                file.write_all(span)?;
                (WorkerReply::Range { start: 0, span: span.len() as u64, lead, length, checksums }, Some(file))
            }
            TaskRequest::ReadFiles { file_splits } => {
                let mut file = memory_file()?;
                file_splits.into_iter().try_for_each(|file_split| file.write_all(&self.inputs[file_split as usize]))?;
                let length = file.stream_position()?;
                file.rewind()?;
                (WorkerReply::Stream { length }, Some(file))
            }
            TaskRequest::Segment { map } => {
                let (path, Range { start, end }) = &self.segments[map as usize];
                let (start, length) = (*start, end - start);
                (
                    WorkerReply::Range { start, span: length, lead: 0, length, checksums: Vec::new() },
                    Some(File::open(path)?),
                )
            }
            TaskRequest::Create { name } => {
                let (file, mut open) = (memory_file()?, lock(&self.open));
                open.push(Some((name, file.try_clone()?)));
                (WorkerReply::Sink { sink: open.len() as u32 - 1 }, Some(file))
            }
            TaskRequest::Close { sink, length } => {
                let (name, file) = lock(&self.open)[sink as usize].take().ok_or(io::ErrorKind::NotFound)?;
                let mut bytes = vec![0; length as usize];
                file.read_exact_at(&mut bytes, 0)?;
                lock(&self.stored).insert(name, bytes);
                (WorkerReply::Stored, None)
            }
            TaskRequest::CsvOptions => (WorkerReply::Json(serde_json::to_string(&self.csv)?), None),
            TaskRequest::TableOptions => (WorkerReply::Json("{}".into()), None),
            TaskRequest::NumberUsed => (WorkerReply::Noted, None),
            TaskRequest::EachFileWork
            | TaskRequest::Progress { .. }
            | TaskRequest::Finish(_)
            | TaskRequest::FinishAndWait(_) => (WorkerReply::Refused, None),
        })
    }
}

fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("trial", MemfdFlags::CLOEXEC)?.into())
}
