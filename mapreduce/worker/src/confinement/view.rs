//! Which files a task has, and what it may do with each.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use super::protection::Namespaces;
use super::{Confinement, Scope, hidden};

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
const MOST_LINKS: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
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
    Machine(Access),
    Hidden,
    /// This folder of the task's own.
    Folder(PathBuf),
    /// A new file system, which the task has to itself.
    Fresh(FileSystem, Access),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileSystem {
    Memory,
    Processes,
    Terminals,
}

impl Content {
    pub fn access(&self) -> Access {
        match *self {
            Self::Machine(access) | Self::Fresh(_, access) => access,
            Self::Hidden => Access::None,
            Self::Folder(_) => Access::Own,
        }
    }
}

#[derive(Debug)]
pub struct View {
    /// Each holds for all that lies under it, down to the next. The paths have no links in them.
    pub places: BTreeMap<PathBuf, Content>,
    /// The links on the way to those places, with what each says.
    pub links: BTreeMap<PathBuf, PathBuf>,
    pub scope: Scope,
    /// Whether a mount namespace shows the task this and no more.
    pub is_mounted: bool,
    /// The hidden places that a mount can cover. One on a disk that is failing is not among them.
    pub covered: BTreeSet<PathBuf>,
    /// A file is new if it was made since, by the clock that stamps files.
    pub began: Option<SystemTime>,
}

impl View {
    pub fn of(confinement: &Confinement) -> Self {
        let Confinement { confiner, scope, own, program, .. } = confinement;
        let run = own.first().and_then(|folder| folder.metadata().ok());
        let mut view = Self {
            places: BTreeMap::new(),
            links: BTreeMap::new(),
            scope: *scope,
            is_mounted: confiner.protection.namespaces > Namespaces::None,
            covered: BTreeSet::new(),
            began: run.and_then(|run| run.created().or_else(|_| run.modified()).ok()),
        };
        let mut hidden = hidden::resolve(&confiner.policy.hidden);
        match scope {
            Scope::AllowList => {
                view.add_allow_list(confinement);
                hidden.extend_from_slice(&confiner.system_secrets);
            }
            Scope::Account => view.add_account(),
        }
        confiner.policy.writable.iter().for_each(|path| view.allow(path, Access::Write));
        if confinement.has_pid_namespace() {
            let access = view.access("/proc".as_ref()).max(Access::Read);
            view.put("/proc", Content::Fresh(FileSystem::Processes, access));
        } else {
            view.allow("/proc", Access::Read);
        }
        // From the innermost, so that no hidden place is left inside another.
        hidden.sort_by(|a, b| b.cmp(a));
        for path in hidden {
            view.remove_inside(&path, |_| true);
            view.covered.extend((view.is_mounted && path.exists()).then(|| path.clone()));
            view.places.insert(path, Content::Hidden);
        }
        own.iter().for_each(|folder| view.put(folder, Content::Machine(Access::Own)));
        view.allow(program, Access::Read);
        view
    }

    fn add_allow_list(&mut self, confinement: &Confinement) {
        SYSTEM.iter().for_each(|path| self.allow(path, Access::Read));
        DEVICES.iter().for_each(|path| self.allow(path, Access::Write));
        if self.is_mounted {
            self.links.extend(DEVICE_LINKS.iter().map(|(link, target)| (link.into(), target.into())));
            self.put("/dev/pts", Content::Fresh(FileSystem::Terminals, Access::Own));
            self.put("/dev/shm", Content::Fresh(FileSystem::Memory, Access::Own));
            if let Some(tmp) = &confinement.tmp {
                ["/tmp", "/var/tmp"].iter().for_each(|path| self.put(path, Content::Folder(tmp.clone())));
            }
        } else {
            // Too many programs cannot do without them.
            ["/tmp", "/dev/shm"].iter().for_each(|path| self.allow(path, Access::Write));
        }
        confinement.confiner.policy.readable.iter().for_each(|path| self.allow(path, Access::Read));
    }

    fn add_account(&mut self) {
        self.allow("/", Access::Write);
        // Control groups and `oom_score_adj` limit other processes. But NVIDIA's driver names its threads in `/proc`,
        // and does not start if it cannot.
        self.put("/sys", Content::Machine(Access::Read));
        if !Path::new("/dev/nvidiactl").exists() {
            self.put("/proc", Content::Machine(Access::Read));
        }
        if self.is_mounted {
            self.put("/dev/shm", Content::Fresh(FileSystem::Memory, Access::Own));
        }
    }

    /// Shows what the machine has at the path, unless the task already has that much of it.
    fn allow(&mut self, path: impl AsRef<Path>, access: Access) {
        let Some(real) = self.follow(path.as_ref()) else { return };
        if !matches!(self.content(&real), Some(Content::Machine(given)) if *given >= access) {
            let is_less = |content: &Content| matches!(content, Content::Machine(given) if *given <= access);
            self.remove_inside(&real, is_less);
            self.places.insert(real, Content::Machine(access));
        }
    }

    fn remove_inside(&mut self, folder: &Path, should_go: impl Fn(&Content) -> bool) {
        let going = self.inside(folder).filter(|(_, content)| should_go(content));
        for place in Vec::from_iter(going.map(|(place, _)| place.clone())) {
            self.places.remove(&place);
        }
    }

    fn put(&mut self, path: impl AsRef<Path>, content: Content) {
        let real = self.follow(path.as_ref());
        self.places.extend(real.map(|real| (real, content)));
    }

    /// Where a path leads, if anywhere. The links on its way are noted, so that it leads there for the task too.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        self.follow_from(PathBuf::new(), path, MOST_LINKS)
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

    /// What the nearest place at or above the path holds.
    pub fn content(&self, path: &Path) -> Option<&Content> {
        path.ancestors().find_map(|place| self.places.get(place))
    }

    pub fn access(&self, path: &Path) -> Access {
        self.content(path).map_or(Access::None, Content::access)
    }

    /// The places that lie strictly inside a folder.
    pub fn inside<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Content)> {
        let later = self.places.range::<Path, _>((Bound::Excluded(folder), Bound::Unbounded));
        later.take_while(move |(place, _)| place.starts_with(folder))
    }

    /// Whether only a mount hides this place. Landlock would keep tasks from adding to the folders above it, and many
    /// programs, mrjob's wrapper among them, write right in `/tmp` whatever `TMPDIR` says.
    pub fn is_only_covered(&self, hidden: &Path) -> bool {
        self.covered.contains(hidden)
            && self.scope == Scope::Account
            && hidden.parent().is_some_and(|up| up.starts_with("/tmp"))
    }
}
