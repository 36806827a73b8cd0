//! Forms a local cluster if it is new, starts whatever of it is not running, and waits until all have joined.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use chunkmill_common::identity::{Authority, CERTIFICATE_LIFETIME, ClusterFolder, Identity, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_daemon;
use chunkmill_daemon::folders::is_local_cluster;
use chunkmill_daemon::process::{Lifetime, StartedDaemon};
use chunkmill_daemon::{DaemonConfig, NodeConfig};
use chunkmill_dfs::{Client, ClusterStatus, NodeStatus};
use chunkmill_dfs_client::MembersExt;
use chunkmill_dfs_state::DfsState;
use chunkmill_mapreduce_state::Cluster;
use futures_util::future::join_all;
use tokio::time::Instant;

use super::{LocalCluster, LocalDaemon, LocalLayout, LocalOptions, ports};
use crate::notice::{Notice, Notify};

/// Long enough for a master to load, or a node to list, many millions of records.
const START_LIMIT: Duration = Duration::from_secs(300);
const JOIN_LIMIT: Duration = Duration::from_secs(60);
/// How often a node is started, each time on another port.
const MAX_STARTS: usize = 4;
const POLL: Duration = Duration::from_millis(5);
/// How the names of a cluster's own files and folders start.
const OWN_NAMES: [&str; 5] = ["cluster.toml", "authority.", "member.", "master-", "node-"];

/// Returns the cluster's status once all of its daemons have joined.
pub async fn up(
    folder: &Path,
    options: LocalOptions,
    lifetime: Lifetime,
    notify: Notify<'_>,
) -> anyhow::Result<ClusterStatus> {
    let mut cluster = if is_local_cluster(folder) { LocalCluster::open(folder)? } else { LocalCluster::claim(folder)? };
    let context = || format!("cannot start the cluster in {}", folder.display());
    cluster.layout.apply(options, ports::pick).with_context(context)?;
    cluster.start(lifetime, notify).await.with_context(context)
}

impl LocalCluster {
    fn claim(folder: &Path) -> anyhow::Result<Self> {
        ensure!(
            !folder.is_file(),
            "{} is a file, and a cluster needs a folder; choose another --dir",
            folder.display()
        );
        let names = std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut names = names.filter_map(|name| name.into_string().ok());
        if let Some(name) = names.find(|name| OWN_NAMES.iter().any(|start| name.starts_with(start))) {
            bail!("{} holds {name}, which a new cluster could overwrite; choose another --dir", folder.display());
        }
        let lock = FolderLock::acquire(folder)?;
        ensure!(
            !is_local_cluster(folder),
            "another command has just made a cluster in {}; run this again",
            folder.display()
        );
        Ok(Self { folder: std::path::absolute(folder)?, layout: LocalLayout::default(), _lock: lock })
    }

    async fn start(&mut self, lifetime: Lifetime, notify: Notify<'_>) -> anyhow::Result<ClusterStatus> {
        self.save()?;
        if !self.layout.formed {
            self.form()?;
        }
        self.renew(&self.folder)?;
        let (masters, mut nodes) = self.in_service();
        let mut started = match self
            .start_stopped(&masters, lifetime, notify)
            .await
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<Vec<_>, _>>()
        {
            Ok(started) => started,
            Err(error) => {
                if 2 * masters.iter().filter(|master| self.is_running(master)).count() > masters.len() {
                    self.start_nodes(&nodes, lifetime, notify).await?;
                    notify(Notice::UsableWithoutAllMasters);
                }
                return Err(error);
            }
        };
        let client = Client::connect(&self.folder)?;
        // If all masters have just started, they know of no earlier node process, and asking them would only wait for
        // the nodes.
        let before = if started.len() == masters.len() { Vec::new() } else { client.status().await?.nodes };
        self.apply_settings(&client).await?;
        let revoked = Vec::from_iter(client.members().await?.into_iter().filter(|member| member.revoked));
        nodes.retain(|node| revoked.iter().all(|member| member.name != node.name));
        started.extend(self.start_nodes(&nodes, lifetime, notify).await?);
        self.wait_for_all(&client, &Vec::from_iter(masters.into_iter().chain(nodes)), &before, started).await
    }

    /// Each setting is sent only once, so that a later start does not undo "chunkmill set".
    async fn apply_settings(&mut self, client: &Client) -> anyhow::Result<()> {
        if self.layout.settings.is_empty() {
            return Ok(());
        }
        let present = client.settings().await?;
        let mut wanted = present;
        for (key, value) in &self.layout.settings {
            wanted.set(key, value)?;
        }
        if wanted != present {
            client.set_settings(wanted).await?;
        }
        self.layout.settings.clear();
        self.save()
    }

    /// A node tells the masters its address, so one that fails because another program has its port moves and starts again.
    async fn start_nodes(
        &mut self,
        nodes: &[LocalDaemon],
        lifetime: Lifetime,
        notify: Notify<'_>,
    ) -> anyhow::Result<Vec<(String, StartedDaemon)>> {
        let (mut started, mut unstarted, mut starts) = (Vec::new(), nodes.to_vec(), 0);
        while !unstarted.is_empty() {
            let outcomes = self.start_stopped(&unstarted, lifetime, notify).await;
            starts += 1;
            for (node, outcome) in std::mem::take(&mut unstarted).into_iter().zip(outcomes) {
                match outcome {
                    Err(_) if starts < MAX_STARTS && !self.is_running(&node) && !ports::is_free(node.port) => {
                        unstarted.push(self.move_to_free_port(node)?);
                    }
                    outcome => started.push(outcome),
                }
            }
        }
        started.into_iter().filter_map(Result::transpose).collect()
    }

    fn move_to_free_port(&mut self, node: LocalDaemon) -> anyhow::Result<LocalDaemon> {
        let port = ports::pick(&self.layout)?;
        self.layout.node_ports.iter_mut().filter(|old| **old == node.port).for_each(|old| *old = port);
        self.save().map(|()| LocalDaemon { port, ..node })
    }

    /// Forms the cluster. No daemon runs until this has finished, so the work of an interrupted attempt can be redone.
    fn form(&mut self) -> anyhow::Result<()> {
        let authority = Authority::generate()?;
        authority.save(&self.folder)?;
        self.enrol(&authority, "admin", Role::Admin, &self.folder)?;
        let masters = self.master_addresses();
        let founders =
            masters.iter().map(|master| (master.name.as_str(), Role::Master)).chain([("admin", Role::Admin)]);
        let dfs =
            DfsState::bootstrap(authority.into(), founders.map(|(name, role)| Identity { name: name.into(), role }));
        for folder in masters.iter().map(|master| self.folder.join(&master.name)) {
            // A folder from an interrupted attempt holds only an authority that is no longer used.
            if folder.exists() {
                std::fs::remove_dir_all(&folder)?;
            }
            chunkmill_raft::form_with(&folder, &masters, Cluster::from(dfs.clone()))?;
        }
        self.layout.formed = true;
        self.save()
    }

    fn enrol(&self, authority: &Authority, name: &str, role: Role, folder: &Path) -> anyhow::Result<()> {
        let credentials = authority.issue(name, role)?;
        Ok(ClusterFolder::new(self.master_addresses(), credentials).save(folder)?)
    }

    /// A local cluster may lie unused for longer than a certificate lasts.
    fn renew(&self, folder: &Path) -> anyhow::Result<()> {
        let credentials = ClusterFolder::load(folder)?.credentials;
        if credentials.renewal_due_in().is_zero() {
            Authority::load(&self.folder)?.renew(&credentials, folder, CERTIFICATE_LIFETIME)?;
        }
        Ok(())
    }

    /// One outcome for each member, which is `None` if it was running. One that fails does not keep the others from starting.
    async fn start_stopped(
        &self,
        members: &[LocalDaemon],
        lifetime: Lifetime,
        notify: Notify<'_>,
    ) -> Vec<anyhow::Result<Option<(String, StartedDaemon)>>> {
        let start = async |member: &LocalDaemon| {
            let name = member.name.clone();
            let Some(mut daemon) = self.start_one(member, lifetime, notify).context(name.clone())? else {
                return Ok(None);
            };
            let ready = tokio::time::timeout(START_LIMIT, daemon.ready()).await;
            ready.with_context(|| format!("{name} is still starting; see {name}/log there"))?.context(name.clone())?;
            Ok(Some((name, daemon)))
        };
        join_all(members.iter().map(start)).await
    }

    fn start_one(
        &self,
        member: &LocalDaemon,
        lifetime: Lifetime,
        notify: Notify<'_>,
    ) -> anyhow::Result<Option<StartedDaemon>> {
        let folder = self.folder_of(member);
        let (command, role) = if member.node.is_some() { ("node", Role::Node) } else { ("master", Role::Master) };
        if !ClusterFolder::exists(&folder) {
            self.enrol(&Authority::load(&self.folder)?, &member.name, role, &folder)?;
        }
        let saved = DaemonConfig::load(&folder).ok();
        // What no option sets stays as it is. Dropping `disks` would hide the replicas.
        let node = member.node.clone().map(|NodeConfig { rack, capacity, slots, memory, .. }| {
            let kept = saved.as_ref().and_then(|saved| saved.node.clone()).unwrap_or_default();
            NodeConfig { rack, capacity, slots, memory, ..kept }
        });
        let web = saved.as_ref().and_then(|saved| saved.web.clone());
        let config = DaemonConfig { node, web, ..DaemonConfig::new(ports::address(member.port)) };
        let unchanged = saved.is_some_and(|saved| saved == config);
        if !self.is_running(member) {
            if !unchanged {
                config.save(&folder)?;
            }
            self.renew(&folder)?;
            return StartedDaemon::spawn(command, &folder, lifetime).map(Some);
        }
        if !unchanged {
            notify(Notice::RestartNeeded { member: member.name.clone() });
        }
        Ok(None)
    }

    async fn wait_for_all(
        &self,
        client: &Client,
        members: &[LocalDaemon],
        before: &[NodeStatus],
        mut started: Vec<(String, StartedDaemon)>,
    ) -> anyhow::Result<ClusterStatus> {
        let deadline = Instant::now() + JOIN_LIMIT;
        loop {
            let status = client.status().await?;
            let is_new = |name: &str| started.iter().any(|(started, _)| started == name);
            let joined = |name: &str| has_joined(name, &status, is_new(name).then_some(before));
            let Some(late) = members.iter().find(|member| !joined(&member.name)) else {
                return Ok(status);
            };
            if let Some(other) = status.other_releases.iter().find(|other| !is_new(&other.name) && !joined(&other.name))
            {
                bail!("{} still runs Chunkmill {}; run \"chunkmill local down\" first", other.name, other.release);
            }
            for (name, daemon) in &mut started {
                daemon.check_alive().context(name.clone())?;
            }
            if Instant::now() > deadline {
                bail!("{0} runs but has not joined; see {0}/log there", late.name);
            }
            tokio::time::sleep(POLL).await;
        }
    }
}

/// The leader counts a killed node as up for a while, so a node that was started after `before` must show a new
/// incarnation.
fn has_joined(name: &str, now: &ClusterStatus, before: Option<&[NodeStatus]>) -> bool {
    let earlier = before.and_then(|before| before.iter().find(|node| node.node.name == name));
    now.masters.iter().any(|master| master.name == name && master.up)
        || now.nodes.iter().any(|node| {
            let same_process = earlier.is_some_and(|earlier| earlier.incarnation == node.incarnation);
            node.node.name == name && node.reported && !same_process
        })
}
