//! Tokens, certificates and revocation, on the loopback address.

use std::fs;

use chunkmill_common::identity::{ClusterFolder, JoinToken};
use chunkmill_common::lock::FolderLock;
use chunkmill_tests::{Cluster, Run, Sandbox, wait_until};

fn invite(sandbox: &Sandbox, options: &str) -> String {
    sandbox.chunkmill(["invite"]).args(options.split(' ')).succeeds().text().trim().to_owned()
}

fn join(sandbox: &Sandbox, token: &str, folder: &str) -> Run {
    sandbox.chunkmill(["join", token, "--dir", folder])
}

#[test]
fn a_token_lets_in_whom_it_says_and_nobody_else() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/shared/a", "for all");
    let token = invite(&cluster, "--role user --read /shared --write /home/ada --count 2");
    cluster.chunkmill(["join", &token]).fails("is a local cluster");
    join(&cluster, &token, "ada").args(["--name", "admin"]).fails("no name is used twice");
    join(&cluster, &token, "ada").args(["--rack", "r"]).misused("leave out");
    join(&cluster, &token[..token.len() - 1], "ada").fails("cut short");
    let pasted = format!("\u{feff}{}\r\n  {}\r\n", &token[..30], &token[30..]);
    join(&cluster, "-", "ada").args(["--name", "ada"]).stdin(pasted).succeeds();
    join(&cluster, &token, "ada").fails("already belongs to a cluster");
    join(&cluster, &token, "bob").args(["--name", "bob"]).succeeds();
    join(&cluster, &token, "eve").fails("has been used");
    join(&cluster, &invite(&cluster, "--role admin --valid-for 0s"), "eve").fails("has expired");

    let mut changed: JoinToken = invite(&cluster, "--role user").parse().unwrap();
    changed.role = chunkmill_common::identity::Role::Admin;
    assert!(join(&cluster, &changed.to_string(), "eve").succeeds().text().contains("in the role user"));
    changed.cluster = chunkmill_common::identity::Authority::generate().unwrap().cluster_id();
    join(&cluster, &changed.to_string(), "other").fails("does not prove to be a master of the token's cluster");

    let as_ada = |words: &str| cluster.sh(words).env("CHUNKMILL_CLUSTER", "ada");
    assert_eq!(as_ada("dfs cat /shared/a").succeeds().text(), "for all");
    as_ada("dfs cp /shared/a /home/ada/a").succeeds();
    as_ada("dfs rm /shared/a").fails("/shared/a");
    as_ada("chunkmill invite --role admin").fails("does not allow");
    assert!(as_ada("chunkmill doctor").outcome().text().contains("between the daemons have not been checked"));
    cluster.chunkmill(["grant", "ada"]).misused("--none");
    cluster.chunkmill(["grant", "ada", "--none"]).succeeds();
    as_ada("dfs cat /shared/a").fails("may not read");
    assert!(
        cluster.chunkmill(["grant", "ada", "--write", "/shared"]).succeeds().text().ends_with(": --write /shared\n")
    );
    as_ada("dfs rm /shared/a").succeeds();

    let key = fs::read_to_string(cluster.path("ada/member.key")).unwrap();
    let secret_line = key.lines().nth(1).unwrap();
    cluster.run("grep").args(["-rqF", "-e", secret_line]).args([cluster.folder()]).fails("");
    assert!(!cluster.path("ada/authority.key").exists());
}

#[test]
fn a_join_that_fails_leaves_the_default_cluster_in_use() {
    let sandbox = Sandbox::new();
    sandbox.sh("chunkmill local up --nodes 1").succeeds();
    sandbox.chunkmill(["join", &invite(&sandbox, "--role user --valid-for 0s")]).fails("has expired");
    sandbox.dfs(["ls", "/"]).succeeds();
}

#[test]
fn revoking_cuts_open_connections_and_stops_a_node() {
    let cluster = Cluster::start("--nodes 3 --set replicas=2");
    join(&cluster, &invite(&cluster, "--role user --name ada --write /"), "ada").succeeds();
    let mut put = cluster.dfs(["--cluster", "ada", "put", "-", "/a"]).spawn();
    put.feed(vec![0; 200_000]);
    wait_until("some chunks are stored", || cluster.replica_count() > 0);
    cluster.chunkmill(["revoke", "ada"]).succeeds();
    put.wait().expect(1, "revoked");
    assert!(!cluster.exists("/a"));
    cluster.chunkmill(["revoke", "admin"]).fails("only administrator");
    cluster.chunkmill(["revoke", "master-1"]).fails("only master");
    cluster.chunkmill(["revoke", "nobody"]).fails("no member named nobody");

    cluster.put("/b", vec![1; 500_000]);
    cluster.chunkmill(["revoke", "node-1"]).succeeds();
    wait_until("the node has stopped", || !cluster.is_running("node-1"));
    assert!(cluster.log("node-1").contains("revoked"));
    cluster.chunkmill(["node", "--dir"]).args([cluster.folder().join("node-1")]).outcome().expect(3, "revoked");
    cluster.chunkmill(["node", "--detach", "--dir"]).args([cluster.folder().join("node-1")]).fails("revoked");
    cluster.wait_until_healthy();
    cluster.down();
    cluster.up();
    cluster.dfs(["--cluster", "ada", "ls", "/"]).fails("revoked");
}

#[test]
fn a_revoked_master_is_not_said_to_be_running() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.kill("master-3");
    cluster.chunkmill(["revoke", "master-3"]).succeeds();
    // A follower learns that an entry is committed from the next one.
    cluster.sh("dfs mkdir /a && dfs mkdir /b").succeeds();
    cluster.chunkmill(["master", "--detach", "--dir"]).args([cluster.member_folder("master-3")]).fails("revoked");
}

#[test]
fn certificates_renew_themselves() {
    let sandbox = Sandbox::new();
    sandbox.sh("chunkmill init --dir c --listen 127.0.0.1 --no-node --no-start --set replicas=1").succeeds();
    let config = String::from_utf8(sandbox.read("c/master/daemon.toml")).unwrap();
    sandbox.write("c/master/daemon.toml", format!("{config}[master]\ncertificate-lifetime = '20s'\n"));
    sandbox.sh("chunkmill master --dir c/master --detach").succeeds();
    for (role, folder) in [("node", "node"), ("user --read /", "user")] {
        sandbox.sh(&format!("chunkmill --cluster c invite --role {role} | chunkmill join - --dir {folder}")).succeeds();
    }
    let expires = |folder| ClusterFolder::load(sandbox.path(folder)).unwrap().credentials.expires();
    let first = ["node", "user"].map(expires);
    wait_until("both have later certificates", || {
        sandbox.sh("dfs --cluster user ls /").succeeds();
        expires("node") > first[0] && expires("user") > first[1]
    });
    sandbox.sh("chunkmill master --dir node --stop").fails("is not a master");
    sandbox.sh("chunkmill master --dir node --detach").fails("is not a master");
    sandbox.sh("chunkmill node --dir node --stop && chunkmill node --dir node --detach").succeeds();
    sandbox.sh("echo text | dfs --cluster c put - /a && dfs --cluster user cat /a").succeeds();
}

#[test]
fn a_backup_brings_the_cluster_back_on_a_new_master() {
    let sandbox = Sandbox::new();
    sandbox.sh("chunkmill init --listen 127.0.0.1 --set replicas=1").succeeds();
    sandbox.sh("chunkmill init --listen 127.0.0.1").fails("already belongs to a cluster");
    sandbox.sh("echo kept | dfs put - /a && chunkmill backup saved").succeeds();
    let status = sandbox.chunkmill(["status"]).json();
    let address = status["masters"][0]["address"].as_str().unwrap();
    sandbox.sh("chunkmill restore saved --as-master").fails("stop the master");
    sandbox.sh("chunkmill master --stop; cd ~/.local/share/chunkmill; mv master joined \"$OLDPWD\"").succeeds();

    sandbox.sh(&format!("chunkmill restore saved --as-master --listen {address}")).succeeds();
    sandbox.sh("chunkmill master --detach").succeeds();
    assert_eq!(sandbox.dfs(["cat", "/a"]).succeeds().text(), "kept\n");
    sandbox.sh("chunkmill invite --role admin | chunkmill join - --dir second").succeeds();
    sandbox.sh("chunkmill --cluster joined release").succeeds();
    sandbox.sh("chunkmill --cluster master status").fails("revoked");
    assert!(!FolderLock::is_held(sandbox.path("master")));
}

/// The administrator `late`, in the folder of that name, has joined after the backup to which the cluster is restored.
fn restored_to_before_an_admin_joined() -> Cluster {
    let cluster = Cluster::start("--nodes 1");
    cluster.chunkmill(["backup", "saved"]).succeeds();
    join(&cluster, &invite(&cluster, "--role admin --name late"), "late").succeeds();
    cluster.down();
    cluster.chunkmill(["restore", "saved"]).succeeds();
    cluster.up();
    cluster
}

#[test]
fn a_member_that_a_restore_has_forgotten_can_be_revoked_before_it_returns() {
    let cluster = restored_to_before_an_admin_joined();
    cluster.chunkmill(["revoke", "late"]).fails("no member named late");
    cluster.chunkmill(["revoke", "--unlisted", "late"]).succeeds();
    cluster.dfs(["--cluster", "late", "ls", "/"]).fails("revoked");
}

#[test]
fn an_admin_whose_name_has_passed_to_a_user_invites_nobody() {
    let cluster = restored_to_before_an_admin_joined();
    join(&cluster, &invite(&cluster, "--role user --name late"), "namesake").succeeds();
    cluster.chunkmill(["--cluster", "late", "invite", "--role", "admin"]).fails("late");
}
