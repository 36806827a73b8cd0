//! Keeps tasks from filling the disk that holds a worker's folder, which masters may need too.
//!
//! A task writes by itself, in any language, so the worker watches the disk's free space and not the writes.

mod monitor;
mod outside_writes;
mod shortage;
mod usage;

use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};

pub use self::monitor::monitor;
use self::shortage::DiskSpace;
pub use self::usage::{bytes_in, written_bytes};

/// How long the worker's own writes wait for free space. The task that has filled the disk is failed meanwhile.
const SPACE_TIMEOUT: Duration = Duration::from_secs(2);
const SPACE_POLL: Duration = Duration::from_millis(20);

/// The free space that must be left on the disk that holds a folder. Every method blocks.
#[derive(Clone)]
pub struct DiskReserve {
    folder: PathBuf,
    /// Under `--local`, what was free when the job began.
    free_at_start_bytes: Option<u64>,
}

impl DiskReserve {
    pub fn of_node(folder: PathBuf) -> Self {
        Self { folder, free_at_start_bytes: None }
    }

    /// The reserve is sized as if the disk were as large as its free space is now, so that a job that fits also runs on
    /// a disk that is nearly full.
    pub fn of_local_job(folder: PathBuf) -> Self {
        let whole = Self::of_node(folder);
        Self { free_at_start_bytes: Some(whole.space().map_or(u64::MAX, |space| space.free_bytes)), ..whole }
    }

    /// Returns `None` if the disk cannot be measured. Its tasks will then report what is wrong with it.
    fn space(&self) -> Option<DiskSpace> {
        let stat = rustix::fs::statvfs(&self.folder).ok()?;
        let total_bytes = stat.f_blocks * stat.f_frsize;
        // Running out of inodes is as bad, so each counts as its share of the disk.
        let inode_bytes = total_bytes.checked_div(stat.f_files).unwrap_or(0);
        let free_inodes = if inode_bytes == 0 { u64::MAX } else { stat.f_favail.saturating_mul(inode_bytes) };
        let total_bytes = total_bytes.min(self.free_at_start_bytes.unwrap_or(u64::MAX));
        Some(DiskSpace { total_bytes, free_bytes: free_inodes.min(stat.f_bavail * stat.f_frsize), inode_bytes })
    }

    /// Whether not even a small task may run.
    pub fn is_exhausted(&self) -> bool {
        self.space().is_some_and(|space| !space.admits(0, 0))
    }

    /// Whether a task that writes much would be stopped.
    pub fn is_short(&self) -> bool {
        self.space().is_some_and(|space| !space.admits(u64::MAX, 0))
    }

    /// Whether a large file of this size may be written.
    pub fn has_space_for(&self, bytes: u64) -> bool {
        self.space().is_some_and(|space| space.admits(u64::MAX, bytes))
    }

    /// Checks that a writer that has written `written_bytes` may write `more_bytes`. Fails with `ENOSPC` if there is
    /// still too little space after a short wait.
    pub fn admit(&self, written_bytes: u64, more_bytes: u64) -> io::Result<()> {
        let deadline = Instant::now() + SPACE_TIMEOUT;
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

/// Reads an archive that is being unpacked, and fails once the disk is full.
pub struct ReserveCheckingReader<'a, R> {
    source: R,
    reserve: &'a DiskReserve,
    read_bytes: u64,
}

impl<'a, R> ReserveCheckingReader<'a, R> {
    pub fn new(source: R, reserve: &'a DiskReserve) -> Self {
        Self { source, reserve, read_bytes: 0 }
    }
}

impl<R: Read> Read for ReserveCheckingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reserve.admit(self.read_bytes, 0)?;
        self.source.read(buffer).inspect(|length| self.read_bytes += *length as u64)
    }
}

impl<R: Seek> Seek for ReserveCheckingReader<'_, R> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.source.seek(position)
    }
}
