//! One file of the job's output, written to a descriptor from the worker.

use std::fs::File;
use std::io::{self, Write};

use super::context::Task;
use crate::codec::{Codec, Compressor};
use crate::protocol::{Fault, Phase, TaskRequest, WorkerReply};

pub(crate) struct OutputFile {
    task: Task,
    name: String,
    sink: u32,
    compressor: Compressor<CountingWriter>,
}

impl OutputFile {
    /// The codec's extension is added to the name.
    pub fn create(task: &Task, mut name: String, codec: Option<Codec>) -> Result<Self, Fault> {
        if let Some(codec) = codec {
            name = format!("{name}.{}", codec.extension());
        }
        let (WorkerReply::Sink { sink }, Some(file)) = task.ask(TaskRequest::Create { name: name.clone() })? else {
            return Err(task.fail(Fault::Worker));
        };
        let compressor =
            Compressor::new(codec, CountingWriter { file, bytes: 0 }).map_err(|cause| failed(task, &name, cause))?;
        Ok(Self { task: task.clone(), name, sink, compressor })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.task.progress();
        let mut write = || self.compressor.write_all(bytes).map_err(|cause| failed(&self.task, &self.name, cause));
        // A write that stalls must not look like a record on which the user's code hangs.
        match self.task.shared_progress().phase() {
            Phase::Record | Phase::Block => self.task.in_engine(write),
            Phase::Engine | Phase::Script => write(),
        }
    }

    /// Waits until the worker has stored the file as a part of this attempt's output, and returns its length.
    pub fn commit(self) -> Result<u64, Fault> {
        let length = self.compressor.finish().map_err(|cause| failed(&self.task, &self.name, cause))?.bytes;
        match self.task.ask(TaskRequest::Close { sink: self.sink, length })? {
            (WorkerReply::Stored, _) => Ok(length),
            _ => Err(self.task.fail(Fault::Worker)),
        }
    }
}

fn failed(task: &Task, name: &str, cause: io::Error) -> Fault {
    task.fail(match cause.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Fault::Worker,
        _ => Fault::io(format_args!("cannot write {name}"), &cause),
    })
}

struct CountingWriter {
    file: File,
    bytes: u64,
}

impl Write for CountingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
