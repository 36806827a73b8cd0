//! Reads the memory of a thread that waits in a system call, and finds the files that it names.

use std::ffi::{CString, OsStr, c_int};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

const AS_PATH: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// The kernel gives up on a path with `..` if anything on the machine is renamed meanwhile.
const LOOKUP_TRIES: usize = 100;

pub struct CallingThread<'a> {
    listener: &'a OwnedFd,
    id: u64,
    /// Its folder in `/proc`.
    folder: PathBuf,
}

impl<'a> CallingThread<'a> {
    pub fn new(listener: &'a OwnedFd, notification: &libc::seccomp_notif) -> Self {
        Self { listener, id: notification.id, folder: format!("/proc/{}", notification.pid).into() }
    }

    /// Whether the thread is still blocked in the call. If so, its id has not been reused, and all that was read under
    /// that id came from this thread.
    pub fn still_waits(&self) -> bool {
        // SAFETY: this request reads one number.
        unsafe { libc::ioctl(self.listener.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const self.id) == 0 }
    }

    /// Stops short where the caller's memory ends.
    fn read_up_to(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let memory = File::open(self.folder.join("mem")).map_err(|_| Errno::PERM)?;
        let length = memory.read_at(&mut bytes, address).map_err(|_| Errno::FAULT)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    pub fn read(&self, address: u64, length: usize) -> Result<Vec<u8>> {
        Some(self.read_up_to(address, length)?).filter(|bytes| bytes.len() == length).ok_or(Errno::FAULT)
    }

    pub fn read_string(&self, address: u64) -> Result<CString> {
        let bytes = self.read_up_to(address, libc::PATH_MAX as usize)?;
        Ok(std::ffi::CStr::from_bytes_until_nul(&bytes).map_err(|_| Errno::NAMETOOLONG)?.to_owned())
    }

    /// The link to what a descriptor has open, or for `AT_FDCWD` to the working folder.
    fn link(&self, descriptor: c_int) -> PathBuf {
        self.folder.join(if descriptor == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{descriptor}") })
    }

    pub fn open_descriptor(&self, descriptor: c_int) -> Result<OwnedFd> {
        let opened = rustix::fs::open(self.link(descriptor), AS_PATH, Mode::empty());
        opened.map_err(|error| if error == Errno::NOENT { Errno::BADF } else { error })
    }

    /// Finds a path as the caller would, in its own root, and starting from `folder` if it is relative.
    pub fn open_path(&self, folder: c_int, path: &CString, follows_link: bool) -> Result<OwnedFd> {
        let path = Path::new(OsStr::from_bytes(path.as_bytes()));
        // The C library names a descriptor in this way, and `self` would mean us.
        let descriptor = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"]
            .iter()
            .find_map(|links| path.strip_prefix(links).ok()?.to_str()?.parse().ok());
        if let Some(descriptor) = descriptor.filter(|_| follows_link) {
            return self.open_descriptor(descriptor);
        }
        let start = if path.is_absolute() { Ok(PathBuf::new()) } else { fs::read_link(self.link(folder)) };
        let path = start.map_err(|_: io::Error| Errno::BADF)?.join(path);
        let root = rustix::fs::open(self.folder.join("root"), AS_PATH, Mode::empty())?;
        let flags = if follows_link { AS_PATH } else { AS_PATH | OFlags::NOFOLLOW };
        let open = |_| rustix::fs::openat2(&root, &path, flags, Mode::empty(), ResolveFlags::IN_ROOT);
        (0..LOOKUP_TRIES).map(open).find(|opened| !matches!(opened, Err(Errno::AGAIN))).unwrap_or(Err(Errno::AGAIN))
    }
}
