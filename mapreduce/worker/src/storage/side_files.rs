//! The files that a task has left in `$CHUNKMILL_OUTPUT`. The task chose what lies there and the worker has more rights
//! than the task, so no link is followed.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use rustix::fs::{Mode, OFlags, openat};
use walkdir::WalkDir;

const FOLDER: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);
/// Opening a named pipe would wait for its writer.
const FILE: OFlags = OFlags::RDONLY.union(OFlags::NONBLOCK).union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// A folder of side files, which the task can no longer reach.
pub struct SideFiles {
    folder: PathBuf,
    opened: OwnedFd,
    /// In the order of their names.
    pub files: Vec<SideFile>,
}

pub struct SideFile {
    /// Relative to the folder.
    pub path: String,
    /// Where in `path` its name in the job's output starts.
    name_start: usize,
    pub bytes: u64,
}

impl SideFile {
    pub fn name(&self) -> &str {
        &self.path[self.name_start..]
    }

    /// Under `--each-file`, the index of the input file that it came from.
    pub fn source(&self) -> Option<u32> {
        self.path[..self.name_start].strip_suffix('/')?.parse().ok()
    }
}

impl SideFiles {
    /// Moves the folder `from` to `to`, and lists at most `most` of its files. It is `None` if the folder is empty.
    /// With `is_by_source`, each input file's results lie in a folder that is named after its index.
    pub fn take(from: &Path, to: PathBuf, is_by_source: bool, most: usize) -> Result<Option<Self>, Failure> {
        if fs::remove_dir(from).map_or_else(|error| error.kind() == io::ErrorKind::NotFound, |()| true) {
            return Ok(None);
        }
        let opened = fs::rename(from, &to).and_then(|()| Ok(rustix::fs::open(&to, FOLDER, Mode::empty())?));
        let opened = opened.map_err(|error| unfit(format!("cannot read $CHUNKMILL_OUTPUT: {error}")))?;
        let mut files = Vec::new();
        for entry in WalkDir::new(&to).follow_root_links(false).min_depth(1) {
            let entry = entry.map_err(|error| unfit(format!("cannot read $CHUNKMILL_OUTPUT: {error}")))?;
            if files.len() == most {
                break;
            } else if entry.file_type().is_dir() {
                continue;
            }
            let path = entry.path().strip_prefix(&to).expect("the walk started there");
            let path =
                path.to_str().ok_or_else(|| unfit(format!("the name of the output file {path:?} is not UTF-8")))?;
            let name_start = if is_by_source { path.find('/').map_or(0, |slash| slash + 1) } else { 0 };
            let Some(metadata) = entry.metadata().ok().filter(fs::Metadata::is_file) else {
                let name = &path[name_start..];
                return Err(unfit(format!("the output {name:?} is a link, a pipe or a device; write a plain file")));
            };
            files.push(SideFile { path: path.to_owned(), name_start, bytes: metadata.len() });
        }
        files.sort_unstable_by(|a, b| a.name().cmp(b.name()));
        Ok(Some(Self { folder: to, opened, files }))
    }

    /// Where a file lies. Only a worker with no more rights than its task may use this.
    pub fn path_of(&self, file: &SideFile) -> PathBuf {
        self.folder.join(&file.path)
    }

    /// The bytes of a file, as far as they were there when it was listed.
    pub fn open(&self, file: &SideFile) -> io::Result<impl Read + use<>> {
        let (mut names, mut folder) = (file.path.split('/'), None);
        let last = names.next_back().unwrap_or_default();
        for name in names {
            folder = Some(openat(folder.as_ref().unwrap_or(&self.opened), name, FOLDER, Mode::empty())?);
        }
        let opened = File::from(openat(folder.as_ref().unwrap_or(&self.opened), last, FILE, Mode::empty())?);
        let is_as_listed = opened.metadata().map(|now| now.is_file() && now.len() == file.bytes)?;
        if is_as_listed {
            Ok(opened.take(file.bytes))
        } else {
            Err(io::Error::other("it changed after the task ended"))
        }
    }
}

/// The failure for an error in reading or copying a side file.
pub fn cannot_store(file: &SideFile, error: &io::Error) -> Failure {
    let failure = Failure::io(format_args!("cannot store the output file {:?}", file.name()), error);
    if error.kind() == io::ErrorKind::PermissionDenied { unfit(failure.message) } else { failure }
}

fn unfit(message: String) -> Failure {
    Failure::new(FailureCause::Task, message)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn no_link_is_followed_even_if_it_appears_after_the_listing() {
        let scratch = tempfile::tempdir().unwrap();
        let path = |name: &str| scratch.path().join(name);
        for folder in ["written/d", "other"] {
            fs::create_dir_all(path(folder)).unwrap();
            fs::write(path(folder).join("a"), "text").unwrap();
        }
        let taken = SideFiles::take(&path("written"), path("taken"), false, 9).unwrap().unwrap();
        assert_eq!(io::read_to_string(taken.open(&taken.files[0]).unwrap()).unwrap(), "text");
        fs::remove_dir_all(path("taken/d")).unwrap();
        symlink(path("other"), path("taken/d")).unwrap();
        assert!(taken.open(&taken.files[0]).is_err());

        assert!(SideFiles::take(&path("taken"), path("second"), false, 9).is_err());
        symlink(path("other"), path("link")).unwrap();
        assert!(SideFiles::take(&path("link"), path("third"), false, 9).is_err());
    }
}
