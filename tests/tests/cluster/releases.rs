//! A daemon of another release among the others.

use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::rpc::{Endpoint, Release};
use chunkmill_tests::{Cluster, wait_for, wait_until};
use serde_json::json;
use tokio::runtime::Runtime;

/// Stops a daemon, and answers in its place as release 9.0.1 until the runtime is dropped.
fn replace_by_another_release(cluster: &Cluster, name: &str) -> Runtime {
    let status = cluster.status();
    let mut daemons = ["masters", "nodes"].into_iter().flat_map(|kind| status[kind].as_array().unwrap());
    let address = daemons.find(|daemon| daemon["name"] == name).unwrap()["address"].as_str().unwrap().parse().unwrap();
    let credentials = ClusterFolder::load(cluster.member_folder(name)).unwrap().credentials;
    cluster.kill(name);
    let runtime = Runtime::new().unwrap();
    runtime.block_on(async {
        wait_for("the port is free", || Endpoint::server(&credentials, address).ok())
            .simulate_release(Release::of("9.0.1"));
    });
    runtime
}

#[test]
fn while_a_daemon_runs_another_release_it_is_named_and_nothing_is_repaired_or_deleted() {
    let cluster = Cluster::start("--masters 3 --nodes 3 --set replicas=2 --set dead-after=2s --set repair-after=2s");
    cluster.put("/kept", "kept");
    cluster.put("/removed", "removed");
    let (leader, holder) = (cluster.leader(), cluster.locate("/kept").remove(0).nodes.remove(0));
    let follower = if leader == "master-1" { "master-2" } else { "master-1" };
    let others = || cluster.status()["other_releases"].clone();
    let other = |name| json!({ "name": name, "release": "9.0.1" });

    let master = replace_by_another_release(&cluster, follower);
    wait_until("the master is named", || others() == json!([other(follower)]));
    let node = replace_by_another_release(&cluster, &holder);
    cluster.dfs(["rm", "--skip-trash", "/removed"]).succeeds();
    // A new leader has never heard from either.
    cluster.kill(&leader);
    cluster.restart(&leader);
    wait_until("both are named, and the node has been given up", || {
        let status = cluster.status();
        status["other_releases"] == json!([other(follower), other(&holder)]) && status["health"]["complete"] == true
    });
    let shown = cluster.chunkmill(["status"]).succeeds().text();
    assert!(shown.contains("MIXED RELEASES") && shown.matches("runs 9.0.1").count() == 2, "{shown}");
    let findings = cluster.chunkmill(["doctor"]).outcome().text();
    assert!(findings.contains(&format!("9.0.1 ({follower} at")) && findings.contains(&holder), "{findings}");
    assert_eq!((cluster.cat("/kept"), cluster.replica_count()), (b"kept".to_vec(), 4));
    assert_eq!(cluster.locate("/kept")[0].nodes.len(), 1);

    drop((master, node));
    cluster.up();
    wait_until("the removed file's replicas are deleted", || cluster.replica_count() == 2);
    assert_eq!(others(), json!([]));
}
