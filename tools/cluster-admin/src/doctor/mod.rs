//! Checks a cluster: asks every daemon about its machine, has the daemons call one another, and lists what is wrong.

mod data_checks;
mod diagnosis;

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::bail;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Release, RpcError};
use chunkmill_common::units::count;
use chunkmill_dfs::{Client, ClusterStatus, DiskStatus, NodeState};
use chunkmill_dfs_client::ConnectionExt;
use futures_util::future::join_all;

use self::diagnosis::{DaemonObservation, DiskObservation};
pub use self::diagnosis::{DoctorFinding, Severity};

/// Longer than an election, and than a new leader's wait for its nodes.
const LEADER_WAIT: Duration = Duration::from_secs(15);
/// Each daemon calls every master and this many other nodes, so that the calls do not grow with the cluster squared.
const NEIGHBOURS: usize = 24;

/// The result of checking a cluster.
pub struct Diagnosis {
    /// How many masters and nodes were checked.
    pub daemons: usize,
    /// Errors come before warnings.
    pub findings: Vec<DoctorFinding>,
}

impl Diagnosis {
    /// Whether there are no errors. There may be warnings.
    pub fn is_healthy(&self) -> bool {
        self.findings.iter().all(|finding| finding.severity != Severity::Error)
    }
}

/// Checks the network, clocks, releases and disks of every daemon. With no leader it checks the masters alone.
pub async fn check_cluster(client: &Client) -> Diagnosis {
    let endpoint = client.masters().endpoint();
    let (mut daemons, mut findings) = match tokio::time::timeout(LEADER_WAIT, client.status()).await {
        Ok(Ok(status)) => (listed_in(&status), cluster_wide(&status)),
        Ok(Err(error)) => leaderless(client, error.to_string()),
        Err(_) => leaderless(client, format!("none has answered as the leader for {} s", LEADER_WAIT.as_secs())),
    };
    join_all(daemons.iter_mut().map(|daemon| probe_daemon(endpoint, daemon))).await;
    if endpoint.identity().role == Role::User {
        let problem = "the paths between the daemons have not been checked, since a user may not have them tried";
        let remedy = "run this as an administrator, or on a daemon's machine";
        findings.push(DoctorFinding::general("network", problem.to_owned(), remedy).into_warning());
    } else {
        call_one_another(endpoint, &mut daemons).await;
    }
    findings.extend(diagnosis::diagnose(&daemons, Release::OWN));
    findings.sort_by_key(|finding| finding.severity);

    Diagnosis { daemons: daemons.len(), findings }
}

/// Fails, naming the remedy, unless the masters reach a daemon that has just been started on this machine.
pub(crate) async fn check_reach(client: &Client, name: &str, address: SocketAddr) -> anyhow::Result<()> {
    let endpoint = client.masters().endpoint();
    let masters = client.masters().addresses().into_iter().filter(|master| master.name != name);
    let ask = async |master: MasterAddress| {
        let found = chunkmill_daemon::probe::reach(endpoint, master.address, vec![address]).await.pop()?;
        Some((master.name, found.and_then(|found| check_name(name, &found)).err()?))
    };
    let Some((from, reason)) = join_all(masters.map(ask)).await.into_iter().flatten().next() else { return Ok(()) };
    bail!("{from} cannot reach it at {address} ({reason}); {}", diagnosis::remedy_for_unreachable(address))
}

fn unprobed(name: &str, role: Role, address: SocketAddr, is_heard: Option<bool>) -> DaemonObservation {
    let probed = Err("not asked".to_owned());
    DaemonObservation {
        name: name.to_owned(),
        role,
        address,
        is_heard,
        probed,
        other_release: None,
        calls: Vec::new(),
        disks: Vec::new(),
    }
}

fn listed_in(status: &ClusterStatus) -> Vec<DaemonObservation> {
    let masters = status.masters.iter().map(|it| unprobed(&it.name, Role::Master, it.address, Some(it.up)));
    let disk = |disk: &DiskStatus| DiskObservation {
        path: disk.path.clone(),
        used_bytes: disk.used_bytes,
        free_bytes: disk.free_bytes,
        fault: disk.problem.clone(),
    };
    // A drained node may be switched off.
    let nodes =
        status.nodes.iter().filter(|it| it.live || it.state != NodeState::Drained).map(|it| DaemonObservation {
            disks: it.disks.iter().filter(|_| it.live).map(disk).collect(),
            ..unprobed(&it.node.name, Role::Node, it.node.address, Some(it.live))
        });
    masters.chain(nodes).collect()
}

fn leaderless(client: &Client, reason: String) -> (Vec<DaemonObservation>, Vec<DoctorFinding>) {
    let masters = client.masters().addresses();
    let problem = format!("the masters cannot say which nodes there are: {reason}");
    let finding = DoctorFinding::general(
        "leader",
        problem,
        "have more than half of the masters run this release and reach one another",
    );
    (masters.iter().map(|it| unprobed(&it.name, Role::Master, it.address, None)).collect(), vec![finding])
}

fn cluster_wide(status: &ClusterStatus) -> Vec<DoctorFinding> {
    let (mut found, replicas) = (Vec::new(), status.settings.replicas);
    let nodes = status.nodes.iter().filter(|node| node.state == NodeState::Up).count();
    for (name, problem) in status.masters.iter().filter_map(|master| Some((&master.name, master.problem.as_ref()?))) {
        let finding =
            DoctorFinding::general("disk", format!("{name}: {problem}"), "free space there, and it goes on by itself");
        found.push(DoctorFinding { member: Some(name.clone()), ..finding });
    }
    // Nodes of another release look dead to the leader, and have a finding of their own.
    if !status.other_releases.is_empty() {
        return found;
    }
    if nodes < replicas.into() {
        let problem = format!("a file should have {replicas} copies, on {} up", count(nodes as u64, "node"));
        let finding = DoctorFinding::general("nodes", problem, "start or add nodes, or lower the setting replicas");
        found.push(if nodes >= status.settings.required_copies(replicas).into() {
            finding.into_warning()
        } else {
            finding
        });
    }
    let has_dead_node = status.nodes.iter().any(|node| node.state == NodeState::Dead);
    found.extend(data_checks::missing_chunks(&status.health, has_dead_node));
    found.extend(data_checks::safe_mode(&status.health, &status.metadata_copies));
    found.extend(status.metadata_copies.iter().filter_map(data_checks::stale_copy));
    found
}

fn check_name(expected: &str, found: &str) -> Result<(), String> {
    if expected == found { Ok(()) } else { Err(format!("{found} answers there")) }
}

async fn probe_daemon(endpoint: &Endpoint, daemon: &mut DaemonObservation) {
    let probed = chunkmill_daemon::probe::query(endpoint, daemon.address).await;
    if let Err(RpcError::OtherRelease { release, .. }) = probed {
        daemon.other_release = Some(release);
    }
    daemon.probed = probed
        .map_err(chunkmill_daemon::probe::reason)
        .and_then(|it| check_name(&daemon.name, &it.facts.name).map(|()| it));
}

async fn call_one_another(endpoint: &Endpoint, daemons: &mut [DaemonObservation]) {
    let all = &*daemons;
    let call_from = async |from: usize| {
        let around = (1..all.len()).map(|step| (from + step) % all.len());
        let (masters, nodes): (Vec<_>, Vec<_>) = around.partition(|&to| all[to].role == Role::Master);
        let targets = Vec::from_iter(masters.into_iter().chain(nodes.into_iter().take(NEIGHBOURS)));
        let found = chunkmill_daemon::probe::reach(
            endpoint,
            all[from].address,
            targets.iter().map(|&to| all[to].address).collect(),
        )
        .await;
        Vec::from_iter(targets.into_iter().zip(found).map(|(to, found)| {
            (to, (all[from].name.clone(), found.and_then(|found| check_name(&all[to].name, &found))))
        }))
    };
    let calls = join_all((0..all.len()).filter(|&from| all[from].probed.is_ok()).map(call_from)).await;
    calls.into_iter().flatten().for_each(|(to, call)| daemons[to].calls.push(call));
}
