//! Outside storage as one job or one command may use it. Each URI is passed on to S3 or to the shared folders.

use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use chunkmill_common::task::{blocking, lock};
use chunkmill_mapreduce_protocol::outside::location::bucket_and_key;
use chunkmill_mapreduce_protocol::outside::{
    Access, FILE_SCHEME, Object, OutsideError, S3_SCHEME, S3Endpoint, StorageRequest, StorageResponse,
};
use chunkmill_mapreduce_state::StagedFile;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use futures_util::{StreamExt, TryFutureExt, TryStreamExt, stream};

use crate::folder::SharedFolders;
use crate::s3::{Bucket, RetryingClient};
use crate::{ByteStream, Outcome};

const MAX_POOLS: usize = 32;
const REQUESTS_AT_ONCE: usize = 32;
const BLOCK_BYTES: u64 = 1 << 20;
/// What [`StorageRequest::Read`] may ask for.
const MAX_READ_BYTES: u32 = 8 << 20;

type HiddenFolders = dyn Fn() -> Vec<PathBuf> + Send + Sync;

/// A process's connections to S3 endpoints, which all its jobs share. It holds no credentials.
#[derive(Clone)]
pub struct Connector {
    /// The oldest comes first.
    pools: Arc<Mutex<Vec<(S3Endpoint, RetryingClient)>>>,
    hidden: Arc<HiddenFolders>,
}

impl Default for Connector {
    fn default() -> Self {
        Self::hiding(Vec::new)
    }
}

impl Connector {
    /// `hidden` gives the real paths of the folders that no job may touch.
    pub fn hiding(hidden: impl Fn() -> Vec<PathBuf> + Send + Sync + 'static) -> Self {
        Self { pools: Arc::default(), hidden: Arc::new(hidden) }
    }

    pub fn open(&self, access: Access) -> Storage {
        Storage(Arc::new(StorageInner { connector: self.clone(), access, folders: OnceLock::new() }))
    }

    fn pool(&self, endpoint: &S3Endpoint) -> Outcome<RetryingClient> {
        let mut pools = lock(&self.pools);
        if let Some((_, pool)) = pools.iter().find(|(other, _)| other == endpoint) {
            return Ok(pool.clone());
        }
        let unusable = |cause| OutsideError::Refused(format!("cannot use {}: {cause}", endpoint.url));
        let pool = RetryingClient::new(endpoint).map_err(unusable)?;
        if pools.len() == MAX_POOLS {
            pools.remove(0);
        }
        pools.push((endpoint.clone(), pool.clone()));
        Ok(pool)
    }
}

/// Clones share it.
#[derive(Clone)]
pub struct Storage(Arc<StorageInner>);

struct StorageInner {
    connector: Connector,
    access: Access,
    folders: OnceLock<SharedFolders>,
}

/// The bytes of a reader that blocks. `failure` says what its error means.
pub fn blocking_stream(
    reader: impl Read + Send + 'static,
    failure: impl Fn(io::Error) -> OutsideError + Send + 'static,
) -> ByteStream {
    let next = |mut reader: Box<dyn Read + Send>| {
        blocking(move || {
            let mut block = Vec::new();
            reader.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)?;
            Ok((!block.is_empty()).then(|| (Bytes::from(block), reader)))
        })
    };
    stream::try_unfold(Box::new(reader) as Box<dyn Read + Send>, next).map_err(failure).boxed()
}

impl Storage {
    fn bucket<'a>(&self, uri: &'a str) -> Outcome<(Bucket, &'a str)> {
        let StorageInner { connector, access, .. } = &*self.0;
        let ((name, key), endpoint) =
            bucket_and_key(uri).zip(access.options.s3.as_ref()).ok_or_else(OutsideError::unexpected)?;
        Ok((Bucket::new(name, endpoint, access, connector.pool(endpoint)?)?, key))
    }

    async fn in_folders<T: Send + 'static>(
        &self,
        work: impl FnOnce(&SharedFolders) -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let inner = self.0.clone();
        blocking(move || {
            let new = || SharedFolders::new(inner.access.options.folders.as_deref(), (inner.connector.hidden)());
            work(inner.folders.get_or_init(new))
        })
        .await
    }

    /// The stream fails if the object is no longer this version.
    pub fn read(&self, object: Object, range: Range<u64>) -> ByteStream {
        if object.path.starts_with(S3_SCHEME) {
            return match self.bucket(&object.path) {
                Ok((bucket, key)) => bucket.read(key.to_owned(), object.clone(), range),
                Err(error) => stream::iter([Err(error)]).boxed(),
            };
        }
        let this = self.clone();
        let open = async move { this.in_folders(move |folders| folders.open_file(&object).map(Arc::new)).await };
        let blocks = open.map_ok(move |file| {
            stream::iter(range.clone().step_by(BLOCK_BYTES as usize)).then(move |offset| {
                let (file, length) = (file.clone(), BLOCK_BYTES.min(range.end - offset) as usize);
                blocking(move || file.read(offset, length))
            })
        });
        blocks.try_flatten_stream().boxed()
    }

    /// Must come before files of these names are staged, or the job's cleanup would not find them.
    pub async fn announce(&self, output: &str, names: &[&str]) -> Outcome<()> {
        if !output.starts_with(S3_SCHEME) {
            return Ok(());
        }
        let folder = format!("{output}/");
        let (bucket, prefix) = self.bucket(&folder)?;
        bucket.mark(prefix, names).await
    }

    /// Writes one of an attempt's files where no reader of the output sees it.
    pub async fn stage(
        &self,
        output: &str,
        attempt: AttemptId,
        name: &str,
        mut bytes: ByteStream,
    ) -> Outcome<StagedFile> {
        if output.starts_with(S3_SCHEME) {
            let uri = format!("{output}/{name}");
            let (bucket, key) = self.bucket(&uri)?;
            return bucket.stage(key, &attempt.job.to_string(), bytes).await;
        }
        let (uri, file_name) = (output.to_owned(), name.to_owned());
        let create = move |folders: &SharedFolders| {
            let folder = folders.output(attempt.job, &uri)?;
            Ok((Arc::new(folder.create(&attempt.folder(), &file_name)?), folder))
        };
        let (file, folder) = self.in_folders(create).await?;
        while let Some(block) = bytes.try_next().await? {
            let file = file.clone();
            blocking(move || (&*file).write_all(&block)).await.map_err(|error| folder.cannot_write(name, &error))?;
        }
        blocking(move || file.sync_all()).await.map_err(|error| folder.cannot_write(name, &error))?;
        Ok(StagedFile::InFolder(attempt.folder()))
    }

    /// Removes what an attempt has staged. What this misses goes when the job is cleaned up.
    pub async fn discard(&self, output: &str, attempt: AttemptId, files: Vec<(String, StagedFile)>) {
        if !output.starts_with(S3_SCHEME) {
            let uri = output.to_owned();
            return drop(
                self.in_folders(move |it| it.output(attempt.job, &uri).map(|it| it.discard(&attempt.folder()))).await,
            );
        }
        let abort = |(name, file)| async move {
            let uri = format!("{output}/{name}");
            if let (Ok((bucket, key)), StagedFile::Upload { id, .. }) = (self.bucket(&uri), file) {
                let _tried = bucket.abort(key, &id).await;
            }
        };
        stream::iter(files).map(abort).buffer_unordered(REQUESTS_AT_ONCE).collect().await
    }

    /// Writes an object of `length` bytes to S3, and notes `origin` in its metadata.
    pub async fn upload(&self, uri: &str, origin: &str, bytes: ByteStream, length: u64) -> Outcome<()> {
        let (bucket, key) = self.bucket(uri)?;
        bucket.upload(key, origin, bytes, length).await
    }

    /// The origin with which this version of an object was uploaded, if any.
    pub async fn origin_of(&self, object: &Object) -> Outcome<Option<String>> {
        let (bucket, key) = self.bucket(&object.path)?;
        Ok(bucket.head(key).await?.filter(|(now, _)| now.version == object.version).and_then(|(_, origin)| origin))
    }

    pub async fn answer(&self, request: StorageRequest) -> Outcome<StorageResponse> {
        use StorageRequest::*;
        let uri = match &request {
            Read { object, offset, length } => {
                let range = *offset..object.bytes.min(offset.saturating_add((*length).min(MAX_READ_BYTES).into()));
                let pieces: Vec<_> = self.read(object.clone(), range).try_collect().await?;
                return Ok(StorageResponse::Bytes(pieces.concat().into()));
            }
            Stat(uri) | Resolve(uri) | CheckOutput(uri) | List { prefix: uri, .. } | Put { path: uri, .. } => uri,
            OutputsReached { input, .. } => input,
            StageCopies { output, .. }
            | Collect { output, .. }
            | PublishFolder { output, .. }
            | CleanUp { output, .. } => output,
            Remove(uris) => uris.first().ok_or_else(OutsideError::unexpected)?,
        };
        if uri.starts_with(S3_SCHEME) {
            let (bucket, key) = self.bucket(uri)?;
            let key = key.to_owned();
            answer_in_bucket(self, &bucket, &key, request).await
        } else {
            self.in_folders(move |folders| answer_in_folders(folders, request)).await
        }
    }
}

/// `key` is that of the request's URI.
async fn answer_in_bucket(
    storage: &Storage,
    bucket: &Bucket,
    key: &str,
    request: StorageRequest,
) -> Outcome<StorageResponse> {
    let below = &|name: &str| if key.is_empty() { name.to_owned() } else { format!("{key}/{name}") };
    match request {
        StorageRequest::Stat(_) => {
            let objects = Vec::from_iter(bucket.stat(key).await?);
            return Ok(StorageResponse::Page { objects, next: None });
        }
        StorageRequest::List { cursor, most, pins, .. } => {
            let (mut objects, next) = bucket.list(key, cursor.as_deref(), most).await?;
            if pins {
                bucket.add_version_ids(key, &mut objects).await?;
            }
            return Ok(StorageResponse::Page { objects, next });
        }
        StorageRequest::StageCopies { job, output, copies } => {
            let output = &output;
            let is_in_place = |source: &Object, name: &str| source.path == format!("{output}/{name}");
            let copied = copies.iter().filter(|(source, name)| !is_in_place(source, name)).map(|(_, name)| &name[..]);
            let copied = Vec::from_iter(copied);
            storage.announce(output, &copied).await?;
            let copy = |(source, name): (Object, String)| async move {
                if is_in_place(&source, &name) {
                    return Ok(StagedFile::InPlace { version: source.version });
                }
                let from = source.path.strip_prefix(S3_SCHEME).ok_or_else(OutsideError::unexpected)?;
                let staged = bucket.stage_copy(&below(&name), &job.to_string(), &source, from).await?;
                // A condition on the copy would be simpler, but SeaweedFS holds it against another ETag than it lists.
                let (home, source_key) = storage.bucket(&source.path)?;
                let is_same = home.head(source_key).await?.is_some_and(|(now, _)| now.version == source.version);
                if is_same { Ok(staged) } else { Err(OutsideError::Changed(source.path.clone())) }
            };
            return stream::iter(copies)
                .map(copy)
                .buffered(REQUESTS_AT_ONCE)
                .try_collect()
                .await
                .map(StorageResponse::Staged);
        }
        StorageRequest::Collect { job, files, .. } => complete_all(bucket, job, files, below).await?,
        StorageRequest::Put { bytes, .. } => bucket.put(key, bytes.into(), None).await?,
        StorageRequest::Remove(uris) => {
            let name = uris.first().and_then(|uri| bucket_and_key(uri)).map(|(name, _)| name);
            let keys = uris.iter().map(|uri| bucket_and_key(uri).filter(|it| Some(it.0) == name).map(|it| it.1));
            let keys = keys.collect::<Option<Vec<_>>>().ok_or_else(OutsideError::unexpected)?;
            bucket.remove(&keys).await?;
        }
        StorageRequest::CleanUp { .. } => bucket.abort_marked(&below("")).await?,
        _ => return Err(OutsideError::unexpected()),
    }
    Ok(StorageResponse::Done)
}

async fn complete_all(
    bucket: &Bucket,
    job: JobId,
    files: Vec<(String, StagedFile)>,
    key_of: &(impl Fn(&str) -> String + Sync),
) -> Outcome<()> {
    let complete =
        |(name, file): (String, _)| async move { bucket.complete(&key_of(&name), &job.to_string(), file).await };
    stream::iter(files).map(complete).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
}

fn answer_in_folders(folders: &SharedFolders, request: StorageRequest) -> Outcome<StorageResponse> {
    match request {
        StorageRequest::Stat(uri) => {
            return Ok(StorageResponse::Page { objects: Vec::from_iter(folders.stat(&uri)?), next: None });
        }
        StorageRequest::List { prefix, cursor, most, .. } => {
            let (objects, next) = folders.list(&prefix, cursor.as_deref(), most)?;
            return Ok(StorageResponse::Page { objects, next });
        }
        StorageRequest::Resolve(uri) => return folders.resolve(&uri).map(StorageResponse::Path),
        StorageRequest::StageCopies { job, output, copies } => {
            let output = folders.output(job, &output)?;
            let staged = copies.iter().map(|(source, name)| output.stage_copy(folders, source, name));
            return staged.collect::<Outcome<_>>().map(StorageResponse::Staged);
        }
        StorageRequest::OutputsReached { input, outputs } => {
            let input = input.strip_prefix(FILE_SCHEME).ok_or_else(OutsideError::unexpected)?;
            let outputs = Vec::from_iter(outputs.iter().map(|uri| uri.strip_prefix(FILE_SCHEME).map(PathBuf::from)));
            return Ok(StorageResponse::Indexes(folders.outputs_reached("/".as_ref(), input, &outputs)));
        }
        StorageRequest::CheckOutput(uri) => folders.check_output(&uri)?,
        StorageRequest::Collect { job, output, files } => {
            let output = folders.output(job, &output)?;
            match files.is_empty() {
                true => output.collect_nothing()?,
                false => files.iter().try_for_each(|(name, file)| output.collect(name, file))?,
            }
        }
        StorageRequest::PublishFolder { job, output, mode } => folders.output(job, &output)?.publish(&mode)?,
        StorageRequest::Put { path, bytes } => folders.put(&path, &bytes)?,
        StorageRequest::CleanUp { job, output } => folders.output(job, &output)?.remove_work_folder()?,
        StorageRequest::Read { .. } | StorageRequest::Remove(_) => return Err(OutsideError::unexpected()),
    }
    Ok(StorageResponse::Done)
}
