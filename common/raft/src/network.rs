//! Raft's messages between masters.

use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::durable::DiskSpace;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Protocol};
use openraft::error::{InstallSnapshotError, NetworkError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse, VoteRequest,
    VoteResponse,
};
use openraft::{AnyError, RaftNetwork, RaftNetworkFactory};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::disk_reserve::LogReserve;
use crate::raft::{LogId, MemberId, Raft, RaftMember, Types, Vote};
use crate::runtime::REQUEST_TIMEOUT;

const RETRY_EVERY: Duration = Duration::from_millis(50);

struct RaftProtocol;

impl Protocol for RaftProtocol {
    const FORMAT: Format = Format::protocol("consensus protocol", *b"CMRF");
    const CALLERS: &'static [Role] = &[Role::Master];
    /// The id names the recipient, so that a master that has lost its log cannot answer under its former id.
    type Request = (MemberId, RaftRequest);
    type Response = Result<RaftResponse, RaftRefusal>;
}

#[derive(Serialize, Deserialize)]
enum RaftRequest {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<MemberId>),
    Snapshot(InstallSnapshotRequest<Types>),
    /// The follower lacks entries that it has acknowledged, and must stop.
    Reverted,
}

#[derive(Serialize, Deserialize)]
enum RaftResponse {
    Append(AppendEntriesResponse<MemberId>),
    Vote(VoteResponse<MemberId>),
    Snapshot(Result<InstallSnapshotResponse<MemberId>, RaftError<MemberId, InstallSnapshotError>>),
}

/// Why a member does not act on a request.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
enum RaftRefusal {
    #[error("member {addressee} has been replaced by member {own_id}")]
    Replaced { addressee: MemberId, own_id: MemberId },
    #[error("its disk is full")]
    DiskFull,
    #[error("its disk has no space for the snapshot")]
    NoSpaceForSnapshot,
    #[error("it stops, since its log is an old copy")]
    Reverted,
    #[error(transparent)]
    Raft(Box<RaftError<MemberId>>),
}

pub(super) fn serve(endpoint: &Endpoint, own_id: MemberId, raft: Raft, reserve: LogReserve, reverted: Arc<Notify>) {
    endpoint.serve::<RaftProtocol, _>(move |_, (addressee, request)| {
        let (raft, reserve, reverted) = (raft.clone(), reserve.clone(), reverted.clone());
        async move {
            if addressee != own_id {
                return Err(RaftRefusal::Replaced { addressee, own_id });
            }
            if *reserve.space().borrow() == DiskSpace::None {
                return Err(RaftRefusal::DiskFull);
            }
            let response = match request {
                // A snapshot is received into one file and then saved as another.
                RaftRequest::Snapshot(part) if reserve.lacks(part.offset + 2 * part.data.len() as u64) => {
                    return Err(RaftRefusal::NoSpaceForSnapshot);
                }
                RaftRequest::Append(request) => raft.append_entries(request).await.map(RaftResponse::Append),
                RaftRequest::Reverted => {
                    reverted.notify_one();
                    return Err(RaftRefusal::Reverted);
                }
                RaftRequest::Vote(request) => raft.vote(request).await.map(RaftResponse::Vote),
                RaftRequest::Snapshot(request) => Ok(RaftResponse::Snapshot(raft.install_snapshot(request).await)),
            };
            response.map_err(|error| RaftRefusal::Raft(Box::new(error)))
        }
    });
}

pub(super) struct RaftTransport {
    pub endpoint: Endpoint,
    pub configured: Arc<[MasterAddress]>,
    /// This member's latest candidacy that another member has refused.
    pub refused: watch::Sender<Option<Vote>>,
}

impl RaftNetworkFactory<Types> for RaftTransport {
    type Network = RaftPeer;

    async fn new_client(&mut self, id: MemberId, member: &RaftMember) -> RaftPeer {
        let address = member.resolve(&self.configured).address;
        RaftPeer { endpoint: self.endpoint.clone(), id, address, refused: self.refused.clone(), acknowledged: None }
    }
}

pub(super) struct RaftPeer {
    endpoint: Endpoint,
    id: MemberId,
    address: std::net::SocketAddr,
    refused: watch::Sender<Option<Vote>>,
    /// The last entry that the follower has told this leader it has.
    acknowledged: Option<LogId>,
}

type RaftRpcError<E = openraft::error::Infallible> = RPCError<MemberId, RaftMember, RaftError<MemberId, E>>;

impl RaftPeer {
    async fn call(&self, request: RaftRequest, timeout: Duration) -> Result<RaftResponse, Unreachable> {
        let response = self.endpoint.call::<RaftProtocol>(self.address, &(self.id, request), timeout).await;
        response.map_err(|error| Unreachable::new(&error))?.map_err(|refusal| Unreachable::new(&refusal))
    }
}

fn mismatched<E: std::error::Error>() -> RaftRpcError<E> {
    NetworkError::new(&AnyError::error("the answer does not fit the request")).into()
}

impl RaftNetwork<Types> for RaftPeer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<MemberId>, RaftRpcError> {
        let (before, last) = (request.prev_log_id, request.entries.last().map(|entry| entry.log_id));
        let RaftResponse::Append(response) = self.call(RaftRequest::Append(request), REQUEST_TIMEOUT).await? else {
            return Err(mismatched());
        };
        match response {
            AppendEntriesResponse::Success => self.acknowledged = self.acknowledged.max(last.or(before)),
            // openraft cannot take an acknowledgement back, and would never bring such a follower up to date.
            AppendEntriesResponse::Conflict if before <= self.acknowledged => {
                self.call(RaftRequest::Reverted, REQUEST_TIMEOUT).await?;
                return Err(mismatched());
            }
            _ => {}
        }
        Ok(response)
    }

    async fn install_snapshot(
        &mut self,
        request: InstallSnapshotRequest<Types>,
        option: RPCOption,
    ) -> Result<InstallSnapshotResponse<MemberId>, RaftRpcError<InstallSnapshotError>> {
        match self.call(RaftRequest::Snapshot(request), option.hard_ttl()).await? {
            RaftResponse::Snapshot(outcome) => outcome.map_err(|error| RemoteError::new(self.id, error).into()),
            _ => Err(mismatched()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<MemberId>,
        _: RPCOption,
    ) -> Result<VoteResponse<MemberId>, RaftRpcError> {
        let vote = Some(request.vote);
        let RaftResponse::Vote(response) = self.call(RaftRequest::Vote(request), REQUEST_TIMEOUT).await? else {
            return Err(mismatched());
        };
        if !response.vote_granted {
            self.refused.send_if_modified(|latest| vote > *latest && std::mem::replace(latest, vote) != vote);
        }
        Ok(response)
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY_EVERY))
    }
}
