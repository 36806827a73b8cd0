//! Masters that die, lose their majority or their disk, and come back from a backup.

use std::marker::PhantomData;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::{Endpoint, NotLeader, Protocol, RequestId};
use chunkmill_common::testing::{self, DEADLINE};
use chunkmill_dfs::{Error, IfExists, Refusal, WriteOptions};
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_master::NodeEvent;
use chunkmill_dfs_protocol::{
    HeartbeatProtocol, MetadataProtocol, MetadataRequest, NamespaceQuery, NodeInfo, ReplicaReporter,
};
use chunkmill_dfs_state::{Change, DfsState};

use crate::harness::{Cluster, KIB, content, eventually, path};

/// One try of a request that is meant for the leader.
struct Once<P>(PhantomData<P>);

impl<P: Protocol> Protocol for Once<P> {
    const FORMAT: Format = P::FORMAT;
    const CALLERS: &'static [Role] = P::CALLERS;
    type Request = (RequestId, P::Request);
    type Response = Result<P::Response, NotLeader>;
}

/// Asks one master, always under the same request id.
async fn ask<P: Protocol>(
    cluster: &Cluster,
    from: &Endpoint,
    master: usize,
    request: P::Request,
) -> Option<P::Response> {
    let address = cluster.addresses[master].address;
    from.call::<Once<P>>(address, &(RequestId::new(1, 1), request), DEADLINE).await.unwrap().ok()
}

#[tokio::test]
async fn a_write_in_flight_and_a_retried_rename_outlive_the_leader() {
    let mut cluster = Cluster::plan(3, 3, &[]).launch().await;
    let (client, bytes) = (cluster.client(), content(1000 * KIB));
    let mut writer = client.create(path("/file"), WriteOptions::default()).await.unwrap();
    writer.write(&bytes[..300 * KIB]).await.unwrap();
    client.make_folder(path("/from")).await.unwrap();
    let rename = async |cluster: &Cluster| {
        let (from, to) = (path("/from").into(), path("/to").into());
        let request = MetadataRequest::Change(Change::Rename { from, to, if_exists: IfExists::Refuse });
        ask::<MetadataProtocol>(cluster, client.masters().endpoint(), cluster.leader().await, request.into()).await
    };
    testing::eventually(async || rename(&cluster).await).await.unwrap();

    cluster.kill_master(cluster.leader().await).await;
    writer.write(&bytes[300 * KIB..]).await.unwrap();
    writer.finish().await.unwrap();
    assert!(client.read(path("/file")).await.unwrap() == bytes);
    testing::eventually(async || rename(&cluster).await).await.expect("a repeat gets the first answer");
    let status = client.status().await.unwrap();
    assert_eq!((status.masters.len(), status.health.safe_mode), (3, false));
    assert!(status.masters.iter().any(|master| !master.up));
}

#[tokio::test]
async fn a_leader_without_a_majority_answers_neither_clients_nor_nodes() {
    let mut cluster = Cluster::plan(3, 1, &[]).launch().await;
    let (leader, node) = (cluster.leader().await, cluster.node(0).clone());
    for follower in (0..3).filter(|&master| master != leader) {
        cluster.kill_master(follower).await;
    }

    let (rack, address) = (node.address().rack.clone(), node.address().address);
    let node_info = NodeInfo {
        rack,
        address,
        incarnation: 1,
        folder: 1,
        used_bytes: 0,
        free_bytes: 0,
        resources: Default::default(),
    };
    let heartbeat = ReplicaReporter::new(Default::default(), []).heartbeat(node_info, Vec::new());
    let look = |request: MetadataRequest| ask::<MetadataProtocol>(&cluster, node.endpoint(), leader, request.into());
    let answers = tokio::join!(
        look(MetadataRequest::Read(NamespaceQuery::Stat(path("/").into()))),
        look(MetadataRequest::OpenFile(path("/file").into())),
        ask::<HeartbeatProtocol>(&cluster, node.endpoint(), leader, heartbeat)
    );
    assert!(matches!(answers, (None, None, None)), "{answers:?}");
}

#[tokio::test]
async fn a_restore_keeps_newer_chunks_until_an_administrator_releases_them() {
    let mut cluster = Cluster::start(3, &[]).await;
    let backup = cluster.master_folder(0).with_file_name("backup");
    cluster.put("/old", 10).await;
    cluster.client().backup(&backup).await.unwrap();
    let newer = cluster.put("/new", 20).await[0];
    cluster.kill_master(0).await;

    std::fs::remove_dir_all(cluster.master_folder(0)).unwrap();
    chunkmill_raft::restore::<DfsState>(cluster.master_folder(0), &cluster.addresses, &backup).unwrap();
    cluster.start_master(0).await;
    let client = cluster.client();
    cluster.expect("/old", 10).await;
    assert_eq!(client.try_stat(path("/new")).await.unwrap(), None);
    let kept = client.kept_chunks().await.unwrap();
    assert!(matches!(&kept[..], [only] if only.chunk == newer && only.nodes.len() == 3), "{kept:?}");
    assert!(matches!(cluster.node(0).client().release().await, Err(Error::Refused(Refusal::NotAllowed))));
    assert_eq!(cluster.holders(newer).len(), 3);

    client.release().await.unwrap();
    eventually("the newer chunk goes", async || cluster.holders(newer).is_empty()).await;
    cluster.expect("/old", 10).await;
}

#[tokio::test]
async fn a_subscriber_gets_the_node_table_and_then_payloads() {
    let mut cluster = Cluster::start(2, &[]).await;
    let leading = cluster.master(0).unwrap().leading().borrow().clone().unwrap();
    let (nodes, mut events) = leading.subscribe();
    let event = tokio::time::timeout(DEADLINE, events.recv()).await.unwrap().unwrap();
    let NodeEvent::Payload { name, incarnation, payload } = event else { panic!("{event:?}") };
    assert_eq!(payload, name.as_bytes());
    assert!(nodes.iter().any(|node| node.node.name == name && node.incarnation == incarnation));
    cluster.kill_master(0).await;
    tokio::time::timeout(DEADLINE, leading.deposed()).await.unwrap();
}
