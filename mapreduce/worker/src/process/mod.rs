//! Task processes: starting, measuring, pausing and killing them and their descendants.

#[cfg(test)]
mod benchmark;
mod clone_into_cgroup;
mod exit;
mod handle;
mod kernel_limits;
mod launch;
pub(crate) mod memory;
mod output_tail;
mod probe;
mod spawn;
mod task_process;
mod tree;

pub use self::exit::ProcessExit;
pub(crate) use self::handle::ProcessHandle;
pub use self::kernel_limits::KernelLimits;
pub use self::launch::{Console, TaskLaunch, explain_greeting, explain_spawn};
pub(crate) use self::output_tail::LOG_BYTES;
pub use self::output_tail::OutputTail;
pub use self::probe::available_protection;
pub use self::task_process::{ProcessEvent, TaskProcess};
pub(crate) use self::tree::ProcessTree;
#[cfg(test)]
pub(crate) use self::{exit::reap, spawn::spawn, task_process::retry_while_text_busy};
