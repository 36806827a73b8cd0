//! The manual's commands for a cluster of several machines. Each machine is a network namespace with its own name,
//! addresses and home.

use chunkmill_tests::{Run, Running, Sandbox, wait_until};
use serde_json::Value;

use crate::network::{can_make_namespaces, enter, namespace};

const HOSTS: [&str; 4] = ["oak", "elm", "ash", "laptop"];

struct Network {
    sandbox: Sandbox,
    hosts: Vec<Running>,
    _switch: Running,
}

impl Network {
    fn wire() -> Option<Self> {
        let sandbox = Sandbox::new();
        if !can_make_namespaces(&sandbox) {
            return None;
        }
        let (switch, hosts) = (namespace(&sandbox), Vec::from_iter(HOSTS.map(|_| namespace(&sandbox))));
        let mut script = "ip link add name hub up type bridge\n".to_owned();
        for (name, host) in HOSTS.iter().zip(&hosts) {
            script += &format!("ip link add name {name} up master hub type veth peer name eth0 netns {}\n", host.pid());
        }
        let [program, option] = enter(&switch);
        sandbox.run(program).args([&option, "sh", "-ec", &script]).succeeds();
        let network = Self { sandbox, hosts, _switch: switch };
        for (name, number) in HOSTS.iter().zip(1..) {
            let script = format!(
                "ip address add 10.0.0.{number}/24 dev eth0; ip address add fd00::{number}/64 dev eth0 nodad
                 ip link set eth0 up; ip link set lo up; mkdir \"$HOME\"
                 nft 'add table inet wall; add chain inet wall in {{ type filter hook input priority 0; }}'"
            );
            network.on(name, &script).succeeds();
        }
        Some(network)
    }

    fn on(&self, name: &str, script: &str) -> Run {
        let [program, option] = enter(&self.hosts[HOSTS.iter().position(|host| *host == name).unwrap()]);
        let script = format!("hostname {name}\n{script}");
        let run = self.sandbox.run(program).args([&option, "unshare", "--uts", "sh", "-ec", &script]);
        run.env("HOME", self.sandbox.path(name))
    }

    fn invite(&self, options: &str) -> String {
        self.on("oak", &format!("chunkmill invite {options}")).succeeds().text().trim().to_owned()
    }

    /// The errors that the doctor on `oak` finds.
    fn errors(&self) -> Vec<String> {
        let report = self.on("oak", "chunkmill doctor --json").outcome().json();
        let errors = report["findings"].as_array().unwrap().iter().filter(|finding| finding["severity"] == "error");
        errors.map(|finding| format!("{} {}", finding["problem"], finding["remedy"])).collect()
    }
}

fn names(listed: &Value) -> Vec<&str> {
    listed.as_array().unwrap().iter().map(|member| member["name"].as_str().unwrap()).collect()
}

#[test]
fn three_machines_form_a_cluster_and_change_its_masters_while_it_serves() {
    let Some(network) = Network::wire() else { return };
    network.on("oak", "chunkmill init --set chunk-size=64KiB").succeeds();
    let token = network.invite("--role node --count 2");
    network.on("elm", &format!("chunkmill join {token} --rack east")).succeeds();
    network.on("ash", &format!("chunkmill join {token} --rack west --advertise fd00::3")).succeeds();
    let token = network.invite("--role user --name ada --write /ada");
    network.on("laptop", &format!("chunkmill join {token}")).succeeds();
    let job = "seq 50000 > numbers; dfs put numbers /ada/numbers
               mapreduce run grep --param pattern=^4242$ --input /ada/numbers --output /ada/found >&2
               dfs cat '/ada/found/*'";
    assert_eq!(network.on("laptop", job).succeeds().text(), "4242\n");
    let status = network.on("oak", "chunkmill status --json").succeeds().json();
    assert_eq!(names(&status["nodes"]), ["ash", "elm", "oak"]);
    assert_eq!(status["nodes"][0]["address"], "[fd00::3]:7071");
    assert_eq!(network.errors(), [""; 0]);
    let from_a_node = network.on("elm", "chunkmill status --json").succeeds().json();
    assert_eq!(names(&from_a_node["nodes"]), ["ash", "elm", "oak"]);

    network.on("elm", "nft add rule inet wall in udp dport 7071 ip saddr 10.0.0.1 drop").succeeds();
    let errors = network.errors();
    let is_named = |error: &String| error.contains("elm at 10.0.0.2:7071") && error.contains("UDP port 7071");
    assert!(errors.iter().any(is_named), "{errors:?}");
    network.on("elm", "nft flush chain inet wall in").succeeds();

    let writes = "i=0; until [ -e enough ]; do i=$((i + 1)); echo $i | dfs put - /ada/log/$i; done; echo $i";
    let writer = network.on("laptop", writes).spawn();
    let token = network.invite("--role master --count 2");
    network.on("elm", &format!("chunkmill join {token}")).outcome().expect(0, "add one more");
    network.on("ash", &format!("chunkmill join {token}")).succeeds();
    // The node on elm may still be finding its way back from behind the firewall.
    for (host, member) in [("laptop", "joined"), ("elm", "node")] {
        let look = format!("grep -q ash-master ~/.local/share/chunkmill/{member}/cluster.toml");
        wait_until("the folder lists the new masters", || network.on(host, &look).outcome().status == Some(0));
    }
    network.on("oak", "chunkmill revoke oak-master; touch enough").succeeds();
    let written: usize = writer.wait().expect(0, "").text().trim().parse().unwrap();
    assert_eq!(network.on("laptop", "dfs cat '/ada/log/*'").succeeds().text().lines().count(), written);
    let status = network.on("oak", "chunkmill status --json").succeeds().json();
    assert_eq!(names(&status["masters"]), ["ash-master", "elm-master"]);

    // The new masters have the authority, and a machine that nobody can reach is told so.
    let joining = format!("chunkmill join {} --advertise 10.0.0.99", network.invite("--role node"));
    network.on("laptop", &joining).fails("cannot reach it at 10.0.0.99:7071");
    network.on("oak", "chunkmill revoke laptop; dfs fsck").succeeds();
}
