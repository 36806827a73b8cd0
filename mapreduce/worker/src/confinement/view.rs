//! A task's view of the file system: which paths it sees, and what it may do with each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::protection::Namespaces;
use super::{Confinement, Scope, hidden};
use crate::gpus::driver_devices;

/// Programs, libraries, settings and TLS roots. The resolver's file is named because it is often a link into `/run`.
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/opt",
    "/nix/store",
    "/etc",
    "/etc/resolv.conf",
    "/var/lib/ca-certificates",
    "/sys",
];
const DEVICES: &[&str] = &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom"];
const DEVICE_LINKS: &[(&str, &str)] = &[
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];
/// As many as the kernel follows in one path.
const MAX_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileAccess {
    None,
    /// To read and to run.
    Read,
    /// Also to write, and to change the mode, owner, times and extended attributes of files that are new.
    Write,
    /// Also to change those of any file.
    Own,
}

/// What a task finds at a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Content {
    /// What the machine has there.
    Machine(FileAccess),
    Hidden,
    /// This folder of the task's own.
    Folder(PathBuf),
    /// A new file system, which the task has to itself.
    Fresh(FileSystem, FileAccess),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Memory,
    Processes,
    Terminals,
}

impl Content {
    pub fn access(&self) -> FileAccess {
        match *self {
            Self::Machine(access) | Self::Fresh(_, access) => access,
            Self::Hidden => FileAccess::None,
            Self::Folder(_) => FileAccess::Own,
        }
    }
}

#[derive(Debug)]
pub struct View {
    /// Each entry applies to everything under its path that has no entry of its own. The paths have no links in them.
    pub entries: BTreeMap<PathBuf, Content>,
    /// The symbolic links that lead to those paths, with their targets.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub scope: Scope,
    /// Whether a mount namespace shows the task this and no more.
    pub is_mounted: bool,
    /// The hidden paths that a mount can cover. One on a disk that is failing is not among them.
    pub covered: BTreeSet<PathBuf>,
    /// When the run began, by the clock that stamps files. A file that was created since counts as new.
    pub began: Option<SystemTime>,
}

impl View {
    pub fn of(confinement: &Confinement) -> Self {
        let Confinement { confiner, scope, own, packages, gpus, program, .. } = confinement;
        let run = own.first().and_then(|folder| folder.metadata().ok());
        let mut view = Self {
            entries: BTreeMap::new(),
            links: BTreeMap::new(),
            scope: *scope,
            is_mounted: confiner.protection.namespaces > Namespaces::None,
            covered: BTreeSet::new(),
            began: run.and_then(|run| run.created().or_else(|_| run.modified()).ok()),
        };
        let withheld = confiner.policy.gpus.iter().filter(|device| !gpus.contains(device));
        let mut hidden = hidden::resolve(&Vec::from_iter(confiner.policy.hidden.iter().chain(withheld).cloned()));
        match scope {
            Scope::AllowList => {
                view.add_allow_list(confinement);
                hidden.extend_from_slice(&confiner.system_secrets);
            }
            Scope::Account => view.add_account(),
        }
        confiner.policy.writable.iter().for_each(|path| view.allow(path, FileAccess::Write));
        let driver = if gpus.is_empty() { Vec::new() } else { driver_devices() };
        gpus.iter().chain(&driver).for_each(|device| view.allow(device, FileAccess::Write));
        if confinement.has_pid_namespace() {
            // NVIDIA's driver names its threads in `/proc`. But root could change the kernel's settings there.
            let may_write = !driver.is_empty() && !rustix::process::geteuid().is_root();
            let access =
                view.access("/proc".as_ref()).max(if may_write { FileAccess::Write } else { FileAccess::Read });
            view.put("/proc", Content::Fresh(FileSystem::Processes, access));
        } else {
            view.allow("/proc", FileAccess::Read);
        }
        // From the innermost, so that no hidden entry is left inside another.
        hidden.sort_by(|a, b| b.cmp(a));
        for path in hidden {
            view.remove_inside(&path, |_| true);
            view.covered.extend((view.is_mounted && path.exists()).then(|| path.clone()));
            view.entries.insert(path, Content::Hidden);
        }
        own.iter().for_each(|folder| view.put(folder, Content::Machine(FileAccess::Own)));
        packages.iter().for_each(|folder| view.put(folder, Content::Machine(FileAccess::Read)));
        view.allow(program, FileAccess::Read);
        view
    }

    fn add_allow_list(&mut self, confinement: &Confinement) {
        SYSTEM.iter().for_each(|path| self.allow(path, FileAccess::Read));
        DEVICES.iter().for_each(|path| self.allow(path, FileAccess::Write));
        if self.is_mounted {
            self.links.extend(DEVICE_LINKS.iter().map(|(link, target)| (link.into(), target.into())));
            self.put("/dev/pts", Content::Fresh(FileSystem::Terminals, FileAccess::Own));
            self.put("/dev/shm", Content::Fresh(FileSystem::Memory, FileAccess::Own));
            if let Some(tmp) = &confinement.tmp {
                ["/tmp", "/var/tmp"].iter().for_each(|path| self.put(path, Content::Folder(tmp.clone())));
            }
        } else {
            // Too many programs cannot do without them.
            ["/tmp", "/dev/shm"].iter().for_each(|path| self.allow(path, FileAccess::Write));
        }
        confinement.confiner.policy.readable.iter().for_each(|path| self.allow(path, FileAccess::Read));
    }

    fn add_account(&mut self) {
        self.allow("/", FileAccess::Write);
        // Control groups and `oom_score_adj` limit other processes. But NVIDIA's driver names its threads in `/proc`,
        // and does not start if it cannot.
        self.put("/sys", Content::Machine(FileAccess::Read));
        if !Path::new("/dev/nvidiactl").exists() {
            self.put("/proc", Content::Machine(FileAccess::Read));
        }
        if self.is_mounted {
            self.put("/dev/shm", Content::Fresh(FileSystem::Memory, FileAccess::Own));
        }
    }

    /// Shows what the machine has at the path, unless the task already has that much of it.
    fn allow(&mut self, path: impl AsRef<Path>, access: FileAccess) {
        let Some(real) = self.follow(path.as_ref()) else { return };
        if !matches!(self.content(&real), Some(Content::Machine(given)) if *given >= access) {
            let is_less = |content: &Content| matches!(content, Content::Machine(given) if *given <= access);
            self.remove_inside(&real, is_less);
            self.entries.insert(real, Content::Machine(access));
        }
    }

    fn remove_inside(&mut self, folder: &Path, should_go: impl Fn(&Content) -> bool) {
        let going = self.inside(folder).filter(|(_, content)| should_go(content));
        for entry in Vec::from_iter(going.map(|(entry, _)| entry.clone())) {
            self.entries.remove(&entry);
        }
    }

    fn put(&mut self, path: impl AsRef<Path>, content: Content) {
        let real = self.follow(path.as_ref());
        self.entries.extend(real.map(|real| (real, content)));
    }

    /// Where a path leads, if anywhere. The links on its way are noted, so that it leads there for the task too.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow_from(PathBuf::new(), path, MAX_LINKS)
    }

    fn follow_from(&mut self, mut real: PathBuf, path: &Path, links_left: usize) -> Option<PathBuf> {
        let mut steps = path.components();
        while let Some(step) = steps.next() {
            match step {
                Component::ParentDir => _ = real.pop(),
                Component::CurDir | Component::Prefix(_) => {}
                Component::RootDir => real.push(step),
                Component::Normal(name) => {
                    real.push(name);
                    match fs::read_link(&real) {
                        Ok(target) => {
                            let (folder, rest) = (real.parent()?.to_owned(), target.join(steps.as_path()));
                            let found = self.follow_from(folder, &rest, links_left.checked_sub(1)?)?;
                            self.links.insert(real, target);
                            return Some(found);
                        }
                        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {}
                        Err(_) => return None,
                    }
                }
            }
        }
        Some(real)
    }

    /// The content of the nearest entry at or above the path.
    pub fn content(&self, path: &Path) -> Option<&Content> {
        path.ancestors().find_map(|entry| self.entries.get(entry))
    }

    pub fn access(&self, path: &Path) -> FileAccess {
        self.content(path).map_or(FileAccess::None, Content::access)
    }

    /// The entries that lie strictly inside a folder.
    pub fn inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Content)> {
        let later = self.entries.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later.take_while(move |(entry, _)| entry.starts_with(folder))
    }

    /// Whether only a mount hides this path. Landlock would keep tasks from adding to the folders above it, and many
    /// programs, mrjob's wrapper among them, write right in `/tmp` whatever `TMPDIR` says.
    pub fn is_only_covered(&self, hidden: &Path) -> bool {
        self.covered.contains(hidden)
            && self.scope == Scope::Account
            && hidden.parent().is_some_and(|up| up.starts_with("/tmp"))
    }
}
