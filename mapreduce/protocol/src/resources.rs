//! Cores, memory and GPUs: what a worker offers, and what a task takes of that.

use std::path::Path;

use serde::{Deserialize, Serialize};

/// The most GPUs of one node, and so of one task.
pub const MAX_GPUS: u32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Each is one slot.
    pub cores: u32,
    pub memory_bytes: u64,
    pub gpus: u32,
}

impl Resources {
    /// All the cores that this process may use, and four fifths of the memory. The rest is for the node and the cache.
    /// GPUs are left to the worker, which finds them.
    pub fn of_this_machine() -> Self {
        let system = rustix::system::sysinfo();
        let installed = u64::from(system.mem_unit) * system.totalram as u64;
        Self {
            cores: std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32),
            memory_bytes: (installed.min(control_group_limit().unwrap_or(u64::MAX)) / 5 * 4) >> 20 << 20,
            gpus: 0,
        }
    }

    /// How many tasks that each take `task` fit in this.
    pub fn holds(self, task: Self) -> u32 {
        let by_memory = self.memory_bytes.checked_div(task.memory_bytes).unwrap_or(u64::MAX);
        let by_gpus = self.gpus.checked_div(task.gpus).unwrap_or(u32::MAX);
        u64::from((self.cores / task.cores.max(1)).min(by_gpus)).min(by_memory) as u32
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_add(other.cores),
            memory_bytes: self.memory_bytes.saturating_add(other.memory_bytes),
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            cores: self.cores.saturating_sub(other.cores),
            memory_bytes: self.memory_bytes.saturating_sub(other.memory_bytes),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }
}

/// The lowest limit on this process's control group and those above it, as a container or a service has.
fn control_group_limit() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let group = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        std::fs::read_to_string(Path::new("/sys/fs/cgroup").join(group).join("memory.max")).ok()?.trim().parse().ok()
    };
    Path::new(group).ancestors().filter_map(limit).min()
}
