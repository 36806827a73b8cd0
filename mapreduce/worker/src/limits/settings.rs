//! What may be set about the limits on tasks, and the limits that follow from that on a machine.

use std::env::{self, VarError};

use chunkmill_common::units;

use super::machine::{Capacity, memory_reserve};

const MEMORY_VARIABLE: &str = "CHUNKMILL_MEMORY_LIMIT";
const PROCESS_VARIABLE: &str = "CHUNKMILL_PROCESS_LIMIT";
const MIN_MEMORY_BYTES: u64 = 32 << 20;
const MIN_PROCESSES: u64 = 32;
/// The most that Linux can have.
const MAX_PROCESSES: u64 = 1 << 22;
/// By default, tasks get no more processes than this, or than [`PROCESSES_PER_SLOT`] for each slot if that is more.
const USUAL_PROCESSES: u64 = 32_768;
const PROCESSES_PER_SLOT: u64 = 1024;
/// The kernel allows this many more, so that the watchdog sees a task pass the limit before any fork fails.
const PROCESS_MARGIN: u64 = 2048;

/// Limits on all of a worker's tasks together. One that is absent follows from what the machine has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct LimitSettings {
    pub memory_bytes: Option<u64>,
    /// Threads count.
    pub processes: Option<u64>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingError {
    #[error("{0} must be a size of at least 32MiB, such as 48GiB")]
    Memory(&'static str),
    #[error("{0} must be a number from {MIN_PROCESSES} to {MAX_PROCESSES}")]
    Processes(&'static str),
}

impl LimitSettings {
    /// Those of jobs under `--local`.
    pub fn of_environment() -> Result<Self, SettingError> {
        // What cannot be read becomes 0, which is refused.
        let read = |name, parse: fn(&str) -> Option<u64>| match env::var(name).as_deref() {
            Err(VarError::NotPresent) | Ok("") => None,
            text => Some(text.ok().and_then(parse).unwrap_or(0)),
        };
        let memory_bytes = read(MEMORY_VARIABLE, |text| units::parse_size(text).ok());
        let settings = Self { memory_bytes, processes: read(PROCESS_VARIABLE, |text| text.parse().ok()) };
        settings.check_as([MEMORY_VARIABLE, PROCESS_VARIABLE]).map(|()| settings)
    }

    /// Checks those of a node.
    pub fn check(self) -> Result<(), SettingError> {
        self.check_as(["memory-limit", "process-limit"])
    }

    fn check_as(self, [memory, processes]: [&'static str; 2]) -> Result<(), SettingError> {
        if self.memory_bytes.is_some_and(|bytes| bytes < MIN_MEMORY_BYTES) {
            Err(SettingError::Memory(memory))
        } else if self.processes.is_some_and(|count| !(MIN_PROCESSES..=MAX_PROCESSES).contains(&count)) {
            Err(SettingError::Processes(processes))
        } else {
            Ok(())
        }
    }
}

/// The limits on all of a worker's tasks together, while the machine has that much to spare.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Unless it is set, swap comes on top of it.
    pub memory_bytes: u64,
    pub is_memory_set: bool,
    /// How much more than that the kernel lets one task have.
    pub memory_margin_bytes: u64,
    pub processes: u64,
    /// Where the kernel refuses more.
    pub hard_processes: u64,
    /// Where it refuses a task more if it can only count those of the whole account.
    pub account_processes: u64,
    pub is_node: bool,
}

impl Limits {
    pub fn new(settings: LimitSettings, slots: u32, capacity: Capacity, is_node: bool) -> Self {
        let reserve = memory_reserve(capacity.memory_bytes);
        let memory_bytes = settings.memory_bytes.filter(|&bytes| bytes <= capacity.memory_bytes - reserve);
        let usual = USUAL_PROCESSES.max(PROCESSES_PER_SLOT * u64::from(slots));
        let account_processes = capacity.account_processes / 16 * 15;
        let processes = settings.processes.unwrap_or(usual).min(capacity.processes / 4 * 3);
        Self {
            memory_bytes: memory_bytes.unwrap_or(capacity.memory_bytes - reserve),
            is_memory_set: memory_bytes.is_some(),
            memory_margin_bytes: reserve / 4,
            processes,
            hard_processes: processes + PROCESS_MARGIN.min(capacity.processes / 8),
            account_processes,
            is_node,
        }
    }

    /// How the user knows the settings for memory and for processes.
    pub fn setting_names(&self) -> [&'static str; 2] {
        match self.is_node {
            true => ["memory-limit in the node's daemon.toml", "process-limit in the node's daemon.toml"],
            false => [MEMORY_VARIABLE, PROCESS_VARIABLE],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: u64 = 1 << 30;

    fn limits(memory_bytes: Option<u64>, processes: Option<u64>, slots: u32, capacity: (u64, u64)) -> (u64, u64) {
        let capacity = Capacity { memory_bytes: capacity.0, processes: capacity.1, account_processes: capacity.1 };
        let limits = Limits::new(LimitSettings { memory_bytes, processes }, slots, capacity, true);
        assert!(limits.memory_bytes + 2 * limits.memory_margin_bytes < capacity.memory_bytes);
        assert!(limits.processes < limits.hard_processes && limits.hard_processes < limits.account_processes);
        (limits.memory_bytes, limits.processes)
    }

    #[test]
    fn by_default_tasks_get_most_of_the_machine_and_never_all_of_it() {
        assert_eq!(limits(None, None, 2, (20 * GIB, 32_768)), (19 * GIB, 24_576));
        assert_eq!(limits(None, None, 8, (GIB / 2, 500_000)), (448 << 20, 32_768));
        assert_eq!(limits(None, None, 256, (1024 * GIB, 1 << 22)), (1022 * GIB, 262_144));
        assert_eq!(limits(Some(GIB), Some(100), 2, (20 * GIB, 32_768)), (GIB, 100));
        assert_eq!(limits(Some(u64::MAX), Some(1 << 22), 2, (20 * GIB, 400)), (19 * GIB, 300));
    }
}
