//! Measures what tasks take on a node's disk.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// Every attempt starts with a few folders. They are not counted, so that one that has written nothing has no usage.
const UNCOUNTED_FOLDERS: u64 = 8;

#[derive(Clone, Copy, Default)]
pub struct FileUsage {
    pub bytes: u64,
    pub files: u64,
}

impl FileUsage {
    /// Counts a task's folders, and the files on `device` that its processes have open for writing: a temporary file
    /// often has no name.
    pub fn of_task(folders: &[PathBuf], processes: &[Pid], device: u64) -> Self {
        let descriptors = processes.iter().flat_map(|pid| fs::read_dir(format!("/proc/{}/fd", pid.as_raw_pid())));
        let links = descriptors.flatten().flatten();
        let written = links.filter(|link| link.metadata().is_ok_and(|link| !link.permissions().readonly()));
        let open = written.flat_map(|link| fs::metadata(link.path()));
        let named = folders.iter().flat_map(|folder| entries(folder));
        Self::sum(named.chain(open.filter(|file| file.is_file() && file.dev() == device)))
    }

    fn sum(entries: impl Iterator<Item = Metadata>) -> Self {
        let (mut usage, mut seen) = (Self::default(), HashSet::new());
        let mut folders = 0..;
        let counts = |entry: &Metadata| !entry.is_dir() || folders.next() >= Some(UNCOUNTED_FOLDERS);
        for file in entries.filter(counts).filter(|entry| seen.insert(entry.ino())) {
            usage.bytes += file.blocks() * 512;
            usage.files += 1;
        }
        usage
    }
}

/// The bytes that these processes and their reaped children have written to any disk, less what was deleted before it
/// reached the disk.
pub fn written_bytes(processes: &[Pid]) -> u64 {
    let counts =
        Vec::from_iter(processes.iter().flat_map(|pid| fs::read_to_string(format!("/proc/{}/io", pid.as_raw_pid()))));
    let sum = |label: &str| -> u64 {
        let lines = counts.iter().flat_map(|counts| counts.lines());
        lines.filter_map(|line| line.strip_prefix(label)?.parse::<u64>().ok()).sum()
    };
    sum("write_bytes: ").saturating_sub(sum("cancelled_write_bytes: "))
}

fn entries(folder: &Path) -> impl Iterator<Item = Metadata> {
    walkdir::WalkDir::new(folder).into_iter().flatten().flat_map(|entry| entry.metadata())
}

pub fn bytes_in(folder: &Path) -> u64 {
    FileUsage::sum(entries(folder)).bytes
}
