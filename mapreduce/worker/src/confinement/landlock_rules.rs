//! Turns a task's view into Landlock rules.
//!
//! Landlock rules can only allow. So to leave out `/a/b/c`, the task is allowed everything in `/a` but `b`, and
//! everything in `/a/b` but `c`. Unlike mounts, the rules also hold for a file that the task reopens through
//! `/proc/self/fd`.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::{fs, io};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr, Scope,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::io::Errno;

use super::view::{Content, FileAccess, View};
use crate::syscall::{c_string, check};

/// The version of Landlock from which it governs the truncation of files.
pub const GOVERNS_TRUNCATION: u32 = 3;
/// The version from which it governs signals and abstract Unix sockets.
pub const GOVERNS_SIGNALS: u32 = 6;
const AS_PATH: OFlags = OFlags::PATH.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

pub struct LandlockRules {
    ruleset: OwnedFd,
    /// For the file systems that are not there until the task's process has mounted them.
    late: Vec<(CString, BitFlags<AccessFs>)>,
}

impl LandlockRules {
    pub fn plan(view: &View, version: u32) -> io::Result<Self> {
        let abi = ABI::from(version.min(GOVERNS_TRUNCATION) as i32);
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(abi));
        if version >= GOVERNS_SIGNALS {
            ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(ABI::V6)));
        }
        let mut ruleset = ruleset.and_then(Ruleset::create).map_err(io::Error::other)?;
        // A device file of the task's own making would lead to the disk beneath the hidden folders.
        let (read, write) =
            (AccessFs::from_read(abi), AccessFs::from_all(abi) & !(AccessFs::MakeBlock | AccessFs::MakeChar));
        let mut late = Vec::from_iter(view.is_mounted.then(|| (c"/".into(), AccessFs::ReadDir.into())));
        for (path, content) in &view.entries {
            match content {
                Content::Hidden => {}
                Content::Folder(source) => allow(&mut ruleset, source, write)?,
                Content::Fresh(_, access) => {
                    late.push((c_string(path)?, if *access > FileAccess::Read { write } else { read }))
                }
                Content::Machine(access) => {
                    let readable = paths_around(view, path, |inner, content| {
                        *content == Content::Hidden && !view.covered.contains(inner)
                    });
                    readable.iter().try_for_each(|path| allow(&mut ruleset, path, read))?;
                    if *access > FileAccess::Read {
                        let is_left_out = |inner: &Path, content: &Content| {
                            content.access() < FileAccess::Write
                                && !inner.ancestors().any(|up| view.is_only_covered(up))
                        };
                        paths_around(view, path, is_left_out)
                            .iter()
                            .try_for_each(|path| allow(&mut ruleset, path, write))?;
                    }
                }
            }
        }
        let ruleset = Option::from(ruleset).ok_or_else(|| io::Error::other("the kernel offers no Landlock"))?;
        Ok(Self { ruleset, late })
    }

    /// Makes system calls and nothing else, which the library does not promise.
    pub fn enforce(&self) -> io::Result<()> {
        const PATH_BENEATH: u32 = 1;
        #[repr(C, packed)]
        struct Rule(u64, i32);

        let ruleset = self.ruleset.as_raw_fd();
        for (path, access) in &self.late {
            let folder = rustix::fs::open(path.as_c_str(), AS_PATH, Mode::empty())?;
            let rule = Rule(access.bits(), folder.as_raw_fd());
            // SAFETY: the rule has the layout that the kernel reads for this type, and outlives the call.
            check(unsafe { libc::syscall(libc::SYS_landlock_add_rule, ruleset, PATH_BENEATH, &raw const rule, 0) })?;
        }
        // SAFETY: the call takes a descriptor and flags, and touches no memory.
        check(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0) })
    }
}

/// The fewest paths that cover all of `top` except the view's entries within it that are left out.
fn paths_around(view: &View, top: &Path, is_left_out: impl Fn(&Path, &Content) -> bool) -> Vec<PathBuf> {
    let left_out = view.inside(top).filter(|(path, content)| is_left_out(path, content));
    let mut left_out = Vec::from_iter(left_out.map(|(path, _)| path));
    left_out.dedup_by(|later, earlier| later.starts_with(earlier));
    if left_out.is_empty() {
        return vec![top.to_owned()];
    }
    let ancestors = left_out.iter().flat_map(|path| path.ancestors().skip(1).take_while(|up| up.starts_with(top)));
    let ancestors = BTreeSet::from_iter(ancestors);
    let entries = ancestors.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| !ancestors.contains(path.as_path()) && !left_out.contains(&path)).collect()
}

/// A symbolic link gets no rule, because Landlock checks its target. Nor does a path that has gone since it was listed.
fn allow(ruleset: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
    let opened = match rustix::fs::open(path, AS_PATH, Mode::empty()) {
        Err(error @ (Errno::MFILE | Errno::NFILE | Errno::NOMEM)) => return Err(error.into()),
        Err(_) => return Ok(()),
        Ok(opened) => opened,
    };
    let access = match rustix::fs::fstat(&opened).map(|status| FileType::from_raw_mode(status.st_mode)) {
        Ok(FileType::Symlink) | Err(_) => return Ok(()),
        Ok(FileType::Directory) => access,
        Ok(_) => access & AccessFs::from_file(ABI::V3),
    };
    // The kernel takes no rule for some files, such as a mounted namespace. Going without one only allows less.
    let _stays_denied = ruleset.add_rule(PathBeneath::new(opened, access));
    Ok(())
}
