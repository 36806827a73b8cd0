//! A node with the real node's side of the heartbeat protocol, and no disk. Each command succeeds at once.

use std::net::Ipv4Addr;

use chunkmill_dfs::{ChunkId, NodeAddress};
use chunkmill_dfs_protocol::{
    Heartbeat, HeartbeatReply, LastLeader, NodeCommand, NodeInfo, ReplicaReporter, ReplicaState,
};

pub const RACKS: usize = 10;

pub fn address_of(number: usize) -> NodeAddress {
    // Nothing is ever sent there.
    let address = (Ipv4Addr::LOCALHOST, 0).into();
    NodeAddress::new(format!("simulated-{number}"), format!("rack-{}", number % RACKS), address)
}

pub struct Node {
    pub address: NodeAddress,
    pub incarnation: u64,
    reporter: ReplicaReporter,
}

impl Node {
    pub fn start(number: usize, replicas: &[ChunkId]) -> Self {
        let reporter =
            ReplicaReporter::new(LastLeader::default(), replicas.iter().map(|chunk| (*chunk, ReplicaState::Good)));
        Self { address: address_of(number), incarnation: fastrand::u64(1..), reporter }
    }

    pub fn heartbeat(&mut self) -> Heartbeat {
        let node_info = NodeInfo {
            rack: self.address.rack.clone(),
            address: self.address.address,
            incarnation: self.incarnation,
            folder: 1,
            used_bytes: 0,
            free_bytes: 1 << 44,
            resources: Default::default(),
        };
        self.reporter.heartbeat(node_info, Vec::new())
    }

    /// Returns the commands that it has executed.
    pub fn execute(&mut self, reply: HeartbeatReply) -> Vec<NodeCommand> {
        let commands = self.reporter.receive(reply).unwrap_or_default();
        for command in &commands {
            match *command {
                NodeCommand::Copy { chunk, .. } => {
                    self.reporter.note(chunk, ReplicaState::Good);
                    self.reporter.copy_ended(chunk);
                }
                NodeCommand::Verify { chunk } => self.reporter.check_ended(chunk, true),
                NodeCommand::Delete { .. } => {}
            }
        }
        commands
    }

    pub fn has_news(&self) -> bool {
        self.reporter.has_news()
    }
}
