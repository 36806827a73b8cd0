//! How much memory and how many processes the machine has and can spare, within the cgroups that this process is in.

use std::path::{Path, PathBuf};

use rustix::process::Resource;

use super::kernel_files::{cgroup_held_bytes, number, sum, text};

/// All that there is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Capacity {
    /// Without swap.
    pub memory_bytes: u64,
    /// Threads count, as everywhere in this module.
    pub processes: u64,
    /// For our account, which may also have processes outside our cgroups.
    pub account_processes: u64,
}

/// One reading of memory or of processes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Supply {
    /// What the whole machine uses. Tasks cannot be using more.
    pub used: u64,
    /// What is left beyond the reserve. It is negative when the reserve is being used.
    pub spare: i64,
    pub reserve: u64,
    /// The limit of a cgroup leaves less than the machine does.
    pub is_of_cgroup: bool,
}

impl Supply {
    fn new(used: u64, available: u64, reserve: u64) -> Self {
        Self { used, spare: available.min(i64::MAX as u64) as i64 - reserve as i64, reserve, is_of_cgroup: false }
    }

    fn within_cgroup(self, available: u64, reserve: u64) -> Self {
        let inner = Self { is_of_cgroup: true, ..Self::new(self.used, available, reserve) };
        if inner.spare < self.spare { inner } else { self }
    }
}

/// The memory that is kept free for the daemons and the rest of the machine.
pub fn memory_reserve(total_bytes: u64) -> u64 {
    (total_bytes / 20).clamp(128 << 20, 2 << 30).min(total_bytes / 8)
}

fn process_reserve(total: u64) -> u64 {
    total / 8
}

pub struct Machine {
    proc: PathBuf,
    memory_bytes: u64,
    processes: u64,
    /// Those of our cgroups, and of the ones above, that have a limit below the machine's.
    memory_cgroups: Vec<MemoryCgroup>,
    process_cgroups: Vec<(PathBuf, u64)>,
}

struct MemoryCgroup {
    path: PathBuf,
    limit_bytes: u64,
    is_v1: bool,
}

impl Machine {
    pub fn find() -> Self {
        Self::find_under("/".as_ref())
    }

    fn find_under(root: &Path) -> Self {
        let (proc, mounts) = (root.join("proc"), root.join("sys/fs/cgroup"));
        let memory_bytes = Some(sum(&text(proc.join("meminfo")), &["MemTotal"])).filter(|&total| total > 0);
        let memory_bytes = memory_bytes.unwrap_or(u64::MAX >> 2);
        let most = ["pid_max", "threads-max"].iter().filter_map(|name| number(proc.join("sys/kernel").join(name)));
        let processes = most.min().unwrap_or(32_768);
        let memberships = text(proc.join("self/cgroup"));
        // A container sees its own cgroup at the top of the mount, whatever its path.
        let limits = |controller: &str, file: &str, below: u64| -> Vec<(PathBuf, u64)> {
            let own = own_cgroup(&memberships, controller).into_iter().flat_map(Path::ancestors);
            let limited = |path: PathBuf| number(path.join(file)).filter(|&it| it < below).map(|limit| (path, limit));
            own.map(|path| mounts.join(controller).join(path)).filter_map(limited).collect()
        };
        let of_version = |is_v1| move |(path, limit_bytes)| MemoryCgroup { path, limit_bytes, is_v1 };
        let v1 = limits("memory", "memory.limit_in_bytes", memory_bytes).into_iter().map(of_version(true));
        let v2 = limits("", "memory.max", memory_bytes).into_iter().map(of_version(false));
        let process_cgroups = ["pids", ""].map(|controller| limits(controller, "pids.max", processes)).concat();
        Self { proc, memory_bytes, processes, memory_cgroups: v1.chain(v2).collect(), process_cgroups }
    }

    pub fn capacity(&self) -> Capacity {
        let of_account = rustix::process::getrlimit(Resource::Nproc).current;
        let of_account = of_account.filter(|_| !rustix::process::getuid().is_root());
        let account_processes = self.processes.min(of_account.unwrap_or(u64::MAX));
        Capacity {
            memory_bytes: self.memory_cgroups.iter().map(|it| it.limit_bytes).fold(self.memory_bytes, u64::min),
            processes: self.process_cgroups.iter().map(|it| it.1).fold(account_processes, u64::min),
            account_processes,
        }
    }

    /// Free swap counts as available.
    pub fn memory(&self) -> Supply {
        let statistics = text(self.proc.join("meminfo"));
        let [total, available, swap, free_swap] =
            ["MemTotal", "MemAvailable", "SwapTotal", "SwapFree"].map(|name| sum(&statistics, &[name]));
        let used = (total + swap).saturating_sub(available + free_swap);
        let available = if total == 0 { u64::MAX } else { available + free_swap + self.zfs_cache_bytes() };
        let machine = Supply::new(used, available, memory_reserve(self.memory_bytes));
        self.memory_cgroups.iter().fold(machine, |supply, cgroup| {
            supply.within_cgroup(cgroup.available_bytes(free_swap), memory_reserve(cgroup.limit_bytes))
        })
    }

    /// What ZFS gives back when memory is needed. The kernel does not count that as available.
    fn zfs_cache_bytes(&self) -> u64 {
        let statistics = text(self.proc.join("spl/kstat/zfs/arcstats"));
        let value = |name: &str| {
            let line = statistics.lines().find(|line| line.split(' ').next() == Some(name))?;
            line.split_ascii_whitespace().next_back()?.parse::<u64>().ok()
        };
        value("size").unwrap_or(0).saturating_sub(value("c_min").unwrap_or(0))
    }

    /// Also returns how many run or wait for a core.
    pub fn processes(&self) -> (Supply, u64) {
        let load = text(self.proc.join("loadavg"));
        let counts = load.split(' ').nth(3).and_then(|counts| counts.split_once('/')).unwrap_or_default();
        let [running, used] = [counts.0, counts.1].map(|count| count.parse().unwrap_or(0));
        let machine = Supply::new(used, self.processes.saturating_sub(used), process_reserve(self.processes));
        let supply = self.process_cgroups.iter().fold(machine, |supply, (path, limit)| {
            let available = limit.saturating_sub(number(path.join("pids.current")).unwrap_or(0));
            supply.within_cgroup(available, process_reserve(*limit))
        });
        (supply, running)
    }
}

impl MemoryCgroup {
    fn available_bytes(&self, free_swap_bytes: u64) -> u64 {
        let read = |name: &str| number(self.path.join(name));
        let left = |limit: &str, used: &str| Some(read(limit)?.saturating_sub(read(used)?));
        if !self.is_v1 {
            let swap = left("memory.swap.max", "memory.swap.current").unwrap_or(u64::MAX).min(free_swap_bytes);
            return self.limit_bytes.saturating_sub(cgroup_held_bytes(&self.path)) + swap;
        }
        let caches = sum(&text(self.path.join("memory.stat")), &["total_active_file", "total_inactive_file"]);
        let unused = self.limit_bytes.saturating_sub(read("memory.usage_in_bytes").unwrap_or(0));
        let with_swap = left("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes").unwrap_or(u64::MAX);
        caches + with_swap.min(unused + free_swap_bytes)
    }
}

/// The relative path of our cgroup for a controller of version 1, or for `""`, which stands for version 2.
pub fn own_cgroup<'a>(memberships: &'a str, controller: &str) -> Option<&'a Path> {
    memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// It has 10 GiB, of which 6 are available, and 700 of 32,768 processes.
    fn machine(files: &[(&str, String)]) -> (tempfile::TempDir, Machine) {
        let root = tempfile::tempdir().unwrap();
        let usual = [
            ("proc/meminfo", "MemTotal: 10485760 kB\nMemAvailable: 6291456 kB\n".to_owned()),
            ("proc/loadavg", "0.1 0.2 0.3 5/700 4711\n".to_owned()),
            ("proc/sys/kernel/pid_max", "32768\n".to_owned()),
            ("proc/sys/kernel/threads-max", "80000\n".to_owned()),
        ];
        for (path, content) in usual.iter().chain(files) {
            std::fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(root.path().join(path), content).unwrap();
        }
        let machine = Machine::find_under(root.path());
        (root, machine)
    }

    fn mib(count: u64) -> String {
        (count * MIB).to_string()
    }

    #[test]
    fn a_machine_spares_what_is_available_beyond_its_reserve_and_its_free_swap() {
        let (_files, plain) = machine(&[]);
        let (used, spare) = (4096 * MIB, (6144 - 512) * MIB as i64);
        assert_eq!(plain.memory(), Supply { used, spare, reserve: 512 * MIB, is_of_cgroup: false });
        assert_eq!(plain.processes(), (Supply { used: 700, spare: 27_972, reserve: 4096, is_of_cgroup: false }, 5));

        let full = "MemTotal: 10485760 kB\nMemAvailable: 0 kB\nSwapTotal: 2097152 kB\nSwapFree: 1048576 kB\n";
        let (_files, swapping) = machine(&[("proc/meminfo", full.to_owned())]);
        assert_eq!((swapping.memory().used, swapping.memory().spare), (11_264 * MIB, 512 * MIB as i64));
    }

    #[test]
    fn the_cache_of_zfs_is_available_down_to_its_least_size() {
        let statistics =
            format!("name type data\nc_min   4   {}\nsize   4   {}\nhdr_size   4   7\n", mib(300), mib(2300));
        let (_files, machine) = machine(&[("proc/spl/kstat/zfs/arcstats", statistics)]);
        assert_eq!(machine.memory().spare, (6144 + 2000 - 512) * MIB as i64);
    }

    #[test]
    fn a_limit_above_the_nodes_cgroup_counts_and_its_caches_are_available() {
        let (_files, machine) = machine(&[
            ("proc/self/cgroup", "0::/slice/unit\n".to_owned()),
            ("sys/fs/cgroup/slice/unit/memory.max", "max\n".to_owned()),
            ("sys/fs/cgroup/slice/memory.max", mib(2048)),
            ("sys/fs/cgroup/slice/memory.current", mib(2048)),
            ("sys/fs/cgroup/slice/memory.stat", format!("shmem {}\ninactive_file {}\n", mib(900), mib(100))),
            ("sys/fs/cgroup/slice/unit/pids.max", "800\n".to_owned()),
            ("sys/fs/cgroup/slice/unit/pids.current", "750\n".to_owned()),
        ]);
        assert_eq!((machine.capacity().memory_bytes, machine.capacity().processes), (2048 * MIB, 800));
        assert_eq!((machine.memory().spare, machine.memory().is_of_cgroup), (-28 * MIB as i64, true));
        assert_eq!(machine.processes().0.spare, -50);
    }

    #[test]
    fn a_container_under_cgroups_v1_finds_its_limit_at_the_top_of_the_mount() {
        let (_files, machine) = machine(&[
            ("proc/self/cgroup", "4:cpu,memory:/docker/abc\n0::/\n".to_owned()),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", mib(2048)),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", mib(1500)),
            ("sys/fs/cgroup/memory/memory.stat", format!("total_active_file {}\n", mib(500))),
        ]);
        assert_eq!(machine.capacity().memory_bytes, 2048 * MIB);
        assert_eq!(machine.memory().spare, (2048 - 1000 - 128) * MIB as i64);
    }
}
