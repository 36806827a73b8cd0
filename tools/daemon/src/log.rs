//! A daemon's log. It goes to standard error, is rotated before it can fill a disk, and drops lines if the disk hangs.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::time::Duration;

use anyhow::Context;
use chunkmill_dfs_protocol::disk_space::reserve_bytes;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

/// Past this, or a sixteenth of the disk's reserve if that is less, the file `log` moves to `log.1`.
const FILE_BYTES: u64 = 16 << 20;
/// Further lines are dropped while the log cannot be written.
const QUEUED_LINES: usize = 1024;
/// Whoever logs a line waits this long for it to be written, so that the last lines before an exit are not lost.
const LINE_WAIT: Duration = Duration::from_millis(200);

/// Starts the log, filtered by `CHUNKMILL_LOG`. By default two libraries are silenced: openraft reports each try to
/// reach a master that is down, many times a second,
/// and s3s each key that is not found. `folder` is the daemon's own, if it has one.
pub fn start_log(folder: Option<&Path>) -> anyhow::Result<()> {
    // A filter matches the start of a target, so `chunkmill` covers every crate whose name starts with it.
    let wanted = std::env::var("CHUNKMILL_LOG").ok().filter(|wanted| !wanted.is_empty());
    let filter: Targets = wanted.as_deref().unwrap_or("warn,chunkmill=info,openraft=off,s3s=off").parse().context(
        "CHUNKMILL_LOG cannot be understood; give a level such as debug, or a list such as warn,chunkmill=debug",
    )?;
    let output = File::from(io::stderr().as_fd().try_clone_to_owned().context("cannot use standard error")?);
    let rotation = folder.and_then(|folder| Rotation::of(&output, folder.join("log")));
    let queue = LogQueue::start(output, rotation).context("cannot start the log")?;
    let lines = tracing_subscriber::fmt::layer().with_writer(move || queue.clone());
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}

/// Hands lines to the thread that writes them, each with a channel that closes once it is written.
#[derive(Clone)]
struct LogQueue {
    lines: SyncSender<(Vec<u8>, mpsc::Sender<()>)>,
    is_stuck: Arc<AtomicBool>,
}

impl LogQueue {
    fn start(mut output: File, rotation: Option<Rotation>) -> io::Result<Self> {
        let (lines, queued) = mpsc::sync_channel::<(Vec<u8>, _)>(QUEUED_LINES);
        let queue = Self { lines, is_stuck: Arc::default() };
        let is_stuck = queue.is_stuck.clone();
        std::thread::Builder::new().name("log".to_owned()).spawn(move || {
            for (line, _written) in queued {
                // A daemon must go on when its disk has no space for the log.
                let _ = rotation.as_ref().map(|rotation| rotation.rotate_if_due(&mut output));
                let _ = output.write_all(&line);
                is_stuck.store(false, Ordering::Relaxed);
            }
        })?;
        Ok(queue)
    }
}

impl Write for LogQueue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let (written, wait) = mpsc::channel();
        if self.lines.try_send((line.to_vec(), written)).is_ok()
            && !self.is_stuck.load(Ordering::Relaxed)
            && wait.recv_timeout(LINE_WAIT) == Err(mpsc::RecvTimeoutError::Timeout)
        {
            self.is_stuck.store(true, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct Rotation {
    path: PathBuf,
    limit_bytes: u64,
}

impl Rotation {
    /// `None` if the output is something else than the file at `path`, such as the journal.
    fn of(output: &File, path: PathBuf) -> Option<Self> {
        let (open, named) = (output.metadata().ok()?, path.metadata().ok()?);
        let disk = rustix::fs::fstatvfs(output).ok()?;
        let limit_bytes = FILE_BYTES.min(reserve_bytes(disk.f_blocks * disk.f_frsize) / 16);
        ((open.dev(), open.ino()) == (named.dev(), named.ino())).then_some(Self { path, limit_bytes })
    }

    /// The file is copied and emptied, since it must stay the process's standard error.
    fn rotate_if_due(&self, output: &mut File) -> io::Result<()> {
        if output.metadata()?.len() >= self.limit_bytes {
            let _no_space = fs::copy(&self.path, self.path.with_extension("1"));
            output.set_len(0)?;
            output.rewind()?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_log_keeps_its_last_lines_in_two_files_of_bounded_size() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut output = File::create(&path).unwrap();
        assert!(Rotation::of(&tempfile::tempfile().unwrap(), path.clone()).is_none());
        let rotation = Rotation { limit_bytes: 10, ..Rotation::of(&output, path).unwrap() };
        for number in 1000..1101 {
            rotation.rotate_if_due(&mut output).unwrap();
            writeln!(output, "{number}").unwrap();
        }
        let kept = ["log.1", "log"].map(|name| fs::read_to_string(folder.path().join(name)).unwrap());
        assert_eq!(kept, ["1098\n1099\n", "1100\n"]);
    }

    #[test]
    fn a_log_that_cannot_be_written_drops_lines_and_holds_up_nobody() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut queue = LogQueue::start(std::os::fd::OwnedFd::from(writer).into(), None).unwrap();
        (0..4 * QUEUED_LINES).for_each(|_| queue.write_all(&[b'x'; 4096]).unwrap());
        drop(queue);
        let lines = reader.read_to_end(&mut Vec::new()).unwrap() / 4096;
        assert!((QUEUED_LINES..2 * QUEUED_LINES).contains(&lines), "{lines}");
    }
}
