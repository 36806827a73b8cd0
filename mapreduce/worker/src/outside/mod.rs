//! What a node does outside the cluster besides running tasks: it lists, publishes and copies for the leader.

mod credentials;
mod sync;

use std::sync::Arc;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs::Client;
use chunkmill_mapreduce_protocol::outside::{NodeRequest, NodeResponse, OutsideNodeService, answer_unless_abandoned};

pub use self::credentials::NodeCredentials;
use crate::worker::Worker;

/// Answers the leader's requests about outside storage.
pub fn serve(endpoint: &Endpoint, worker: &Arc<Worker>, credentials: NodeCredentials, dfs: Client) {
    let worker = worker.clone();
    endpoint.serve_streams::<OutsideNodeService, _>(move |_, request, stream| {
        let (worker, credentials, dfs) = (worker.clone(), credentials.clone(), dfs.clone());
        answer_unless_abandoned(stream, async move {
            Ok(match request {
                NodeRequest::Storage(access, request) => {
                    NodeResponse::Storage(credentials.connector.open(access).answer(request).await?)
                }
                NodeRequest::Sync { access, options, hold, files } => {
                    let copier = sync::Copier { storage: credentials.connector.open(access), dfs, options, hold };
                    NodeResponse::Synced(copier.sync(files).await?)
                }
                NodeRequest::KeepCredentials(job, keys) => {
                    credentials.keep(job, keys, None);
                    NodeResponse::Done
                }
                NodeRequest::RecallCredentials(job) => {
                    credentials.encrypted(job).map_or(NodeResponse::Done, NodeResponse::Credentials)
                }
                NodeRequest::StopAttempts(job) => {
                    worker.stop_attempts_of(Some(job)).await;
                    NodeResponse::Done
                }
            })
        })
    });
}
