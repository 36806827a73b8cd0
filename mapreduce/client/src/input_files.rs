//! Lists and opens a job's input on the client, which looks at it to find the format and the columns.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkmill_common::task::blocking;
use chunkmill_dfs::{Entry, EntryKind, FileDescription, Hidden, Place};
use chunkmill_dfs_client::ReadExt;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_task::file::{InputFile, RandomAccess, SequentialReader};
use tokio::runtime::Handle;

use crate::{Backend, Client};

impl Client {
    pub(crate) async fn non_empty_files(
        &self,
        base: &Path,
        options: &SubmitOptions,
        pattern: &str,
    ) -> Result<Vec<String>, Error> {
        if let Some(outside) = self.outside(pattern) {
            return outside.input_files(pattern, false).await;
        }
        let dfs = match &self.0 {
            Backend::Local(local) => return local.non_empty_files(base, &options.output, pattern).await,
            Backend::Cluster(dfs) => dfs,
        };
        if pattern.starts_with(Place::HOLD_PREFIX) {
            return non_empty_files_in_hold(dfs, pattern).await;
        }
        let mut entries = Vec::new();
        for entry in dfs.glob(pattern).await.map_err(input_error)? {
            match entry.kind {
                EntryKind::Folder => entries.extend(dfs.walk(&entry.path, Hidden::Skip).await.map_err(input_error)?),
                EntryKind::File => entries.push(entry),
            }
        }
        let files = entries.into_iter().filter(|entry| entry.kind == EntryKind::File && entry.size > 0);
        Ok(files.map(|file| file.path.to_string()).collect())
    }

    /// `None` if paths name local files.
    pub(crate) async fn open_in_dfs(
        &self,
        path: &str,
        cluster_error: &Arc<OnceLock<String>>,
    ) -> Result<Option<InputFile>, Error> {
        if let Some(outside) = self.outside(path) {
            return outside.open(path, cluster_error.clone()).map(Some);
        }
        let Backend::Cluster(dfs) = &self.0 else { return Ok(None) };
        Ok(Some(open(dfs, describe(dfs, path).await?, cluster_error.clone())))
    }

    /// Up to `length` bytes. A read from the DFS ends when the future is dropped.
    pub(crate) async fn read_start(&self, path: &str, length: u64) -> Result<Vec<u8>, Error> {
        if let Some(outside) = self.outside(path) {
            return outside.read(path, 0, length as usize).await.map(Vec::from);
        }
        let (mut start, path) = (Vec::new(), path.to_owned());
        let Backend::Cluster(dfs) = &self.0 else {
            return blocking(move || {
                let read = File::open(&path).and_then(|file| file.take(length).read_to_end(&mut start));
                read.map(|_| start).map_err(Error::local("read", path.as_ref()))
            })
            .await;
        };
        let mut reader = dfs.read_described(&describe(dfs, &path).await?).range(0..length);
        while let Some(piece) = reader.next().await? {
            start.extend_from_slice(&piece);
        }
        Ok(start)
    }

    /// The first file of a pattern that is not empty. Folders are listed only as far as that takes.
    pub(crate) async fn first_file(
        &self,
        base: &Path,
        options: &SubmitOptions,
        pattern: &str,
    ) -> Result<Option<String>, Error> {
        if let Some(outside) = self.outside(pattern) {
            return Ok(outside.input_files(pattern, true).await?.pop());
        }
        let dfs = match &self.0 {
            Backend::Local(local) => return local.first_file(base, &options.output, pattern).await,
            Backend::Cluster(dfs) => dfs,
        };
        if pattern.starts_with(Place::HOLD_PREFIX) {
            return Ok(non_empty_files_in_hold(dfs, pattern).await?.into_iter().next());
        }
        let has_bytes = |entry: &Entry| entry.kind == EntryKind::File && entry.size > 0;
        for entry in dfs.glob(pattern).await.map_err(input_error)? {
            if has_bytes(&entry) {
                return Ok(Some(entry.path.to_string()));
            }
            let mut next = entry.is_folder().then_some(None);
            while let Some(after) = next {
                let page = dfs.walk_page(&entry.path, Hidden::Skip, after).await.map_err(input_error)?;
                if let Some(file) = page.items.into_iter().find(has_bytes) {
                    return Ok(Some(file.path.to_string()));
                }
                next = page.next.map(Some);
            }
        }
        Ok(None)
    }
}

/// Missing input is a refusal, as it is from the master. A pipeline relies on that for a stage whose turn has not come.
fn input_error(error: chunkmill_dfs::Error) -> Error {
    if matches!(error, chunkmill_dfs::Error::Refused(_)) { Error::Refused(error.to_string()) } else { error.into() }
}

fn place(path: &str) -> Result<Place, Error> {
    Place::parse(path).map_err(|error| Error::Refused(error.to_string()))
}

async fn non_empty_files_in_hold(dfs: &chunkmill_dfs::Client, path: &str) -> Result<Vec<String>, Error> {
    let top = place(path)?;
    let entries = dfs.walk(&top, Hidden::Skip).await.map_err(input_error)?.into_iter();
    let files = entries.filter(|entry| entry.kind == EntryKind::File && entry.size > 0);
    Ok(files.map(|file| top.with_path(file.path).spelling()).collect())
}

async fn describe(dfs: &chunkmill_dfs::Client, path: &str) -> Result<FileDescription, Error> {
    dfs.describe(place(path)?).await.map_err(input_error)
}

/// A file of the DFS as formats read it. Its reads block, so they must not run on the runtime's own threads.
pub fn blocking_file(dfs: &chunkmill_dfs::Client, file: FileDescription) -> InputFile {
    open(dfs, file, Arc::default())
}

fn open(dfs: &chunkmill_dfs::Client, file: FileDescription, cluster_error: Arc<OnceLock<String>>) -> InputFile {
    let (path, dfs, runtime) = (file.path.to_string(), dfs.clone(), Handle::current());
    InputFile::new(&path, Arc::new(BlockingDfsFile { dfs, runtime, file, cluster_error }))
}

/// A DFS file with blocking reads.
struct BlockingDfsFile {
    dfs: chunkmill_dfs::Client,
    runtime: Handle,
    file: FileDescription,
    /// Set if the cluster caused a read to fail, so that this is not taken for a bad file.
    cluster_error: Arc<OnceLock<String>>,
}

impl RandomAccess for BlockingDfsFile {
    fn size(&self) -> u64 {
        self.file.length
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset >= self.file.length || buffer.is_empty() {
            return Ok(0);
        }
        let range = offset..offset + buffer.len() as u64;
        let fetched = self.runtime.block_on(async {
            let (mut reader, mut filled) = (self.dfs.read_described(&self.file).range(range), 0);
            while let Some(piece) = reader.next().await? {
                buffer[filled..][..piece.len()].copy_from_slice(&piece);
                filled += piece.len();
            }
            Ok::<_, chunkmill_dfs::Error>(filled)
        });
        fetched.inspect_err(|error| _ = self.cluster_error.set(error.to_string())).map_err(io::Error::other)
    }

    /// Reads ahead, since each read is a round trip.
    fn stream(self: Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        Box::new(io::BufReader::with_capacity(256 << 10, SequentialReader { file: self, offset: range.start }))
    }
}
