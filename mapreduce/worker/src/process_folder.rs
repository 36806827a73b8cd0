//! The folder of one task process, which may serve several runs.
//!
//! A process that lives on can change its folder while the worker, which has more rights, works there. So the worker
//! names only entries of the folder itself and of a subfolder that it holds open, and follows no link.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Dir};

use crate::scratch::ScratchFolder;
use crate::syscall::check;

/// The name of a map's output, in a process's folder and among a run's results.
pub const MAP_OUTPUT: &str = "output";
/// The same for what the task knows as `$CHUNKMILL_OUTPUT`.
pub const SIDE_FILES: &str = "files";
pub const SCRATCH: &str = "scratch";
pub const WORKING: &str = "task";
pub const HOME: &str = "home";
/// Sets the signal that tells of a broken lease.
const F_SETSIG: libc::c_int = 10;

/// The links in the working folder, by name, with the shipped files that they lead to.
pub type Links = BTreeMap<String, PathBuf>;

/// It is removed when it is dropped.
pub struct ProcessFolder {
    pub path: ScratchFolder,
    working: File,
}

impl ProcessFolder {
    pub fn create(path: PathBuf) -> io::Result<Self> {
        let path = ScratchFolder::new(path);
        [WORKING, HOME, SCRATCH, SIDE_FILES].into_iter().try_for_each(|name| fs::create_dir_all(path.join(name)))?;
        Ok(Self { working: File::open(path.join(WORKING))?, path })
    }

    /// Leaves exactly these links in the working folder, and moves all else into the folder `trash`. The working folder
    /// itself stays, since the process's helpers may be in it.
    pub fn set_links(&self, links: &Links, trash: &Path) -> io::Result<()> {
        let mut missing = BTreeMap::from_iter(links.iter().map(|(name, target)| (name.as_bytes(), target)));
        for entry in Dir::read_from(&self.working)?.collect::<Result<Vec<_>, _>>()? {
            let name = entry.file_name().to_bytes();
            let leads_to = |target: &&PathBuf| {
                rustix::fs::readlinkat(&self.working, name, Vec::new())
                    .is_ok_and(|found| found.as_bytes() == target.as_os_str().as_bytes())
            };
            if missing.get(name).is_some_and(leads_to) {
                missing.remove(name);
            } else if !matches!(name, b"." | b"..") {
                fs::create_dir_all(trash)?;
                rustix::fs::renameat(&self.working, name, CWD, trash.join(OsStr::from_bytes(name)))?;
            }
        }
        Ok(missing.into_iter().try_for_each(|(name, target)| rustix::fs::symlinkat(target, &self.working, name))?)
    }

    /// Moves a run's map output and side files into the folder `results`, out of the process's reach.
    pub fn take_results(&self, results: &Path) -> io::Result<()> {
        fs::create_dir_all(results)?;
        [MAP_OUTPUT, SIDE_FILES].into_iter().try_for_each(|name| self.move_out(name, results))?;
        // Through a link, the worker would write to and serve a file that the task may not touch.
        match results.join(MAP_OUTPUT).symlink_metadata() {
            Ok(output) if !output.is_file() => Err(io::Error::other("the map's output is not a plain file")),
            _ => Ok(()),
        }
    }

    /// Clears away all else that a run has left, after [`Self::take_results`]. An error means that the folder cannot
    /// serve another.
    pub fn reset(&self, links: &Links, trash: &Path) -> io::Result<()> {
        if self.path.join(WORKING).symlink_metadata()?.ino() != self.working.metadata()?.ino() {
            return Err(io::Error::other("the working folder was replaced"));
        }
        self.set_links(links, &trash.join(WORKING))?;
        self.move_out(SCRATCH, trash)?;
        [SCRATCH, SIDE_FILES].into_iter().try_for_each(|name| fs::create_dir(self.path.join(name)))
    }

    /// What is missing counts as empty.
    fn move_out(&self, name: &str, to: &Path) -> io::Result<()> {
        match fs::rename(self.path.join(name), to.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            moved => moved,
        }
    }
}

/// Replaces a plain file by a copy, unless it is certain that no process can still write to it.
pub fn cut_off_writers(path: &Path) -> io::Result<()> {
    let file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    if has_no_writer(&file) && file.metadata()?.nlink() == 1 {
        return Ok(());
    }
    let length = file.metadata()?.len();
    fs::remove_file(path)?;
    io::copy(&mut io::Read::take(file, length), &mut File::create_new(path)?).map(drop)
}

/// The kernel grants a read lease only on a file that nobody has open or mapped for writing.
fn has_no_writer(file: &File) -> bool {
    // SAFETY: each of these commands takes a number, and the descriptor is open.
    let set = |command, value: libc::c_int| check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) });
    // The usual signal would end this process if the file were opened meanwhile.
    set(F_SETSIG, libc::SIGURG)
        .and_then(|()| set(libc::F_SETLEASE, libc::F_RDLCK))
        .and_then(|()| set(libc::F_SETLEASE, libc::F_UNLCK))
        .is_ok()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn a_link_is_neither_taken_for_an_output_nor_followed() {
        let top = tempfile::tempdir().unwrap();
        let [other, results] = ["other", "results"].map(|name| top.path().join(name));
        fs::create_dir_all(other.join("kept")).unwrap();
        let folder = ProcessFolder::create(top.path().join("process")).unwrap();
        symlink(&other, folder.path.join(MAP_OUTPUT)).unwrap();
        assert!(folder.take_results(&results).is_err());

        fs::rename(folder.path.join(WORKING), folder.path.join("moved")).unwrap();
        symlink(&other, folder.path.join(WORKING)).unwrap();
        let links = Links::from([("shipped".to_owned(), top.path().to_owned())]);
        folder.set_links(&links, &results).unwrap();
        assert!(folder.reset(&links, &results).is_err());
        assert_eq!(Vec::from_iter(fs::read_dir(&other).unwrap().map(|entry| entry.unwrap().file_name())), ["kept"]);
    }

    #[test]
    fn an_output_cannot_be_changed_through_a_descriptor_or_a_second_name() {
        let top = tempfile::tempdir().unwrap();
        let [output, second] = ["output", "second"].map(|name| top.path().join(name));
        let mut held = File::create(&output).unwrap();
        held.write_all(b"records").unwrap();
        cut_off_writers(&output).unwrap();
        held.write_all(b" and more").unwrap();

        fs::hard_link(&output, &second).unwrap();
        cut_off_writers(&output).unwrap();
        fs::write(&second, "others").unwrap();
        assert_eq!(fs::read(&output).unwrap(), b"records");
    }
}
