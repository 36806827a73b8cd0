//! Builds a task's root folder from its view, in a mount namespace of its own.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, OsString, c_int, c_ulong};
use std::io;
use std::path::Path;

use rustix::fs::{CWD, FileType, Mode};
use rustix::io::Errno;

use super::setup_error::{SettingUp, SetupError};
use super::view::{Content, FileAccess, FileSystem, View};
use crate::syscall::{c_string, check};

/// The new root is put together on top of this folder, which every machine has and no view takes anything from.
const STAGING_FOLDER: &str = "/proc/fs";

pub struct Mounts {
    /// Each step, with the path that it works on.
    steps: Vec<(CString, MountStep)>,
}

enum MountStep {
    /// Changes how mounts spread to and from other places.
    Propagation(c_ulong),
    Bind {
        source: CString,
        flags: c_ulong,
    },
    New {
        kind: &'static CStr,
        options: &'static CStr,
    },
    Restrict {
        attributes: u64,
        flags: c_int,
    },
    MakeFolder,
    MakeFile,
    MakeLink(CString),
    BecomeRoot,
}

const EMPTY_FOLDER: MountStep = MountStep::New { kind: c"tmpfs", options: c"mode=755" };

impl Mounts {
    pub fn plan(view: &View) -> io::Result<Self> {
        let mut plan = MountPlanner { view, steps: Vec::new(), made: BTreeSet::new(), to_seal: Vec::new() };
        let root = Path::new("/");
        // Our mounts must not show outside.
        plan.steps.push((c"/".into(), MountStep::Propagation(libc::MS_SLAVE | libc::MS_REC)));
        match view.entries.get(root) {
            Some(content) => plan.add_entry(root, content)?,
            None => plan.empty_folder(root)?,
        }
        // Otherwise a recursive bind of `/proc` would include the staging folder.
        plan.add(root, MountStep::Propagation(libc::MS_UNBINDABLE))?;
        plan.pin_ancestors_of_hidden()?;
        view.inside(root).try_for_each(|(path, content)| plan.add_entry(path, content))?;
        for (link, target) in &view.links {
            plan.make(link, MountStep::MakeLink(c_string(target)?))?;
        }
        for folder in std::mem::take(&mut plan.to_seal) {
            plan.add(folder, MountStep::Restrict { attributes: libc::MOUNT_ATTR_RDONLY, flags: 0 })?;
        }
        plan.add(root, MountStep::BecomeRoot)?;
        Ok(Self { steps: plan.steps })
    }

    /// Makes system calls and nothing else.
    pub fn make(&self) -> Result<(), SetupError<'_>> {
        self.steps.iter().try_for_each(|(path, step)| {
            let in_view = path.to_bytes_with_nul().strip_prefix(STAGING_FOLDER.as_bytes());
            step.apply(path).setting_up(in_view.and_then(|path| CStr::from_bytes_with_nul(path).ok()).unwrap_or(path))
        })
    }
}

struct MountPlanner<'a> {
    view: &'a View,
    steps: Vec<(CString, MountStep)>,
    /// The parent folders of entries for which a step has been added already.
    made: BTreeSet<&'a Path>,
    /// Empty folders, which become read-only once the mount points inside them are made.
    to_seal: Vec<&'a Path>,
}

impl<'a> MountPlanner<'a> {
    fn add(&mut self, path: &Path, step: MountStep) -> io::Result<()> {
        let mut staged = OsString::from(STAGING_FOLDER);
        staged.push(path);
        self.steps.push((c_string(staged)?, step));
        Ok(())
    }

    fn add_entry(&mut self, path: &'a Path, content: &Content) -> io::Result<()> {
        match content {
            Content::Hidden if self.view.covered.contains(path) && self.shows_machine_at(path) => {
                return self.cover(path);
            }
            Content::Hidden => return Ok(()),
            Content::Machine(access) => {
                self.make(path, if path.is_dir() { MountStep::MakeFolder } else { MountStep::MakeFile })?;
                self.bind(path, path, if *access == FileAccess::Own { 0 } else { libc::MS_REC })?;
            }
            Content::Folder(source) => {
                self.make(path, MountStep::MakeFolder)?;
                self.bind(source, path, 0)?;
            }
            Content::Fresh(file_system, _) => {
                let (kind, options) = match file_system {
                    FileSystem::Memory => (c"tmpfs", c"mode=1777"),
                    // This hides the namespace's first process, which is ours.
                    FileSystem::Processes => (c"proc", c"hidepid=ptraceable"),
                    FileSystem::Terminals => (c"devpts", c"newinstance,ptmxmode=666"),
                };
                self.make(path, MountStep::MakeFolder)?;
                self.add(path, MountStep::New { kind, options })?;
            }
        }
        if content.access() == FileAccess::Read {
            self.add(path, MountStep::Restrict { attributes: libc::MOUNT_ATTR_RDONLY, flags: libc::AT_RECURSIVE })?;
        }
        Ok(())
    }

    /// Whether the path lies in one of the machine's folders, and so is there already.
    fn shows_machine_at(&self, path: &Path) -> bool {
        path.parent().is_none_or(|parent| matches!(self.view.content(parent), Some(Content::Machine(_))))
    }

    fn make(&mut self, path: &'a Path, step: MountStep) -> io::Result<()> {
        if self.shows_machine_at(path) {
            return Ok(());
        }
        let is_missing = |up: &&Path| self.view.entries.get(*up).is_none_or(|content| *content == Content::Hidden);
        let missing = Vec::from_iter(path.ancestors().skip(1).take_while(is_missing));
        for folder in missing.into_iter().rev() {
            if self.made.insert(folder) {
                self.add(folder, MountStep::MakeFolder)?;
            }
        }
        self.add(path, step)
    }

    fn bind(&mut self, source: &Path, path: &Path, flags: c_ulong) -> io::Result<()> {
        self.add(path, MountStep::Bind { source: c_string(source)?, flags })
    }

    fn empty_folder(&mut self, path: &'a Path) -> io::Result<()> {
        self.to_seal.push(path);
        self.add(path, EMPTY_FOLDER)
    }

    /// Makes the ancestors of hidden folders mount points. Those cannot be renamed, so no task can move a hidden folder
    /// away from the path at which it is hidden from the next task.
    fn pin_ancestors_of_hidden(&mut self) -> io::Result<()> {
        let covered = self.view.covered.iter().filter(|path| self.view.is_only_covered(path));
        let ancestors = covered.flat_map(|path| path.ancestors().skip(1).take_while(|up| *up != Path::new("/tmp")));
        BTreeSet::from_iter(ancestors).into_iter().try_for_each(|folder| self.bind(folder, folder, libc::MS_REC))
    }

    fn cover(&mut self, path: &'a Path) -> io::Result<()> {
        if path.is_dir() {
            return self.empty_folder(path);
        }
        // Not even root can open a device on such a mount.
        self.bind("/dev/null".as_ref(), path, 0)?;
        self.add(path, MountStep::Restrict { attributes: libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV, flags: 0 })
    }
}

impl MountStep {
    fn apply(&self, path: &CStr) -> io::Result<()> {
        let or_there = |made| if made == Err(Errno::EXIST) { Ok(()) } else { Ok(made?) };
        match self {
            Self::Propagation(flags) => mount(c"none", path, *flags, c""),
            Self::Bind { source, flags } => mount(source, path, libc::MS_BIND | flags, c""),
            Self::New { kind, options } => mount(kind, path, libc::MS_NOSUID, options),
            Self::Restrict { attributes, flags } => {
                // The fields are those to set, those to clear, the propagation and a user namespace.
                let change: [u64; 4] = [*attributes, 0, 0, 0];
                let (path, size) = (path.as_ptr(), size_of_val(&change));
                // SAFETY: the path is terminated, and `change` has the layout and the size that the kernel is told.
                check(unsafe { libc::syscall(libc::SYS_mount_setattr, libc::AT_FDCWD, path, *flags, &change, size) })
            }
            Self::MakeFolder => or_there(rustix::fs::mkdir(path, Mode::RWXU)),
            Self::MakeFile => or_there(rustix::fs::mknodat(CWD, path, FileType::RegularFile, Mode::RUSR, 0)),
            Self::MakeLink(target) => or_there(rustix::fs::symlink(target.as_c_str(), path)),
            Self::BecomeRoot => {
                rustix::process::chdir(path)?;
                // This leaves the former root mounted on top of the new one.
                // SAFETY: the strings are terminated and static.
                unsafe {
                    check(libc::syscall(libc::SYS_pivot_root, c".".as_ptr(), c".".as_ptr()))?;
                    check(libc::umount2(c".".as_ptr(), libc::MNT_DETACH))
                }
            }
        }
    }
}

/// For a new file system, `source` is also its type.
fn mount(source: &CStr, target: &CStr, flags: c_ulong, options: &CStr) -> io::Result<()> {
    // SAFETY: the strings are terminated and outlive the call.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), source.as_ptr(), flags, options.as_ptr().cast()) })
}
