//! What a node does with commands, sent by a master that the test plays.

use std::time::Duration;

use chunkmill_common::rpc::Endpoint;
use chunkmill_dfs::{ChunkId, Settings};
use chunkmill_dfs_protocol::{Fence, HeartbeatProtocol, HeartbeatReply, NodeAdmission, NodeCommand, ReportSession};
use chunkmill_dfs_state::LogPosition;
use tokio::sync::watch;

use crate::harness::{Cluster, eventually};

#[tokio::test]
async fn a_node_refuses_an_older_leaders_commands_even_after_a_restart() {
    let mut cluster = Cluster::start(1, &["replicas=1"]).await;
    let chunk: ChunkId = cluster.put("/file", 10).await[0];
    cluster.kill_master(0).await;

    let (script, heartbeats) = (watch::Sender::new((7, Vec::new())), watch::Sender::new(0));

    let master = Endpoint::server(cluster.master_credentials(0), cluster.addresses[0].address).unwrap();
    let (played, counted) = (script.clone(), heartbeats.clone());
    master.serve_leader::<HeartbeatProtocol, _>(move |_, _, heartbeat| {
        let (term, commands) = played.borrow().clone();
        counted.send_modify(|count| *count += 1);
        std::future::ready(Ok(HeartbeatReply {
            admission: NodeAdmission::Admitted,
            leaving: false,
            sequence: heartbeat.sequence,
            session: ReportSession { leader: term, number: 0 },
            fence: Fence { generation: 0, term },
            mark: LogPosition::default(),
            settings: Settings::default(),
            interval: Duration::from_millis(5),
            commands,
            checker: None,
        }))
    });
    let some_heartbeats = async || {
        let so_far = *heartbeats.borrow();
        eventually("the node sends heartbeats", async || *heartbeats.borrow() > so_far + 5).await;
    };
    some_heartbeats().await;

    cluster.kill_node(0);
    script.send_replace((6, vec![NodeCommand::Delete { chunk }]));
    cluster.start_node(0).await;
    some_heartbeats().await;
    assert_eq!(cluster.holders(chunk), [0]);

    script.send_replace((7, vec![NodeCommand::Delete { chunk }]));
    eventually("the rightful leader's command is executed", async || cluster.holders(chunk).is_empty()).await;
}
