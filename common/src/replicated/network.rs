//! Raft's messages between masters.

use std::sync::Arc;
use std::time::Duration;

use openraft::error::{InstallSnapshotError, NetworkError, RPCError, RaftError, RemoteError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, InstallSnapshotRequest, InstallSnapshotResponse, VoteRequest,
    VoteResponse,
};
use openraft::{AnyError, RaftNetwork, RaftNetworkFactory};
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::task::JoinHandle;

use super::raft::{LogId, Member, MemberId, Raft, Types, Vote};
use crate::codec::Format;
use crate::identity::{MasterAddress, Role};
use crate::rpc::{Endpoint, Protocol};

const RETRY_EVERY: Duration = Duration::from_millis(50);
/// How long a follower may take to receive and sync entries.
const APPEND_TIMEOUT: Duration = Duration::from_secs(10);

struct Consensus;

impl Protocol for Consensus {
    const FORMAT: Format = Format::new("consensus protocol", *b"CMRF", 1);
    const CALLERS: &'static [Role] = &[Role::Master];
    /// The id keeps a master that has lost its log from answering for the member that it once was.
    type Request = (MemberId, Request);
    type Response = Result<Response, String>;
}

#[derive(Serialize, Deserialize)]
enum Request {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<MemberId>),
    Snapshot(InstallSnapshotRequest<Types>),
    /// The follower lacks entries that it has acknowledged, and must stop.
    Reverted,
}

#[derive(Serialize, Deserialize)]
enum Response {
    Append(AppendEntriesResponse<MemberId>),
    Vote(VoteResponse<MemberId>),
    Snapshot(Result<InstallSnapshotResponse<MemberId>, RaftError<MemberId, InstallSnapshotError>>),
}

pub(super) fn serve(endpoint: &Endpoint, own_id: MemberId, raft: Raft, reverted: Arc<Notify>) {
    endpoint.serve::<Consensus, _>(move |_, (addressee, request)| {
        let (raft, reverted) = (raft.clone(), reverted.clone());
        async move {
            if addressee != own_id {
                return Err(format!("member {addressee} has been replaced by member {own_id}"));
            }
            let response = match request {
                Request::Append(request) => raft.append_entries(request).await.map(Response::Append),
                Request::Reverted => {
                    reverted.notify_one();
                    return Err("it stops, since its log is an old copy".to_owned());
                }
                Request::Vote(request) => raft.vote(request).await.map(Response::Vote),
                Request::Snapshot(request) => Ok(Response::Snapshot(raft.install_snapshot(request).await)),
            };
            response.map_err(|error| error.to_string())
        }
    });
}

pub(super) struct Network {
    pub endpoint: Endpoint,
    pub configured: Arc<[MasterAddress]>,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: MemberId, member: &Member) -> Peer {
        let address = member.resolve(&self.configured).address;
        Peer { endpoint: self.endpoint.clone(), id, address, appending: None, acknowledged: None }
    }
}

pub(super) struct Peer {
    endpoint: Endpoint,
    id: MemberId,
    address: std::net::SocketAddr,
    appending: Option<Appending>,
    /// The last entry that the follower has told this leader it has.
    acknowledged: Option<LogId>,
}

/// Entries on their way to a follower. openraft gives up on them after one heartbeat interval and sends them anew, so
/// a large entry or a slow disk would never get through if the second try did not take up the first.
struct Appending {
    after: (Vote, Option<LogId>),
    last: LogId,
    task: JoinHandle<Result<Response, Unreachable>>,
}

impl Drop for Appending {
    fn drop(&mut self) {
        self.task.abort();
    }
}

type Failure<E = openraft::error::Infallible> = RPCError<MemberId, Member, RaftError<MemberId, E>>;

impl Peer {
    async fn append(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<MemberId>, Failure> {
        let Some(last) = request.entries.last().map(|entry| entry.log_id) else {
            let response = self.call(Request::Append(request), option.hard_ttl()).await?;
            return if let Response::Append(response) = response { Ok(response) } else { Err(mismatched()) };
        };
        let after = (request.vote, request.prev_log_id);
        let appending = self.appending.take().filter(|earlier| earlier.after == after && earlier.last <= last);
        let appending = appending.unwrap_or_else(|| Appending {
            after,
            last,
            task: tokio::spawn(self.call(Request::Append(request), APPEND_TIMEOUT)),
        });
        let sent = appending.last;
        let outcome = (&mut self.appending.insert(appending).task).await;
        self.appending = None;
        match outcome.map_err(|error| NetworkError::new(&error))?? {
            Response::Append(AppendEntriesResponse::Success) if sent < last => {
                Ok(AppendEntriesResponse::PartialSuccess(Some(sent)))
            }
            Response::Append(response) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    fn call(&self, request: Request, timeout: Duration) -> impl Future<Output = Result<Response, Unreachable>> + use<> {
        let (endpoint, address, request) = (self.endpoint.clone(), self.address, (self.id, request));
        async move {
            let response = endpoint.call::<Consensus>(address, &request, timeout).await;
            response.map_err(|error| Unreachable::new(&error))?.map_err(|text| Unreachable::new(&AnyError::error(text)))
        }
    }
}

fn mismatched<E: std::error::Error>() -> Failure<E> {
    NetworkError::new(&AnyError::error("the answer does not fit the request")).into()
}

impl RaftNetwork<Types> for Peer {
    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        option: RPCOption,
    ) -> Result<AppendEntriesResponse<MemberId>, Failure> {
        let (before, last) = (request.prev_log_id, request.entries.last().map(|entry| entry.log_id));
        let response = self.append(request, option).await?;
        match response {
            AppendEntriesResponse::Success => self.acknowledged = self.acknowledged.max(last.or(before)),
            AppendEntriesResponse::PartialSuccess(sent) => self.acknowledged = self.acknowledged.max(sent),
            // openraft cannot take an acknowledgement back, and would never bring such a follower up to date.
            AppendEntriesResponse::Conflict if before <= self.acknowledged => {
                self.call(Request::Reverted, APPEND_TIMEOUT).await?;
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
    ) -> Result<InstallSnapshotResponse<MemberId>, Failure<InstallSnapshotError>> {
        // An answer about entries sent earlier says nothing of the follower once it has the snapshot.
        self.appending = None;
        match self.call(Request::Snapshot(request), option.hard_ttl()).await? {
            Response::Snapshot(outcome) => outcome.map_err(|error| RemoteError::new(self.id, error).into()),
            _ => Err(mismatched()),
        }
    }

    async fn vote(
        &mut self,
        request: VoteRequest<MemberId>,
        option: RPCOption,
    ) -> Result<VoteResponse<MemberId>, Failure> {
        match self.call(Request::Vote(request), option.hard_ttl()).await? {
            Response::Vote(response) => Ok(response),
            _ => Err(mismatched()),
        }
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(std::iter::repeat(RETRY_EVERY))
    }
}
