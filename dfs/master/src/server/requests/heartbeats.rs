//! Serves a node's heartbeat: confirms leadership, logs whatever must be logged first, and returns the leader's reply.

use std::time::Instant;

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::NotLeader;
use chunkmill_dfs_protocol::{Heartbeat, HeartbeatReply, NodeAdmission};
use chunkmill_dfs_state::DfsCommand;

use crate::server::{ActiveLeader, DfsMachine};

impl<M: DfsMachine> ActiveLeader<M> {
    pub(crate) async fn serve_node(&self, node: &Identity, heartbeat: &Heartbeat) -> Result<HeartbeatReply, NotLeader> {
        // A revoked node is told that there is no leader.
        self.identify(node, None).await?.map_err(|_| NotLeader { leader: None })?;
        let name = node.name.as_str();
        // Each round logs one thing that the heartbeat has shown. A node that needs more of them simply asks again.
        for _ in 0..8 {
            self.confirm().await?;
            let turn = self.turn().await;
            let reply = self.with_both(|leader, dfs| leader.heartbeat(Instant::now(), dfs, name, heartbeat));
            drop(turn);
            match reply {
                Ok(reply) => {
                    self.wake_waiters();
                    if let NodeAdmission::Duplicate { running_at } = reply.admission {
                        let refused = heartbeat.node_info.address;
                        tracing::warn!(node = name, %running_at, %refused, "a second process of the node is refused");
                    }
                    return Ok(HeartbeatReply { checker: Some(self.checker_for(name)), ..reply });
                }
                Err(command) => {
                    if matches!(*command, DfsCommand::NoteForeignMark(_)) {
                        tracing::warn!(node = name, "the node has seen a later log; deleting nothing until released");
                    }
                    drop(self.propose(None, *command).await?);
                }
            }
        }
        Err(self.log().not_leader())
    }
}
