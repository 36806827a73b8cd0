//! The serving side of protocols that only the leading master answers.
//!
//! Such a request opens with its [`RequestId`], and the first frame back is a `Result` whose error is [`NotLeader`].

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use super::quotas::ANSWER_TIMEOUT;
use super::{Caller, Endpoint, Protocol, RequestId, RpcError, RpcStream, within};
use crate::codec::Format;
use crate::identity::Role;

/// A master's answer to a request that is for the leader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("this master does not lead the cluster")]
pub struct NotLeader {
    /// The last leader that this master knew of.
    pub leader: Option<SocketAddr>,
}

/// A request that a master answers only once a majority confirms that it leads.
pub struct AwaitLeading;

impl Protocol for AwaitLeading {
    const FORMAT: Format = Format::protocol("leader protocol", *b"CMLD");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = ();
    type Response = ();
}

/// A client's request for a stream with the leader, which has yet to be accepted or refused.
#[derive(Debug)]
pub struct PendingStream(RpcStream);

impl PendingStream {
    pub async fn accept(mut self) -> Result<RpcStream, RpcError> {
        self.0.sender.send(&Ok::<(), NotLeader>(())).await?;
        Ok(self.0)
    }

    pub async fn redirect(mut self, redirect: NotLeader) -> Result<(), RpcError> {
        self.0.sender.send(&Err::<(), _>(redirect)).await
    }
}

impl Endpoint {
    /// Answers the requests that [`super::Masters::call`] sends.
    pub fn serve_leader<P: Protocol, Answer: Future<Output = Result<P::Response, NotLeader>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, RequestId, P::Request) -> Answer + Send + Sync + 'static,
    ) {
        self.services().add::<P, _, _>(move |caller, (id, request), mut stream: RpcStream| {
            let response = handler(caller, id, request);
            async move { within(ANSWER_TIMEOUT, stream.sender.send(&response.await)).await }
        });
    }

    /// Takes or turns away the streams that [`super::Masters::open`] asks for.
    pub fn serve_leader_streams<P: Protocol, Done: Future<Output = Result<(), RpcError>> + Send + 'static>(
        &self,
        handler: impl Fn(Caller, P::Request, PendingStream) -> Done + Send + Sync + 'static,
    ) {
        self.services().add::<P, _, _>(move |caller, (_, request): (RequestId, P::Request), stream| {
            handler(caller, request, PendingStream(stream))
        });
    }
}
