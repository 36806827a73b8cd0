//! The thread that looks at the disk while attempts run, and pauses and fails them as [`Shortage`] says.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::outside::{OutsideWrites, Reading};
use super::shortage::{Shortage, Space};
use super::usage::{Usage, written_bytes};
use super::{Reserve, no_space};
use crate::Worker;
use crate::attempt_control::Control;

/// Only to see whether the worker is still there. An attempt that starts wakes the thread.
const IDLE_LOOK: Duration = Duration::from_secs(10);

struct Guard {
    reserve: Reserve,
    shortage: Shortage<AttemptId>,
    outside: OutsideWrites<AttemptId>,
    /// As of the last survey.
    usages: HashMap<AttemptId, Usage>,
}

/// Runs for as long as the worker is there.
pub fn guard(worker: &Weak<Worker>, reserve: Reserve) {
    let mut guard = Guard { reserve, shortage: Shortage::new(), outside: OutsideWrites::new(), usages: HashMap::new() };
    while let Some(mut attempts) = worker.upgrade().map(|worker| worker.state().attempts.clone()) {
        attempts.retain(|_, control| !control.is_killed());
        match guard.reserve.space().filter(|_| !attempts.is_empty()) {
            Some(space) => std::thread::sleep(guard.look(space, &attempts)),
            None => {
                attempts.into_values().for_each(|control| control.resume());
                guard.outside = OutsideWrites::new();
                std::thread::park_timeout(IDLE_LOOK);
            }
        }
    }
}

impl Guard {
    /// Returns how soon to look again.
    fn look(&mut self, space: Space, attempts: &HashMap<AttemptId, Arc<Control>>) -> Duration {
        self.outside.look(space.free_bytes);
        if self.shortage.look(space) {
            self.survey(space, attempts);
        }
        if let Some(id) = self.shortage.victim(Instant::now(), |id| attempts.contains_key(&id)) {
            let Usage { bytes, files } = self.usages.get(&id).copied().unwrap_or_default();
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
        self.shortage.pause(space)
    }

    /// Measuring can be slow, so nothing may write meanwhile.
    fn survey(&mut self, space: Space, attempts: &HashMap<AttemptId, Arc<Control>>) {
        attempts.values().for_each(|control| control.pause());
        let families = Vec::from_iter(attempts.iter().map(|(id, control)| (*id, control.family.stop_all())));
        let device = self.reserve.folder.metadata().map_or(0, |folder| folder.dev());
        let mut readings = HashMap::new();
        self.usages.clear();
        for (id, family) in families {
            let folder = self.reserve.folder.join("work").join(id.job.to_string()).join(id.folder());
            let usage = Usage::of_task(&folder, &family, device);
            let held_bytes = usage.bytes.max(usage.files.saturating_mul(space.inode_bytes));
            readings.insert(id, Reading { held_bytes, written_bytes: written_bytes(&family) });
            self.usages.insert(id, usage);
        }
        self.outside.survey(space.free_bytes, &readings);
        let weights = readings.iter().map(|(id, reading)| (*id, reading.held_bytes + self.outside.charge_bytes(*id)));
        self.shortage.survey(Instant::now(), space, weights.collect());
    }
}
