//! Keeps a node's tasks away from the cluster's folders, from the daemons and from each other, with Landlock.
//!
//! Landlock can only allow. So a task is allowed whatever lies beside the way down to a hidden folder, and its own
//! folders within one. The folders on that way can be passed through, but neither listed nor added to.

mod cover;
mod hidden;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::{fs, io};

pub use cover::Cover;
use landlock::{
    ABI, Access, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, Scope,
};
use rustix::fs::{Mode, OFlags};

/// What this machine's kernel can keep tasks from doing, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    None,
    /// Reading, writing and removing hidden files, and looking into other processes.
    Files,
    /// Also cutting hidden files short.
    Truncation,
    /// Also signalling other processes.
    Full,
}

impl Protection {
    /// For any shortfall.
    pub const REMEDY: &str = "use Linux 6.12 or later, with landlock in the boot option lsm=";

    /// Asks the kernel, and restricts nothing.
    pub fn here() -> Self {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let handles = |access| strict().handle_access(access).and_then(Ruleset::create).is_ok();
        if strict().scope(Scope::Signal).and_then(Ruleset::create).is_ok() {
            Self::Full
        } else if handles(AccessFs::Truncate) {
            Self::Truncation
        } else if handles(AccessFs::ReadFile) {
            Self::Files
        } else {
            Self::None
        }
    }

    /// What tasks can do that they should not.
    pub fn shortfall(self) -> Option<&'static str> {
        match self {
            Self::None => Some(
                "tasks are not confined, since this kernel offers no Landlock: any job can read the node's key and \
                 all its chunks",
            ),
            Self::Files => Some(
                "tasks cannot read the node's files, but this kernel's Landlock lets them truncate those and signal \
                 the node",
            ),
            Self::Truncation => Some(
                "tasks are kept from the node's files, but this kernel's Landlock lets them signal the node and each \
                 other",
            ),
            Self::Full => None,
        }
    }
}

/// The part of this machine that one task may use.
#[derive(Clone, Debug)]
pub struct Confinement {
    /// They need not exist.
    pub hidden: Vec<PathBuf>,
    /// Folders that are the task's although they may lie in hidden ones. Their paths hold no links.
    pub own: Vec<PathBuf>,
    /// A program that it may run wherever that lies.
    pub program: PathBuf,
}

/// What a new process does to itself before it runs the task's program.
pub struct Restraint {
    pub cover: Option<Cover>,
    pub ruleset: OwnedFd,
}

impl Confinement {
    /// Calls `start` with a restraint for the folders as they are now. It returns `None` if the cover was refused.
    pub fn apply<T>(&self, mut start: impl FnMut(&Restraint) -> io::Result<Option<T>>) -> io::Result<T> {
        let hidden = hidden::resolve(&self.hidden);
        let (coverable, others): (Vec<_>, Vec<_>) = hidden.iter().cloned().partition(|path| cover::suits(path));
        if !coverable.is_empty() {
            let cover = Cover::plan(&coverable, &self.own, &self.program)?;
            if let Some(started) = start(&Restraint { cover: Some(cover), ruleset: self.ruleset(&others)? })? {
                return Ok(started);
            }
            cover::warn_of_refusal();
        }
        let started = start(&Restraint { cover: None, ruleset: self.ruleset(&hidden)? })?;
        Ok(started.expect("there was no cover to refuse"))
    }

    fn ruleset(&self, hidden: &[PathBuf]) -> io::Result<OwnedFd> {
        let ruleset = Ruleset::default().handle_access(AccessFs::from_all(ABI::V3));
        let ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(ABI::V6))?.create());
        let mut ruleset = ruleset.map_err(io::Error::other)?;
        // A device file of the task's own making would lead to the disk beneath the hidden folders.
        let usual = AccessFs::from_all(ABI::V3) & !(AccessFs::MakeBlock | AccessFs::MakeChar);
        for path in beside(hidden).iter().chain(&self.own) {
            allow(&mut ruleset, path, usual)?;
        }
        allow(&mut ruleset, &self.program, AccessFs::from_read(ABI::V3))?;
        Option::from(ruleset).ok_or_else(|| io::Error::other("the kernel offers no Landlock"))
    }
}

/// The fewest paths that hold everything but the hidden folders, of which none holds another.
fn beside(hidden: &[PathBuf]) -> Vec<PathBuf> {
    if hidden.is_empty() {
        return vec!["/".into()];
    }
    let way: BTreeSet<&Path> = hidden.iter().flat_map(|folder| folder.ancestors().skip(1)).collect();
    let entries = way.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| !way.contains(path.as_path()) && !hidden.contains(path)).collect()
}

/// A link gets no rule: what it leads to is judged where that lies. Nor does a path that has gone since it was listed.
fn allow(ruleset: &mut RulesetCreated, path: &Path, access: BitFlags<AccessFs>) -> io::Result<()> {
    use rustix::fs::FileType;
    use rustix::io::Errno;
    let opened = match rustix::fs::open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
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
