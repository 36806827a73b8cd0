//! Changes a file's mode, owner, times or extended attributes for a task, if the file is the task's.
//!
//! Landlock does not govern these. Read-only mounts do, but not for the descriptors by which a task gets its input.

use std::ffi::{CString, c_int, c_long};
use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, Timespec, Timestamps, XattrFlags};
use rustix::io::{Errno, Result};

use super::caller::CallingThread;
use crate::confinement::view::{FileAccess, View};
use crate::syscall::{c_string, check};

pub const CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchmodat2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// The kernel's limit on the value of an extended attribute.
const MAX_VALUE_BYTES: u64 = 64 << 10;
const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };

enum AttributeChange {
    Mode(u64),
    Owner(u64, u64),
    /// Of the last access and of the last modification.
    Times([Timespec; 2]),
    SetAttribute {
        name: CString,
        value: Vec<u8>,
        flags: u64,
    },
    RemoveAttribute(CString),
    Length(u64),
}

pub fn emulate(call: c_long, arguments: [u64; 6], caller: &CallingThread<'_>, view: &View) -> Result<()> {
    let (file, change) = decode(call, arguments, caller)?;
    // The link leads to the very file that is open, and reads as that file's path in the namespace that it came from.
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    let path = fs::read_link(&link).map_err(|_| Errno::PERM)?;
    let is_new = || {
        let made = fs::metadata(&link).and_then(|file| file.created()).ok();
        made.zip(view.began).is_some_and(|(made, began)| made >= began)
    };
    let allowed = match view.access(&path) {
        FileAccess::Own => true,
        FileAccess::Write => change.is_like_a_write() || is_new(),
        FileAccess::Read | FileAccess::None => is_anonymous(&path),
    };
    if allowed && caller.still_waits() { change.make(&link) } else { Err(Errno::PERM) }
}

fn is_anonymous(path: &Path) -> bool {
    path.to_str().is_some_and(|path| ["pipe:", "socket:", "/memfd:"].iter().any(|kind| path.starts_with(kind)))
}

fn decode(
    call: c_long,
    [a, b, c, d, e, _]: [u64; 6],
    caller: &CallingThread<'_>,
) -> Result<(OwnedFd, AttributeChange)> {
    let open = |descriptor: u64| caller.open_descriptor(descriptor as c_int);
    let at = |folder: u64, path: u64, flags: u64| {
        let (path, flags) = (caller.read_string(path)?, flags as c_int);
        match path.is_empty() {
            _ if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 => Err(Errno::INVAL),
            true if flags & libc::AT_EMPTY_PATH != 0 => open(folder),
            true => Err(Errno::NOENT),
            false => caller.open_path(folder as c_int, &path, flags & libc::AT_SYMLINK_NOFOLLOW == 0),
        }
    };
    let at_or_open = |folder, path, flags| if path == 0 { open(folder) } else { at(folder, path, flags) };
    let named = |path| at(libc::AT_FDCWD as u64, path, 0);
    let link = |path| at(libc::AT_FDCWD as u64, path, libc::AT_SYMLINK_NOFOLLOW as u64);
    let set = || match d {
        ..=MAX_VALUE_BYTES => Ok(AttributeChange::SetAttribute {
            name: caller.read_string(b)?,
            value: caller.read(c, d as usize)?,
            flags: e,
        }),
        _ => Err(Errno::TOOBIG),
    };
    let remove = || caller.read_string(b).map(AttributeChange::RemoveAttribute);
    Ok(match call {
        libc::SYS_fchmod => (open(a)?, AttributeChange::Mode(b)),
        libc::SYS_fchmodat => (at(a, b, 0)?, AttributeChange::Mode(c)),
        libc::SYS_fchmodat2 => (at(a, b, d)?, AttributeChange::Mode(c)),
        libc::SYS_fchown => (open(a)?, AttributeChange::Owner(b, c)),
        libc::SYS_fchownat => (at(a, b, e)?, AttributeChange::Owner(c, d)),
        libc::SYS_utimensat => (at_or_open(a, b, d)?, read_times(caller, c, Some(1))?),
        libc::SYS_setxattr => (named(a)?, set()?),
        libc::SYS_lsetxattr => (link(a)?, set()?),
        libc::SYS_fsetxattr => (open(a)?, set()?),
        libc::SYS_removexattr => (named(a)?, remove()?),
        libc::SYS_lremovexattr => (link(a)?, remove()?),
        libc::SYS_fremovexattr => (open(a)?, remove()?),
        libc::SYS_truncate => (named(a)?, AttributeChange::Length(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (named(a)?, AttributeChange::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (named(a)?, AttributeChange::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_lchown => (link(a)?, AttributeChange::Owner(b, c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utime => (named(a)?, read_times(caller, b, None)?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_utimes => (named(a)?, read_times(caller, b, Some(1000))?),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_futimesat => (at_or_open(a, b, 0)?, read_times(caller, c, Some(1000))?),
        _ => return Err(Errno::NOSYS),
    })
}

/// Each of the two times is a number of seconds, which in most calls is followed by a fraction in units of `unit_ns`.
fn read_times(caller: &CallingThread<'_>, address: u64, unit_ns: Option<i64>) -> Result<AttributeChange> {
    if address == 0 {
        return Ok(AttributeChange::Times([NOW; 2]));
    }
    let numbers_each = if unit_ns.is_some() { 2 } else { 1 };
    let bytes = caller.read(address, 2 * numbers_each * size_of::<i64>())?;
    let number = |index: usize| i64::from_ne_bytes(bytes.as_chunks().0[index]);
    Ok(AttributeChange::Times([0, numbers_each].map(|first| Timespec {
        tv_sec: number(first),
        tv_nsec: unit_ns.map_or(0, |unit_ns| number(first + 1).saturating_mul(unit_ns)),
    })))
}

impl AttributeChange {
    /// Whether writing to the file could have the same effect.
    fn is_like_a_write(&self) -> bool {
        match self {
            Self::Length(_) => true,
            Self::Times(times) => {
                times.iter().all(|time| [NOW.tv_nsec, rustix::fs::UTIME_OMIT].contains(&time.tv_nsec))
            }
            _ => false,
        }
    }

    fn make(self, path: &str) -> Result<()> {
        let by_libc = |call: &dyn Fn(&CString) -> c_int| {
            let made = c_string(path).and_then(|path| check(call(&path)));
            made.map_err(|error| Errno::from_io_error(&error).unwrap_or(Errno::INVAL))
        };
        match self {
            Self::Mode(mode) => rustix::fs::chmod(path, Mode::from_raw_mode(mode as u32)),
            Self::Owner(user, group) => {
                // SAFETY: the path is terminated and outlives the call.
                by_libc(&|path| unsafe { libc::chown(path.as_ptr(), user as u32, group as u32) })
            }
            Self::Times([last_access, last_modification]) => {
                rustix::fs::utimensat(CWD, path, &Timestamps { last_access, last_modification }, AtFlags::empty())
            }
            Self::SetAttribute { name, value, flags } => {
                rustix::fs::setxattr(path, name, &value, XattrFlags::from_bits_retain(flags as u32))
            }
            Self::RemoveAttribute(name) => rustix::fs::removexattr(path, name),
            // SAFETY: as above.
            Self::Length(bytes) => by_libc(&|path| unsafe { libc::truncate(path.as_ptr(), bytes as i64) }),
        }
    }
}
