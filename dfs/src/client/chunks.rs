//! What readers and writers ask of the master.

use super::{Client, ask};
use crate::{
    ChunkId, ChunkLocation, Error, Place, Refusal,
    protocol::{
        Allocation, Chain, Commit, LOCATE_LIMIT, LocatedFile, OpenedWrite, Request, Sought, WRITE_LEASE, WriteId,
        WriteTarget,
    },
};

impl Client {
    fn near_name(&self) -> Option<String> {
        self.near.as_ref().map(|node| node.name.clone())
    }

    #[doc(hidden)]
    pub async fn open_write(&self, target: &WriteTarget) -> Result<OpenedWrite, Error> {
        ask!(self, Request::OpenWrite { target: target.clone(), near: self.near_name() }, Opened)
    }

    #[doc(hidden)]
    pub async fn allocate(&self, write: WriteId, wanted: Allocation) -> Result<Chain, Error> {
        ask!(self, Request::Allocate { write, wanted: Allocation { near: self.near_name(), ..wanted } }, Chain)
    }

    #[doc(hidden)]
    pub async fn renew_write(&self, write: WriteId) -> Result<(), Error> {
        match self.renew_hold(write.hold(), WRITE_LEASE).await {
            Err(Error::Refused(Refusal::HoldGone(_))) => Err(Refusal::WriteExpired.into()),
            other => other,
        }
    }

    #[doc(hidden)]
    pub async fn abort_write(&self, write: WriteId) -> Result<(), Error> {
        self.drop_hold(write.hold()).await
    }

    #[doc(hidden)]
    pub async fn commit(&self, commit: Commit) -> Result<(), Error> {
        ask!(self, Request::Commit(commit), Changed).map(drop)
    }

    #[doc(hidden)]
    pub async fn open_file(&self, place: impl Into<Place>) -> Result<LocatedFile, Error> {
        ask!(self, Request::OpenFile(place.into()), Located)
    }

    /// One location for each chunk.
    #[doc(hidden)]
    pub async fn locate_chunks(&self, chunks: &[ChunkId]) -> Result<Vec<ChunkLocation>, Error> {
        self.locate_in_batches(chunks, Request::Locate).await
    }

    /// As [`Self::locate_chunks`], which gives a user no ticket for any bytes.
    #[doc(hidden)]
    pub async fn locate_claimed(&self, sought: Vec<Sought>) -> Result<Vec<ChunkLocation>, Error> {
        self.locate_in_batches(&sought, Request::Locate).await
    }

    #[doc(hidden)]
    pub async fn report_bad_replica(&self, chunk: ChunkId, node: impl Into<String>) -> Result<(), Error> {
        ask!(self, Request::ReportBadReplica { chunk, node: node.into() }, Changed).map(drop)
    }

    pub(super) async fn locate_in_batches(
        &self,
        chunks: &[impl Clone + Into<Sought>],
        request: fn(Vec<Sought>) -> Request,
    ) -> Result<Vec<ChunkLocation>, Error> {
        let mut locations = Vec::with_capacity(chunks.len());
        for batch in chunks.chunks(LOCATE_LIMIT) {
            locations.extend(ask!(self, request(batch.iter().cloned().map(Into::into).collect()), Locations)?);
        }
        if locations.len() == chunks.len() { Ok(locations) } else { Err(Error::UnexpectedAnswer) }
    }
}
