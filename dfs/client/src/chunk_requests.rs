//! The requests to the master that readers and writers make for each write and each chunk.

use chunkmill_dfs_protocol::status::ChunkLocation;
use chunkmill_dfs_protocol::ticket::{Chain, ChunkQuery};
use chunkmill_dfs_protocol::{Allocation, LOCATE_LIMIT, LocatedFile, MetadataRequest, OpenedWrite};
use chunkmill_dfs_state::{ChunkId, Commit, Place, Refusal, WRITE_LEASE, WriteId, WriteTarget};

use crate::{Client, Error, ask};

impl Client {
    pub(crate) fn near_name(&self) -> Option<String> {
        self.near.as_ref().map(|node| node.name.clone())
    }

    pub(crate) async fn locate_in_batches(
        &self,
        chunks: &[impl Clone + Into<ChunkQuery>],
        request: fn(Vec<ChunkQuery>) -> MetadataRequest,
    ) -> Result<Vec<ChunkLocation>, Error> {
        let mut locations = Vec::with_capacity(chunks.len());
        for batch in chunks.chunks(LOCATE_LIMIT) {
            locations.extend(ask!(self, request(batch.iter().cloned().map(Into::into).collect()), Locations)?);
        }
        if locations.len() == chunks.len() { Ok(locations) } else { Err(Error::UnexpectedAnswer) }
    }
}

/// The steps of a write or a read, chunk by chunk.
#[easy_ext::ext(ChunkExt)]
pub impl Client {
    async fn open_write(&self, target: &WriteTarget) -> Result<OpenedWrite, Error> {
        ask!(self, MetadataRequest::OpenWrite { target: target.clone(), near: self.near_name() }, Opened)
    }

    async fn allocate(&self, write: WriteId, wanted: Allocation) -> Result<Chain, Error> {
        ask!(self, MetadataRequest::Allocate { write, wanted: Allocation { near: self.near_name(), ..wanted } }, Chain)
    }

    async fn renew_write(&self, write: WriteId) -> Result<(), Error> {
        match self.renew_hold(write.hold(), WRITE_LEASE).await {
            Err(Error::Refused(Refusal::HoldGone(_))) => Err(Refusal::WriteExpired.into()),
            other => other,
        }
    }

    async fn abort_write(&self, write: WriteId) -> Result<(), Error> {
        self.drop_hold(write.hold()).await
    }

    async fn commit(&self, commit: Commit) -> Result<(), Error> {
        ask!(self, MetadataRequest::Commit(commit), Changed).map(drop)
    }

    async fn open_file(&self, place: impl Into<Place>) -> Result<LocatedFile, Error> {
        ask!(self, MetadataRequest::OpenFile(place.into()), Located)
    }

    /// One location for each chunk.
    async fn locate_chunks(&self, chunks: &[ChunkId]) -> Result<Vec<ChunkLocation>, Error> {
        self.locate_in_batches(chunks, MetadataRequest::Locate).await
    }

    /// As [`Self::locate_chunks`], but with the claims that a user needs in order to get a ticket for any bytes.
    async fn locate_claimed(&self, query: Vec<ChunkQuery>) -> Result<Vec<ChunkLocation>, Error> {
        self.locate_in_batches(&query, MetadataRequest::Locate).await
    }

    async fn report_bad_replica(&self, chunk: ChunkId, node: impl Into<String>) -> Result<(), Error> {
        ask!(self, MetadataRequest::ReportBadReplica { chunk, node: node.into() }, Changed).map(drop)
    }
}
