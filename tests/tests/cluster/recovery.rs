//! `chunkmill recover` and `rejoin`: going on after the only master, or a majority, is lost.

use std::fs;
use std::path::Path;

use chunkmill_common::identity::JoinToken;
use chunkmill_mapreduce_state::Cluster as Metadata;
use chunkmill_raft::StateBackup;
use chunkmill_tests::{Cluster, Run, Sandbox, wait_for, wait_until};
use serde_json::Value;

use crate::target::files_under;

/// Waits until so many nodes have a copy with every change, and returns their names.
#[track_caller]
fn await_copies(status: impl Fn() -> Value, count: usize) -> Vec<String> {
    wait_for("the nodes' copies are up to date", || {
        let copies = status()["metadata_copies"].as_array().unwrap().clone();
        let is_done = copies.len() == count && copies.iter().all(|copy| copy["lag_seconds"] == 0.0);
        is_done.then(|| copies.iter().map(|copy| copy["node"].as_str().unwrap().to_owned()).collect())
    })
}

fn set_aside_in(master: &Path) -> usize {
    let names = fs::read_dir(master).unwrap().map(|entry| entry.unwrap().file_name());
    names.filter(|name| name.to_string_lossy().starts_with("raft-until-")).count()
}

/// Machines on the loopback address, each of which is a home folder. The master is on `oak`.
struct Machines(Sandbox);

impl Machines {
    fn new(options: &str) -> Self {
        let machines = Self(Sandbox::new());
        machines.on("oak", &format!("chunkmill init --listen 127.0.0.1 --no-node {options}")).succeeds();
        machines
    }

    fn on(&self, name: &str, script: &str) -> Run {
        self.0.sh(&format!("set -e; {script}")).env("HOME", self.0.path(name))
    }

    fn folder(&self, name: &str, member: &str) -> std::path::PathBuf {
        self.0.path(name).join(".local/share/chunkmill").join(member)
    }

    /// Returns the token.
    #[track_caller]
    fn join(&self, name: &str, role: &str, options: &str) -> String {
        let token = self.on("oak", &format!("chunkmill invite --role {role}")).succeeds().text().trim().to_owned();
        self.on(name, &format!("chunkmill join {token} {options}")).succeeds();
        token
    }

    fn status(&self, name: &str) -> Value {
        self.on(name, "chunkmill status --json").succeeds().json()
    }

    /// The master's folder can be brought back from `lost-NAME`.
    fn lose_master(&self, name: &str) {
        self.on(name, "chunkmill master --stop").succeeds();
        fs::rename(self.folder(name, "master"), self.0.path(format!("lost-{name}"))).unwrap();
    }
}

#[test]
fn a_lost_master_is_rebuilt_from_the_nodes_which_never_had_its_secrets() {
    let (hosts, nodes) = (Machines::new("--set replicas=4"), ["ash", "elm", "fir", "yew"]);
    let mut tokens = Vec::from_iter(nodes[1..].iter().map(|name| hosts.join(name, "node", &format!("--name {name}"))));
    await_copies(|| hosts.status("oak"), 3);
    tokens.push(hosts.join("ash", "node", "--name ash --no-start"));
    let disk = hosts.0.path("disk");
    let config = hosts.folder("ash", "node").join("daemon.toml");
    let listed = fs::read_to_string(&config).unwrap().replace("[node]", &format!("[node]\ndisks = [{disk:?}]"));
    fs::write(config, listed).unwrap();
    hosts.on("ash", "chunkmill node --detach").succeeds();
    wait_until("ash is up", || hosts.status("oak")["nodes"][0]["name"] == "ash");
    tokens.push(hosts.join("laptop", "user --name ada --write /ada", ""));
    tokens.push(hosts.join("tablet", "user --name eve --read /", ""));
    let unused = hosts.on("oak", "chunkmill invite --role admin").succeeds().text();
    let key = hosts.on("laptop", "chunkmill s3 key --json").succeeds().json();
    hosts
        .on("laptop", "echo a b a | dfs put - /ada/in; mapreduce run wordcount --input /ada/in --output /ada/out")
        .succeeds();
    hosts.on("oak", "chunkmill revoke eve; chunkmill backup saved; echo last | dfs put - /last").succeeds();
    assert_eq!(await_copies(|| hosts.status("oak"), 3), nodes[1..]);

    let mut backup = StateBackup::<Metadata>::read(hosts.0.path("saved")).unwrap();
    let dfs = &backup.machine().dfs;
    let mut secrets = vec![
        dfs.members().authority().unwrap().key_pem.lines().nth(1).unwrap().into(),
        dfs.members().ticket_secret().unwrap().to_vec(),
        key["secret_key"].as_str().unwrap().into(),
    ];
    secrets
        .extend(tokens.iter().chain([&unused]).map(|it| it.parse::<JoinToken>().unwrap().secret.digest().0.to_vec()));
    let is_in = |folder: &Path, secret: &[u8]| {
        files_under(folder)
            .iter()
            .any(|file| fs::read(file).is_ok_and(|it| it.windows(secret.len()).any(|it| it == secret)))
    };
    let check_nodes = || {
        for (secret, node) in secrets.iter().flat_map(|secret| nodes.map(|node| (secret, node))) {
            assert!(!is_in(&hosts.folder(node, "node"), secret), "{node} has {secret:?}");
        }
    };
    assert!(secrets.iter().all(|secret| is_in(&hosts.folder("oak", "master"), secret)));
    assert!(is_in(&hosts.folder("elm", "node"), b"/ada/out"));
    check_nodes();
    // Now the secrets are in the state, of which the nodes get a new snapshot.
    hosts.on("oak", "chunkmill master --stop; chunkmill master --detach").succeeds();
    await_copies(|| hosts.status("oak"), 3);
    check_nodes();

    hosts.on("ash", "chunkmill recover").fails("a master answers at");
    hosts.lose_master("oak");
    let recovered = hosts.on("ash", "chunkmill recover --listen 127.0.0.1").outcome().expect(0, "S3 key");
    let printed = recovered.text();
    let rejoin = printed.lines().find(|line| line.contains("chunkmill rejoin")).unwrap();
    for name in ["elm", "fir", "yew", "laptop", "laptop", "oak"] {
        hosts.on(name, rejoin).succeeds();
    }
    hosts.on("tablet", rejoin).fails("revoked");
    hosts.on("oak", &format!("{rejoin} --dir lost-oak")).fails("former master");
    hosts.on("tablet", &format!("chunkmill join --force {}", rejoin.rsplit(' ').next().unwrap())).fails("expired");
    let other = Cluster::start("--nodes 1");
    hosts
        .on("tablet", &format!("{rejoin} --dir {:?}", other.member_folder("node-1")))
        .fails("not of the token's cluster");

    wait_until("every replica is found", || hosts.on("ash", "dfs fsck").outcome().status == Some(0));
    assert_eq!(hosts.on("oak", "dfs cat /last").succeeds().text(), "last\n");
    assert_eq!(hosts.on("laptop", "dfs cat '/ada/out/*' | sort").succeeds().text(), "a\t2\nb\t1\n");
    hosts.on("laptop", "dfs cat /last").fails("may not read");
    hosts.on("laptop", "mapreduce run top --input /ada/out --output /ada/top").succeeds();
    assert_eq!(hosts.on("ash", "chunkmill s3 keys --json").succeeds().json(), Value::Array(Vec::new()));
    let status = hosts.status("ash");
    assert_eq!(
        (&status["health"]["safe_mode"], &status["nodes"][0]["disks"][0]["state"]),
        (&true.into(), &"good".into())
    );
    await_copies(|| hosts.status("ash"), 3);

    // Invitations work under the new authority, and a node's data goes to no other cluster.
    let foreign = other.chunkmill(["invite", "--role", "node"]).succeeds().text();
    hosts.on("yew", &format!("chunkmill node --stop; chunkmill join --force {foreign}")).fails("holds a node's data");
    hosts.join("yew", "node", "--force");
}

#[test]
fn with_the_keys_of_an_old_backup_and_the_same_address_nobody_need_rejoin() {
    let hosts = Machines::new("--set replicas=1");
    hosts.join("elm", "node", "");
    let key = hosts.on("oak", "chunkmill s3 key --json; chunkmill backup saved >&2").succeeds().json();
    hosts.on("oak", "echo later | dfs put - /a").succeeds();
    await_copies(|| hosts.status("oak"), 1);
    let address = hosts.status("oak")["masters"][0]["address"].as_str().unwrap().to_owned();
    hosts.lose_master("oak");

    let is_whole_after = |recover: &str| {
        assert!(!hosts.on("elm", recover).outcome().expect(0, "Using the metadata of").text().contains("rejoin"));
        assert_eq!(hosts.on("oak", "dfs cat /a").succeeds().text(), "later\n");
        let settings = hosts.on("oak", "chunkmill s3 settings aws").succeeds().text();
        assert!(settings.contains(key["secret_key"].as_str().unwrap()));
    };
    is_whole_after(&format!("chunkmill recover --keys-from saved --listen {address}"));
    // So it is with the keys in the snapshot of a master whose log is gone.
    is_whole_after("chunkmill master --stop; rm ~/.local/share/chunkmill/master/raft/log/*; chunkmill recover");
}

#[test]
fn a_damaged_copy_is_passed_over_for_the_latest_one_that_is_sound() {
    let hosts = Machines::new("");
    ["elm", "fir", "yew"].iter().for_each(|name| drop(hosts.join(name, "node", &format!("--name {name}"))));
    let copy = |name| hosts.folder(name, "node").join("metadata/copy");
    hosts.on("oak", "dfs mkdir /first").succeeds();
    await_copies(|| hosts.status("oak"), 3);
    let with_first = fs::read(copy("elm")).unwrap().len();
    hosts.on("oak", "dfs mkdir /second").succeeds();
    await_copies(|| hosts.status("oak"), 3);
    hosts.on("fir", "chunkmill node --stop").succeeds();
    hosts.on("oak", "dfs mkdir /third").succeeds();
    wait_until("yew has every change", || {
        let status = hosts.status("oak");
        status["metadata_copies"].as_array().unwrap().iter().any(|it| it["node"] == "yew" && it["lag_seconds"] == 0.0)
    });
    hosts.lose_master("oak");
    hosts.on("fir", "chunkmill node --detach").succeeds();

    // The node yew runs on, and goes on saying that it has the latest. Its damage is in the snapshot.
    for (name, position) in [("elm", with_first + 4), ("yew", 20)] {
        let mut bytes = fs::read(copy(name)).unwrap();
        bytes[position] ^= 1;
        fs::write(copy(name), bytes).unwrap();
    }
    let recovered = hosts.on("elm", "chunkmill recover --listen 127.0.0.1").outcome();
    recovered.expect(0, "The copy on yew cannot be used").expect(0, "Using the metadata of fir");
    assert_eq!(hosts.on("elm", "dfs ls /").succeeds().text(), "/first\n/second\n");
}

#[test]
fn a_copy_that_cannot_be_read_holds_up_no_recovery() {
    let cluster = Cluster::start("--nodes 2 --set replicas=2");
    cluster.put("/a", "kept");
    await_copies(|| cluster.status(), 2);
    cluster.down();
    fs::remove_dir_all(cluster.member_folder("master-1")).unwrap();
    cluster
        .sh(&format!("cd {:?} && rm metadata/copy && mkdir metadata/copy", cluster.member_folder("node-2")))
        .succeeds();
    let recovered = cluster.chunkmill(["recover"]).outcome();
    recovered.expect(0, "node-2 may have a later copy").expect(0, "Using the metadata of node-1");
    cluster.up();
    assert_eq!(cluster.cat("/a"), b"kept");
    wait_until("doctor names the copy", || {
        cluster.chunkmill(["doctor"]).outcome().text().contains("metadata on node-2 is not being updated")
    });
}

#[test]
fn the_survivor_of_three_masters_becomes_a_group_of_its_own() {
    let hosts = Machines::new("--set replicas=1");
    hosts.join("elm", "master", "--name elm");
    hosts.join("ash", "master", "--name ash");
    hosts.join("fir", "node", "");
    hosts.on("oak", "echo kept | dfs put - /witness").succeeds();
    wait_until("elm has the file", || {
        hosts.on("elm", "grep -rq /witness ~/.local/share/chunkmill/master/raft").outcome().status == Some(0)
    });
    await_copies(|| hosts.status("oak"), 1);
    hosts.lose_master("oak");
    hosts.on("elm", "chunkmill recover").fails("stop the master");
    hosts.on("elm", "chunkmill master --stop; chunkmill recover").fails("the address of ash");
    hosts.lose_master("ash");

    assert!(!hosts.on("elm", "chunkmill recover --from elm").succeeds().text().contains("rejoin"));
    assert_eq!(hosts.on("oak", "dfs cat /witness").succeeds().text(), "kept\n");
    let status = hosts.status("oak");
    assert_eq!((status["masters"].as_array().unwrap().len(), &status["leader"]), (1, &"elm".into()));
    assert_eq!((&status["health"]["safe_mode"], set_aside_in(&hosts.folder("elm", "master"))), (&true.into(), 1));
    hosts.on("oak", "chunkmill release").succeeds();
    hosts.join("ash", "master", "");
}

#[test]
fn a_local_cluster_is_recovered_from_one_masters_log_even_if_that_is_interrupted() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    cluster.put("/a", "kept");
    let survivor = cluster.leader();
    cluster.chunkmill(["recover"]).fails("local down");
    cluster.kill_all();
    fs::remove_dir_all(cluster.member_folder("node-1").join("metadata")).ok();
    for name in cluster.members().iter().filter(|name| name.starts_with("master") && **name != survivor) {
        fs::remove_dir_all(cluster.member_folder(name)).unwrap();
    }
    cluster.chunkmill(["recover", "--from", "nobody"]).fails("no metadata of nobody");
    cluster.chunkmill(["recover"]).outcome().expect(0, &format!("the metadata of {survivor}"));

    // As if it had been killed when the former log had been set aside, and no new one was in place yet.
    for folder in ["master-1", "master-2", "master-3"].map(|name| cluster.member_folder(name)) {
        fs::create_dir(folder.join("restoring")).unwrap();
        fs::rename(folder.join("raft"), folder.join("restoring/raft")).unwrap();
    }
    cluster.chunkmill(["recover"]).succeeds();
    cluster.up();
    assert_eq!(cluster.cat("/a"), b"kept");
    assert_eq!(cluster.status()["health"]["safe_mode"], true);
    assert_eq!(set_aside_in(&cluster.member_folder(&survivor)), 2);
}

#[test]
fn the_user_chooses_between_a_restored_master_and_the_nodes_copies() {
    let cluster = Cluster::start("");
    cluster.chunkmill(["backup", "saved"]).succeeds();
    cluster.put("/a", "later than the backup");
    await_copies(|| cluster.status(), 3);
    cluster.down();
    cluster.chunkmill(["restore", "saved"]).succeeds();
    cluster.up();
    wait_until("status tells of the newer copy", || cluster.chunkmill(["status"]).succeeds().text().contains("NEWER"));
    assert!(!cluster.exists("/a"));
    assert!(cluster.chunkmill(["doctor"]).outcome().text().contains("they get none of the present changes"));
    cluster.down();

    for (node, damage) in [("node-1", 100), ("node-3", 10)] {
        let path = cluster.member_folder(node).join("metadata/copy");
        let bytes = fs::read(&path).unwrap();
        fs::write(path, &bytes[..bytes.len() - damage]).unwrap();
    }
    cluster.chunkmill(["recover"]).outcome().expect(1, "after the copy on node-2 was made");
    cluster.chunkmill(["recover", "--from", "node-2"]).outcome().expect(0, "the metadata of node-2");
    cluster.up();
    assert_eq!(cluster.cat("/a"), b"later than the backup");
    await_copies(|| cluster.status(), 3);
}
