//! Keeps a task that allocates or forks without end from harming its neighbours, the daemons or the machine.
//!
//! No task has a small fixed cap. The limits are on all of a worker's tasks together: what the machine can spare
//! (`machine`), or less if that is set (`settings`). While tasks run, a thread (`watchdog`) reads a few counters of the
//! whole machine. Only when those say that a limit may be passed does it measure each task (`usage`), and kill the one
//! that is furthest over its share (`shares`). The kernel has limits a little higher, for a task that outruns the
//! thread: those of a cgroup where the node has been given one (`cgroup`), and otherwise [`KernelLimits`]' others.

mod cgroup;
mod kernel_files;
mod machine;
mod overrun;
mod settings;
mod shares;
mod usage;
mod watchdog;
mod watched_task;

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, Weak};
use std::thread::Thread;

use bytesize::ByteSize;

use self::cgroup::{NodeCgroup, TaskCgroup};
use self::machine::Machine;
pub(crate) use self::overrun::Overrun;
use self::settings::Limits;
pub use self::settings::{LimitSettings, SettingError};
pub(crate) use self::shares::Demand;
use self::watched_task::WatchList;
pub(crate) use self::watched_task::WatchedTask;
use crate::process::{KernelLimits, ProcessHandle};

/// Enforces the limits on the tasks of a node, or of all the jobs that one program runs under `--local`.
pub struct TaskLimiter {
    limits: Limits,
    /// Or why tasks have none.
    cgroup: Result<NodeCgroup, String>,
    tasks: Arc<WatchList>,
    watchdog: Thread,
}

/// The limits for a process that is about to start.
pub(crate) struct NewTaskLimits {
    pub kernel: KernelLimits,
    cgroup: Option<TaskCgroup>,
}

impl TaskLimiter {
    /// If this process's cgroup has been delegated to it, this moves the process to a leaf of that.
    pub fn of_node(settings: LimitSettings, slots: u32) -> io::Result<Arc<Self>> {
        let limits = Limits::new(settings, slots, Machine::find().capacity(), true);
        Self::start(limits, NodeCgroup::claim(&limits))
    }

    /// The one that all local jobs of this process share.
    pub fn of_local_jobs(settings: LimitSettings, slots: u32) -> io::Result<Arc<Self>> {
        // A forked process has no watchdog thread, and so needs its own.
        static SHARED: Mutex<(u32, Weak<TaskLimiter>)> = Mutex::new((0, Weak::new()));
        let limits = Limits::new(settings, slots, Machine::find().capacity(), false);
        let mut shared = SHARED.lock().expect("not poisoned");
        if let Some(limiter) = shared.1.upgrade().filter(|it| shared.0 == std::process::id() && it.limits == limits) {
            return Ok(limiter);
        }
        let limiter = Self::start(limits, Err("the job runs under --local".to_owned()))?;
        *shared = (std::process::id(), Arc::downgrade(&limiter));
        Ok(limiter)
    }

    fn start(limits: Limits, cgroup: Result<NodeCgroup, String>) -> io::Result<Arc<Self>> {
        let tasks = Arc::<WatchList>::default();
        let (thread, watched) = (std::thread::Builder::new().name("task-limits".to_owned()), Arc::downgrade(&tasks));
        let watchdog = thread.spawn(move || watchdog::run(limits, &watched))?.thread().clone();
        Ok(Arc::new(Self { limits, cgroup, tasks, watchdog }))
    }

    /// The limits and what enforces them, for the log.
    pub fn describe(&self) -> String {
        let means = match &self.cgroup {
            Ok(cgroup) => format!("cgroups v2 in {}", cgroup.path().display()),
            Err(why) => format!("a watchdog on /proc, and not by cgroups, since {why}"),
        };
        let (memory, processes) = (ByteSize(self.limits.memory_bytes), self.limits.processes);
        format!("tasks are limited to {memory} and {processes} processes and threads in all, by {means}")
    }

    pub(crate) fn prepare(&self, demand: Demand) -> io::Result<NewTaskLimits> {
        let cgroup = self.cgroup.as_ref().ok().map(|node| node.add_task(demand.cores)).transpose()?;
        let kernel = KernelLimits {
            cgroup: cgroup.as_ref().map(TaskCgroup::folder),
            task_processes: cgroup.is_none().then_some(self.limits.hard_processes),
            account_processes: cgroup.is_none().then_some(self.limits.account_processes),
            dies_first: true,
        };
        Ok(NewTaskLimits { kernel, cgroup })
    }

    /// Watches a process for as long as the result is kept. `folder` is the process's own.
    pub(crate) fn watch(
        &self,
        limits: NewTaskLimits,
        process: Arc<ProcessHandle>,
        folder: &Path,
        demand: Demand,
    ) -> Arc<WatchedTask> {
        let task = Arc::new(WatchedTask::new(process, limits.cgroup, folder.to_owned(), demand));
        if self.tasks.add(&task) {
            self.watchdog.unpark();
        }
        task
    }
}

impl Drop for TaskLimiter {
    fn drop(&mut self) {
        drop(std::mem::take(&mut self.tasks));
        self.watchdog.unpark();
    }
}
