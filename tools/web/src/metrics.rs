//! The figures for Prometheus, read afresh at each scrape. Those of the whole cluster come from the leader alone.

use chunkmill_dfs::{ClusterStatus, DiskState, DiskStatus, NodeState, NodeStatus};
use chunkmill_dfs_node::Node;
use chunkmill_dfs_state::QuotaStatus;
use chunkmill_mapreduce_server::overview::JobCounts;
use chunkmill_mapreduce_worker::load::WorkerLoad;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;

pub const MEDIA_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn of_master(
    name: &str,
    leads: bool,
    applied: u64,
    cluster: Option<(ClusterStatus, JobCounts, Vec<QuotaStatus>)>,
) -> String {
    let mut metrics = MetricsRegistry::new(name, "master");
    metrics.gauge("master_is_leader", "Whether this master leads", leads.into());
    metrics.gauge("master_applied_index", "How far this master has applied the log", applied);
    if let Some((status, jobs, all_quotas)) = cluster {
        members(&mut metrics, &status);
        storage(&mut metrics, &status);
        quotas(&mut metrics, &all_quotas);
        let JobCounts { running, succeeded, failed, killed, maps_left, reduces_left } = jobs;
        let states = [("running", running), ("succeeded", succeeded), ("failed", failed), ("killed", killed)];
        metrics.gauges("jobs", "Running jobs, and the finished ones that are remembered", by("state", states));
        let left = [("map", maps_left), ("reduce", reduces_left)];
        metrics.gauges("tasks_left", "Tasks of running jobs that have yet to succeed", by("kind", left));
    }
    metrics.text()
}

fn members(metrics: &mut MetricsRegistry, status: &ClusterStatus) {
    let masters = status.masters.iter().map(|master| (master.name.as_str(), master.up.into()));
    metrics.gauges("cluster_master_up", "Whether a master answers the leader", by("master", masters));
    let nodes = |value: fn(&NodeStatus) -> u64| {
        status.nodes.iter().map(move |of| (labels([("node", &of.node.name), ("rack", &of.node.rack)]), value(of)))
    };
    metrics.gauges("cluster_node_up", "Whether the leader hears a node", nodes(|of| of.live.into()));
    metrics.gauges("cluster_node_used_bytes", "What a node's replicas take", nodes(|of| of.used_bytes));
    metrics.gauges("cluster_node_free_bytes", "What a node's replicas may still take", nodes(|of| of.free_bytes));
    let bad_disks = nodes(|of| of.disks.iter().filter(|disk| disk.state != DiskState::Good).count() as u64);
    metrics.gauges("cluster_node_bad_disks", "A node's disks that have failed or take no writes", bad_disks);
    let states = [NodeState::Up, NodeState::Dead, NodeState::Draining, NodeState::Drained].map(|state| {
        (labels([("state", &state.to_string())]), status.nodes.iter().filter(|of| of.state == state).count() as u64)
    });
    metrics.gauges("cluster_nodes", "How many nodes are in each state", states);
}

fn storage(metrics: &mut MetricsRegistry, ClusterStatus { space, health, metadata_copies, .. }: &ClusterStatus) {
    let stored = [("files", space.files.bytes), ("trash", space.trash.bytes), ("scratch", space.scratch.bytes)];
    metrics.gauges("stored_bytes", "What is stored, counting one copy", by("use", stored));
    metrics.gauge("files", "Files outside the trash", space.files.files);
    metrics.gauge("chunks", "Chunks that files refer to", health.chunks);
    metrics.gauge("chunks_under_replicated", "Chunks with some good replicas, but too few", health.under_replicated);
    metrics.gauge("chunks_missing", "Chunks with no good replica on a live node", health.missing);
    metrics.gauge("safe_mode", "Whether deletion waits for an administrator's release", health.safe_mode.into());
    let lags = metadata_copies.iter().filter_map(|copy| Some((copy.node.as_str(), copy.lag?.as_secs())));
    metrics.gauges("metadata_copy_lag_seconds", "How far a node's copy of the metadata is behind", by("node", lags));
}

fn quotas(metrics: &mut MetricsRegistry, quotas: &[QuotaStatus]) {
    let each = |value: fn(&QuotaStatus) -> Option<u64>| {
        by("path", quotas.iter().filter_map(|status| Some((status.path.as_str(), value(status)?))))
    };
    metrics.gauges("quota_used_bytes", "The space that counts against a quota", each(|of| Some(of.used.space)));
    metrics.gauges("quota_limit_bytes", "The space that a quota allows", each(|of| of.quota.space));
    metrics.gauges("quota_used_files", "The files and folders under a quota", each(|of| Some(of.used.files)));
    metrics.gauges("quota_limit_files", "The files and folders that a quota allows", each(|of| of.quota.files));
}

pub fn of_node(node: &Node, load: &WorkerLoad) -> String {
    let (mut metrics, info) = (MetricsRegistry::new(&node.address().name, "node"), node.node_info());
    metrics.gauge("node_has_leader", "Whether a leader has answered within dead-after", node.is_heard().into());
    metrics.gauge("node_used_bytes", "What the replicas take", info.used_bytes);
    metrics.gauge("node_free_bytes", "What replicas may still take", info.free_bytes);
    let disks = |value: fn(&DiskStatus) -> u64| {
        by("path", info.resources.disks.iter().map(|disk| (disk.path.as_str(), value(disk))))
    };
    metrics.gauges(
        "node_disk_good",
        "Whether a disk is in full use",
        disks(|disk| (disk.state == DiskState::Good).into()),
    );
    metrics.gauges("node_disk_used_bytes", "What a disk's replicas take", disks(|disk| disk.used_bytes));
    metrics.gauges("node_disk_free_bytes", "What replicas may still take on a disk", disks(|disk| disk.free_bytes));
    metrics.gauge("node_slots", "How many tasks may run at once", load.slots.into());
    let attempts = [("running", load.running as u64), ("shuffling", load.waiting as u64)];
    metrics.gauges("node_attempts", "Attempts that have a slot, and reducers that do not yet", by("step", attempts));
    let ended = Family::<Labels, Counter>::default();
    let counts = [("succeeded", load.ended.succeeded), ("failed", load.ended.failed), ("killed", load.ended.killed)];
    for (labels, count) in by("outcome", counts) {
        ended.get_or_create(&labels).inc_by(count);
    }
    metrics.0.register("node_attempts_ended", "Attempts that have ended since the node started", ended);
    metrics.text()
}

struct MetricsRegistry(Registry);

impl MetricsRegistry {
    fn new(name: &str, role: &str) -> Self {
        let mut metrics = Self(Registry::with_prefix("chunkmill"));
        let build = labels([("name", name), ("role", role), ("version", env!("CARGO_PKG_VERSION"))]);
        metrics.gauges("build_info", "Which daemon this is", [(build, 1)]);
        metrics
    }

    fn gauge(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstGauge::new(signed(value)));
    }

    fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, u64)>) {
        let family = Family::<Labels, Gauge>::default();
        for (labels, value) in values {
            family.get_or_create(&labels).set(signed(value));
        }
        self.0.register(name, help, family);
    }

    fn text(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string takes any text");
        text
    }
}

fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn by<'a>(label: &'static str, values: impl IntoIterator<Item = (&'a str, u64)>) -> Vec<(Labels, u64)> {
    values.into_iter().map(|(text, value)| (labels([(label, text)]), value)).collect()
}

/// The library writes a label's value as it is given.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.map(|(name, text)| (name, text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_leave_its_label() {
        let text = super::of_master("a\"} 1\n\\", false, 0, None);
        assert!(text.contains(r#"chunkmill_build_info{name="a\"} 1\n\\",role="master","#), "{text}");
    }
}
