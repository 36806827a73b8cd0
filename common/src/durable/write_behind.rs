//! Sends a file's bytes to the disk while it is still being written.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsRawFd;

const WRITEBACK_EVERY_BYTES: usize = 4 << 20;

/// A file that will be synced. Left alone, the kernel would write little of it before then, and the sync would take
/// long. The bytes stay in the page cache.
pub struct WriteBehind {
    file: File,
    dirty_bytes: usize,
}

impl WriteBehind {
    pub fn new(file: File) -> Self {
        Self { file, dirty_bytes: 0 }
    }

    pub fn file(&self) -> &File {
        &self.file
    }
}

impl Write for WriteBehind {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write(bytes)?;
        self.dirty_bytes += written;
        if self.dirty_bytes >= WRITEBACK_EVERY_BYTES {
            self.dirty_bytes = 0;
            // The call waits for no result, so it leaves a failure of the disk for the sync to report.
            // SAFETY: the descriptor is open, and no memory is passed.
            unsafe { libc::sync_file_range(self.file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
