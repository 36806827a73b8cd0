//! A job's data in local files.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription};
use chunkmill_mapreduce_state::ids::AttemptId;
use chunkmill_mapreduce_worker::scratch::remove_tree;
use chunkmill_mapreduce_worker::storage::{
    InputBytes, JobStorage, OutputSink, ReadMode, ReadRequest, SideFile, SideFiles, cannot_store,
};
use chunkmill_task::protocol::WorkerReply;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};

use crate::input_versions::{CHANGED, InputVersions};

/// Reads input files in place, and writes output into the job's work folder.
pub struct LocalStorage {
    work_folder: PathBuf,
    versions: InputVersions,
}

impl LocalStorage {
    pub fn new(work_folder: &Path) -> Self {
        Self { work_folder: work_folder.to_owned(), versions: InputVersions::default() }
    }

    /// Makes reads fail for a file that is no longer the version noted here.
    pub(crate) fn with_versions(self, versions: InputVersions) -> Self {
        Self { versions, ..self }
    }

    /// The folder into which an attempt writes its output files.
    pub fn attempt_folder(work_folder: &Path, name: &str) -> PathBuf {
        work_folder.join("attempts").join(name)
    }

    fn sink(&self, attempt: AttemptId, name: &str) -> io::Result<(OwnedFd, OutputSink)> {
        let path = Self::attempt_folder(&self.work_folder, &attempt.folder()).join(name);
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let file = File::create_new(&path)?;
        let close = move |length| {
            let is_whole = fs::metadata(&path).is_ok_and(|metadata| metadata.len() == length);
            let cut = || Failure::machine(format!("{} is not as the task wrote it", path.display()));
            ready(is_whole.then_some(()).ok_or_else(cut)).boxed()
        };
        Ok((file.into(), OutputSink { close: Box::new(close), first_failure: Default::default() }))
    }
}

/// Moves a side file into `folder`, or copies it if it may not or cannot be moved.
fn keep_side_file(all: &SideFiles, file: &SideFile, folder: &Path, may_move: bool) -> io::Result<()> {
    let to = folder.join(file.name());
    let rename = || may_move && fs::rename(all.path_of(file), &to).is_ok();
    if rename() {
        return Ok(());
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    if rename() { Ok(()) } else { io::copy(&mut all.open(file)?, &mut File::create_new(&to)?).map(drop) }
}

fn open(versions: &InputVersions, input: &InputPiece, wanted: ReadRequest) -> io::Result<InputBytes> {
    let file = File::open(&input.piece.path)?;
    let metadata = file.metadata()?;
    if metadata.len() < input.piece.file_bytes || !versions.is_current(&input.piece.path, &metadata) {
        return Err(io::Error::other(CHANGED));
    }
    if wanted.mode == ReadMode::Suspect {
        return Err(io::Error::other("it gave an error or fewer bytes than its length; check its disk"));
    }
    let ReadRequest { offset, length, .. } = wanted;
    Ok(InputBytes::Range(
        file,
        WorkerReply::Range { start: offset, span: length, lead: 0, length, checksums: Vec::new() },
    ))
}

impl JobStorage for LocalStorage {
    fn read<'a>(
        &'a self,
        _: &'a JobDescription,
        input: &'a InputPiece,
        wanted: ReadRequest,
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        let unreadable = |error| Failure::new(FailureCause::Job, format!("cannot read {}: {error}", input.piece.path));
        ready(open(&self.versions, input, wanted).map_err(unreadable)).boxed()
    }

    fn create<'a>(
        &'a self,
        _: &'a JobDescription,
        attempt: AttemptId,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(OwnedFd, OutputSink), Failure>> {
        ready(self.sink(attempt, name).map_err(|error| Failure::io(format_args!("cannot write {name}"), &error)))
            .boxed()
    }

    fn store<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        all: Arc<SideFiles>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        // A cluster's task, which is being replayed, may be another member's.
        let (folder, may_move) =
            (Self::attempt_folder(&self.work_folder, &attempt.folder()), description.hold.is_none());
        let keep = move || {
            let keep = |file| keep_side_file(&all, file, &folder, may_move).map_err(|error| cannot_store(file, &error));
            all.files.iter().try_for_each(keep)
        };
        blocking(keep).boxed()
    }

    fn discard<'a>(&'a self, _: &'a JobDescription, attempt: AttemptId) -> BoxFuture<'a, ()> {
        let _removed_with_the_work_folder = remove_tree(&Self::attempt_folder(&self.work_folder, &attempt.folder()));
        ready(()).boxed()
    }
}
