//! Measures what jobs take on a node's disks, for its status.

use std::time::{Duration, Instant};

use crate::disk_reserve::bytes_in;
use crate::disks::{Disks, KEPT, OUTPUTS};
use crate::load::EndedAttempts;
use crate::scratch::WORK;

const REPORT_EVERY: Duration = Duration::from_secs(1);
/// Measuring for reports takes at most 1/`REPORT_SHARE` of the time.
const REPORT_SHARE: u32 = 100;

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
            let [work, outputs, kept] = [WORK, OUTPUTS, KEPT].map(|name| bytes_in(&disk.join(name)));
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
