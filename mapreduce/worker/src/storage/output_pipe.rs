//! The pipe through which a task writes an output file. The file ends when the task says so, since a process that the
//! task has forked may keep the pipe open.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::event::{EventfdFlags, PollFd, PollFlags};

/// The reading end. Its reads block, and clones share it.
#[derive(Clone)]
pub struct OutputPipe(Arc<Ends>);

struct Ends {
    pipe: File,
    /// Becomes readable when the file has ended.
    ended: OwnedFd,
}

impl OutputPipe {
    pub fn new(reader: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&reader, true)?;
        Ok(Self(Arc::new(Ends { pipe: reader.into(), ended: rustix::event::eventfd(0, EventfdFlags::CLOEXEC)? })))
    }

    /// Returns a function that says that all of the file has been written. It does not keep the pipe open.
    pub fn ender(&self) -> impl FnOnce() + Send + use<> {
        let ends = Arc::downgrade(&self.0);
        move || ends.upgrade().iter().for_each(|ends| _ = rustix::io::write(&ends.ended, &1u64.to_ne_bytes()))
    }
}

impl Read for OutputPipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Ends { pipe, ended }, mut has_ended) = (&*self.0, false);
        loop {
            match (&*pipe).read(buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && has_ended => return Ok(0),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                read => return read,
            }
            let mut watched = [PollFd::new(pipe, PollFlags::IN), PollFd::new(ended, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, None))?;
            has_ended = !watched[1].revents().is_empty();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_ends_while_its_pipe_is_still_open() {
        let (reader, mut writer) = io::pipe().unwrap();
        let pipe = OutputPipe::new(reader.into()).unwrap();
        let end = pipe.ender();
        let reading = std::thread::spawn(move || io::read_to_string(pipe).unwrap());
        writer.write_all("line\n".repeat(50_000).as_bytes()).unwrap();
        end();
        assert_eq!(reading.join().unwrap().len(), 250_000);
    }
}
