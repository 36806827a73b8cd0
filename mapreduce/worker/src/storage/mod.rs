//! How a worker reads a job's input and writes its output: in the DFS, in local folders, or outside the cluster.

pub mod dfs;
mod output_pipe;
pub mod outside;
mod side_files;

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use chunkmill_common::task::OwnedTask;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription};
use chunkmill_mapreduce_state::StagedFile;
use chunkmill_mapreduce_state::ids::AttemptId;
use chunkmill_task::protocol::WorkerReply;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;

use self::output_pipe::OutputPipe;
pub use self::side_files::{SideFile, SideFiles, cannot_store};

/// Some bytes of a file, as a task asks for them.
#[derive(Clone, Copy, Debug)]
pub struct ReadRequest {
    pub offset: u64,
    pub length: u64,
    pub mode: ReadMode,
}

/// How the bytes may be handed over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// By descriptor if the bytes are on this machine.
    Direct,
    Stream,
    /// As a stream, because the bytes that were read through a descriptor failed their checksum or were cut short.
    Suspect,
}

/// A prefix of the bytes that were requested.
pub enum InputBytes {
    /// The reply is a [`WorkerReply::Range`] within the file.
    Range(File, WorkerReply),
    Stream {
        length: u64,
        bytes: BoxStream<'static, Result<Bytes, Failure>>,
    },
}

/// An output file that is being written. If it is dropped, the file is abandoned.
pub struct OutputSink {
    /// Given the length that the task wrote, waits until the file is stored.
    pub close: Box<dyn FnOnce(u64) -> BoxFuture<'static, Result<(), Failure>> + Send>,
    /// Why the descriptor stopped taking bytes, if it has.
    pub first_failure: Arc<OnceLock<Failure>>,
}

impl OutputSink {
    /// Makes the pipe that a task writes a file into. `drain` reads it meanwhile. Once the task has closed the file,
    /// `finish` gets the length that the task claims, and the running `drain`.
    fn piped<T, Drain, Finish>(
        drain: impl FnOnce(OutputPipe) -> Drain,
        finish: impl FnOnce(u64, OwnedTask<Result<T, Failure>>) -> Finish + Send + 'static,
    ) -> Result<(OwnedFd, Self), Failure>
    where
        T: Send + 'static,
        Drain: Future<Output = Result<T, Failure>> + Send + 'static,
        Finish: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        let (reader, descriptor) = wide_pipe()?;
        let reader = OutputPipe::new(reader).map_err(|error| Failure::io("cannot make a pipe", &error))?;
        let (end, drained, first_failure) = (reader.ender(), drain(reader.clone()), Arc::new(OnceLock::new()));
        let noted = first_failure.clone();
        let draining = OwnedTask::spawn(async move {
            let outcome = drained.await.inspect_err(|failure| drop(noted.set(failure.clone())));
            // The pipe closes only now, so the cause is known before the task can notice.
            drop(reader);
            outcome
        });
        let close = move |length| {
            end();
            finish(length, draining).boxed()
        };
        Ok((descriptor, Self { close: Box::new(close), first_failure }))
    }
}

/// Where a job's input and output are.
pub trait JobStorage: Send + Sync + 'static {
    fn read<'a>(
        &'a self,
        description: &'a JobDescription,
        input: &'a InputPiece,
        wanted: ReadRequest,
    ) -> BoxFuture<'a, Result<InputBytes, Failure>>;

    /// One stream of these whole files, end to end. Only tasks that read from the DFS ask for it.
    fn read_files<'a>(
        &'a self,
        _: &'a JobDescription,
        _: &'a [InputPiece],
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        Box::pin(std::future::ready(Err(Failure::misbehaved("it asked for local files as a stream"))))
    }

    /// Starts a file in the attempt's private folder.
    fn create<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        name: &'a str,
    ) -> BoxFuture<'a, Result<(OwnedFd, OutputSink), Failure>>;

    /// Puts the files that a task has left on this machine into the attempt's private folder.
    fn store<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        files: Arc<SideFiles>,
    ) -> BoxFuture<'a, Result<(), Failure>>;

    /// Removes the attempt's private folder. What this misses goes with the job's hold.
    fn discard<'a>(&'a self, description: &'a JobDescription, attempt: AttemptId) -> BoxFuture<'a, ()>;

    /// Forgets the files that an attempt has staged outside the cluster, and says where each waits, by its name.
    fn take_staged(&self, _: AttemptId) -> BTreeMap<String, StagedFile> {
        BTreeMap::new()
    }
}

/// A pipe that is as large as the system allows, up to what helps.
pub(crate) fn wide_pipe() -> Result<(OwnedFd, OwnedFd), Failure> {
    let (reader, writer) = std::io::pipe().map_err(|error| Failure::io("cannot make a pipe", &error))?;
    let _stays_narrow = rustix::pipe::fcntl_setpipe_size(&reader, 1 << 20);
    Ok((reader.into(), writer.into()))
}
