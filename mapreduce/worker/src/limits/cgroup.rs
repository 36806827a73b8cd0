//! The cgroups of version 2 that a node makes within the one that has been delegated to it.
//!
//! ```text
//! chunkmill-node.service/
//!     node/        the daemon, since a cgroup with controllers for its children may hold no process itself
//!     tasks/       the limits on all tasks together
//!         17/      one task process, with all that it starts
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::kernel_files::{cgroup_held_bytes, number, sum, text};
use super::machine::own_cgroup;
use super::overrun::{Overrun, Resource};
use super::settings::Limits;

const MOUNT: &str = "/sys/fs/cgroup";
const NODE: &str = "node";
const TASKS: &str = "tasks";
const WEIGHT_PER_CORE: u32 = 100;
const MAX_WEIGHT: u32 = 10_000;
/// A cgroup can be removed only once its processes have ended, and one that hangs on a disk does not.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct NodeCgroup {
    tasks: PathBuf,
    limits: Limits,
    has_cpu: bool,
    next_number: AtomicU64,
}

impl NodeCgroup {
    /// Moves this process to a leaf, and clears away what an earlier node has left. The error says why tasks get no
    /// cgroups. Nothing is touched unless the cgroup has been delegated, and holds no other process.
    pub fn claim(limits: &Limits) -> Result<Self, String> {
        let memberships = text("/proc/self/cgroup");
        let own = own_cgroup(&memberships, "").filter(|_| Path::new(MOUNT).join("cgroup.controllers").exists());
        let own = Path::new(MOUNT).join(own.ok_or("this machine does not use cgroups v2")?);
        let top = own.parent().filter(|up| own.ends_with(NODE) && is_delegated(up)).unwrap_or(&own);
        let controllers = text(top.join("cgroup.controllers"));
        let has = |name| controllers.split_whitespace().any(|it| it == name);
        let pid = std::process::id().to_string();
        let is_shared = [top, &own].iter().any(|it| text(it.join("cgroup.procs")).lines().any(|other| other != pid));
        let shown = top.display();
        if !is_delegated(top) {
            return Err(format!("{shown} is not delegated to the node; set Delegate=yes in its systemd unit"));
        } else if !has("memory") || !has("pids") {
            return Err(format!("{shown} lacks the memory or the pids controller"));
        } else if is_shared {
            return Err(format!("{shown} holds other processes than the node"));
        }
        let cgroup = Self { tasks: top.join(TASKS), limits: *limits, has_cpu: has("cpu"), next_number: 0.into() };
        cgroup.set_up(top).map_err(|error| format!("{shown} cannot be set up: {error}"))?;
        Ok(cgroup)
    }

    fn set_up(&self, top: &Path) -> io::Result<()> {
        let controllers = if self.has_cpu { "+memory +pids +cpu" } else { "+memory +pids" };
        fs::create_dir_all(top.join(NODE))?;
        set(&top.join(NODE), "cgroup.procs", std::process::id())?;
        set(top, "cgroup.subtree_control", controllers)?;
        fs::create_dir_all(&self.tasks)?;
        for left in fs::read_dir(&self.tasks)?.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()) {
            remove(&left);
        }
        set(&self.tasks, "cgroup.subtree_control", controllers)?;
        // One task reaches its own limits before all reach these, at which the kernel would choose whom to kill.
        set(&self.tasks, "memory.max", self.limits.memory_bytes + 2 * self.limits.memory_margin_bytes)?;
        set(&self.tasks, "pids.max", self.limits.hard_processes)
    }

    pub fn path(&self) -> &Path {
        &self.tasks
    }

    pub fn add_task(&self, cores: u32) -> io::Result<TaskCgroup> {
        let path = loop {
            let path = self.tasks.join(self.next_number.fetch_add(1, Ordering::Relaxed).to_string());
            match fs::create_dir(&path) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                made => break made.map(|()| path)?,
            }
        };
        let folder = File::open(&path).inspect_err(|_| remove(&path))?;
        let task = TaskCgroup { folder: Arc::new(folder), path, has_cpu: self.has_cpu, limits: self.limits };
        set(&task.path, "memory.max", self.limits.memory_bytes + self.limits.memory_margin_bytes)?;
        set(&task.path, "memory.oom.group", 1)?;
        set(&task.path, "pids.max", self.limits.processes + 1)?;
        if self.has_cpu && cores > 1 {
            set(&task.path, "cpu.weight", cores.saturating_mul(WEIGHT_PER_CORE).min(MAX_WEIGHT))?;
        }
        Ok(task)
    }
}

/// systemd marks such a cgroup from release 251. Before that it only gives the cgroup to the service's account. Those
/// within a user's own service manager are the user's too, but so is the one above them.
fn is_delegated(cgroup: &Path) -> bool {
    let is_marked = |name: &&str| {
        let mut value = [0; 1];
        rustix::fs::getxattr(cgroup, *name, &mut value).is_ok() && value == *b"1"
    };
    let user = rustix::process::geteuid();
    let is_ours = |path: &Path| path.metadata().is_ok_and(|it| it.uid() == user.as_raw());
    ["user.delegate", "trusted.delegate"].iter().any(is_marked)
        || (!user.is_root() && is_ours(cgroup) && !cgroup.parent().is_some_and(is_ours))
}

/// Dropping it kills what is left in it, which blocks, and removes it.
pub struct TaskCgroup {
    path: PathBuf,
    folder: Arc<File>,
    has_cpu: bool,
    limits: Limits,
}

impl TaskCgroup {
    pub fn folder(&self) -> Arc<File> {
        self.folder.clone()
    }

    /// Whether the task gets the same CPU time however many processes it has.
    pub fn shares_cpu(&self) -> bool {
        self.has_cpu
    }

    pub fn usage(&self, resource: Resource) -> u64 {
        let read = |name| number(self.path.join(name)).unwrap_or(0);
        match resource {
            Resource::Memory => cgroup_held_bytes(&self.path) + read("memory.swap.current"),
            Resource::Processes => read("pids.current"),
        }
    }

    /// Returns false before Linux 5.14, which cannot.
    pub fn kill(&self) -> bool {
        set(&self.path, "cgroup.kill", 1).is_ok()
    }

    /// The task's own limit at which the kernel has killed it or refused it a process, if any.
    pub fn overrun(&self) -> Option<Overrun> {
        let happened = |file, event| sum(&text(self.path.join(file)), &[event]) > 0;
        let (Limits { memory_bytes, memory_margin_bytes, is_memory_set, processes, .. }, [memory_name, process_name]) =
            (self.limits, self.limits.setting_names());
        let overrun = |resource, used, limit, setting| Overrun {
            resource,
            used,
            share: None,
            limit,
            setting,
            is_shortage: false,
        };
        if happened("memory.events", "oom") && happened("memory.events", "oom_kill") {
            let (used, setting) = (memory_bytes + memory_margin_bytes, is_memory_set.then_some(memory_name));
            return Some(overrun(Resource::Memory, used, memory_bytes, setting));
        }
        // The event also counts refusals for the limit of a cgroup above. Before Linux 6.1 there is no peak to tell them
        // apart, and only the watchdog finds a task at fault.
        let peak = happened("pids.events", "max").then(|| number(self.path.join("pids.peak")))??;
        (peak > processes).then(|| overrun(Resource::Processes, peak, processes, Some(process_name)))
    }
}

impl Drop for TaskCgroup {
    fn drop(&mut self) {
        remove(&self.path);
    }
}

fn set(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    let mut opened = File::options().write(true).open(cgroup.join(file))?;
    io::Write::write_all(&mut opened, value.to_string().as_bytes())
}

fn remove(cgroup: &Path) {
    let started = Instant::now();
    while fs::remove_dir(cgroup).is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy) {
        if started.elapsed() > REMOVAL_TIMEOUT {
            return tracing::warn!("the processes in {} do not end, so it stays for now", cgroup.display());
        }
        let _not_on_this_kernel = set(cgroup, "cgroup.kill", 1);
        std::thread::sleep(Duration::from_millis(1));
    }
}
