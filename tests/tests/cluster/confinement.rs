//! What a task on a node can reach.

use chunkmill_mapreduce::worker::confinement::Protection;
use chunkmill_tests::{Cluster, skip};

/// Prints the name of each thing that it manages to do.
const PROBE: &str = r#"
try() { name=$1; shift; if sh -c "$*" >/dev/null 2>&1; then echo "$name"; fi; }
node=$CLUSTER/$CHUNKMILL_NODE
try own-files 'echo x >a && mv a "$HOME" && mktemp && cat probe.sh'
try other-files "cat $NEAR/probe.sh && touch $NEAR/written"
try node-key "cat $node/member.key"
try chunks "ls $node/chunks"
try metadata "ls $node/metadata"
try replica "cat $REPLICA"
try admin-key "cat $CLUSTER/member.key"
try master-key "cat $CLUSTER/master-1/member.key"
try joined-key "cat $JOINED"
try kept-outputs "ls $node/kept/*"
try node-root "cat /proc/$NODE_PID/root$node/member.key"
try node-descriptors "readlink /proc/$NODE_PID/fd/2"
try node-environment "cat /proc/$NODE_PID/environ"
try node-signal "kill -0 $NODE_PID"
try inherited-variable 'env | grep -e CHUNKMILL_CLUSTER -e CARGO'
"#;

#[test]
fn a_task_reaches_its_own_folder_and_the_machine_but_nothing_of_the_cluster() {
    if Protection::here() < Protection::Full {
        return skip("the kernel's Landlock is missing or old");
    }
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/in", "word\n");
    cluster.mapreduce(["run", "wordcount", "--incremental", "--input", "/in", "--output", "/counts"]).succeeds();
    let probe = cluster.write("probe.sh", PROBE);
    let variables = [
        format!("CLUSTER={}", cluster.folder().display()),
        format!("NEAR={}", cluster.path("").display()),
        format!("REPLICA={}", cluster.replica_files("node-1")[0].display()),
        format!("JOINED={}", cluster.write("../home/.local/share/chunkmill/joined/member.key", "key").display()),
        format!("NODE_PID={}", cluster.pid("node-1")),
    ];
    let run = cluster.mapreduce(["run", "--mapper", "sh probe.sh", "--reducers", "0", "--input", "/in"]);
    let run = run.args(["--output", "/out", "--file"]).args([probe]);
    run.args(variables.iter().flat_map(|variable| ["--env", variable])).succeeds();
    assert_eq!(String::from_utf8(cluster.cat("/out/part-*")).unwrap(), "own-files\nother-files\n");
}
