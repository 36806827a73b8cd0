//! Confines a node's tasks to their own files and processes.
//!
//! A [`View`] says which files a task may use. A mount namespace shows it only those, and Landlock enforces the same
//! limits however the task names a file. A PID namespace hides all other processes. A seccomp filter covers the rest:
//! it refuses some system calls, and passes others to a supervisor thread in the worker. Each mechanism is used where
//! the machine offers it.

mod denial_hint;
mod hidden;
mod landlock_rules;
mod mounts;
mod protection;
mod seccomp_filter;
mod setup_error;
mod supervisor;
#[cfg(test)]
mod tests;
mod view;

use std::ffi::c_int;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::process::Pid;
use rustix::thread::CapabilitySet;

pub(crate) use self::denial_hint::hint;
use self::landlock_rules::LandlockRules;
use self::mounts::Mounts;
use self::protection::Namespaces;
pub use self::protection::Protection;
use self::seccomp_filter::SyscallFilter;
pub(crate) use self::setup_error::{SettingUp, SetupError};
pub(crate) use self::supervisor::Supervisor;
use self::view::View;

/// What the tasks of a node that runs as root keep, so that they can use whatever is in their view.
const KEPT_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

/// What a node's administrator has decided about its tasks.
#[derive(Clone, Debug, Default)]
pub struct ConfinementPolicy {
    /// What tasks may read and run, besides the system's folders.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// Paths that no task sees, even inside a readable or writable folder. They need not exist.
    pub hidden: Vec<PathBuf>,
    /// The real paths of GPUs' device files. A task sees only those that it is given, even inside a writable folder.
    pub gpus: Vec<PathBuf>,
    /// Users' tasks run even if the machine cannot confine them.
    pub allow_unconfined: bool,
    /// The node belongs to a local cluster, so the machine and the account are the administrator's own.
    pub is_local: bool,
}

/// How one node confines its tasks.
#[derive(Debug)]
pub struct Confiner {
    policy: ConfinementPolicy,
    protection: Protection,
    /// The system's files that the node's account can read and other accounts cannot.
    system_secrets: Vec<PathBuf>,
    /// The seccomp filter for tasks without a PID namespace, and the one for tasks with one. Each is compiled on first
    /// use.
    filters: [OnceLock<Arc<SyscallFilter>>; 2],
}

impl Confiner {
    pub fn new(policy: ConfinementPolicy, protection: Protection) -> Self {
        let system_secrets = hidden::resolve(&hidden::private_files("/etc".as_ref()));
        Self { policy, protection, system_secrets, filters: Default::default() }
    }

    fn filter(&self, has_pid_namespace: bool) -> io::Result<Arc<SyscallFilter>> {
        let kept = &self.filters[usize::from(has_pid_namespace)];
        if let Some(filter) = kept.get() {
            return Ok(filter.clone());
        }
        let filter = SyscallFilter::new(self.protection.landlock, has_pid_namespace)?;
        Ok(kept.get_or_init(|| Arc::new(filter)).clone())
    }

    /// The real paths of what no task sees, under every mount that shows it now.
    pub fn hidden_paths(&self) -> Vec<PathBuf> {
        [hidden::resolve(&self.policy.hidden), self.system_secrets.clone()].concat()
    }

    /// Whether this node runs only administrators' jobs, because it cannot confine tasks.
    pub fn refuses_users(&self) -> bool {
        self.protection.shortfall().is_some() && !self.policy.allow_unconfined
    }

    pub(crate) fn hides_files(&self) -> bool {
        self.protection.namespaces > Namespaces::None || self.protection.landlock > 0
    }

    pub(crate) fn scope(&self, owner_is_admin: bool) -> Scope {
        if owner_is_admin && self.policy.is_local { Scope::Account } else { Scope::AllowList }
    }
}

/// Which of the machine's files a task has. It never has the hidden ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The system's folders, and what the policy lists.
    AllowList,
    /// All that the node's account may use.
    Account,
}

/// The part of this machine that one task may use.
#[derive(Clone, Debug)]
pub struct Confinement {
    pub(crate) confiner: Arc<Confiner>,
    pub(crate) scope: Scope,
    /// Folders that are the task's although they lie in hidden ones. The first was made for its process.
    pub(crate) own: Vec<PathBuf>,
    /// The folder of its owner's packages, which it may read although that lies in a hidden one.
    pub(crate) packages: Option<PathBuf>,
    /// The device files of its GPUs.
    pub(crate) gpus: Vec<PathBuf>,
    /// An empty folder within the first of `own`, which the task sees as `/tmp`.
    pub(crate) tmp: Option<PathBuf>,
    /// A program that the task may run wherever it is installed.
    pub(crate) program: PathBuf,
}

/// What a new process does to itself before it runs the task's program. It is worked out beforehand, since that process
/// may not allocate.
pub(crate) struct PreparedConfinement {
    view: View,
    mounts: Option<Mounts>,
    rules: Option<LandlockRules>,
    filter: Option<Arc<SyscallFilter>>,
    /// The lines that map our user and group to themselves, if making namespaces takes a user namespace.
    id_maps: Option<[String; 2]>,
    pub has_pid_namespace: bool,
}

impl Confinement {
    /// Plans the confinement for the folders as they are now. Returns `None` on a machine that offers no mechanism.
    pub(crate) fn prepare(&self) -> io::Result<Option<PreparedConfinement>> {
        let Protection { namespaces, landlock, seccomp } = self.confiner.protection;
        if namespaces == Namespaces::None && landlock == 0 && !seccomp {
            return Ok(None);
        }
        let (view, has_pid_namespace) = (View::of(self), self.has_pid_namespace());
        let mounts = (namespaces > Namespaces::None).then(|| Mounts::plan(&view)).transpose()?;
        let rules = (landlock > 0).then(|| LandlockRules::plan(&view, landlock)).transpose()?;
        let filter = seccomp.then(|| self.confiner.filter(has_pid_namespace)).transpose()?;
        let may_mount = rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN);
        let ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
        let id_maps = (mounts.is_some() && !may_mount).then(|| ids.map(|id| format!("{id} {id} 1")));
        Ok(Some(PreparedConfinement { view, mounts, rules, filter, id_maps, has_pid_namespace }))
    }

    /// Tasks that share `/tmp` must share process ids too, or their files named `/tmp/x.$$` would collide.
    fn has_pid_namespace(&self) -> bool {
        self.scope == Scope::AllowList && self.confiner.protection.namespaces == Namespaces::All
    }
}

impl PreparedConfinement {
    pub fn has_user_namespace(&self) -> bool {
        self.id_maps.is_some()
    }

    /// The flags for the first `clone`. The new process shares our descriptors so that we get its filter's listener.
    pub fn first_flags(&self) -> c_int {
        self.id_maps.as_ref().map_or(0, |_| libc::CLONE_NEWUSER) | libc::CLONE_FILES
    }

    /// The flags for the `clone` that makes the task's process.
    pub fn task_flags(&self) -> c_int {
        let ipc = if self.has_pid_namespace { libc::CLONE_NEWIPC } else { 0 };
        self.mounts.as_ref().map_or(0, |_| libc::CLONE_NEWNS) | ipc | libc::CLONE_FILES
    }

    /// Runs in the first new process, and makes system calls and nothing else.
    pub fn map_ids(&self) -> Result<(), SetupError<'_>> {
        use rustix::fs::{Mode, OFlags};
        let Some([user, group]) = &self.id_maps else { return Ok(()) };
        let files = [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", user), (c"/proc/self/gid_map", group)];
        files.into_iter().try_for_each(|(path, text)| {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
            file.and_then(|file| rustix::io::write(file, text.as_bytes())).map(drop).setting_up(path)
        })
    }

    /// Runs in the task's process, and makes system calls and nothing else. Returns the filter's listener.
    pub fn apply(&self) -> Result<Option<OwnedFd>, SetupError<'_>> {
        self.mounts.iter().try_for_each(Mounts::make)?;
        // This also keeps a program from giving root's capabilities back.
        rustix::thread::set_no_new_privs(true).and_then(|()| drop_capabilities()).setting_up(c"capabilities")?;
        self.rules.iter().try_for_each(LandlockRules::enforce).setting_up(c"Landlock")?;
        self.filter.as_deref().map(SyscallFilter::install).transpose().setting_up(c"seccomp")
    }

    pub fn supervise(self, listener: OwnedFd, task: Pid) -> io::Result<Supervisor> {
        Supervisor::start(listener, task, self.view)
    }
}

/// Drops all but [`KEPT_CAPABILITIES`], for the calling thread alone.
fn drop_capabilities() -> rustix::io::Result<()> {
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.effective &= KEPT_CAPABILITIES;
    capabilities.permitted &= KEPT_CAPABILITIES;
    capabilities.inheritable &= KEPT_CAPABILITIES;
    rustix::thread::set_capabilities(None, capabilities)
}
