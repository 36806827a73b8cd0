//! A job's data outside the cluster. The worker reads and writes it, so that no task ever has the credentials.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use chunkmill_common::task::{OwnedTask, lock};
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription};
use chunkmill_mapreduce_protocol::outside::{Object, OutsideError, is_outside};
use chunkmill_mapreduce_state::StagedFile;
use chunkmill_mapreduce_state::ids::AttemptId;
use chunkmill_outside::{ByteStream, Storage, blocking_stream};
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use tokio::sync::oneshot;

use super::output_pipe::OutputPipe;
use super::{InputBytes, JobStorage, OutputSink, ReadRequest, SideFiles, cannot_store};

/// How many small files are read ahead, and how many side files are written at once.
const FILES_AT_ONCE: usize = 16;

/// Opens outside storage as a job may use it.
pub trait StorageSource: Send + Sync + 'static {
    fn open<'a>(&'a self, description: &'a JobDescription) -> BoxFuture<'a, Result<Storage, OutsideError>>;
}

/// In the submitter's own process, there is one access for all.
impl StorageSource for Storage {
    fn open<'a>(&'a self, _: &'a JobDescription) -> BoxFuture<'a, Result<Storage, OutsideError>> {
        ready(Ok(self.clone())).boxed()
    }
}

type StagedFiles = Arc<Mutex<HashMap<AttemptId, BTreeMap<String, StagedFile>>>>;

/// Serves a job's URIs, and leaves its other paths to `own`.
pub struct MixedStorage {
    own: Arc<dyn JobStorage>,
    source: Arc<dyn StorageSource>,
    staged: StagedFiles,
}

fn failure(error: OutsideError) -> Failure {
    let cause = if matches!(error, OutsideError::Unavailable(_)) { FailureCause::Storage } else { FailureCause::Job };
    Failure::new(cause, error.to_string())
}

fn object_of(input: &InputPiece) -> Object {
    Object::pinned(input.piece.path.clone(), input.piece.file_bytes, &input.version)
}

/// What a task writes into a pipe. It ends with an error unless the task then closes the file with that length.
fn piped(reader: OutputPipe, claimed: oneshot::Receiver<u64>) -> ByteStream {
    let cannot = |cause: String| OutsideError::Unavailable(format!("cannot take the task's output: {cause}"));
    let blocks = blocking_stream(reader, move |error| cannot(error.to_string()));
    let next = move |(mut blocks, claimed, length): (ByteStream, oneshot::Receiver<u64>, u64)| async move {
        if let Some(block) = blocks.try_next().await? {
            let length = length + block.len() as u64;
            return Ok(Some((block, (blocks, claimed, length))));
        }
        if claimed.await == Ok(length) { Ok(None) } else { Err(cannot(format!("it ends after {length} bytes"))) }
    };
    stream::try_unfold((blocks, claimed, 0), next).boxed()
}

impl MixedStorage {
    pub fn new(own: Arc<dyn JobStorage>, source: Arc<dyn StorageSource>) -> Self {
        Self { own, source, staged: Arc::default() }
    }

    async fn open_files(&self, description: &JobDescription, inputs: &[InputPiece]) -> Result<InputBytes, Failure> {
        let mut streams: Vec<BoxStream<'static, Result<Bytes, Failure>>> = Vec::new();
        for run in inputs.chunk_by(|a, b| is_outside(&a.piece.path) == is_outside(&b.piece.path)) {
            if is_outside(&run[0].piece.path) {
                let storage = self.source.open(description).await.map_err(failure)?;
                let fetch = move |object: Object| {
                    let whole = 0..object.bytes;
                    OwnedTask::spawn(storage.read(object, whole).try_collect::<Vec<_>>())
                };
                let files = stream::iter(Vec::from_iter(run.iter().map(object_of))).map(fetch).buffered(FILES_AT_ONCE);
                streams
                    .push(files.map_err(failure).map_ok(|pieces| stream::iter(pieces).map(Ok)).try_flatten().boxed());
            } else if let InputBytes::Stream { bytes, .. } = self.own.read_files(description, run).await? {
                streams.push(bytes);
            }
        }
        let length = inputs.iter().map(|input| input.piece.file_bytes).sum();
        Ok(InputBytes::Stream { length, bytes: stream::iter(streams).flatten().boxed() })
    }

    async fn sink(
        &self,
        description: &JobDescription,
        attempt: AttemptId,
        name: &str,
    ) -> Result<(OwnedFd, OutputSink), Failure> {
        let storage = self.source.open(description).await.map_err(failure)?;
        storage.announce(&description.spec.options.output, &[name]).await.map_err(failure)?;
        let (output, name, staged) = (description.spec.options.output.clone(), name.to_owned(), self.staged.clone());
        let (claim, claimed) = oneshot::channel();
        let drain = |pipe| async move {
            let file = storage.stage(&output, attempt, &name, piped(pipe, claimed)).await.map_err(failure)?;
            lock(&staged).entry(attempt).or_default().insert(name, file);
            Ok(())
        };
        OutputSink::piped(drain, |length, draining| {
            let _has_failed = claim.send(length);
            draining
        })
    }

    async fn upload(
        &self,
        description: &JobDescription,
        attempt: AttemptId,
        all: Arc<SideFiles>,
    ) -> Result<(), Failure> {
        let (storage, all) = (&self.source.open(description).await.map_err(failure)?, &all);
        let names = Vec::from_iter(all.files.iter().map(|file| file.name()));
        storage.announce(&description.spec.options.output, &names).await.map_err(failure)?;
        let upload = |index: usize| async move {
            let (file, output) = (&all.files[index], &description.spec.options.output);
            let (source, files) = (all.open(file).map_err(|error| cannot_store(file, &error))?, all.clone());
            let unreadable = move |error| OutsideError::Unavailable(cannot_store(&files.files[index], &error).message);
            let staged = storage
                .stage(output, attempt, file.name(), blocking_stream(source, unreadable))
                .await
                .map_err(failure)?;
            lock(&self.staged).entry(attempt).or_default().insert(file.name().to_owned(), staged);
            Ok(())
        };
        stream::iter(0..all.files.len()).map(upload).buffer_unordered(FILES_AT_ONCE).try_collect().await
    }
}

impl JobStorage for MixedStorage {
    fn read<'a>(
        &'a self,
        description: &'a JobDescription,
        input: &'a InputPiece,
        wanted: ReadRequest,
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        if !is_outside(&input.piece.path) {
            return self.own.read(description, input, wanted);
        }
        let stream = move |storage: Storage| {
            let bytes = storage.read(object_of(input), wanted.offset..wanted.offset + wanted.length);
            InputBytes::Stream { length: wanted.length, bytes: bytes.map_err(failure).boxed() }
        };
        self.source.open(description).map(move |storage| storage.map(stream).map_err(failure)).boxed()
    }

    fn read_files<'a>(
        &'a self,
        description: &'a JobDescription,
        inputs: &'a [InputPiece],
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        self.open_files(description, inputs).boxed()
    }

    fn create<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(OwnedFd, OutputSink), Failure>> {
        match is_outside(&description.spec.options.output) {
            true => self.sink(description, attempt, name).boxed(),
            false => self.own.create(description, attempt, name),
        }
    }

    fn store<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        files: Arc<SideFiles>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        match is_outside(&description.spec.options.output) {
            true => self.upload(description, attempt, files).boxed(),
            false => self.own.store(description, attempt, files),
        }
    }

    fn discard<'a>(&'a self, description: &'a JobDescription, attempt: AttemptId) -> BoxFuture<'a, ()> {
        let output = &description.spec.options.output;
        if !is_outside(output) {
            return self.own.discard(description, attempt);
        }
        let files = Vec::from_iter(self.take_staged(attempt));
        async move {
            if !files.is_empty()
                && let Ok(storage) = self.source.open(description).await
            {
                storage.discard(output, attempt, files).await;
            }
        }
        .boxed()
    }

    fn take_staged(&self, attempt: AttemptId) -> BTreeMap<String, StagedFile> {
        lock(&self.staged).remove(&attempt).unwrap_or_default()
    }
}
