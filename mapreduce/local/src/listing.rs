//! Lists input files on this machine, where there are links, names that are not UTF-8 and unreadable folders. Whatever
//! cannot be read is an error, since it may hold data.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use chunkmill_dfs_protocol::pattern;
use chunkmill_dfs_state::is_hidden;
use walkdir::WalkDir;

pub fn text(path: &Path) -> Result<String, String> {
    path.to_str().map(str::to_owned).ok_or_else(|| not_utf8(path))
}

fn not_utf8(path: &Path) -> String {
    format!("the name of {} is not UTF-8; rename it", path.display())
}

pub fn cannot<E: std::fmt::Display>(action: &str, path: impl AsRef<Path>) -> impl FnOnce(E) -> String {
    move |cause| format!("cannot {action} {}: {cause}", path.as_ref().display())
}

/// `None` if there is no such path.
fn unless_absent<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>, String> {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound};
    match outcome {
        Err(error) if matches!(error.kind(), NotFound | NotADirectory | InvalidFilename | InvalidInput) => Ok(None),
        outcome => outcome.map(Some).map_err(cannot("read", path)),
    }
}

/// This machine's folders, as pattern matching lists them.
pub struct LocalFolders<'a> {
    base: &'a Path,
    /// The lossy spellings under which paths that are not UTF-8 were listed. A pattern that matches one fails, and any
    /// other ignores them.
    non_utf8: Vec<PathBuf>,
}

impl<'a> LocalFolders<'a> {
    /// Relative paths start from `base`.
    pub fn new(base: &'a Path) -> Self {
        Self { base, non_utf8: Vec::new() }
    }

    fn locate(&self, path: &str) -> Result<PathBuf, String> {
        let path = self.base.join(".").join(path);
        self.non_utf8.iter().find(|name| path.starts_with(name)).map_or(Ok(()), |name| Err(not_utf8(name)))?;
        Ok(path)
    }
}

impl pattern::Folders for LocalFolders<'_> {
    fn exists(&mut self, path: &str) -> Result<bool, String> {
        let located = self.locate(path)?;
        Ok(!path.is_empty() && unless_absent(located.symlink_metadata(), &located)?.is_some())
    }

    fn names(&mut self, folder: &str, _: &str) -> Result<Vec<String>, String> {
        let (folder, mut names) = (self.locate(folder)?, Vec::new());
        for entry in unless_absent(fs::read_dir(&folder), &folder)?.into_iter().flatten() {
            let name = entry.map_err(cannot("read", &folder))?.file_name();
            names.push(name.into_string().unwrap_or_else(|name| {
                let shown = name.to_string_lossy().into_owned();
                self.non_utf8.push(folder.join(&shown));
                shown
            }));
        }
        Ok(names)
    }

    /// Whether to descend into a folder. Links are followed, except one that leads back to an ancestor.
    fn enters(&mut self, path: &str) -> Result<bool, String> {
        let path = self.base.join(".").join(path);
        if self.non_utf8.contains(&path) {
            let siblings = path.parent().into_iter().flat_map(fs::read_dir).flatten().flatten();
            let mut non_utf8 = siblings.filter(|entry| entry.file_name().to_str().is_none());
            return non_utf8
                .find(|entry| entry.path().is_dir())
                .map_or(Ok(false), |entry| Err(not_utf8(&entry.path())));
        }
        if !unless_absent(path.metadata(), &path)?.is_some_and(|found| found.is_dir()) {
            return Ok(false);
        }
        if !path.is_symlink() {
            return Ok(true);
        }
        let target = fs::canonicalize(&path).map_err(cannot("read", &path))?;
        Ok(!path.ancestors().skip(1).flat_map(fs::canonicalize).any(|passed| passed.starts_with(&target)))
    }
}

pub enum WalkEntry<'a> {
    File {
        path: &'a Path,
        real_path: PathBuf,
        metadata: Metadata,
    },
    /// A hidden folder, or a hidden file that is not empty.
    Hidden(&'a Path),
}

/// Visits a file, or the files under a folder. Links are followed.
pub fn walk(top: &Path, mut visit: impl FnMut(WalkEntry) -> Result<(), String>) -> Result<(), String> {
    let has_hidden_name = |path: &Path| path.file_name().is_some_and(|name| is_hidden(&name.to_string_lossy()));
    // The real paths of the current entry's ancestors. Most entries' real paths follow from them without a system call.
    let mut ancestors: Vec<PathBuf> = Vec::new();
    let mut entries = WalkDir::new(top).follow_links(true).into_iter();
    while let Some(entry) = entries.next() {
        let entry = match entry {
            // Editors leave hidden dangling links.
            Err(error) if error.depth() > 0 && error.path().is_some_and(has_hidden_name) => continue,
            Err(error) if leads_back_inside(&error, &ancestors) => continue,
            entry => entry.map_err(cannot("read", top))?,
        };
        let path = entry.path();
        if entry.depth() > 0 && has_hidden_name(path) {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
            if entry.metadata().is_ok_and(|found| found.is_dir() || found.len() > 0) {
                visit(WalkEntry::Hidden(path))?;
            }
            continue;
        }
        ancestors.truncate(entry.depth());
        let real_path = match ancestors.last().filter(|_| !entry.path_is_symlink()) {
            Some(parent) => Ok(parent.join(entry.file_name())),
            None => fs::canonicalize(path).map_err(cannot("read", path)),
        };
        let metadata = entry.metadata().map_err(cannot("read", path))?;
        if metadata.is_dir() {
            ancestors.push(real_path?);
        } else if metadata.is_file() {
            visit(WalkEntry::File { path, real_path: real_path?, metadata })?;
        } else {
            return Err(cannot("read", path)("it is a pipe or a device, and a task may run twice; save it to a file"));
        }
    }
    Ok(())
}

/// Whether the error is a link to a folder of the input that is being read already.
fn leads_back_inside(error: &walkdir::Error, ancestors: &[PathBuf]) -> bool {
    let target = error.loop_ancestor().and_then(|folder| fs::canonicalize(folder).ok());
    target.zip(ancestors.first()).is_some_and(|(target, top)| target.starts_with(top))
}

/// The first regular file at or below `root`, in name order, that is neither hidden nor empty.
pub fn first_file(root: &str) -> Option<String> {
    let walk = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter();
    let visible = walk.filter_entry(|entry| entry.depth() == 0 || !is_hidden(&entry.file_name().to_string_lossy()));
    let file = visible.flatten().find(|entry| entry.metadata().is_ok_and(|it| it.is_file() && it.len() > 0))?;
    text(file.path()).ok()
}
