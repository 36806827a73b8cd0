//! Finds the latest metadata that is left, in stopped masters' folders and in the nodes' copies.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use chunkmill_common::identity::{Authority, ClusterId};
use chunkmill_common::rpc::{Endpoint, within};
use chunkmill_dfs::NodeAddress;
use chunkmill_dfs_node::metadata_copy::{self, Rebuilt};
use chunkmill_dfs_protocol::{CopyFetchProtocol, CopyInquiryProtocol, MetadataCopyError, MetadataCopyPosition};
use chunkmill_dfs_state::Secrets;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::{LogError, StateBackup};
use futures_util::future::join_all;

use super::restored_log::RestoredLog;
use crate::notice::{Notice, Notify};

/// A node that has just started reads all of its copy before it answers.
const NODE_WAIT: Duration = Duration::from_secs(120);

/// Overrides where a recovery takes the metadata and the secrets from.
#[derive(Clone, Debug, Default)]
pub struct MetadataSources {
    /// Use what this master or node has, even if another has later metadata.
    pub from: Option<String>,
    /// A backup of any age, for the authority's key and the S3 secrets, which the nodes' copies lack.
    pub keys_from: Option<PathBuf>,
}

/// Metadata, and the member that had it.
struct FoundMetadata {
    member: String,
    position: MetadataCopyPosition,
    state: StateBackup<Cluster>,
}

enum CopyLocation {
    File(PathBuf),
    Node(Endpoint, SocketAddr),
}

/// What has been found so far.
pub struct MetadataSearch<'a> {
    options: MetadataSources,
    notify: Notify<'a>,
    /// The latest metadata among the masters' own logs.
    own: Option<FoundMetadata>,
    secrets: Secrets,
    copies: BTreeMap<String, (MetadataCopyPosition, CopyLocation)>,
}

impl<'a> MetadataSearch<'a> {
    pub fn new(options: MetadataSources, notify: Notify<'a>) -> Self {
        Self { options, notify, own: None, secrets: Secrets::default(), copies: BTreeMap::new() }
    }

    /// The authority in the masters' own metadata, if any could be read.
    pub fn authority(&self) -> Option<Authority> {
        self.secrets.authority.as_ref().map(Authority::from)
    }

    /// The nodes that the masters' own metadata lists.
    pub fn known_nodes(&mut self) -> Vec<NodeAddress> {
        self.own.iter_mut().flat_map(|own| own.state.machine().dfs.nodes().known().values().cloned()).collect()
    }

    /// Reads the folder of a master, which the caller has locked. `cluster` is the one that it must be of.
    pub async fn read_master(&mut self, name: &str, folder: &Path, cluster: Option<ClusterId>) -> anyhow::Result<()> {
        RestoredLog::finish_interrupted(folder)?;
        if !chunkmill_raft::is_formed(folder) {
            return Ok(());
        }
        let (mut state, is_whole) = match StateBackup::<Cluster>::of_master(folder).await {
            Ok(state) => (state, true),
            Err(LogError::Damaged { folder: damaged, reason }) => {
                (self.notify)(Notice::LogDamaged { folder: damaged, reason });
                let Ok(state) = StateBackup::of_masters_snapshot(folder) else { return Ok(()) };
                (state, false)
            }
            Err(other) => return Err(other.into()),
        };
        let secrets = state.machine().dfs.take_secrets();
        check_cluster(&secrets, cluster, folder)?;
        let position = MetadataCopyPosition::of(state.epoch(), state.machine().dfs.namespace());
        let is_latest = self.own.as_ref().is_none_or(|own| own.position.rank() < position.rank());
        if is_whole && is_latest && self.is_wanted(name) {
            (self.own, self.secrets) = (Some(FoundMetadata { member: name.to_owned(), position, state }), secrets);
        } else {
            self.secrets.fill_from(secrets);
        }
        Ok(())
    }

    /// Looks into the folder of a node on this machine, and returns the nodes that it knows to have a copy.
    pub fn read_node(&mut self, name: &str, folder: &Path) -> Vec<NodeAddress> {
        let path = metadata_copy::copy_path(folder);
        match metadata_copy::holding(folder) {
            Ok(holding) => {
                self.copies
                    .extend(holding.copy.map(|position| (name.to_owned(), (position, CopyLocation::File(path)))));
                holding.holders
            }
            Err(error) => {
                let reason = format!("cannot read {}: {error}", path.display());
                (self.notify)(Notice::CopyUnknown { node: name.to_owned(), reason });
                Vec::new()
            }
        }
    }

    /// Asks these nodes what they have, and then any others that they know to have a copy.
    pub async fn ask_nodes(&mut self, endpoint: &Endpoint, mut nodes: Vec<NodeAddress>) {
        let mut asked = BTreeSet::new();
        while !nodes.is_empty() {
            nodes.retain(|node| {
                !self.copies.contains_key(&node.name) && asked.insert((node.name.clone(), node.address))
            });
            let ask = async |node: NodeAddress| {
                (endpoint.call::<CopyInquiryProtocol>(node.address, &(), NODE_WAIT).await, node)
            };
            for (answer, node) in join_all(std::mem::take(&mut nodes).into_iter().map(ask)).await {
                match answer.map_err(anyhow::Error::from).and_then(|answer| Ok(answer?)) {
                    Ok(holding) => {
                        let location = CopyLocation::Node(endpoint.clone(), node.address);
                        self.copies.extend(holding.copy.map(|position| (node.name, (position, location))));
                        nodes.extend(holding.holders);
                    }
                    Err(reason) => (self.notify)(Notice::CopyUnknown { node: node.name, reason: reason.to_string() }),
                }
            }
        }
    }

    /// The latest state that can be read, with the secrets that are left. `authority` is given the authority among
    /// those secrets, if there is one, and returns the one to use.
    /// A copy that must be fetched is put in `scratch` meanwhile.
    pub async fn finish(
        mut self,
        cluster: ClusterId,
        scratch: &Path,
        authority: impl FnOnce(Option<Authority>) -> anyhow::Result<Authority>,
    ) -> anyhow::Result<StateBackup<Cluster>> {
        if let Some(file) = &self.options.keys_from {
            let secrets = StateBackup::<Cluster>::read(file)?.machine().dfs.take_secrets();
            check_cluster(&secrets, Some(cluster), file)?;
            self.secrets.fill_from(secrets);
        }
        let FoundMetadata { member, position, mut state } = self.latest(scratch).await?;
        (self.notify)(Notice::MetadataChosen { member, changed: position.time.into() });
        self.secrets.authority = Some(authority(self.authority())?.into());
        let lost = state.machine().dfs.put_secrets(self.secrets);
        if !lost.is_empty() {
            let owners = BTreeSet::from_iter(lost.iter().map(|key| key.owner.to_string()));
            (self.notify)(Notice::S3SecretsLost { keys: lost.len() as u64, owners: owners.into_iter().collect() });
        }
        Ok(state)
    }

    async fn latest(&mut self, scratch: &Path) -> anyhow::Result<FoundMetadata> {
        let mut copies = Vec::from_iter(std::mem::take(&mut self.copies));
        copies.sort_by_key(|(_, (position, location))| (position.rank(), matches!(location, CopyLocation::File(_))));
        for (node, (position, _)) in &copies {
            (self.notify)(Notice::CopyFound { node: node.clone(), changed: position.time.into() });
        }
        let mut best = self.own.take();
        copies.retain(|(node, _)| self.is_wanted(node));
        let claims = Vec::from_iter(copies.iter().rev().map(|(node, (position, _))| (node.clone(), *position)));
        for (member, (claimed, location)) in copies.into_iter().rev() {
            let is_later = |best: &mut FoundMetadata| best.position.epoch.generation > claimed.epoch.generation;
            if best.as_mut().is_some_and(|best| best.covers(claimed) || is_later(best)) {
                break;
            }
            match location.rebuild(&member, scratch).await? {
                Ok(Rebuilt { state, position, fault }) => {
                    if let Some(fault) = fault {
                        (self.notify)(Notice::CopyTruncated { node: member.clone(), reason: fault.to_string() });
                    }
                    if !best.as_mut().is_some_and(|best| best.covers(position)) {
                        best = Some(FoundMetadata { member, position, state });
                    }
                    if position.rank() >= claimed.rank() {
                        break;
                    }
                }
                Err(error) => (self.notify)(Notice::CopyDamaged { node: member, reason: error.to_string() }),
            }
        }
        for (member, claimed) in claims {
            if let Some(best) = best.as_mut().filter(|best| best.position.epoch.generation > claimed.epoch.generation)
                && !best.covers(claimed)
            {
                bail!(
                    "{} was restored after the copy on {member} was made, so each may have files that the other \
                     lacks; choose one with --from",
                    best.member
                );
            }
        }
        match (best, &self.options.from) {
            (Some(best), _) => Ok(best),
            (None, Some(name)) => bail!("no metadata of {name} has been found; name another, or leave out --from"),
            (None, None) => bail!(
                "no metadata has been found; start the nodes, run this on the machine of another node or master, or use \
                 \"chunkmill restore\" with a backup"
            ),
        }
    }

    fn is_wanted(&self, member: &str) -> bool {
        self.options.from.as_ref().is_none_or(|wanted| wanted == member)
    }
}

impl FoundMetadata {
    fn covers(&mut self, copy: MetadataCopyPosition) -> bool {
        copy.is_superseded_by(self.position.epoch, self.state.machine().dfs.namespace())
    }
}

impl CopyLocation {
    /// A copy that cannot be fetched is an error, since a later try may get it. One that is damaged is only passed over.
    async fn rebuild(self, node: &str, scratch: &Path) -> anyhow::Result<std::io::Result<Rebuilt<Cluster>>> {
        Ok(match self {
            Self::File(path) => metadata_copy::rebuild(&path),
            Self::Node(endpoint, address) => {
                let fetched = fetch(&endpoint, address, scratch).await.with_context(|| {
                    format!("cannot fetch the copy on {node} (try again, or choose an older one with --from)")
                })?;
                metadata_copy::rebuild(fetched.path())
            }
        })
    }
}

async fn fetch(endpoint: &Endpoint, node: SocketAddr, scratch: &Path) -> anyhow::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::with_prefix_in("copy-", scratch)?;
    let mut receiver = within(NODE_WAIT, endpoint.open::<CopyFetchProtocol>(node, &())).await?.receiver;
    loop {
        let piece: Result<bytes::Bytes, MetadataCopyError> = within(NODE_WAIT, receiver.receive()).await?;
        match piece? {
            piece if piece.is_empty() => return Ok(file),
            piece => file.write_all(&piece)?,
        }
    }
}

fn check_cluster(secrets: &Secrets, cluster: Option<ClusterId>, path: &Path) -> anyhow::Result<()> {
    let found = secrets.authority.as_ref().map(|authority| Authority::from(authority).cluster_id());
    if found.zip(cluster).is_some_and(|(found, cluster)| found != cluster) {
        bail!("{} holds the metadata of another cluster; name one of this cluster", path.display());
    }
    Ok(())
}
