//! Keeps tasks from filling the disk that holds a worker's folder, which masters may need too.
//!
//! A task writes by itself, in any language, so the worker watches the disk's free space and not the writes.

mod guard;
mod outside;
mod shortage;
pub mod usage;

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};

pub use self::guard::guard;
use self::shortage::Space;

/// How long the worker waits for space before it gives up. The task that has filled the disk is failed meanwhile.
const SPACE_WAIT: Duration = Duration::from_secs(2);
const SPACE_POLL: Duration = Duration::from_millis(20);

/// The reserve of the disk that holds a folder. All of this blocks.
#[derive(Clone)]
pub struct Reserve {
    folder: PathBuf,
    /// Under `--local`, what was free when the job began.
    free_at_start_bytes: Option<u64>,
}

impl Reserve {
    pub fn of_node(folder: PathBuf) -> Self {
        Self { folder, free_at_start_bytes: None }
    }

    /// It is that of a disk as large as what is free now, so a job that fits also runs on a disk that is nearly full.
    pub fn of_local_job(folder: PathBuf) -> Self {
        let whole = Self::of_node(folder);
        Self { free_at_start_bytes: Some(whole.space().map_or(u64::MAX, |space| space.free_bytes)), ..whole }
    }

    /// A disk that cannot be measured has other trouble, which its tasks will report.
    fn space(&self) -> Option<Space> {
        let stat = rustix::fs::statvfs(&self.folder).ok()?;
        let total_bytes = stat.f_blocks * stat.f_frsize;
        // Running out of inodes is as bad, so each counts as its share of the disk.
        let inode_bytes = total_bytes.checked_div(stat.f_files).unwrap_or(0);
        let free_inodes = if inode_bytes == 0 { u64::MAX } else { stat.f_favail.saturating_mul(inode_bytes) };
        let total_bytes = total_bytes.min(self.free_at_start_bytes.unwrap_or(u64::MAX));
        Some(Space { total_bytes, free_bytes: free_inodes.min(stat.f_bavail * stat.f_frsize), inode_bytes })
    }

    /// Whether not even a small task may run.
    pub fn is_exhausted(&self) -> bool {
        self.space().is_some_and(|space| !space.admits(0, 0))
    }

    /// Waits a moment, if it must, until a writer that has written so much may write so much more.
    pub fn admit(&self, written_bytes: u64, more_bytes: u64) -> io::Result<()> {
        let deadline = Instant::now() + SPACE_WAIT;
        while self.space().is_some_and(|space| !space.admits(written_bytes, more_bytes)) {
            if Instant::now() > deadline {
                return Err(rustix::io::Errno::NOSPC.into());
            }
            std::thread::sleep(SPACE_POLL);
        }
        Ok(())
    }

    /// The last line of every failure for lack of space.
    pub fn describe(&self) -> String {
        let reserve = self.space().map(|space| format!(" or near its reserve of {}", ByteSize(space.reserve_bytes())));
        let remedy = if self.free_at_start_bytes.is_some() { "free space there" } else { "see \"dfs df\"" };
        format!("The disk of {} is full{}; {remedy}.", self.folder.display(), reserve.unwrap_or_default())
    }
}

pub fn no_space(cause: impl Into<String>) -> Failure {
    Failure::new(FailureCause::Space, cause)
}

/// The source of an archive that is being unpacked. It fails once the disk is full.
pub struct Bounded<'a, R> {
    source: R,
    reserve: &'a Reserve,
    read_bytes: u64,
}

impl<'a, R> Bounded<'a, R> {
    pub fn new(source: R, reserve: &'a Reserve) -> Self {
        Self { source, reserve, read_bytes: 0 }
    }
}

impl<R: Read> Read for Bounded<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reserve.admit(self.read_bytes, 0)?;
        self.source.read(buffer).inspect(|length| self.read_bytes += *length as u64)
    }
}

impl<R: Seek> Seek for Bounded<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
