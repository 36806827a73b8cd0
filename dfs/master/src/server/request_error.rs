//! The two ways in which a request ends without a response.

use chunkmill_common::rpc::NotLeader;
use chunkmill_dfs_state::Refusal;

pub(crate) enum RequestError {
    Redirect(NotLeader),
    Refuse(Refusal),
}

impl RequestError {
    /// Separates a refusal, which is the request's answer, from a redirect, after which the client tries another
    /// master.
    pub fn into_reply<T>(outcome: Result<T, Self>) -> Result<Result<T, Refusal>, NotLeader> {
        match outcome {
            Ok(response) => Ok(Ok(response)),
            Err(Self::Refuse(refusal)) => Ok(Err(refusal)),
            Err(Self::Redirect(redirect)) => Err(redirect),
        }
    }
}

impl From<NotLeader> for RequestError {
    fn from(redirect: NotLeader) -> Self {
        Self::Redirect(redirect)
    }
}

impl From<Refusal> for RequestError {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}
