//! A job's data in the DFS. A replica on this node is read through its descriptor; all else is streamed.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use chunkmill_common::task::blocking;
use chunkmill_dfs::{Client, DfsPath, Extent, FileDescription, Place, Reader, Refusal, Removal, WriteOptions};
use chunkmill_dfs_client::{ConnectionExt, Pack, ReadExt, ReaderExt};
use chunkmill_dfs_protocol::ClaimedExtent;
use chunkmill_dfs_protocol::short_circuit::{LocalReplica, LocalReplicas};
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription, PinnedFile};
use chunkmill_mapreduce_protocol::services::{JobRequest, JobResponse, JobService};
use chunkmill_mapreduce_state::hold::attempt_place;
use chunkmill_mapreduce_state::ids::AttemptId;
use chunkmill_task::protocol::{CHECKSUM_BLOCK_BYTES, WorkerReply};
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, StreamExt};

use super::{InputBytes, JobStorage, OutputSink, ReadMode, ReadRequest, SideFiles, cannot_store};

const _: () = assert!(CHECKSUM_BLOCK_BYTES == chunkmill_dfs_protocol::transfer::BLOCK_BYTES as u64);

/// A pack of side files is written once it holds this much.
const PACK_BYTES: u64 = 16 << 20;

/// Reads a job's pinned input, and writes its output into its hold.
pub struct DfsStorage {
    pub client: Client,
    /// Absent on a machine that stores nothing.
    pub node: Option<Arc<dyn LocalReplicas>>,
}

impl DfsStorage {
    /// The extent that holds the byte at `offset`, with the rest of the file's that are at hand, and where it starts.
    async fn extents_at(
        &self,
        description: &JobDescription,
        pinned: &PinnedFile,
        offset: u64,
    ) -> Result<(u64, Vec<Extent>), Failure> {
        if let Some(found) =
            from_offset(pinned.offset, &pinned.extents, offset).or_else(|| from_offset(0, &pinned.head, offset))
        {
            return Ok(found);
        }
        let file = self.describe(description, pinned).await?;
        from_offset(0, &file.extents, offset).ok_or_else(|| Failure::misbehaved("it read past the end of a file"))
    }

    async fn open_range(
        &self,
        description: &JobDescription,
        input: &InputPiece,
        wanted: ReadRequest,
    ) -> Result<InputBytes, Failure> {
        let Some(node) = &self.node else {
            let reader = self.as_owner(description, std::slice::from_ref(input)).await?;
            return Ok(InputBytes::Stream {
                length: wanted.length,
                bytes: blocks(reader.range(wanted.offset..wanted.offset + wanted.length), 0),
            });
        };
        let (start, extents) = self.extents_at(description, pinned(input)?, wanted.offset).await?;
        let (first, skip) = (extents[0], wanted.offset - start);
        let in_first = wanted.length.min(u64::from(first.length) - skip);
        // Tiny extents, such as appended records, are quicker to read together than one by one.
        let is_tiny = |extent: &&Extent| u64::from(extent.length) < CHECKSUM_BLOCK_BYTES;
        let in_tiny = extents.iter().take_while(is_tiny).map(|extent| u64::from(extent.length)).sum::<u64>();
        let in_run = wanted.length.min(in_tiny.saturating_sub(skip)).max(in_first);
        match wanted.mode {
            ReadMode::Direct if in_run == in_first => {
                // A descriptor opens the whole chunk, and the rest of one may belong to files that are not the job's.
                let is_whole = |replica: &LocalReplica| first.offset == 0 && first.length == replica.length;
                let replica = node.open_local(first.chunk).await.filter(is_whole);
                if let Some(bytes) =
                    replica.and_then(|replica| range(replica, u64::from(first.offset) + skip, in_first))
                {
                    return Ok(bytes);
                }
            }
            ReadMode::Suspect => node.suspect(first.chunk),
            _ => {}
        }
        // A task may find the next extent on this node, so only a caller that wants no descriptors gets them all.
        let at_hand = extents.iter().map(|extent| u64::from(extent.length)).sum::<u64>() - skip;
        let length = if wanted.mode == ReadMode::Stream { wanted.length.min(at_hand) } else { in_run };
        let reader = self.client.read_extents(&input.piece.path, extents).range(skip..skip + length);
        Ok(InputBytes::Stream { length, bytes: blocks(reader, start) })
    }

    async fn open_files(&self, description: &JobDescription, inputs: &[InputPiece]) -> Result<InputBytes, Failure> {
        if self.node.is_none() {
            let reader = self.as_owner(description, inputs).await?;
            return Ok(InputBytes::Stream { length: reader.length(), bytes: blocks(reader, 0) });
        }
        let mut reader = self.client.read_files([]);
        for input in inputs {
            let pinned = pinned(input)?;
            let name = input.piece.path.clone();
            if pinned.extents.iter().map(|extent| u64::from(extent.length)).sum::<u64>() == input.piece.file_bytes {
                reader.add(name, pinned.extents.iter().map(|&extent| ClaimedExtent { extent, claim: None }));
            } else {
                let file = self.describe(description, pinned).await?;
                reader.add(name, file.extents.iter().map(|&extent| ClaimedExtent { extent, claim: None }));
            }
        }
        Ok(InputBytes::Stream { length: reader.length(), bytes: blocks(reader, 0) })
    }

    /// A replay reads as the job's owner, who gets tickets only for extents for which it has a capability.
    async fn as_owner(&self, description: &JobDescription, inputs: &[InputPiece]) -> Result<Reader, Failure> {
        let mut reader = self.client.read_files([]);
        for input in inputs {
            let request =
                self.client.call_of(JobRequest::Extents { job: description.job.to_string(), pin: pinned(input)?.pin });
            match self.client.masters().call::<JobService>(&request).await.map_err(|error| failure(error.into()))? {
                Ok(JobResponse::Extents(cited)) => reader.add(input.piece.path.clone(), cited),
                Ok(_) => return Err(failure(chunkmill_dfs::Error::UnexpectedAnswer)),
                Err(error) => return Err(Failure::new(FailureCause::Job, error.to_string())),
            }
        }
        Ok(reader)
    }

    async fn describe(&self, description: &JobDescription, pinned: &PinnedFile) -> Result<FileDescription, Failure> {
        self.client.describe(pinned.pin.place(description.hold)).await.map_err(failure)
    }

    async fn sink(
        &self,
        description: &JobDescription,
        attempt: AttemptId,
        name: &str,
    ) -> Result<(OwnedFd, OutputSink), Failure> {
        let target = target(description, attempt, name)?;
        let (client, options) =
            (self.client.clone(), WriteOptions::default().replicas(description.spec.options.replicas));
        let drain = |pipe| async move {
            let mut writer = client.create(target, options).await.map_err(failure)?;
            let read = writer.write_from(pipe, drop).await.map_err(failure)?;
            Ok((writer, read.map_err(|error| Failure::io("cannot take the task's output", &error))?))
        };
        OutputSink::piped(drain, |length, draining| async move {
            let (writer, read) = draining.await?;
            if read != length {
                return Err(Failure::misbehaved(format_args!("it wrote {read} bytes and claims {length}")));
            }
            writer.finish().await.map(drop).map_err(failure)
        })
    }

    /// Small files go in packs, and each large one is written by itself.
    async fn upload(
        &self,
        description: &JobDescription,
        attempt: AttemptId,
        all: Arc<SideFiles>,
    ) -> Result<(), Failure> {
        let options = WriteOptions::default().replicas(description.spec.options.replicas);
        let (mut waiting, mut bytes, mut path_bytes) = (Vec::new(), 0, 0);
        for (index, file) in all.files.iter().enumerate() {
            let place = target(description, attempt, file.name())?;
            if file.bytes < Pack::SMALL_FILE_BYTES {
                (bytes, path_bytes) = (bytes + file.bytes, path_bytes + place.path.as_str().len());
                waiting.push((index, place.path));
            } else {
                let source = all.open(file).map_err(|error| cannot_store(file, &error))?;
                let mut writer = self.client.create(place, options).await.map_err(failure)?;
                writer.write_from(source, drop).await.map_err(failure)?.map_err(|error| cannot_store(file, &error))?;
                writer.finish().await.map_err(failure)?;
            }
            let is_full =
                waiting.len() == Pack::MAX_FILES || bytes >= PACK_BYTES || path_bytes >= Pack::MAX_PATH_BYTES / 2;
            if is_full || index + 1 == all.files.len() {
                let (all, files, capacity) = (all.clone(), std::mem::take(&mut waiting), bytes as usize);
                let pack = blocking(move || read_pack(&all, files, capacity)).await?;
                pack.write(&self.client, description.hold, options).await.map_err(failure)?;
                (bytes, path_bytes) = (0, 0);
            }
        }
        Ok(())
    }
}

fn target(description: &JobDescription, attempt: AttemptId, name: &str) -> Result<Place, Failure> {
    attempt_place(description.hold, &attempt.folder(), name)
        .map_err(|why| Failure::new(FailureCause::Job, format!("cannot write {name:?}: {why}")))
}

/// Reads the side files with these indexes, each to be stored at its path.
fn read_pack(all: &SideFiles, files: Vec<(usize, DfsPath)>, capacity: usize) -> Result<Pack, Failure> {
    let mut pack = Pack::with_capacity(capacity);
    for (index, path) in files {
        let file = &all.files[index];
        all.open(file).and_then(|content| pack.add(path, content)).map_err(|error| cannot_store(file, &error))?;
    }
    Ok(pack)
}

impl JobStorage for DfsStorage {
    fn read<'a>(
        &'a self,
        description: &'a JobDescription,
        input: &'a InputPiece,
        wanted: ReadRequest,
    ) -> BoxFuture<'a, Result<InputBytes, Failure>> {
        self.open_range(description, input, wanted).boxed()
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
        self.sink(description, attempt, name).boxed()
    }

    fn store<'a>(
        &'a self,
        description: &'a JobDescription,
        attempt: AttemptId,
        files: Arc<SideFiles>,
    ) -> BoxFuture<'a, Result<(), Failure>> {
        self.upload(description, attempt, files).boxed()
    }

    fn discard<'a>(&'a self, description: &'a JobDescription, attempt: AttemptId) -> BoxFuture<'a, ()> {
        async move {
            if let Ok(folder) = attempt_place(description.hold, &attempt.folder(), "") {
                let _goes_with_the_hold = self.client.remove(folder, Removal::default().recursive(true)).await;
            }
        }
        .boxed()
    }
}

fn pinned(input: &InputPiece) -> Result<&PinnedFile, Failure> {
    input.pinned.as_ref().ok_or_else(|| Failure::machine("the task's input is not in the DFS"))
}

/// `start` is where in the file the reader's first extent lies.
fn blocks(reader: Reader, start: u64) -> BoxStream<'static, Result<Bytes, Failure>> {
    let next = move |mut reader: Reader| async move {
        let block = reader.next().await.map_err(|error| failure(shifted(error, start)))?;
        Ok(block.map(|block| (block, reader)))
    };
    stream::try_unfold(reader, next).boxed()
}

/// Drops the extents that end at or before `offset`, given where the first one starts.
fn from_offset(mut start: u64, mut extents: &[Extent], offset: u64) -> Option<(u64, Vec<Extent>)> {
    while let Some((extent, rest)) = extents.split_first().filter(|_| start <= offset) {
        let end = start + u64::from(extent.length);
        if offset < end {
            return Some((start, extents.to_vec()));
        }
        (start, extents) = (end, rest);
    }
    None
}

/// Widens a run of the chunk's bytes to whole checksummed blocks. A replica that is too short gives none.
fn range(replica: LocalReplica, offset: u64, length: u64) -> Option<InputBytes> {
    let (first, last) = (offset / CHECKSUM_BLOCK_BYTES, (offset + length).div_ceil(CHECKSUM_BLOCK_BYTES));
    let (start, end) = (first * CHECKSUM_BLOCK_BYTES, (last * CHECKSUM_BLOCK_BYTES).min(replica.length.into()));
    let checksums = replica.crcs.get(first as usize..last as usize).filter(|_| offset + length <= end)?.to_vec();
    let reply = WorkerReply::Range {
        start: replica.data_offset + start,
        span: end - start,
        lead: offset - start,
        length,
        checksums,
    };
    Some(InputBytes::Range(replica.file, reply))
}

/// A reader counts from the first extent that it was given, and users from the start of the file.
fn shifted(mut error: chunkmill_dfs::Error, by: u64) -> chunkmill_dfs::Error {
    if let chunkmill_dfs::Error::Unreadable { start, end, .. } = &mut error {
        (*start, *end) = (*start + by, *end + by);
    }
    error
}

fn failure(error: chunkmill_dfs::Error) -> Failure {
    use chunkmill_dfs::Error::{Network, NoSpace, Refused, Unreadable, Unwritable};
    let cause = match error {
        // The master found every node full, so no retry would help. Its message mentions the trash.
        Refused(Refusal::DisksFull { .. }) => FailureCause::Job,
        Refused(ref refusal) if refusal.is_over_quota() => FailureCause::Job,
        Network(_) | Unreadable { .. } | Unwritable { .. } | NoSpace { .. } => FailureCause::Storage,
        Refused(Refusal::TooFewNodes { .. } | Refusal::AwaitingReports | Refusal::CopiesLost(_)) => {
            FailureCause::Storage
        }
        _ => FailureCause::Task,
    };
    Failure::new(cause, error.to_string())
}
