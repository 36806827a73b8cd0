//! One file of the job's output, written to a descriptor from the worker.

use std::fs::File;
use std::io::{self, Write};

use crate::Task;
use crate::codec::Packer;
use crate::protocol::{Codec, Fault, Reply, Request, Stage};

pub(crate) struct OutputFile {
    task: Task,
    name: String,
    sink: u32,
    packer: Packer<Counted>,
}

impl OutputFile {
    /// The codec's extension is added to the name.
    pub fn create(task: &Task, mut name: String, codec: Option<Codec>) -> Result<Self, Fault> {
        if let Some(codec) = codec {
            name = format!("{name}.{}", codec.extension());
        }
        let (Reply::Sink { sink }, Some(file)) = task.ask(Request::Create { name: name.clone() })? else {
            return Err(task.fail(Fault::Worker));
        };
        let packer = Packer::new(codec, Counted { file, bytes: 0 }).map_err(|cause| failed(task, &name, cause))?;
        Ok(Self { task: task.clone(), name, sink, packer })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Fault> {
        self.task.progress();
        let mut write = || self.packer.write_all(bytes).map_err(|cause| failed(&self.task, &self.name, cause));
        // A write that stalls must not look like a record on which the user's code hangs.
        match self.task.vitals().stage() {
            Stage::Record | Stage::Block => self.task.in_engine(write),
            Stage::Engine | Stage::Script => write(),
        }
    }

    /// Waits until the file is stored, and returns its length.
    pub fn close(self) -> Result<u64, Fault> {
        let length = self.packer.finish().map_err(|cause| failed(&self.task, &self.name, cause))?.bytes;
        match self.task.ask(Request::Close { sink: self.sink, length })? {
            (Reply::Stored, _) => Ok(length),
            _ => Err(self.task.fail(Fault::Worker)),
        }
    }
}

fn failed(task: &Task, name: &str, cause: io::Error) -> Fault {
    task.fail(match cause.kind() {
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => Fault::Worker,
        _ => Fault::Machine(format!("cannot write {name}: {cause}")),
    })
}

struct Counted {
    file: File,
    bytes: u64,
}

impl Write for Counted {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&written| self.bytes += written as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
