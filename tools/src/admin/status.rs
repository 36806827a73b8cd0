//! `chunkmill status`.

use std::time::Duration;

use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Release;
use chunkmill_common::shell::quote;
use chunkmill_common::units::{count, size};
use chunkmill_dfs::{ClusterStatus, DiskState, DiskStatus, MetadataCopy};
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_protocol::health::{Problem, problems};
use chunkmill_mapreduce_client::ClientExt;
use chunkmill_mapreduce_protocol::scheduler_status::SchedulerStatus;
use chunkmill_web::PagesLink;
use serde_json::json;

use super::shares;
use crate::cli::{ClusterChoice, Stdout, note, print_json, table};

const SCHEDULER_WAIT: Duration = Duration::from_secs(5);

pub async fn show(cluster: &ClusterChoice, json: bool) -> anyhow::Result<()> {
    let client = cluster.connect()?;
    let status = client.status().await?;
    let pages = PagesLink::of_leader(client.masters()).await;
    let scheduler = ask_scheduler(client).await;
    if json {
        return print_json(&document(cluster, &status, scheduler.as_ref(), pages));
    }
    let scheduler = scheduler.unwrap_or_default();
    let mut sections = vec![summary(cluster, &status, pages), masters(&status), nodes(&status)];
    sections.extend(
        [node_traits(&scheduler), shares::users(&scheduler.users), shares::waiting_jobs(&scheduler.waiting)]
            .into_iter()
            .flatten(),
    );
    Ok(Stdout::line(sections.join("\n\n"))?)
}

/// A daemon's credentials do not reach jobs. The rest of the status is worth having without a slow scheduler's part.
async fn ask_scheduler(client: chunkmill_dfs::Client) -> Option<SchedulerStatus> {
    if !matches!(client.masters().endpoint().identity().role, Role::Admin | Role::User) {
        return None;
    }
    let jobs = chunkmill_mapreduce::Client::from(client);
    let answer = tokio::time::timeout(SCHEDULER_WAIT, jobs.scheduler_status()).await;
    let answer = answer.map_or_else(|_| Err("it has not answered".to_owned()), |it| it.map_err(|it| it.to_string()));
    answer.inspect_err(|why| note(format_args!("warning: the scheduler's part is left out: {why}"))).ok()
}

fn document(
    cluster: &ClusterChoice,
    status: &ClusterStatus,
    scheduler: Option<&SchedulerStatus>,
    pages: Option<PagesLink>,
) -> serde_json::Value {
    let nodes = status.nodes.iter().map(|node| {
        let traits = scheduler.and_then(|scheduler| scheduler.nodes.get(&node.node.name));
        json!({
            "name": node.node.name, "rack": node.node.rack, "address": node.node.address,
            "state": node.state.to_string(), "used_bytes": node.used_bytes, "free_bytes": node.free_bytes,
            "slots": node.slots, "memory_bytes": node.memory_bytes, "disks": Vec::from_iter(node.disks.iter().map(disk)),
            "gpus": traits.map(|it| it.gpus), "labels": traits.map(|it| &it.labels),
        })
    });
    json!({
        "cluster": cluster.folder.to_string_lossy(),
        "leader": status.leader,
        "web": pages.map(|pages| pages.url("/")),
        "masters": status.masters,
        "nodes": nodes.collect::<Vec<_>>(),
        "users": scheduler.map(|it| &it.users),
        "waiting": scheduler.map(|it| &it.waiting),
        "release": Release::OWN.to_string(),
        "other_releases": status.other_releases,
        "space": status.space,
        "health": status.health,
        "metadata_copies": Vec::from_iter(status.metadata_copies.iter().map(copy_document)),
        "settings": status.settings.pairs().into_iter().collect::<std::collections::BTreeMap<_, _>>(),
    })
}

fn disk(disk: &DiskStatus) -> serde_json::Value {
    json!({
        "path": disk.path, "state": disk.state.to_string(), "problem": disk.problem,
        "used_bytes": disk.used_bytes, "free_bytes": disk.free_bytes, "total_bytes": disk.total_bytes,
    })
}

fn summary(cluster: &ClusterChoice, status: &ClusterStatus, pages: Option<PagesLink>) -> String {
    let space = &status.space;
    let settings: Vec<_> = status.settings.pairs().iter().map(|(key, value)| format!("{key}={value}")).collect();
    let stored = format!(
        "{} in {}, {} of trash, {} of scratch",
        size(space.files.bytes),
        count(space.files.files, "file"),
        size(space.trash.bytes),
        size(space.scratch.bytes)
    );
    let rows = [
        ("Cluster", format!("{} ({})", cluster.folder.display(), cluster.reason)),
        ("Health", health(status)),
        ("Stored", stored),
        ("Metadata", describe_copies(&status.metadata_copies)),
        ("Settings", settings.join(" ")),
    ];
    let pages = pages.map(|pages| match pages.is_local_only() {
        true => ("Pages", format!("{} on the leader; elsewhere run \"chunkmill pages\"", pages.url("/"))),
        false => ("Pages", pages.url("/")),
    });
    table(b"<<", rows.into_iter().chain(pages).map(|(label, text)| [label.to_owned(), text]))
}

/// A daemon's state, or its release if that is not the leader's.
fn state(status: &ClusterStatus, name: &str, state: impl ToString) -> String {
    let other = status.other_releases.iter().find(|other| other.name == name);
    other.map_or(state.to_string(), |other| format!("runs {}", other.release))
}

fn health(status: &ClusterStatus) -> String {
    let (problems, chunks) = (problems(status), count(status.health.chunks, "chunk"));
    let replicas = match (status.health.missing, status.health.under_replicated) {
        (0, 0) if status.health.complete => format!("{chunks}, all fully replicated"),
        (0, 0) => format!("{chunks}; the leader is still gathering the nodes' reports"),
        (0, few) => format!("{chunks}, {few} with too few copies"),
        (missing, few) => format!(
            "{chunks}, {missing} MISSING and {few} with too few copies; see \"dfs fsck\". Any that it does not list \
             belong to the trash or to scratch, which \"dfs df\" shows"
        ),
    };
    if problems.is_empty() {
        return format!("good: {replicas}");
    }
    let (mut before, mut after) = (String::new(), "");
    let counted = |names: Vec<&str>, noun| count(names.len() as u64, noun);
    for problem in problems {
        match problem {
            // The replicas on nodes of another release are unknown, so no count of them would be true.
            Problem::MixedReleases(daemons) => {
                return format!(
                    "MIXED RELEASES: the leader runs {} and {} another; nothing is repaired or deleted until you \
                     install one release on every machine and restart the daemons",
                    Release::OWN,
                    counted(daemons, "daemon")
                );
            }
            Problem::NoNodeUp => before += "NO NODE is up; ",
            Problem::MastersDown(masters) => before += &format!("{} DOWN; ", counted(masters, "master")),
            Problem::NodesDown(nodes) => before += &format!("{} DOWN; ", counted(nodes, "node")),
            Problem::NodeDisks(nodes) => before += &format!("a disk at fault on {}; ", counted(nodes, "node")),
            Problem::MasterDisk { master, .. } => before += &format!("a disk at fault on {master}; "),
            Problem::SafeMode => after = "; nothing is deleted until \"chunkmill release\" (see \"chunkmill kept\")",
            Problem::MissingChunks(_) | Problem::UnderReplicatedChunks(_) | Problem::GatheringReports => {}
        }
    }
    format!("{before}{replicas}{after}")
}

fn masters(status: &ClusterStatus) -> String {
    let rows = status.masters.iter().map(|master| {
        let usual = match master.up {
            true if master.name == status.leader => "leader",
            true => "up",
            false => "down",
        };
        [master.name.clone(), master.address.to_string(), state(status, &master.name, usual)]
    });
    let listed = table(b"<<<", [["MASTER", "ADDRESS", "STATE"].map(String::from)].into_iter().chain(rows));
    let problems = status.masters.iter().filter_map(|master| Some((&master.name, master.problem.as_ref()?)));
    problems.fold(listed, |text, (name, problem)| format!("{text}\n\n{name}: {problem}. Free space there."))
}

fn nodes(status: &ClusterStatus) -> String {
    let cluster = status;
    let rows = status.nodes.iter().map(|status| {
        let (node, state) = (status.node.clone(), state(cluster, &status.node.name, status.state));
        let (used, free) = (size(status.used_bytes), size(status.free_bytes));
        let good = status.disks.iter().filter(|disk| disk.state == DiskState::Good).count();
        let disks =
            if good == status.disks.len() { good.to_string() } else { format!("{good} of {}", status.disks.len()) };
        let (slots, memory) = (status.slots.to_string(), size(status.memory_bytes));
        [node.name, node.address.to_string(), node.rack, state, used, free, disks, slots, memory]
    });
    let heads = ["NODE", "ADDRESS", "RACK", "STATE", "USED", "FREE", "DISKS", "SLOTS", "MEMORY"].map(String::from);
    let problems =
        status.nodes.iter().flat_map(|node| node.disks.iter().filter_map(|disk| disk_problem(&node.node.name, disk)));
    problems.fold(table(b"<<<<>>>>>", [heads].into_iter().chain(rows)), |text, disk_problem| {
        format!("{text}\n\n{disk_problem}")
    })
}

/// The nodes that have GPUs or labels, if any do.
fn node_traits(scheduler: &SchedulerStatus) -> Option<String> {
    let special = scheduler.nodes.iter().filter(|(_, node)| node.gpus > 0 || !node.labels.is_empty());
    let rows =
        Vec::from_iter(special.map(|(name, node)| [name.clone(), node.gpus.to_string(), node.labels.to_string()]));
    (!rows.is_empty()).then(|| table(b"<><", [["NODE", "GPUS", "LABELS"].map(String::from)].into_iter().chain(rows)))
}

fn disk_problem(node: &str, disk: &DiskStatus) -> Option<String> {
    let (path, problem) = (&disk.path, disk.problem.as_ref()?);
    let state = if disk.state == DiskState::Failed { "has FAILED" } else { "takes no replicas" };
    Some(format!(
        "The disk {path} of {node} {state}: {problem}.\nMount or mend it, and the node takes it back. For a new disk in \
         its place: chunkmill use-disk {} {}",
        quote(node),
        quote(path)
    ))
}

fn copy_document(copy: &MetadataCopy) -> serde_json::Value {
    let lag_seconds = copy.lag.map(|lag| lag.as_secs_f64());
    json!({ "node": copy.node, "lag_seconds": lag_seconds, "newer": copy.is_newer, "problem": copy.problem })
}

fn describe_copies(copies: &[MetadataCopy]) -> String {
    let describe = |MetadataCopy { node, lag, is_newer, problem, .. }: &MetadataCopy| {
        let state = match lag {
            _ if *is_newer => "NEWER than the masters'".to_owned(),
            None if problem.is_some() => "none".to_owned(),
            None => "on its way".to_owned(),
            Some(lag) if lag.is_zero() => "up to date".to_owned(),
            Some(lag) => format!("{:.1} s behind", lag.as_secs_f64().max(0.1)),
        };
        format!("{node} ({state}{})", problem.iter().map(|problem| format!(": {problem}")).collect::<String>())
    };
    if copies.is_empty() {
        return "no node that is up has a copy".to_owned();
    }
    let mut text = format!("copied to {}", Vec::from_iter(copies.iter().map(describe)).join(", "));
    if copies.iter().any(|copy| copy.is_newer) {
        text += "; \"chunkmill release\" gives the newer up. To go on from it instead, stop the masters and run \
                 \"chunkmill recover --from NODE\"";
    }
    text
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs::{NodeAddress, NodeState, NodeStatus};

    use super::*;

    #[test]
    fn a_dead_node_or_a_bad_disk_is_not_good_even_if_every_chunk_has_its_copies() {
        let mut well = ClusterStatus::new("a".into(), Default::default());
        well.nodes =
            vec![NodeStatus::new(NodeAddress::new("n", "r", "127.0.0.1:1".parse().unwrap()), NodeState::Up); 2];
        (well.nodes[0].live, well.nodes[1].live, well.health.complete) = (true, true, true);
        assert_eq!(health(&well), "good: 0 chunks, all fully replicated");
        let (mut dead_node, mut bad_disk) = (well.clone(), well);
        dead_node.nodes[0].live = false;
        assert_eq!(health(&dead_node), "1 node DOWN; 0 chunks, all fully replicated");
        bad_disk.nodes[0].disks.push(DiskStatus::new("/d".into(), DiskState::Failed, None));
        assert_eq!(health(&bad_disk), "a disk at fault on 1 node; 0 chunks, all fully replicated");
    }
}
