//! Measures what tasks and jobs take on a node's disks.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;

use crate::disks::{Disks, KEPT, OUTPUTS, WORK};
use crate::load::EndedAttempts;

/// Every attempt starts with a few folders. They are not counted, so that one that has written nothing has no usage.
const UNCOUNTED_FOLDERS: u64 = 8;
const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Measuring for reports takes at most 1/`REPORT_SHARE` of the time.
const REPORT_SHARE: u32 = 100;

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

/// What jobs take on a worker's disks.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct JobSpace {
    pub job_bytes: u64,
    pub kept_bytes: u64,
    /// The part of those two that is in the worker's own folder.
    pub own_folder_bytes: u64,
}

impl JobSpace {
    fn measure(disks: &Disks) -> Self {
        let mut space = Self::default();
        for disk in disks.working() {
            let [work, outputs, kept] =
                [WORK, OUTPUTS, KEPT].map(|name| FileUsage::sum(entries(&disk.join(name))).bytes);
            space.job_bytes += work + outputs;
            space.kept_bytes += kept;
            if disk == disks.own {
                space.own_folder_bytes = work + outputs + kept;
            }
        }
        space
    }
}

/// Calls `tell` again and again with the bytes that jobs and kept map outputs take. An idle worker is not measured
/// again once its figures have settled.
///
/// `activity` gives the count of ended attempts and whether any job is open, or `None` once the worker has been
/// dropped.
pub fn report_usage(disks: &Disks, activity: impl Fn() -> Option<(EndedAttempts, bool)>, tell: impl Fn(JobSpace)) {
    let (mut figures, mut settled_after) = (None, None);
    while let Some((ended, has_jobs)) = activity() {
        let started = Instant::now();
        if has_jobs || settled_after != Some(ended) {
            let space = JobSpace::measure(disks);
            tell(space);
            let is_steady = figures.replace(space) == Some(space) && space.job_bytes == 0;
            settled_after = Some(ended).filter(|_| is_steady && !has_jobs);
        }
        std::thread::sleep(REPORT_EVERY.max(started.elapsed() * REPORT_SHARE));
    }
}
