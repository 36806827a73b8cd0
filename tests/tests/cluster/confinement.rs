//! What a task on a node can reach.

use std::fs;
use std::os::unix::fs::MetadataExt;

use chunkmill_mapreduce_worker::process::available_protection;
use chunkmill_tests::{Cluster, Run, skip, wait_until};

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
try node-limit "prlimit --pid $NODE_PID --core=0:"
try mode "chmod 600 $NEAR/probe.sh"
try backup "cat $NEAR/../home/backup"
try shared-memory "ls $SHM"
try inherited-variable 'env | grep -e CHUNKMILL_CLUSTER -e CARGO'
"#;

/// One node, a file `/in`, and a user who may write everywhere.
fn cluster_with_user() -> Option<Cluster> {
    if let Some(shortfall) = available_protection().shortfall() {
        skip(&shortfall);
        return None;
    }
    let cluster = Cluster::start("--nodes 1 --set replicas=1 --set dead-after=2s");
    cluster.put("/in", "word\n");
    cluster.add_user("ada");
    Some(cluster)
}

fn job(cluster: &Cluster, mapper: &str) -> Run {
    let run = cluster.mapreduce(["run", "--mapper", mapper, "--reducers", "0", "--max-attempts", "1"]);
    run.args(["--input", "/in", "--output", "/out", "--overwrite"])
}

fn users_job(cluster: &Cluster, mapper: &str) -> Run {
    job(cluster, mapper).args(["--cluster", "ada"])
}

fn output_of(cluster: &Cluster, job: Run) -> String {
    job.succeeds();
    String::from_utf8(cluster.cat("/out/part-*")).unwrap()
}

/// Stops the node, and adds a line to the `[node]` table of its `daemon.toml`.
fn configure(cluster: &Cluster, line: &str) {
    cluster.kill("node-1");
    cluster.configure("node-1", line);
}

#[test]
fn a_users_command_for_each_file_is_confined_and_publishes_only_its_own_files() {
    let Some(cluster) = cluster_with_user() else { return };
    cluster.put("/odd/a b/c d", "word\n");
    let each_file = |command: &str| {
        let run = cluster.mapreduce(["run", "--cluster", "ada", "--max-attempts", "1", "--each-file", command]);
        run.args(["--input", "/odd", "--output", "/out"])
    };
    let outside = cluster.write("outside", "not the job's");
    each_file(&format!("cat {} > {{out}}", outside.display())).fails("exited with status 1");
    each_file(&format!("ln -s {} {{out}}", outside.display())).fails("is a link");
    each_file("sh -c 'cat {in} > {out}'").succeeds();
    assert_eq!(cluster.cat("/out/a b/c d"), b"word\n");
}

#[test]
fn a_users_task_reaches_only_its_own_folder_and_an_administrators_nothing_of_the_cluster() {
    let Some(cluster) = cluster_with_user() else { return };
    cluster.mapreduce(["run", "wordcount", "--incremental", "--input", "/in", "--output", "/counts"]).succeeds();
    cluster.chunkmill(["backup", "../home/backup"]).succeeds();
    let (probe, shared_memory) = (cluster.write("probe.sh", PROBE), tempfile::tempdir_in("/dev/shm").unwrap());
    let variables = [
        format!("CLUSTER={}", cluster.folder().display()),
        format!("NEAR={}", cluster.path("").display()),
        format!("REPLICA={}", cluster.replica_files("node-1")[0].display()),
        format!("JOINED={}", cluster.write("../home/.local/share/chunkmill/joined/member.key", "key").display()),
        format!("NODE_PID={}", cluster.pid("node-1")),
        format!("SHM={}", shared_memory.path().display()),
    ];
    let probing = |job: Run| job.args(["--file"]).args([&probe]).args(variables.iter().flat_map(|it| ["--env", it]));
    assert_eq!(output_of(&cluster, probing(users_job(&cluster, "sh probe.sh"))), "own-files\n");
    assert_eq!(output_of(&cluster, probing(job(&cluster, "sh probe.sh"))), "own-files\nother-files\nbackup\n");
}

#[test]
fn a_virtual_environment_is_found_by_an_administrator_and_by_a_user_once_it_is_listed() {
    let Some(cluster) = cluster_with_user() else { return };
    if cluster.sh("/usr/bin/python3 -m venv --without-pip ~/venv").outcome().status != Some(0) {
        return skip("python3-venv is missing");
    }
    let venv = cluster.path("../home/venv").canonicalize().unwrap();
    let mapper = format!("{}/bin/python -c 'import sys; print(sys.prefix)'", venv.display());
    assert_eq!(output_of(&cluster, job(&cluster, &mapper)).trim(), venv.to_str().unwrap());
    users_job(&cluster, &mapper).fails("add it to task-read");
    configure(&cluster, &format!("task-read = [{venv:?}]"));
    cluster.up();
    assert_eq!(output_of(&cluster, users_job(&cluster, &mapper)).trim(), venv.to_str().unwrap());
    users_job(&cluster, &format!("touch {}/new", venv.display())).fails("add it to task-write");
}

#[test]
fn a_users_task_is_weighed_and_ends_with_its_node() {
    let Some(cluster) = cluster_with_user() else { return };
    let hog = "(head -c 150000000 /dev/zero; sleep 1000) | tail -n 1";
    users_job(&cluster, hog).args(["--memory", "100MiB"]).fails("killed for memory at a peak of ");
    users_job(&cluster, "kill -TERM $PPID; sleep 1000").fails("SIGTERM");

    let lock = fs::File::open(cluster.write("shared/lock", "")).unwrap();
    configure(&cluster, &format!("task-write = [{:?}]", cluster.path("shared")));
    cluster.up();
    // A task that is stopped cannot end its processes itself.
    let mapper = format!(
        "cd {}; setsid flock lock sh -c \"kill -STOP $PPID; touch held; sleep 1000\"",
        cluster.path("shared").display()
    );
    let _job = users_job(&cluster, &mapper).spawn();
    wait_until("the task holds the lock", || cluster.path("shared/held").exists());
    cluster.kill("node-1");
    wait_until("the task's processes have gone", || lock.try_lock().is_ok());
}

#[test]
fn a_node_that_cannot_confine_refuses_users_until_it_is_told_otherwise() {
    let Some(cluster) = cluster_with_user() else { return };
    // The limit holds only within the user namespace that is made here.
    let script = r#"echo 0 >/proc/sys/user/max_mnt_namespaces && exec "$@""#;
    let without_namespaces = ["unshare", "--user", "--map-root-user", "sh", "-c", script, "sh"];
    cluster.kill("node-1");
    cluster.restart_under(&without_namespaces, "node-1");
    assert_eq!(output_of(&cluster, job(&cluster, "cat")), "word\n");
    users_job(&cluster, "cat").fails("node-1 cannot confine tasks").expect(1, "allow-unconfined = true");
    assert!(cluster.chunkmill(["doctor"]).outcome().text().contains("for lack of mount namespaces"));

    configure(&cluster, "allow-unconfined = true");
    cluster.restart_under(&without_namespaces, "node-1");
    output_of(&cluster, job(&cluster, "cat"));
    let mapper = format!("cat; ! cat {}/member.key", cluster.folder().display());
    assert_eq!(output_of(&cluster, users_job(&cluster, &mapper)), "word\n");
}

#[test]
fn an_administrator_replays_a_users_task_confined() {
    let Some(cluster) = cluster_with_user() else { return };
    let mapper = format!("cat {}/member.key >/dev/null", cluster.folder().display());
    users_job(&cluster, &mapper).fails("no setting shows to tasks");
    cluster.mapreduce(["replay", "1"]).fails("No such file").expect(1, "--unconfined");
    cluster.mapreduce(["replay", "1", "--", "env"]).fails("cannot replay a job of ada here");
    cluster.mapreduce(["replay", "1", "--unconfined"]).succeeds();
    cluster.mapreduce(["replay", "1", "--cluster", "ada"]).succeeds();
}

#[test]
fn the_folders_of_a_local_clusters_daemons_are_closed_to_other_accounts() {
    let cluster = Cluster::start("--nodes 1");
    for name in cluster.members() {
        assert_eq!(cluster.member_folder(&name).metadata().unwrap().mode() & 0o777, 0o700, "{name}");
    }
}
