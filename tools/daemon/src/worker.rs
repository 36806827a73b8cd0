//! Runs a worker on a storage node, linked to whichever master leads.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::exit_on_panic;
use chunkmill_common::rpc::{RpcError, RpcStream};
use chunkmill_common::task::OwnedTask;
use chunkmill_dfs_node::Node;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::services::{PROGRESS, WorkerService};
use chunkmill_mapreduce_worker::confinement::{Confiner, Protection};
use chunkmill_mapreduce_worker::disks::{DataDisks, KEPT};
use chunkmill_mapreduce_worker::limits::TaskLimiter;
use chunkmill_mapreduce_worker::load::WorkerLoad;
use chunkmill_mapreduce_worker::outside::{self, NodeCredentials};
use chunkmill_mapreduce_worker::process::available_protection;
use chunkmill_mapreduce_worker::scratch::{WORK, remove_tree};
use chunkmill_mapreduce_worker::storage::dfs::DfsStorage;
use chunkmill_mapreduce_worker::storage::outside::MixedStorage;
use chunkmill_mapreduce_worker::{Worker, WorkerConfig};

use crate::node_config::NodeConfig;

/// On a data disk, which may hold other programs' folders too.
const JOBS_FOLDER: &str = "chunkmill-jobs";
const RELINK_AFTER_REFUSAL: Duration = Duration::from_millis(500);
const RELINK_AFTER: Duration = Duration::from_millis(20);
const LEAVE_WAIT: Duration = Duration::from_secs(1);

/// A node's worker.
pub struct NodeWorker {
    worker: Arc<Worker>,
    link: OwnedTask<()>,
}

struct NodeDisks {
    node: Node,
    /// The node's own folder, as the node names it and as the worker does.
    given_folder: PathBuf,
    folder: PathBuf,
}

impl NodeDisks {
    fn for_worker(&self, disk: &Path) -> PathBuf {
        if disk == self.given_folder { self.folder.clone() } else { disk.join(JOBS_FOLDER) }
    }
}

impl DataDisks for NodeDisks {
    fn working(&self) -> Vec<PathBuf> {
        self.node.working_disks().map(|disk| self.for_worker(disk)).collect()
    }

    fn choose(&self) -> Option<PathBuf> {
        self.node.choose_disk().map(|disk| self.for_worker(disk))
    }
}

/// Adds a worker to a node and joins the cluster with both. `folder` is the node's own.
pub fn start(node: &Node, folder: &Path, config: &NodeConfig, built_ins: PathBuf) -> Result<NodeWorker, Error> {
    let (resources, gpus, policy) = (config.resources(), config.offered_gpus(folder), config.task_policy(folder));
    let given_folder = folder.to_owned();
    let folder = folder.canonicalize().map_err(Error::local("find", folder))?;
    let limiter = TaskLimiter::of_node(config.limits(), resources.cores).map_err(Error::local("watch", &folder))?;
    tracing::info!("{}", limiter.describe());
    let protection = available_protection();
    if let Some(shortfall) = protection.shortfall() {
        let outcome =
            if policy.allow_unconfined { "users' tasks run all the same" } else { "only administrators' run" };
        tracing::warn!("{shortfall}, and {outcome}; {}", Protection::REMEDY);
    }
    let work = folder.join(WORK);
    remove_tree(&work).map_err(Error::local("clear", &work))?;
    let confiner = Arc::new(Confiner::new(policy, protection));
    let credentials = NodeCredentials::new(node.masters().clone(), confiner.clone());
    let config = WorkerConfig {
        name: node.address().name.clone(),
        slots: resources.cores,
        memory_bytes: resources.memory_bytes,
        gpus,
        labels: config.labels.clone().unwrap_or_default(),
        kept: folder.join(KEPT),
        data_disks: Some(Arc::new(NodeDisks { node: node.clone(), given_folder, folder: folder.clone() })),
        folder: folder.clone(),
        built_ins,
        confiner: Some(confiner),
        limiter,
        watched: None,
    };
    let store = Arc::new(DfsStorage { client: node.client(), node: Some(Arc::new(node.clone())) });
    let store = Arc::new(MixedStorage::new(store, Arc::new(credentials.clone())));
    let worker = Worker::new(config, store, Some((node.endpoint().clone(), node.address().address)));

    watch_disk(&worker, node).map_err(Error::local("watch", &folder))?;
    worker.serve_shuffle(node.endpoint());
    outside::serve(node.endpoint(), &worker, credentials, node.client());
    let reporting = worker.clone();
    node.start(move || {
        let progress = reporting.progress();
        if progress.is_empty() { Vec::new() } else { PROGRESS.encode(&progress) }
    });
    let link = exit_on_panic("the link to the scheduler", keep_linked(worker.clone(), node.clone()));
    Ok(NodeWorker { link: OwnedTask::spawn(link), worker })
}

fn watch_disk(worker: &Arc<Worker>, node: &Node) -> std::io::Result<()> {
    worker.guard_reserve()?;
    let node = node.clone();
    worker.report_disk_usage(move |space| node.set_job_space(space.job_bytes, space.kept_bytes, space.own_folder_bytes))
}

impl NodeWorker {
    /// Returns a function that reads the worker's current load.
    pub fn load_reader(&self) -> impl Fn() -> WorkerLoad + Send + Sync + use<> {
        let worker = self.worker.clone();
        move || worker.load()
    }

    /// Ends the running attempts. Finished map outputs stay, to be offered when the node is back.
    pub async fn stop(self) {
        // If the leader does not hear this, it treats the shutdown as a broken connection.
        let _unheard = tokio::time::timeout(LEAVE_WAIT, self.worker.announce_shutdown()).await;
        drop(self.link);
        self.worker.stop_attempts().await;
        // Dropping the worker would remove those map outputs.
        std::mem::forget(self.worker);
    }
}

async fn keep_linked(worker: Arc<Worker>, node: Node) {
    let (masters, mut logged) = (node.masters(), None);
    // Wait for the settings, which come once a leader has admitted the node. A duplicate of a running node must not
    // take over its connection to the scheduler.
    let _admitted = node.settings().wait_for(Option::is_some).await.is_ok();
    loop {
        // Tasks would hang with the folder's disk. Without a link, the scheduler runs them elsewhere.
        node.folder_works().await;
        let ended = match masters.open::<WorkerService>(node.address()).await {
            Ok(stream) => {
                let leader = stream.peer();
                tokio::select! {
                    ended = relay(&worker, stream) => ended,
                    _ = masters.await_new_leader(leader) => Ok(()),
                    () = node.folder_hangs() => Ok(()),
                }
            }
            Err(error) => Err(error),
        };
        if let Some(error) = ended.as_ref().err().filter(|&error| logged.as_ref() != Some(error)) {
            tracing::info!(%error, "the worker has no link to a leader");
        }
        // A refusal, such as from a leader of another release, will be repeated. So it is logged once and retried
        // slowly.
        logged = ended.err().filter(|error| !error.is_transient());
        tokio::time::sleep(if logged.is_some() { RELINK_AFTER_REFUSAL } else { RELINK_AFTER }).await;
    }
}

async fn relay(worker: &Arc<Worker>, stream: RpcStream) -> Result<(), RpcError> {
    let RpcStream { mut sender, mut receiver, .. } = stream;
    let (hello, mut notices) = worker.attach();
    let send = async {
        sender.send(&hello).await?;
        while let Some(notice) = notices.recv().await {
            sender.send(&notice).await?;
        }
        Ok(())
    };
    let receive = async {
        while let Some(command) = receiver.next().await? {
            worker.handle_command(command).await;
        }
        Ok(())
    };
    tokio::select! {
        ended = send => ended,
        ended = receive => ended,
    }
}
