//! Partitions and packet loss, with each daemon in a network namespace of its own.

use std::fs;

use chunkmill_tests::{Cluster, Run, Running, Sandbox, random_bytes, skip, wait_until};

/// Daemons that hang on one bridge, in namespaces that end with the test and have no link to the machine's network.
struct Network {
    /// Its commands run in the bridge's namespace, from where they reach every daemon that is plugged in.
    cluster: Cluster,
    hosts: Vec<Host>,
    _bridge: Running,
}

struct Host {
    name: String,
    address: String,
    namespace: Running,
}

const CLIENT_ADDRESS: &str = "10.0.0.254";

/// Says why the test is skipped, if not.
pub fn can_make_namespaces(sandbox: &Sandbox) -> bool {
    let probe = "unshare --net sh -c 'ip link add name b type bridge && ip link add type veth && nft add table t'";
    let can = sandbox.sh(probe).outcome().status == Some(0);
    if !can {
        skip("network namespaces need root, iproute2 and nftables");
    }
    can
}

pub fn namespace(sandbox: &Sandbox) -> Running {
    let holder = sandbox.run("unshare").args(["--net", "cat"]).spawn();
    wait_until_it_runs(&holder, "cat");
    holder
}

fn wait_until_it_runs(process: &Running, program: &str) {
    let name = || fs::read_to_string(format!("/proc/{}/comm", process.pid())).unwrap_or_default();
    wait_until("the process has become its last program", || name().trim_end() == program);
}

pub fn enter(namespace: &Running) -> [String; 2] {
    ["nsenter".to_owned(), format!("--net=/proc/{}/ns/net", namespace.pid())]
}

impl Network {
    /// Forms a local cluster, and starts it again with an address for each daemon.
    fn start(options: &str) -> Option<Self> {
        let mut cluster = Cluster::start(options);
        if !can_make_namespaces(&cluster) {
            return None;
        }
        cluster.down();
        let host = |(name, number)| Host { name, address: format!("10.0.0.{number}"), namespace: namespace(&cluster) };
        let hosts = cluster.members().into_iter().zip(1..).map(host).collect();
        let bridge = namespace(&cluster);
        cluster.run_under(enter(&bridge));
        let network = Self { cluster, hosts, _bridge: bridge };
        network.wire();
        network.move_off_loopback();
        network.hosts.iter().for_each(|host| network.cluster.restart_under(&enter(&host.namespace), &host.name));
        let is_up = |host: &Host| host.name.starts_with("master") || network.cluster.state_of(&host.name) == "up";
        wait_until("every node has joined", || network.hosts.iter().all(is_up));
        Some(network)
    }

    /// Batches of packets are taken apart, as on a real link, so that each is dropped or passed alone.
    fn wire(&self) {
        let bridge =
            format!("ip link add name hub up gso_max_segs 1 type bridge; ip address add {CLIENT_ADDRESS}/24 dev hub");
        self.cluster.sh(&format!("set -e; {bridge}")).succeeds();
        for Host { name, address, namespace } in &self.hosts {
            let link =
                format!("ip link add name {name} up master hub type veth peer name eth0 netns {}", namespace.pid());
            self.cluster.sh(&link).succeeds();
            let script = format!(
                "ip address add {address}/24 dev eth0; ip link set eth0 up gso_max_segs 1; ip link set lo up
                 nft 'add table ip faults; add chain ip faults in {{ type filter hook input priority 0; }}'"
            );
            self.on(name, &script).succeeds();
        }
    }

    fn move_off_loopback(&self) {
        let edit = |file: std::path::PathBuf, own_address: &str| {
            let mut text = fs::read_to_string(&file).unwrap();
            for Host { name, address, .. } in &self.hosts {
                text = text
                    .replace(&format!("{name}\"\naddress = \"127.0.0.1"), &format!("{name}\"\naddress = \"{address}"));
            }
            fs::write(file, text.replace("127.0.0.1", own_address)).unwrap();
        };
        edit(self.cluster.folder().join("cluster.toml"), CLIENT_ADDRESS);
        for Host { name, address, .. } in &self.hosts {
            edit(self.cluster.member_folder(name).join("cluster.toml"), address);
            edit(self.cluster.member_folder(name).join("daemon.toml"), address);
        }
    }

    fn host(&self, name: &str) -> &Host {
        self.hosts.iter().find(|host| host.name == name).unwrap()
    }

    fn on(&self, name: &str, script: &str) -> Run {
        let [program, option] = enter(&self.host(name).namespace);
        self.cluster.run(program).args([&option, "sh", "-ec", script])
    }

    fn drop_at(&self, name: &str, packets: &str) {
        self.on(name, &format!("nft 'add rule ip faults in {packets} counter drop'")).succeeds();
    }

    fn dropped_at(&self, name: &str) -> u64 {
        let rules = self.on(name, "nft list table ip faults").succeeds().text();
        rules.split("packets ").skip(1).map(|rest| rest.split(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }

    /// Neither hears the other any more.
    fn part(&self, one: &str, other: &str) {
        self.drop_at(one, &format!("ip saddr {}", self.host(other).address));
        self.drop_at(other, &format!("ip saddr {}", self.host(one).address));
    }

    fn heal(&self) {
        self.hosts.iter().for_each(|host| drop(self.on(&host.name, "nft flush chain ip faults in").succeeds()));
    }
}

#[test]
fn a_leader_cut_off_from_the_majority_serves_no_stale_read() {
    let Some(network) = Network::start("--masters 3 --nodes 2 --set replicas=2") else { return };
    let cluster = &network.cluster;
    cluster.put("/a", "old");
    let leader = cluster.leader();
    let others = cluster.members().into_iter().filter(|name| name.starts_with("master") && *name != leader);
    others.for_each(|other| network.part(&leader, &other));
    cluster.dfs(["put", "-f", "-", "/a"]).stdin("new").succeeds();
    assert_ne!(cluster.leader(), leader);

    // This client sits beside the old leader, and so reaches it and the nodes, but no other master.
    let own_address = &network.host(&leader).address;
    let script = format!(
        "mkdir beside; cp \"$CHUNKMILL_CLUSTER\"/*.* beside; rm beside/local.toml
         sed -i s/{CLIENT_ADDRESS}/{own_address}/ beside/cluster.toml; exec dfs --cluster beside cat /a"
    );
    let reader = network.on(&leader, &script).spawn();
    wait_until_it_runs(&reader, "dfs");
    let dropped = network.dropped_at(&leader);
    wait_until("the partition has lasted a while", || network.dropped_at(&leader) > dropped + 30);
    network.heal();
    assert_eq!(reader.wait().expect(0, "").text(), "new");
}

#[test]
fn writes_go_round_a_broken_link_and_a_node_that_is_cut_off_is_replaced() {
    let Some(network) = Network::start("--nodes 4 --set dead-after=2s --set repair-after=0s") else { return };
    let cluster = &network.cluster;
    let bytes = random_bytes(1, 30 * 65_536);
    network.part("node-1", "node-2");
    cluster.put("/a", &bytes);
    assert!(network.dropped_at("node-1") + network.dropped_at("node-2") > 0, "no chain used the broken link");

    network.heal();
    network.part("node-3", "master-1");
    wait_until("the node is found dead", || cluster.state_of("node-3") == "dead");
    cluster.wait_until_healthy();
    assert!(cluster.cat("/a") == bytes);
    network.heal();
    wait_until("the surplus is trimmed", || cluster.replica_count() == 3 * 30);
}

#[test]
fn two_percent_packet_loss_loses_nothing() {
    let Some(network) = Network::start("--masters 3 --set chunk-size=1MiB") else { return };
    let cluster = &network.cluster;
    let loss = "numgen random mod 100 < 2";
    network.hosts.iter().for_each(|host| network.drop_at(&host.name, loss));
    let chain = "add table ip faults; add chain ip faults in { type filter hook input priority 0; }";
    cluster.run("nft").args([format!("{chain}; add rule ip faults in {loss} drop")]).succeeds();

    let bytes = random_bytes(1, 5 << 20);
    cluster.put("/0", &bytes);
    for step in 0..10 {
        cluster.dfs(["mv", &format!("/{step}"), &format!("/{}", step + 1)]).succeeds();
    }
    assert!(cluster.cat("/*") == bytes);
    cluster.dfs(["fsck", "--verify"]).succeeds();
    assert!(network.dropped_at("node-1") > 10);
}
