//! A job's output in a shared folder. Its files wait in a hidden work folder beside it, and a rename publishes them.
//!
//! The work folder holds `attempts/`, the staging folder `out/`, and, once that is sealed, the file `inodes`. That lists
//! what is to be renamed, so that a second try can tell what the first has done.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::outside::{Object, OutsideError};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{PublishMode, SUCCESS_FILE, StagedFile};
use rustix::fs::{AtFlags, CWD, RenameFlags};
use rustix::io::Errno;

use super::guard::{Opened, PathHandle, SharedFolders, cannot, uri_of};
use crate::Outcome;

/// The attempts' folder for the files of an earlier run.
const REUSED: &str = "reused";

/// A name in a folder that is held open.
struct FolderEntry(PathHandle, OsString);

impl FolderEntry {
    fn at(top: &PathHandle, below: impl AsRef<Path>, makes: bool) -> io::Result<Self> {
        let (folder, name) = below.as_ref().parent().zip(below.as_ref().file_name()).ok_or(ErrorKind::InvalidInput)?;
        Ok(Self(top.descend(folder, makes)?, name.to_owned()))
    }

    fn path(&self) -> PathBuf {
        self.0.path().join(&self.1)
    }

    fn inode(&self) -> Option<u64> {
        self.path().symlink_metadata().ok().map(|metadata| metadata.ino())
    }

    fn remove(&self) -> io::Result<()> {
        match self.path().symlink_metadata() {
            Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(self.path()),
            Ok(_) => fs::remove_file(self.path()),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Writes the file in one step.
    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let draft = self.0.path().join(format!(".chunkmill-{:016x}", fastrand::u64(..)));
        let mut file = File::create_new(&draft)?;
        io::Write::write_all(&mut file, bytes)
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::rename(draft, self.path()))
    }

    fn sync_folder(&self) -> io::Result<()> {
        File::open(self.0.path())?.sync_all()
    }
}

impl SharedFolders {
    /// Finds the nearest folder that exists above an output, and the names from there down to the output.
    fn locate_output(&self, uri: &str) -> Outcome<(Opened, PathBuf)> {
        let refuse = |why: &str| OutsideError::Refused(format!("cannot write {uri}: {why}; choose another output"));
        // The work folder lies beside the output, so the folder above must be allowed too.
        let above = |uri: &str| uri_of(Path::new(&uri["file://".len()..]).parent().unwrap_or(Path::new("/")));
        self.path_of(uri).map_err(|error| self.path_of(&above(uri)).err().unwrap_or(error))?;
        let real_uri = self.resolve(uri)?;
        let (real, parent) = (self.path_of(&real_uri)?, above(&real_uri));
        if self.holds_hidden(real) {
            return Err(refuse("a node keeps its own files there"));
        }
        let is_top = |_| {
            let why = "it is the folder that users may reach, and an output must lie below that";
            OutsideError::Refused(format!("cannot write {uri}: {why}; choose one such as {uri}/out"))
        };
        let (nearest, rest) = self.open_nearest(self.path_of(&parent).map_err(is_top)?, uri)?;
        if !nearest.metadata.is_dir() {
            return Err(refuse(&format!("{} is a file", nearest.real.display())));
        }
        Ok((nearest, rest.join(real.file_name().ok_or_else(|| refuse("it has no name"))?)))
    }

    pub fn check_output(&self, uri: &str) -> Outcome<()> {
        let writable = rustix::fs::access(self.locate_output(uri)?.0.handle.path(), rustix::fs::Access::WRITE_OK);
        writable.map_err(|error| cannot("write", uri, &error.into()))
    }

    /// Makes the folders above the output, if they are missing.
    pub fn output(&self, job: JobId, uri: &str) -> Outcome<OutputFolder> {
        let (nearest, rest) = self.locate_output(uri)?;
        let output = FolderEntry::at(&nearest.handle, rest, true).map_err(|error| cannot("write", uri, &error))?;
        Ok(OutputFolder { uri: uri.to_owned(), output, work: format!(".chunkmill-{job}").into() })
    }

    pub fn put(&self, uri: &str, bytes: &[u8]) -> Outcome<()> {
        let (nearest, rest) = self.locate_output(uri)?;
        FolderEntry::at(&nearest.handle, rest, false)
            .and_then(|it| it.write(bytes))
            .map_err(|it| cannot("write", uri, &it))
    }
}

pub struct OutputFolder {
    uri: String,
    output: FolderEntry,
    /// The name of the work folder.
    work: PathBuf,
}

impl OutputFolder {
    fn in_work(&self, below: &str, makes: bool) -> io::Result<FolderEntry> {
        FolderEntry::at(&self.output.0, self.work.join(below), makes)
    }

    pub fn cannot_write(&self, name: &str, error: &io::Error) -> OutsideError {
        cannot("write", &format!("{}/{name}", self.uri), error)
    }

    /// Starts a file in an attempt's folder, in place of any that an earlier try has left.
    pub fn create(&self, attempt: &str, name: &str) -> Outcome<File> {
        let entry = self.in_work(&format!("attempts/{attempt}/{name}"), true);
        entry
            .and_then(|it| it.remove().and_then(|()| File::create_new(it.path())))
            .map_err(|it| self.cannot_write(name, &it))
    }

    pub fn discard(&self, attempt: &str) {
        let _goes_with_the_work_folder = self.in_work(&format!("attempts/{attempt}"), false).and_then(|it| it.remove());
    }

    pub fn stage_copy(&self, folders: &SharedFolders, source: &Object, name: &str) -> Outcome<StagedFile> {
        let mut from = folders.open_file(source)?;
        // Two outputs that both stay must share no file, since editing the one would change the other.
        let is_replaced = Path::new(&source.path).starts_with(&self.uri);
        let link = |entry: FolderEntry| {
            let file = format!("/proc/self/fd/{}", from.file.as_raw_fd());
            entry.remove().and_then(|()| Ok(rustix::fs::linkat(CWD, file, CWD, entry.path(), AtFlags::SYMLINK_FOLLOW)?))
        };
        if !is_replaced || self.in_work(&format!("attempts/{REUSED}/{name}"), true).and_then(link).is_err() {
            let mut to = self.create(REUSED, name)?;
            io::copy(&mut from.file, &mut to).and_then(|_| to.sync_all()).map_err(|it| self.cannot_write(name, &it))?;
        }
        from.check_version().map(|()| StagedFile::InFolder(REUSED.to_owned()))
    }

    /// Moves a file into the staging folder, unless it has been moved.
    pub fn collect(&self, name: &str, file: &StagedFile) -> Outcome<()> {
        let StagedFile::InFolder(attempt) = file else { return Err(OutsideError::unexpected()) };
        let collect = || {
            if self.in_work("inodes", false)?.inode().is_some() {
                return Ok(true);
            }
            let to = self.in_work(&format!("out/{name}"), true)?;
            match self
                .in_work(&format!("attempts/{attempt}/{name}"), false)
                .and_then(|it| fs::rename(it.path(), to.path()))
            {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(to.inode().is_some()),
                moved => moved.map(|()| true),
            }
        };
        collect().map_err(|error| self.cannot_write(name, &error))?.then_some(()).ok_or_else(|| {
            OutsideError::Refused(format!("{name} is not where its task wrote it; does every node mount {}?", self.uri))
        })
    }

    /// Makes the work folder for a job whose tasks have written no file.
    pub fn collect_nothing(&self) -> Outcome<()> {
        self.in_work("out", true).map(drop).map_err(|error| cannot("write", &self.uri, &error))
    }

    /// It fails without a work folder. A request that comes after the cleanup, or to a node on which the folder is not
    /// mounted, must not publish an empty output.
    pub fn publish(&self, mode: &PublishMode) -> Outcome<()> {
        self.rename_all(mode).map_err(|error| cannot("write", &self.uri, &error))
    }

    fn rename_all(&self, mode: &PublishMode) -> io::Result<()> {
        let staging = self.in_work("out", false)?;
        // A node that an earlier leader asked may still be at it. Not every file system has locks.
        let lock = File::open(staging.0.path())?;
        let _unlocked = lock.lock();
        let (removed, names) = match mode {
            PublishMode::Merge { removed, replaced } => {
                (&removed[..], Vec::from_iter(replaced.iter().map(|it| format!("/{it}"))))
            }
            _ => (&[][..], vec![String::new()]),
        };
        let in_output = |name: &str| {
            let mut path = self.output.1.clone();
            path.push(name);
            FolderEntry::at(&self.output.0, path, true)
        };
        // Once it is sealed, these names may hold what an earlier try has published.
        if self.in_work("inodes", false)?.inode().is_none() {
            removed.iter().try_for_each(|name| in_output(&format!("/{name}"))?.remove())?;
        }
        let inodes = self.seal(&names)?;
        for (index, (name, inode)) in names.iter().zip(inodes).enumerate() {
            let to = in_output(name)?;
            if to.inode() == Some(inode) {
                continue;
            }
            let from = self.in_work(&format!("out{name}"), false)?;
            if *mode == PublishMode::Create || to.inode().is_none() {
                fs::rename(from.path(), to.path())?;
            } else {
                match rustix::fs::renameat_with(CWD, from.path(), CWD, to.path(), RenameFlags::EXCHANGE) {
                    // NFS cannot exchange two names. There the output is absent for an instant.
                    Err(Errno::INVAL | Errno::NOSYS) => {
                        let old = self.in_work(&format!("old-{index}"), false)?;
                        fs::rename(to.path(), old.path())?;
                        fs::rename(from.path(), to.path()).inspect_err(|_| drop(fs::rename(old.path(), to.path())))?;
                    }
                    exchanged => exchanged?,
                }
            }
            to.sync_folder()?;
        }
        Ok(())
    }

    /// Adds `_SUCCESS` to the staging folder and notes the inodes of these paths in it, unless that has been done.
    fn seal(&self, names: &[String]) -> io::Result<Vec<u64>> {
        let list = self.in_work("inodes", false)?;
        if list.inode().is_none() {
            let success = FolderEntry::at(&list.0, format!("out/{SUCCESS_FILE}"), true)?;
            success.write(b"").and_then(|()| success.sync_folder())?;
            let inode = |name: &String| {
                Ok(self.in_work(&format!("out{name}"), false)?.inode().ok_or(ErrorKind::NotFound)?.to_le_bytes())
            };
            list.write(&names.iter().map(inode).collect::<io::Result<Vec<_>>>()?.concat())?;
        }
        let flags = rustix::fs::OFlags::NOFOLLOW | rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::CLOEXEC;
        let mut bytes = vec![0; names.len() * size_of::<u64>()];
        io::Read::read_exact(
            &mut File::from(rustix::fs::open(list.path(), flags, rustix::fs::Mode::empty())?),
            &mut bytes,
        )?;
        Ok(bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }

    pub fn remove_work_folder(&self) -> Outcome<()> {
        let remove = || {
            let work = FolderEntry::at(&self.output.0, &self.work, false)?;
            // A late request to publish must not find it half removed.
            let ended = FolderEntry::at(&self.output.0, self.work.with_extension("ended"), false)?;
            ended.remove()?;
            if work.inode().is_some() {
                fs::rename(work.path(), ended.path()).and_then(|()| ended.remove())
            } else {
                Ok(())
            }
        };
        remove().map_err(|error| cannot("clean up beside", &self.uri, &error))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn publishing_twice_is_publishing_once() {
        let scratch = tempfile::tempdir().unwrap();
        let (folders, uri) = (SharedFolders::new(None, Vec::new()), uri_of(&scratch.path().join("new/out")));
        let merge = PublishMode::Merge { removed: vec!["b".into()], replaced: vec!["b/x".into(), SUCCESS_FILE.into()] };
        let runs = [
            (PublishMode::Create, "a/x", "a/x=0"),
            (PublishMode::Replace, "c/x", "c/x=1"),
            (merge, "b/x", "b/x=2 c/x=1"),
        ];
        for (number, (mode, name, expected)) in runs.into_iter().enumerate() {
            let output = folders.output(JobId { number: number as u64 + 1, era: 0 }, &uri).unwrap();
            write!(output.create("map", name).unwrap(), "{number}").unwrap();
            for _ in 0..2 {
                (0..2).for_each(|_| output.collect(name, &StagedFile::InFolder("map".into())).unwrap());
                output.publish(&mode).unwrap();
            }
            output.remove_work_folder().unwrap();
            assert!(output.collect(name, &StagedFile::InFolder("map".into())).is_err(), "a late request");
            assert!(output.publish(&mode).is_err(), "a late request");
            let read = |name: &&str| {
                Some(format!("{name}={}", fs::read_to_string(scratch.path().join("new/out").join(name)).ok()?))
            };
            assert_eq!(Vec::from_iter(["a/x", "b/x", "c/x"].iter().filter_map(read)).join(" "), expected);
            assert_eq!(fs::read_dir(scratch.path().join("new")).unwrap().count(), 1);
        }
    }
}
