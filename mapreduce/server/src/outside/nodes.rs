//! Passes requests about outside storage to the nodes.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{Endpoint, RETRY_FOR, RpcError, within};
use chunkmill_dfs::NodeAddress;
use chunkmill_dfs_master::ActiveLeader;
use chunkmill_mapreduce_protocol::outside::{
    NodeRequest, NodeResponse, OutsideError, OutsideNodeService, StorageRequest,
};
use chunkmill_mapreduce_state::Cluster;
use futures_util::future::join_all;

use super::holders::KeyHolders;

const ASK_AGAIN_AFTER: Duration = Duration::from_millis(100);

type Answer = Result<NodeResponse, OutsideError>;

/// A node whose mount hangs never answers. Requests that copy files take as long as those are large.
fn longest_wait(request: &NodeRequest) -> Duration {
    let copies =
        !matches!(request, NodeRequest::Storage(_, step) if !matches!(step, StorageRequest::StageCopies { .. }));
    Duration::from_secs(if copies { 7 * 24 * 3600 } else { 30 * 60 })
}

/// The nodes, for as long as this master leads.
#[derive(Clone)]
pub struct Nodes {
    pub endpoint: Endpoint,
    pub leading: ActiveLeader<Cluster>,
}

impl Nodes {
    /// The nodes that are up, starting with another one each time.
    pub fn live(&self) -> Vec<NodeAddress> {
        static TURN: AtomicUsize = AtomicUsize::new(0);
        let mut live = Vec::from_iter(self.leading.nodes().iter().filter(|it| it.live).map(|it| it.node.clone()));
        let first = TURN.fetch_add(1, Ordering::Relaxed) % live.len().max(1);
        live.rotate_left(first);
        live
    }

    async fn ask_one(&self, node: &NodeAddress, request: &NodeRequest) -> Result<Answer, RpcError> {
        self.endpoint.open::<OutsideNodeService>(node.address, request).await?.receiver.receive().await
    }

    /// The answers that these nodes give in time.
    pub async fn ask_each(&self, nodes: &[NodeAddress], request: &NodeRequest, wait: Duration) -> Vec<NodeResponse> {
        let calls = nodes.iter().map(|node| within(wait, self.ask_one(node, request)));
        join_all(calls).await.into_iter().flatten().flatten().collect()
    }

    /// Goes on to another node if one goes down, and gives up if none has been up for `patience`. Without `holders`,
    /// the nodes take turns.
    pub async fn ask_any(&self, request: &NodeRequest, holders: Option<&KeyHolders>, patience: Duration) -> Answer {
        let tries = async {
            let (mut failing_since, mut cause) = (None, "no node is up".to_owned());
            let mut unreached = Vec::new();
            loop {
                let mut nodes = self.live();
                nodes.retain(|node| !unreached.contains(node));
                if let Some(node) = holders.map_or(nodes.first(), |holders| holders.choose(&nodes)) {
                    match within(longest_wait(request), self.ask_one(node, request)).await {
                        Ok(answer) => return answer,
                        Err(error) => cause = error.to_string(),
                    }
                    unreached.push(node.clone());
                } else {
                    unreached.clear();
                }
                if failing_since.get_or_insert_with(Instant::now).elapsed() > patience.max(RETRY_FOR) {
                    let remedy = "see \"chunkmill status\"";
                    return Err(OutsideError::Unavailable(format!("cannot reach outside storage: {cause}; {remedy}")));
                }
                tokio::time::sleep(ASK_AGAIN_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            () = self.leading.deposed() => Err(OutsideError::LeaderChanged),
            answer = tries => answer,
        }
    }
}
