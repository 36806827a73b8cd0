//! The thread that watches the disk's free space while attempts run, and pauses and fails them as [`ShortagePolicy`]
//! says.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::outside_writes::{OutsideWrites, WriteMeasurement};
use super::shortage::{DiskSpace, ShortagePolicy};
use super::usage::{FileUsage, written_bytes};
use super::{DiskReserve, no_space};
use crate::attempt_control::AttemptControl;
use crate::scratch::WORK;

/// An idle thread wakes this often only to see whether the worker still exists. An attempt that starts wakes it at
/// once.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(10);

struct ReserveMonitor {
    reserve: DiskReserve,
    shortage: ShortagePolicy<AttemptId>,
    outside: OutsideWrites<AttemptId>,
    /// As of the last measurement.
    usages: HashMap<AttemptId, FileUsage>,
}

/// `running` gives the worker's attempts. This returns when it gives `None`, because the worker has been dropped.
pub fn monitor(reserve: DiskReserve, running: impl Fn() -> Option<HashMap<AttemptId, Arc<AttemptControl>>>) {
    let mut monitor = ReserveMonitor {
        reserve,
        shortage: ShortagePolicy::new(),
        outside: OutsideWrites::new(),
        usages: HashMap::new(),
    };
    while let Some(mut attempts) = running() {
        attempts.retain(|_, control| !control.is_killed());
        match monitor.reserve.space().filter(|_| !attempts.is_empty()) {
            Some(space) => std::thread::sleep(monitor.observe(space, &attempts)),
            None => {
                attempts.into_values().for_each(|control| control.resume());
                monitor.outside = OutsideWrites::new();
                std::thread::park_timeout(IDLE_POLL_INTERVAL);
            }
        }
    }
}

impl ReserveMonitor {
    /// Acts on one reading of the free space. Returns how long to wait for the next.
    fn observe(&mut self, space: DiskSpace, attempts: &HashMap<AttemptId, Arc<AttemptControl>>) -> Duration {
        self.outside.observe(space.free_bytes);
        if self.shortage.observe(space) {
            self.measure(space, attempts);
        }
        if let Some(id) = self.shortage.victim(Instant::now(), |id| attempts.contains_key(&id)) {
            let FileUsage { bytes, files } = self.usages.get(&id).copied().unwrap_or_default();
            let mut held = format!("{} in {files} {}", ByteSize(bytes), if files == 1 { "file" } else { "files" });
            if self.outside.charge_bytes(id) > bytes {
                held += &format!(", and about {} outside its folder", ByteSize(self.outside.charge_bytes(id)));
            }
            tracing::warn!(job = %id.job, task = %id.task, "the disk is full, so a task that holds {held} is failed");
            attempts[&id].fail(no_space(format!("it was stopped for lack of disk space, when it had written {held}")));
        }
        for (id, control) in attempts.iter().filter(|(_, control)| !control.is_killed()) {
            if !self.shortage.is_paused(*id) {
                control.resume();
            }
        }
        self.shortage.poll_interval(space)
    }

    /// Measures what each attempt has written. That can be slow, so all attempts are paused meanwhile.
    fn measure(&mut self, space: DiskSpace, attempts: &HashMap<AttemptId, Arc<AttemptControl>>) {
        attempts.values().for_each(|control| control.pause());
        let trees = Vec::from_iter(attempts.iter().map(|(id, control)| (*id, control.tree.stop_all())));
        let device = self.reserve.folder.metadata().map_or(0, |folder| folder.dev());
        let mut measurements = HashMap::new();
        self.usages.clear();
        for (id, tree) in trees {
            let folder = self.reserve.folder.join(WORK).join(id.job.to_string()).join(id.folder());
            let (process_folder, written_before) = attempts[&id].process().unzip();
            let usage = FileUsage::of_task(&Vec::from_iter(process_folder.into_iter().chain([folder])), &tree, device);
            let written_bytes = written_bytes(&tree).saturating_sub(written_before.unwrap_or(0));
            let held_bytes = usage.bytes.max(usage.files.saturating_mul(space.inode_bytes));
            measurements.insert(id, WriteMeasurement { held_bytes, written_bytes });
            self.usages.insert(id, usage);
        }
        self.outside.record_usage(space.free_bytes, &measurements);
        let charged =
            measurements.iter().map(|(id, measurement)| (*id, measurement.held_bytes + self.outside.charge_bytes(*id)));
        self.shortage.record_usage(Instant::now(), space, charged.collect());
    }
}
