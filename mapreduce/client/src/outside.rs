//! A client's look at storage outside the cluster. On a cluster the nodes do the looking, since only they need reach it.

use std::collections::HashMap;
use std::io::{self, Read};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use chunkmill_common::task::lock;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_mapreduce_local::LocalSession;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::outside::{
    Access, FILE_SCHEME, Object, OutsideError, OutsideRequest, OutsideResponse, OutsideService, S3_SCHEME, Session,
    is_outside, location,
};
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_outside::aws_settings;
use chunkmill_task::file::{InputFile, RandomAccess, SequentialReader};
use tokio::runtime::Handle;

/// How many leaders one request may outlast.
const MAX_TRIES: usize = 5;
const MAX_READ_BYTES: usize = 8 << 20;
const FILES_PER_PAGE: u32 = 20_000;

/// The access that these paths need. The AWS settings are read only if one of them lies in S3.
pub fn access_for<'a>(paths: impl IntoIterator<Item = &'a String>) -> Result<Access, Error> {
    let Some(path) = paths.into_iter().find(|path| path.starts_with(S3_SCHEME)) else { return Ok(Access::default()) };
    aws_settings::from_environment().map_err(|why| Error::Refused(format!("cannot use {path}: {why}")))
}

/// Spells a job's URIs in their one way. For a local job, `file:///path` is just the path.
pub(crate) fn normalise_uris(options: &mut SubmitOptions, is_local: bool) -> Result<(), Error> {
    for path in options.inputs.iter_mut().chain([&mut options.output]) {
        if let Some(uri) = location::normalise(path).map_err(|why| Error::Usage(format!("cannot use {path}: {why}")))? {
            *path = uri.strip_prefix(FILE_SCHEME).filter(|_| is_local).unwrap_or(&uri).to_owned();
        }
    }
    Ok(())
}

enum Route {
    Cluster(chunkmill_dfs::Client),
    Local(LocalSession),
}

/// The requests of one submission, or of one `dfs sync`.
pub struct OutsideClient {
    pub(crate) session: Session,
    route: Route,
    /// The input files that have been listed, by path.
    listed: Mutex<HashMap<String, Object>>,
}

impl OutsideClient {
    /// Without a cluster, this process reaches S3 itself.
    pub fn new(cluster: Option<&chunkmill_dfs::Client>, access: Access) -> Self {
        let route = cluster.cloned().map_or_else(|| Route::Local(LocalSession::new(access.clone())), Route::Cluster);
        Self { session: Session { id: chunkmill_common::random(), access }, route, listed: Mutex::default() }
    }

    /// `None` if the job has nothing outside.
    pub(crate) fn for_job(
        cluster: Option<&chunkmill_dfs::Client>,
        options: &SubmitOptions,
    ) -> Result<Option<Self>, Error> {
        let paths = || options.inputs.iter().chain([&options.output]);
        paths().any(|path| is_outside(path)).then(|| Ok(Self::new(cluster, access_for(paths())?))).transpose()
    }

    pub(crate) fn local_session(&self) -> Option<LocalSession> {
        if let Route::Local(session) = &self.route { Some(session.clone()) } else { None }
    }

    pub async fn ask(&self, request: OutsideRequest) -> Result<OutsideResponse, Error> {
        let dfs = match &self.route {
            Route::Local(session) => return Ok(session.answer(request).await?),
            Route::Cluster(dfs) => dfs,
        };
        let (call, mut tries) = (dfs.call_of((self.session.clone(), request)), 1..MAX_TRIES);
        loop {
            let mut stream = dfs.masters().open::<OutsideService>(&call).await?;
            match stream.receiver.receive::<Result<OutsideResponse, OutsideError>>().await {
                Ok(Err(OutsideError::LeaderChanged)) if tries.next().is_some() => {}
                Err(error) if error.is_transient() && tries.next().is_some() => {}
                answer => return Ok(answer??),
            }
        }
    }

    /// Whether the endpoint is a gateway of this cluster, so that each object is a DFS file too.
    pub async fn is_own_gateway(&self) -> Result<bool, Error> {
        match self.ask(OutsideRequest::IsOwnGateway).await? {
            OutsideResponse::IsOwnGateway(is_own) => Ok(is_own),
            _ => Err(OutsideError::unexpected().into()),
        }
    }

    /// The paths of the files of an input that are not empty, or only of the first.
    pub(crate) async fn input_files(&self, pattern: &str, only_first: bool) -> Result<Vec<String>, Error> {
        let (mut paths, most) = (Vec::new(), if only_first { 1 } else { FILES_PER_PAGE });
        loop {
            let request = OutsideRequest::InputFiles { pattern: pattern.to_owned(), skip: paths.len() as u64, most };
            let OutsideResponse::InputFiles(objects) = self.ask(request).await? else {
                return Err(OutsideError::unexpected().into());
            };
            let is_last = only_first || objects.is_empty();
            paths.extend(objects.iter().map(|object| object.path.clone()));
            lock(&self.listed).extend(objects.into_iter().map(|object| (object.path.clone(), object)));
            if is_last {
                return Ok(paths);
            }
        }
    }

    fn listed(&self, path: &str) -> Result<Object, Error> {
        Ok(lock(&self.listed).get(path).cloned().ok_or_else(OutsideError::unexpected)?)
    }

    /// Up to `length` bytes of a file that has been listed.
    pub(crate) async fn read(&self, path: &str, offset: u64, length: usize) -> Result<Bytes, Error> {
        let (object, length) = (self.listed(path)?, length.min(MAX_READ_BYTES) as u32);
        match self.ask(OutsideRequest::Read { object, offset, length }).await? {
            OutsideResponse::Bytes(bytes) if bytes.len() <= length as usize => Ok(bytes),
            _ => Err(OutsideError::unexpected().into()),
        }
    }

    /// A file that has been listed, as formats read it. A failure of the storage is noted in `error`.
    pub(crate) fn open(self: &Arc<Self>, path: &str, error: Arc<OnceLock<String>>) -> Result<InputFile, Error> {
        let file =
            BlockingObject { client: self.clone(), runtime: Handle::current(), object: self.listed(path)?, error };
        Ok(InputFile::new(path, Arc::new(file)))
    }
}

struct BlockingObject {
    client: Arc<OutsideClient>,
    runtime: Handle,
    object: Object,
    error: Arc<OnceLock<String>>,
}

impl RandomAccess for BlockingObject {
    fn size(&self) -> u64 {
        self.object.bytes
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<usize> {
        if offset >= self.object.bytes || buffer.is_empty() {
            return Ok(0);
        }
        let read = self.runtime.block_on(self.client.read(&self.object.path, offset, buffer.len()));
        let bytes = read.inspect_err(|error| _ = self.error.set(error.to_string())).map_err(io::Error::other)?;
        (&bytes[..]).read(buffer)
    }

    fn stream(self: Arc<Self>, range: Range<u64>) -> Box<dyn Read + Send> {
        Box::new(io::BufReader::with_capacity(256 << 10, SequentialReader { file: self, offset: range.start }))
    }
}
