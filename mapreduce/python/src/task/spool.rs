//! Elements that are read many times, and that go to disk if they outgrow their memory.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::PathBuf;

use chunkmill_task::error::{Error, Result};
use chunkmill_task::protocol::Fault;
use chunkmill_task::raw;

use super::context::Context;

/// It is filled first, and then read.
pub struct Spool {
    scratch: PathBuf,
    limit_bytes: usize,
    /// The latest elements, each after its length. The earlier ones are in the file.
    memory: Vec<u8>,
    file: Option<BufReader<File>>,
    in_file: u64,
    /// How far the present reading has come, in elements of the file and in bytes of the memory.
    read: (u64, usize),
    count: u64,
    element: Vec<u8>,
}

impl Spool {
    pub fn new(context: &Context, limit_bytes: usize) -> Self {
        let (scratch, (memory, element)) = (raw::task_spec(&context.task).scratch.clone(), Default::default());
        Self { scratch, limit_bytes, memory, file: None, in_file: 0, read: (0, 0), count: 0, element }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Whether the present reading has given every element.
    pub fn is_at_end(&self) -> bool {
        self.read == (self.in_file, self.memory.len())
    }

    pub fn clear(&mut self) {
        self.memory.clear();
        (self.file, self.in_file, self.read, self.count) = (None, 0, (0, 0), 0);
    }

    pub fn push(&mut self, element: &[u8]) -> Result {
        self.memory.extend_from_slice(&(element.len() as u32).to_le_bytes());
        self.memory.extend_from_slice(element);
        self.count += 1;
        if self.memory.len() > self.limit_bytes { self.spill().map_err(on_disk) } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(BufReader::with_capacity(64 << 10, tempfile::tempfile_in(&self.scratch)?)),
        };
        file.get_mut().write_all(&self.memory)?;
        self.memory.clear();
        self.in_file = self.count;
        Ok(())
    }

    pub fn rewind(&mut self) -> Result {
        self.read = (0, 0);
        self.file.as_mut().map_or(Ok(()), Seek::rewind).map_err(on_disk)
    }

    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        if let Some(file) = self.file.as_mut().filter(|_| self.read.0 < self.in_file) {
            let mut length = [0; 4];
            file.read_exact(&mut length).map_err(on_disk)?;
            self.element.resize(u32::from_le_bytes(length) as usize, 0);
            self.read.0 += 1;
            return file.read_exact(&mut self.element).map(|()| Some(&self.element[..])).map_err(on_disk);
        }
        let Some((length, rest)) = self.memory[self.read.1..].split_first_chunk() else { return Ok(None) };
        let element = &rest[..u32::from_le_bytes(*length) as usize];
        self.read.1 += length.len() + element.len();
        Ok(Some(element))
    }
}

fn on_disk(cause: io::Error) -> Error {
    Fault::io("cannot keep rows in the scratch folder", &cause).into()
}
