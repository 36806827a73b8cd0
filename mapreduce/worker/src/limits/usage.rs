//! Measures tasks' memory and processes: from a task's cgroup if it has one, and otherwise from `/proc`.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chunkmill_task::process_tree::{ProcessInfo, ProcessTable};
use chunkmill_task::protocol::TASK_FLAG;
use rustix::process::Pid;

use super::kernel_files::{sum, text};
use super::overrun::Resource;
use super::watched_task::WatchedTask;

/// The kernel's stack and records for one thread.
const THREAD_BYTES: u64 = 24 << 10;
const TMPFS_MAGIC: u64 = 0x0102_1994;
/// Bounds the time that one measurement takes.
const MAX_FILES: usize = 100_000;

/// One measurement of some tasks. It reads `/proc` at most once, and only if it must.
#[derive(Default)]
pub struct Survey {
    table: Option<ProcessTable>,
    trees: HashMap<Pid, Vec<ProcessInfo>>,
}

impl Survey {
    /// All the processes of the task that has these [roots](crate::process::ProcessHandle::roots).
    pub fn members(&mut self, roots: &[Pid]) -> &[ProcessInfo] {
        let Some(first) = roots.first() else { return &[] };
        let table = self.table.get_or_insert_with(ProcessTable::read);
        self.trees.entry(*first).or_insert_with(|| roots.iter().flat_map(|root| table.take_tree(*root)).collect())
    }

    /// Unless it `is_exact`, which is slow, memory that processes share counts for each of them.
    pub fn usage(&mut self, task: &WatchedTask, resource: Resource, is_exact: bool) -> u64 {
        match &task.cgroup {
            Some(cgroup) => cgroup.usage(resource),
            None => usage_of(self.members(&task.process.roots()), Some(&task.folder), resource, is_exact),
        }
    }
}

/// The most that a task of another worker uses, as of another node of a local cluster. `shares_cgroup` leaves out
/// those in other cgroups than ours.
pub fn largest_foreign_task(resource: Resource, shares_cgroup: bool) -> u64 {
    let mut table = ProcessTable::read();
    table.take_tree(rustix::process::getpid());
    let own_cgroups = text("/proc/self/cgroup");
    let is_task = |pid: &Pid| {
        text(in_proc(*pid, "cmdline")).split('\0').nth(1) == Some(TASK_FLAG)
            && (!shares_cgroup || text(in_proc(*pid, "cgroup")) == own_cgroups)
    };
    let roots = Vec::from_iter(table.iter().filter(|it| it.leads_group).map(|it| it.pid).filter(is_task));
    roots.into_iter().map(|root| usage_of(&table.take_tree(root), None, resource, true)).max().unwrap_or(0)
}

fn in_proc(pid: Pid, name: &str) -> PathBuf {
    format!("/proc/{}/{name}", pid.as_raw_pid()).into()
}

fn usage_of(members: &[ProcessInfo], folder: Option<&Path>, resource: Resource, is_exact: bool) -> u64 {
    let threads = members.iter().map(|process| u64::from(process.threads)).sum();
    if resource == Resource::Processes {
        return threads;
    }
    let mut mapped = Vec::from_iter(members.iter().map(|process| MappedMemory::read(process.pid)));
    let sizes = || mapped.iter().map(|it| it.anonymous_bytes + it.shared_bytes);
    // Where one process has nearly all, sharing changes little, and walking its pages would give it time to grow.
    if is_exact && sizes().max().unwrap_or(0) < sizes().sum::<u64>() / 10 * 9 {
        members.iter().zip(&mut mapped).for_each(|(process, mapped)| mapped.divide_among_sharers(process));
        // The part of a process that has ended meanwhile has been counted again for those that were read later.
        members.iter().zip(&mut mapped).for_each(|(process, mapped)| mapped.cap_at(&MappedMemory::read(process.pid)));
    }
    let own_bytes: u64 = mapped.iter().map(|it| it.anonymous_bytes + it.page_table_bytes).sum();
    // A file in memory may be mapped as well.
    let shared_bytes = file_bytes(members, folder).max(mapped.iter().map(|it| it.shared_bytes).sum());
    own_bytes + shared_bytes + threads * THREAD_BYTES
}

/// One process's memory that the kernel cannot drop. So files on a disk do not count, and swap does.
#[derive(Default)]
struct MappedMemory {
    anonymous_bytes: u64,
    shared_bytes: u64,
    page_table_bytes: u64,
}

impl MappedMemory {
    fn read(pid: Pid) -> Self {
        let status = text(in_proc(pid, "status"));
        Self {
            anonymous_bytes: sum(&status, &["RssAnon", "VmSwap"]),
            shared_bytes: sum(&status, &["RssShmem"]),
            page_table_bytes: sum(&status, &["VmPTE"]),
        }
    }

    fn cap_at(&mut self, most: &Self) {
        self.anonymous_bytes = self.anonymous_bytes.min(most.anonymous_bytes);
        self.shared_bytes = self.shared_bytes.min(most.shared_bytes);
    }

    fn divide_among_sharers(&mut self, process: &ProcessInfo) {
        if borrows_parents_memory(process) {
            return *self = Self::default();
        }
        let rollup = text(in_proc(process.pid, "smaps_rollup"));
        if rollup.contains("Pss_Anon:") {
            self.anonymous_bytes = sum(&rollup, &["Pss_Anon", "SwapPss"]);
            self.shared_bytes = sum(&rollup, &["Pss_Shmem"]);
        }
    }
}

/// A child does so between `vfork` and `exec`, and `/proc` then shows the same memory for both.
fn borrows_parents_memory(process: &ProcessInfo) -> bool {
    const KCMP_VM: libc::c_int = 1;
    // SAFETY: the call takes numbers, and only compares two processes.
    let is_same = |parent: Pid| unsafe {
        libc::syscall(libc::SYS_kcmp, process.pid.as_raw_pid(), parent.as_raw_pid(), KCMP_VM, 0usize, 0usize) == 0
    };
    process.parent.is_some_and(is_same)
}

/// The task's files that lie in memory: in a `/dev/shm` of its own, in its folder if that is on a tmpfs, and those that
/// it has open for writing, as memfds are.
fn file_bytes(members: &[ProcessInfo], folder: Option<&Path>) -> u64 {
    let device = |path: &Path| path.metadata().map(|it| it.dev()).ok();
    let shm = members.first().map(|root| in_proc(root.pid, "root/dev/shm"));
    let own_shm = shm.filter(|shm| device(shm).is_some_and(|it| Some(it) != device("/dev/shm".as_ref())));
    let shm_device = own_shm.as_deref().and_then(device);
    let shm_space = own_shm.and_then(|shm| rustix::fs::statvfs(&shm).ok());
    let shm_bytes = shm_space.map_or(0, |it| it.f_blocks.saturating_sub(it.f_bfree) * it.f_frsize);

    let named = folder.filter(|folder| is_in_memory(folder)).into_iter().flat_map(walkdir::WalkDir::new);
    let named = named.flatten().flat_map(|entry| entry.metadata()).take(MAX_FILES);
    let links = members.iter().flat_map(|process| fs::read_dir(in_proc(process.pid, "fd"))).flatten().flatten();
    let written = links.take(MAX_FILES).filter(|link| link.metadata().is_ok_and(|it| !it.permissions().readonly()));
    let mut known_devices = HashMap::new();
    let open = written.filter_map(|link| {
        let file = fs::metadata(link.path()).ok().filter(Metadata::is_file)?;
        known_devices.entry(file.dev()).or_insert_with(|| is_in_memory(&link.path())).then_some(file)
    });
    let files = named.chain(open).filter(|file| Some(file.dev()) != shm_device);
    let sizes: HashMap<_, _> = files.map(|file| ((file.dev(), file.ino()), file.blocks() * 512)).collect();
    shm_bytes + sizes.values().sum::<u64>()
}

fn is_in_memory(path: &Path) -> bool {
    rustix::fs::statfs(path).is_ok_and(|file_system| u64::try_from(file_system.f_type) == Ok(TMPFS_MAGIC))
}
