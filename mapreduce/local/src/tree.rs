//! This machine's file system, as the job table sees it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use chunkmill_common::durable::SyncPlan;
use chunkmill_common::lock::{FolderLock, LockError};
use chunkmill_dfs::{DfsPath, EntryKind, HoldId};
use chunkmill_dfs_protocol::pattern::{self, PatternError};
use chunkmill_mapreduce_master::file_tree::{FileTree, FoundFile, FoundFiles};
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::output_names::STAGE_MARK_FILE as MARK_FILE;
use chunkmill_mapreduce_state::{Inputs, JobFile, OutputCommitter, OutputState, SUCCESS_FILE, is_outside};
use chunkmill_mapreduce_worker::scratch::{LOCAL_WORK_PREFIX, remove_tree};
use rustix::fs::{CWD, RenameFlags};
use rustix::io::Errno;

use crate::cache::Cache;
use crate::input_versions::{CHANGED, InputVersions};
use crate::listing::{self, LocalFolders, WalkEntry, cannot, text};
use crate::storage::LocalStorage;

/// The file system for one job. The job's work folder lies beside its output, so that publishing the output is a
/// rename. For an output in S3, it lies in the cache.
pub struct LocalTree {
    base: PathBuf,
    cache: Cache,
    output: String,
    work_folder: PathBuf,
    /// A lock on the work folder, held while the job runs. It keeps other jobs from writing the same output.
    claim: Option<FolderLock>,
    versions: InputVersions,
    inputs: Vec<String>,
}

impl LocalTree {
    /// Relative paths start from `base`. Nothing is made yet.
    pub fn new(base: PathBuf, output: &str, cache: Cache) -> Result<Self, String> {
        let (output, parent) = if is_outside(output) {
            (output.into(), cache.folder("work").map_err(cannot("make a work folder for", output))?)
        } else {
            let output = resolve(&base.join(output));
            let parent = output.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(Path::new("/")).to_owned();
            (output, parent)
        };
        let work_folder = parent.join(format!(
            "{LOCAL_WORK_PREFIX}{:016x}",
            xxhash_rust::xxh3::xxh3_64(output.as_os_str().as_encoded_bytes())
        ));
        Ok(Self {
            base,
            cache,
            output: text(&output)?,
            work_folder,
            claim: None,
            versions: InputVersions::default(),
            inputs: Vec::new(),
        })
    }

    /// A copy for planning, which claims nothing.
    pub fn view(&self) -> Self {
        let Self { base, cache, output, work_folder, versions, .. } = self;
        let (base, cache, output, work_folder) = (base.clone(), cache.clone(), output.clone(), work_folder.clone());
        Self { base, cache, output, work_folder, claim: None, versions: versions.clone(), inputs: Vec::new() }
    }

    /// Refuses to publish what may have come of two versions of a file.
    pub fn check_inputs(&self) -> Result<(), String> {
        self.rewritten_input().map_or(Ok(()), |path| Err(cannot("read", path)(CHANGED)))
    }

    /// The output, as an absolute path without links.
    pub fn output(&self) -> &str {
        &self.output
    }

    pub fn work_folder(&self) -> &Path {
        &self.work_folder
    }

    pub fn store(&self) -> LocalStorage {
        LocalStorage::new(&self.work_folder).with_versions(self.versions.clone())
    }

    pub fn rewritten_input(&self) -> Option<&str> {
        self.versions.rewritten(self.inputs.iter().map(String::as_str))
    }

    /// Makes the work folder, which claims the output. It stays until [`Self::release`], since killed tasks may still
    /// write there.
    pub fn open(&mut self, inputs: &Inputs) -> Result<(), String> {
        self.inputs = inputs.files.iter().chain(inputs.shipped.iter()).map(|file| file.path.clone()).collect();
        let output = &self.output;
        self.claim = Some(FolderLock::acquire(&self.work_folder).map_err(|error| match error {
            LockError::InUse { .. } => {
                format!("cannot write {output}: a running job claims it; wait for it, or choose another output")
            }
            LockError::Io { cause, .. } => cannot("write", output)(cause),
        })?);
        self.clear_work_folder().map_err(cannot("clear", &self.work_folder))
    }

    /// Removes the work folder and ends the claim. No task may be running.
    pub fn release(&mut self) {
        if let Some(_claim) = self.claim.take()
            && let Err(error) = remove_tree(&self.work_folder)
        {
            tracing::warn!(%error, work_folder = %self.work_folder.display(), "cannot remove a job's scratch folder");
        }
    }

    /// Where the files of committed attempts are collected until the job publishes them.
    fn staging_folder(&self) -> PathBuf {
        self.work_folder.join("out")
    }

    /// The path of a new file in the staging folder, whose parents this makes. It fails if the name is taken.
    fn free_name(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.staging_folder().join(name);
        path.parent().filter(|_| name.contains('/')).map_or(Ok(()), fs::create_dir_all)?;
        if path.symlink_metadata().is_ok() { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(path) }
    }

    /// Empties the work folder, in which a job that was killed may have left anything.
    fn clear_work_folder(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.work_folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                remove_tree(&entry.path())?;
            }
        }
        fs::create_dir(self.staging_folder())
    }

    /// Exchanges the new output with the old. The old one is deleted with the work folder, so the new one is synced
    /// first.
    fn swap(&self, from: &Path, to: &Path) -> io::Result<()> {
        let syncs = SyncPlan::of(walkdir::WalkDir::new(from));
        if syncs == SyncPlan::EachFile {
            walkdir::WalkDir::new(from)
                .into_iter()
                .try_for_each(|entry| syncs.after_file(&fs::File::open(entry?.path())?))?;
        }
        syncs.after_all(&fs::File::open(from)?)?;
        match rustix::fs::renameat_with(CWD, from, CWD, to, RenameFlags::EXCHANGE) {
            // Some file systems, such as NFS, cannot exchange two names. There the output is absent for an instant.
            Err(Errno::INVAL | Errno::NOSYS) => {
                let old = tempfile::tempdir_in(&self.work_folder)?.keep().join("old");
                fs::rename(to, &old)?;
                fs::rename(from, to).inspect_err(|_| drop(fs::rename(&old, to)))
            }
            outcome => Ok(outcome?),
        }
    }
}

/// Follows the links in as much of a path as exists.
pub fn resolve(path: &Path) -> PathBuf {
    let path: PathBuf = std::path::absolute(path).unwrap_or_else(|_| path.to_owned()).components().collect();
    let real =
        |known: &Path| Some(fs::canonicalize(known).ok()?.join(path.strip_prefix(known).ok()?).components().collect());
    path.ancestors().find_map(real).unwrap_or(path)
}

fn kind_of(path: &Path) -> Option<EntryKind> {
    path.symlink_metadata().ok().map(|_| if path.is_dir() { EntryKind::Folder } else { EntryKind::File })
}

impl FileTree for LocalTree {
    fn output_state(&self, output: &str) -> OutputState {
        self.inspect_output(output)
    }

    fn check_ancestors(&self, path: &str) -> Result<(), PlanError> {
        self.check_parents(path).map_err(PlanError::LocalFiles)
    }

    fn kind(&self, path: &str) -> Option<EntryKind> {
        kind_of(&self.base.join(path))
    }

    fn children(&self, folder: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        let entries = fs::read_dir(self.base.join(".").join(folder)).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        let child =
            |entry: fs::DirEntry| Some((entry.file_name().to_string_lossy().into_owned(), kind_of(&entry.path())?));
        Ok(entries
            .map_err(cannot("list", folder))
            .map_err(PlanError::LocalFiles)?
            .into_iter()
            .filter_map(child)
            .collect())
    }

    fn glob(&self, _owner: &str, typed: &str) -> Result<Vec<(String, EntryKind)>, PlanError> {
        let paths = pattern::expand(typed, &mut LocalFolders::new(&self.base))
            .map_err(|failure| match failure {
                PatternError::NoMatch(missing) => {
                    let problem = if pattern::is_pattern(typed) { " matches no" } else { ": no such" };
                    format!(
                        "{}{problem} file or folder on this machine; check --input",
                        self.base.join(missing).display()
                    )
                }
                PatternError::Unreadable(message) => message,
                PatternError::TooWide => failure.into_refusal(typed).to_string(),
            })
            .map_err(PlanError::LocalFiles)?;
        let entry = |path: String| {
            let absolute: PathBuf =
                std::path::absolute(self.base.join(&path)).map_err(cannot("find", &path))?.components().collect();
            Ok((text(&absolute)?, self.kind(&path).unwrap_or(EntryKind::File)))
        };
        paths.into_iter().map(entry).collect::<Result<_, String>>().map_err(PlanError::LocalFiles)
    }

    fn find(&self, path: &str, stamped: bool) -> Result<FoundFiles, PlanError> {
        let mut found = FoundFiles::default();
        listing::walk(path.as_ref(), |visit| {
            match visit {
                WalkEntry::Hidden(path) => found.hidden.push(path.to_string_lossy().into_owned()),
                WalkEntry::File { path, real_path, metadata } => {
                    let stamp =
                        if stamped { self.cache.stamp(path, &metadata).map_err(cannot("read", path))? } else { 0 };
                    // A real path that is not UTF-8 is escaped, so that it cannot be confused with another.
                    let real_path =
                        (real_path != path).then(|| text(&real_path).unwrap_or_else(|_| format!("{real_path:?}")));
                    let file = JobFile { path: text(path)?, bytes: metadata.len(), stamp, ..JobFile::default() };
                    self.versions.note(&file.path, &metadata);
                    found.files.push(FoundFile { file, real_path });
                }
            }
            Ok(())
        })
        .map_err(PlanError::LocalFiles)?;
        found.files.sort_unstable_by(|a, b| a.file.path.cmp(&b.file.path));
        Ok(found)
    }

    fn resolve(&self, path: &str) -> String {
        resolve(Path::new(path)).to_string_lossy().into_owned()
    }

    fn collected(&self, _: Option<HoldId>, output: &str) -> Result<Vec<JobFile>, PlanError> {
        let top = text(&self.staging_folder()).map_err(PlanError::LocalFiles)?;
        let moved = |file: JobFile| JobFile { path: file.path.replacen(&top, output, 1), ..file };
        Ok(self.files(&top, true)?.into_iter().map(moved).collect())
    }

    fn stamp(&self, path: &str) -> Option<u128> {
        let metadata = fs::symlink_metadata(path).ok().filter(fs::Metadata::is_file)?;
        self.cache.stamp(path.as_ref(), &metadata).ok()
    }

    fn collected_stamp(&self, _: Option<HoldId>, name: &str) -> Option<u128> {
        self.stamp(self.staging_folder().join(name).to_str()?)
    }

    fn absolute(&self, path: &str) -> Option<String> {
        text(&std::path::absolute(self.base.join(".").join(path)).ok()?.components().collect::<PathBuf>()).ok()
    }

    fn upload(&self, _: HoldId, name: &str) -> Result<JobFile, PlanError> {
        Err(PlanError::LocalFiles(cannot("ship", name)("a local job has no uploads")))
    }
}

impl OutputCommitter for LocalTree {
    fn inspect_output(&self, output: &str) -> OutputState {
        let output = self.base.join(output);
        OutputState {
            kind: kind_of(&output),
            is_empty: fs::read_dir(&output).is_ok_and(|mut entries| entries.next().is_none()),
            is_finished: kind_of(&output.join(SUCCESS_FILE)).is_some(),
            mark: fs::read(output.join(MARK_FILE)).ok(),
        }
    }

    fn check_parents(&self, path: &str) -> Result<(), String> {
        if path.len() >= DfsPath::MAX_BYTES || path.split('/').any(|name| name.len() > DfsPath::MAX_NAME_BYTES) {
            return Err(cannot("write", path)("the path or a name in it is too long; use a shorter one"));
        }
        match Path::new(path).ancestors().skip(1).find(|parent| kind_of(parent).is_some()) {
            Some(parent) if !parent.is_dir() => {
                Err(format!("{} is a file, and a folder is needed there; choose another output", parent.display()))
            }
            _ => Ok(()),
        }
    }

    /// The file was hashed a moment ago, and is not read again to check its stamp.
    fn reuse(&mut self, _: Option<HoldId>, path: &str, _stamp: u128, name: &str) -> Result<(), String> {
        // Two outputs that both stay must share no file, since editing the one would change the other.
        let is_replaced = Path::new(path).starts_with(&self.output);
        let copy = |to: PathBuf| match is_replaced && fs::hard_link(path, &to).is_ok() {
            true => Ok(()),
            false => fs::copy(path, to).map(drop),
        };
        self.free_name(name).and_then(copy).map_err(|error| error.to_string())
    }

    fn collect(&mut self, _: Option<HoldId>, attempt_folder: &str, name: &str) -> Result<(), String> {
        let from = LocalStorage::attempt_folder(&self.work_folder, attempt_folder).join(name);
        self.free_name(name).and_then(|to| fs::rename(from, to)).map_err(cannot("write", name))
    }

    fn withdraw(&mut self, _: Option<HoldId>, name: &str) {
        let _not_there = fs::remove_file(self.staging_folder().join(name));
        let folders = Path::new(name).ancestors().skip(1).filter(|folder| !folder.as_os_str().is_empty());
        let _not_empty = folders.map(|folder| self.staging_folder().join(folder)).try_for_each(fs::remove_dir);
    }

    fn seal(&mut self, _: Option<HoldId>, mark: Option<Vec<u8>>) -> Result<(), String> {
        self.check_inputs()?;
        let files = mark.map(|mark| (MARK_FILE, mark)).into_iter().chain([(SUCCESS_FILE, Vec::new())]);
        files
            .into_iter()
            .try_for_each(|(name, bytes)| fs::write(self.staging_folder().join(name), bytes))
            .map_err(cannot("write", &self.output))
    }

    fn publish(&mut self, _: Option<HoldId>, name: Option<&str>, to: &str, replace: bool) -> Result<(), String> {
        let (from, to) = (name.map_or(self.staging_folder(), |name| self.staging_folder().join(name)), Path::new(to));
        to.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot("write", to))?;
        // A plain rename can replace only an empty folder.
        if replace && kind_of(to).is_some() { self.swap(&from, to) } else { fs::rename(&from, to) }
            .map_err(cannot("write", to))
    }

    fn remove(&mut self, path: &str) {
        let _stays = fs::remove_file(path).or_else(|_| remove_tree(Path::new(path)));
    }

    fn set_mark(&mut self, folder: &str, mark: Vec<u8>) -> Result<(), String> {
        let draft = self.work_folder.join(MARK_FILE);
        fs::write(&draft, mark)
            .and_then(|()| fs::rename(&draft, Path::new(folder).join(MARK_FILE)))
            .map_err(cannot("write", folder))
    }
}
