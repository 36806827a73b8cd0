//! Keeps a node's tasks to their own files and processes.
//!
//! A [`View`] says which files a task has. A mount namespace shows it only those, and Landlock holds it to them however
//! it names a file. A PID namespace hides all other processes. A seccomp filter covers what those leave open: it refuses
//! some system calls, and has a thread of the worker judge others. Each is used where the machine offers it.

#[cfg(test)]
mod benchmark;
mod denial_hint;
mod hidden;
mod landlock_rules;
mod mounts;
mod protection;
mod seccomp_filter;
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

use self::landlock_rules::Rules;
use self::mounts::Mounts;
use self::protection::Namespaces;
use self::seccomp_filter::Filter;
use self::view::View;
use crate::process::spawn::{Doing, Setback};
pub(super) use denial_hint::hint;
pub use protection::Protection;
pub(super) use supervisor::Supervisor;

/// What the tasks of a node that runs as root keep, so that they can use whatever is in their view.
const KEPT_CAPABILITIES: CapabilitySet =
    CapabilitySet::CHOWN.union(CapabilitySet::DAC_OVERRIDE).union(CapabilitySet::FOWNER);

/// What a node's administrator has decided about its tasks.
#[derive(Clone, Debug, Default)]
pub struct ConfinementPolicy {
    /// What tasks may read and run, besides the system's folders.
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// What no task sees, even inside one of those. They need not exist.
    pub hidden: Vec<PathBuf>,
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
    /// For tasks without a PID namespace, and for those with one.
    filters: [OnceLock<Arc<Filter>>; 2],
}

impl Confiner {
    pub fn new(policy: ConfinementPolicy, protection: Protection) -> Self {
        let system_secrets = hidden::resolve(&hidden::private_files("/etc".as_ref()));
        Self { policy, protection, system_secrets, filters: Default::default() }
    }

    fn filter(&self, has_pid_namespace: bool) -> io::Result<Arc<Filter>> {
        let kept = &self.filters[usize::from(has_pid_namespace)];
        if let Some(filter) = kept.get() {
            return Ok(filter.clone());
        }
        let filter = Filter::new(self.protection.landlock, has_pid_namespace)?;
        Ok(kept.get_or_init(|| Arc::new(filter)).clone())
    }

    pub fn refuses_users(&self) -> bool {
        self.protection.shortfall().is_some() && !self.policy.allow_unconfined
    }

    pub(crate) fn scope(&self, owner_is_admin: bool) -> Scope {
        if owner_is_admin && self.policy.is_local { Scope::Account } else { Scope::AllowList }
    }
}

/// Which of the machine's files a task has. It never has the hidden ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The system's folders, and what the policy lists.
    AllowList,
    /// All that the node's account may use.
    Account,
}

/// The part of this machine that one task may use.
#[derive(Clone, Debug)]
pub struct Confinement {
    pub confiner: Arc<Confiner>,
    pub scope: Scope,
    /// Folders that are the task's although they lie in hidden ones. The first was made for this run.
    pub own: Vec<PathBuf>,
    /// An empty folder in the first of those, which the task sees as `/tmp`.
    pub tmp: Option<PathBuf>,
    /// A program that it may run wherever that lies.
    pub program: PathBuf,
}

/// What a new process does to itself before it runs the task's program. It is worked out beforehand, since that process
/// may not allocate.
pub(super) struct Restraint {
    view: View,
    mounts: Option<Mounts>,
    rules: Option<Rules>,
    filter: Option<Arc<Filter>>,
    /// The lines that map our user and group to themselves, if making namespaces takes a user namespace.
    id_maps: Option<[String; 2]>,
    pub has_pid_namespace: bool,
}

impl Confinement {
    /// For the folders as they are now. There is none on a machine that offers nothing.
    pub(super) fn restraint(&self) -> io::Result<Option<Restraint>> {
        let Protection { namespaces, landlock, seccomp } = self.confiner.protection;
        if namespaces == Namespaces::None && landlock == 0 && !seccomp {
            return Ok(None);
        }
        let (view, has_pid_namespace) = (View::of(self), self.has_pid_namespace());
        let mounts = (namespaces > Namespaces::None).then(|| Mounts::plan(&view)).transpose()?;
        let rules = (landlock > 0).then(|| Rules::plan(&view, landlock)).transpose()?;
        let filter = seccomp.then(|| self.confiner.filter(has_pid_namespace)).transpose()?;
        let may_mount = rustix::thread::capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN);
        let ids = [rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()];
        let id_maps = (mounts.is_some() && !may_mount).then(|| ids.map(|id| format!("{id} {id} 1")));
        Ok(Some(Restraint { view, mounts, rules, filter, id_maps, has_pid_namespace }))
    }

    /// Tasks that share `/tmp` must share process ids too, or their files named `/tmp/x.$$` would collide.
    fn has_pid_namespace(&self) -> bool {
        self.scope == Scope::AllowList && self.confiner.protection.namespaces == Namespaces::All
    }
}

impl Restraint {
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
    pub fn map_ids(&self) -> Result<(), Setback<'_>> {
        use rustix::fs::{Mode, OFlags};
        let Some([user, group]) = &self.id_maps else { return Ok(()) };
        let files = [(c"/proc/self/setgroups", "deny"), (c"/proc/self/uid_map", user), (c"/proc/self/gid_map", group)];
        files.into_iter().try_for_each(|(path, text)| {
            let file = rustix::fs::open(path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty());
            file.and_then(|file| rustix::io::write(file, text.as_bytes())).map(drop).doing(path)
        })
    }

    /// Runs in the task's process, and makes system calls and nothing else. Returns the filter's listener.
    pub fn impose(&self) -> Result<Option<OwnedFd>, Setback<'_>> {
        self.mounts.iter().try_for_each(Mounts::make)?;
        // This also keeps a program from giving root's capabilities back.
        rustix::thread::set_no_new_privs(true).and_then(|()| drop_capabilities()).doing(c"capabilities")?;
        self.rules.iter().try_for_each(Rules::enforce).doing(c"Landlock")?;
        self.filter.as_deref().map(Filter::install).transpose().doing(c"seccomp")
    }

    pub fn supervise(self, listener: OwnedFd, task: Pid) -> io::Result<Supervisor> {
        Supervisor::start(listener, task, self.view)
    }
}

/// Affects the calling thread alone.
fn drop_capabilities() -> rustix::io::Result<()> {
    let mut capabilities = rustix::thread::capabilities(None)?;
    capabilities.effective &= KEPT_CAPABILITIES;
    capabilities.permitted &= KEPT_CAPABILITIES;
    capabilities.inheritable &= KEPT_CAPABILITIES;
    rustix::thread::set_capabilities(None, capabilities)
}
