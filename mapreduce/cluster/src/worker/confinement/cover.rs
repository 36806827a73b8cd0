//! Hides folders under `/tmp` by mounting empty ones over them, in a mount namespace of the task's own.
//!
//! Landlock alone would keep tasks from adding to `/tmp` when a cluster lies there, and many programs, mrjob's wrapper
//! among them, write to `/tmp` whatever `TMPDIR` says.

use std::collections::BTreeSet;
use std::ffi::{CStr, CString, c_int, c_ulong};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Once;

use rustix::fs::{CWD, FileType, Mode, OFlags};
use rustix::process::{getegid, geteuid};

use crate::worker::spawn::{c_string, check};

const SHARED: &str = "/tmp";

pub fn suits(hidden: &Path) -> bool {
    hidden.parent().is_some_and(|parent| parent.starts_with(SHARED)) && hidden.is_dir()
}

pub fn warn_of_refusal() {
    static WARNED: Once = Once::new();
    WARNED.call_once(|| {
        tracing::warn!(
            "tasks cannot list {SHARED} or make files right in it, since the cluster lies there and this machine \
             refuses them a mount namespace; if jobs need that, keep the cluster elsewhere"
        );
    });
}

/// Worked out beforehand, since the new process may not allocate.
pub struct Cover {
    /// The flags for `clone`.
    pub namespaces: c_int,
    steps: Vec<Step>,
}

enum Step {
    Write(&'static CStr, String),
    /// Keeps our mounts from showing outside.
    Detach,
    Bind(CString, CString),
    /// Enters the folder first, so that relative paths still lead to what it holds.
    Empty(CString),
    MakeFolder(CString),
    MakeFile(CString),
    Seal(CString),
}

impl Cover {
    pub fn plan(hidden: &[PathBuf], own: &[PathBuf], program: &Path) -> io::Result<Self> {
        let (mut namespaces, mut steps) = (libc::CLONE_NEWNS, Vec::new());
        if !geteuid().is_root() {
            namespaces |= libc::CLONE_NEWUSER;
            steps.extend([
                Step::Write(c"/proc/self/setgroups", "deny".to_owned()),
                Step::Write(c"/proc/self/uid_map", format!("{0} {0} 1", geteuid().as_raw())),
                Step::Write(c"/proc/self/gid_map", format!("{0} {0} 1", getegid().as_raw())),
            ]);
        }
        steps.push(Step::Detach);
        // A mount point cannot be renamed, so no task can move a hidden folder away from the next task's cover.
        let way = hidden.iter().flat_map(|folder| folder.ancestors().skip(1).take_while(|up| *up != Path::new(SHARED)));
        for folder in way.collect::<BTreeSet<_>>() {
            steps.push(Step::Bind(c_string(folder)?, c_string(folder)?));
        }
        for folder in hidden {
            steps.push(Step::Empty(c_string(folder)?));
            let mut made = BTreeSet::new();
            for path in own.iter().map(PathBuf::as_path).chain([program]) {
                let Ok(inside) = path.strip_prefix(folder) else { continue };
                let parents: Vec<_> = path.ancestors().skip(1).take_while(|up| up != folder).collect();
                for parent in parents.into_iter().rev().filter(|parent| made.insert(*parent)) {
                    steps.push(Step::MakeFolder(c_string(parent)?));
                }
                let make = if path == program { Step::MakeFile } else { Step::MakeFolder };
                steps.extend([make(c_string(path)?), Step::Bind(c_string(inside)?, c_string(path)?)]);
            }
            steps.push(Step::Seal(c_string(folder)?));
        }
        Ok(Self { namespaces, steps })
    }

    /// Makes system calls and nothing else.
    pub fn mount(&self) -> io::Result<()> {
        self.steps.iter().try_for_each(|step| match step {
            Step::Write(path, text) => {
                let file = rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
                Ok(rustix::io::write(file, text.as_bytes()).map(drop)?)
            }
            Step::Detach => mount(c"none", c"/", libc::MS_SLAVE | libc::MS_REC),
            Step::Bind(source, target) => mount(source, target, libc::MS_BIND | libc::MS_REC),
            Step::Empty(folder) => {
                rustix::process::chdir(folder.as_c_str())?;
                mount(c"none", folder, 0)
            }
            Step::MakeFolder(path) => Ok(rustix::fs::mkdir(path.as_c_str(), Mode::RWXU)?),
            Step::MakeFile(path) => {
                Ok(rustix::fs::mknodat(CWD, path.as_c_str(), FileType::RegularFile, Mode::RUSR, 0)?)
            }
            Step::Seal(folder) => mount(c"none", folder, libc::MS_REMOUNT | libc::MS_BIND | libc::MS_RDONLY),
        })
    }
}

/// The type of file system counts only when no flag says to change or copy a mount.
fn mount(source: &CStr, target: &CStr, flags: c_ulong) -> io::Result<()> {
    // SAFETY: the strings are terminated and outlive the call, and the options may be null.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), c"tmpfs".as_ptr(), flags, std::ptr::null()) })
}
