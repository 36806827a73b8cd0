//! The real disks, as opposed to the simulated one that tests use.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use rustix::fs::OFlags;

use super::{Disk, DiskCapacity, DurableFile, WriteBehind};

/// What `O_DIRECT` asks of addresses, lengths and offsets on every common disk.
pub const DIRECT_ALIGNMENT: usize = 4096;

/// [`Disk`] by plain system calls.
#[derive(Debug, Clone, Copy, Default)]
pub struct RealDisk;

impl Disk for RealDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>> {
        let file = File::options().write(true).create(true).truncate(true).mode(0o600).open(path)?;
        Ok(Box::new(RealFile { writer: WriteBehind::new(file), length: 0, mode: Mode::Cached }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn space(&self, folder: &Path) -> io::Result<DiskCapacity> {
        let stat = rustix::fs::statvfs(folder)?;
        Ok(DiskCapacity { total_bytes: stat.f_blocks * stat.f_frsize, free_bytes: stat.f_bavail * stat.f_frsize })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Cached,
    Direct,
    /// The file system has refused `O_DIRECT`.
    AlwaysCached,
}

struct RealFile {
    writer: WriteBehind,
    length: usize,
    mode: Mode,
}

impl RealFile {
    fn write_direct(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.mode == Mode::Cached {
            rustix::fs::fcntl_setfl(self.writer.file(), OFlags::DIRECT)?;
            self.mode = Mode::Direct;
        }
        self.writer.file().write(bytes).inspect(|written| self.length += written)
    }

    fn leave_direct_mode(&mut self) -> io::Result<()> {
        if self.mode == Mode::Direct {
            rustix::fs::fcntl_setfl(self.writer.file(), OFlags::empty())?;
            self.mode = Mode::Cached;
        }
        Ok(())
    }
}

impl Write for RealFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.leave_direct_mode()?;
        self.writer.write(bytes).inspect(|written| self.length += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl DurableFile for RealFile {
    fn write_uncached(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let aligned = (bytes.as_ptr().addr() | bytes.len() | self.length).is_multiple_of(DIRECT_ALIGNMENT);
        if aligned && self.mode != Mode::AlwaysCached {
            match self.write_direct(bytes) {
                Ok(written) => bytes = &bytes[written..],
                // The write was rejected as a whole, so nothing has been lost.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
                    self.leave_direct_mode()?;
                    self.mode = Mode::AlwaysCached;
                }
                Err(error) => return Err(error),
            }
        }
        self.write_all(bytes)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.writer.file().sync_data()
    }
}
