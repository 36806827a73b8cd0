//! Durable file writes, behind a trait so that tests can fail or undo each step.
//!
//! Reads need no such care, and use [`std::fs`].

mod many_files;
mod real;
mod record;
mod simulated;
mod write_behind;

use std::io::{self, BufWriter, Write};
use std::path::Path;

pub use many_files::SyncPlan;
pub use real::{DIRECT_ALIGNMENT, RealDisk};
pub use record::{load_record, save_record};
pub use simulated::{DiskFault, SimDisk};
pub use write_behind::WriteBehind;

const SYNC_EVERY_BYTES: usize = 4 << 20;

/// A file being written from start to end. After any error it must be abandoned: a retried sync can report success for
/// data that the kernel has already dropped.
pub trait DurableFile: Write + Send {
    /// Like `write_all`, but bypasses the page cache if the bytes' address, length and file offset are multiples of
    /// [`DIRECT_ALIGNMENT`].
    fn write_uncached(&mut self, bytes: &[u8]) -> io::Result<()>;

    /// Makes the contents durable, though not yet the name.
    fn sync(&mut self) -> io::Result<()>;
}

/// The file system calls that change files and their names.
pub trait Disk: Send + Sync + 'static {
    /// Creates or empties a file that only this user may read.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>>;

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    fn remove(&self, path: &Path) -> io::Result<()>;

    /// Makes the names in a folder durable.
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;

    /// The size and free space of the file system that holds `folder`.
    fn space(&self, folder: &Path) -> io::Result<DiskCapacity>;
}

/// The size of a file system, and how much of it this user can still fill.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DiskCapacity {
    pub total_bytes: u64,
    pub free_bytes: u64,
}

/// Replaces a file so that, whenever the power fails, it has either all of its old contents or all of `bytes`.
pub fn write_atomically(disk: &dyn Disk, path: &Path, bytes: &[u8]) -> io::Result<()> {
    stream_atomically(disk, path, |file| file.write_all(bytes))
}

/// [`write_atomically`] for contents too large to hold in memory. Only one writer at a time may use a path.
pub fn stream_atomically(
    disk: &dyn Disk,
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let draft = path.with_added_extension("draft");
    let mut file = BufWriter::new(PeriodicSync { file: disk.create(&draft)?, unsynced: 0 });
    let placed = fill(&mut file)
        .and_then(|()| file.flush())
        .and_then(|()| file.get_mut().file.sync())
        .and_then(|()| disk.rename(&draft, path));
    if placed.is_err() {
        // The first error is the one to report. If the temporary file stays, the next attempt overwrites it.
        let _ = disk.remove(&draft);
    }
    placed.and_then(|()| disk.sync_folder(parent(path)))
}

/// A writer that syncs periodically. One sync of a large file at its end would delay the log's syncs on the same disk.
struct PeriodicSync {
    file: Box<dyn DurableFile>,
    unsynced: usize,
}

impl Write for PeriodicSync {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.unsynced >= SYNC_EVERY_BYTES {
            self.file.sync()?;
            self.unsynced = 0;
        }
        self.file.write(bytes).inspect(|written| self.unsynced += written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// Makes a folder and its missing parents, durably.
pub fn create_folder(folder: &Path) -> io::Result<()> {
    let missing: Vec<_> =
        folder.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).collect();
    std::fs::create_dir_all(folder)?;
    missing.into_iter().try_for_each(|made| RealDisk.sync_folder(parent(made)))
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_simulated_disk_loses_what_was_not_synced() {
        let dir = tempfile::tempdir().unwrap();
        let (disk, unnamed, unwritten) = (SimDisk::default(), dir.path().join("a"), dir.path().join("b"));
        let mut file = disk.create(&unwritten).unwrap();
        file.write_all(b"kept").unwrap();
        file.sync().unwrap();
        file.write_all(b" and lost").unwrap();
        disk.sync_folder(dir.path()).unwrap();
        disk.create(&unnamed).unwrap().sync().unwrap();
        disk.lose_power(0).unwrap();
        assert_eq!(std::fs::read(unwritten).unwrap(), b"kept");
        assert!(!unnamed.exists());
    }

    #[test]
    fn an_atomic_write_is_whole_after_a_power_cut_at_any_step() {
        for (step, seed) in (0..=5).flat_map(|step| (0..8).map(move |seed| (step, seed))) {
            let dir = tempfile::tempdir().unwrap();
            let (disk, path) = (SimDisk::default(), dir.path().join("file"));
            write_atomically(&disk, &path, b"old").unwrap();
            disk.fail_after(step, DiskFault::PowerCut);
            let acknowledged = write_atomically(&disk, &path, b"newer").is_ok();
            assert_eq!(acknowledged, step == 5);
            disk.lose_power(seed).unwrap();
            let found = std::fs::read(&path).unwrap();
            assert!(found == b"newer" || (found == b"old" && !acknowledged), "step {step}, seed {seed}: {found:?}");
        }
    }

    #[test]
    fn uncached_writes_of_any_alignment_arrive_in_order() {
        let dir = tempfile::tempdir().unwrap();
        let memory: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(6 * DIRECT_ALIGNMENT).collect();
        let bytes = &memory[memory.as_ptr().align_offset(DIRECT_ALIGNMENT)..][..4 * DIRECT_ALIGNMENT];
        let mut file = RealDisk.create(&dir.path().join("file")).unwrap();
        let cuts = [0, DIRECT_ALIGNMENT, DIRECT_ALIGNMENT + 5, 2 * DIRECT_ALIGNMENT, bytes.len()];
        cuts.windows(2).for_each(|cut| file.write_uncached(&bytes[cut[0]..cut[1]]).unwrap());
        file.write_all(b"end").unwrap();
        assert_eq!(std::fs::read(dir.path().join("file")).unwrap(), [bytes, b"end"].concat());
    }
}

/// Whether a master's disk has free space for its log.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum DiskSpace {
    #[default]
    Enough,
    /// The disk is full, and the log is using its reserved space.
    Reserve,
    /// The reserved space is used up too, and the log waits.
    None,
}
