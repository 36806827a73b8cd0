//! The coordinator's backend on a cluster, and the loop that runs a coordinator for each term in which
//! this master leads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use chunkmill_common::rpc::{Endpoint, RpcError, RpcStream, within};
use chunkmill_common::task::blocking;
use chunkmill_dfs::{ChunkId, NodeAddress, Settings};
use chunkmill_dfs_master::{ActiveLeader, Master, NodeEvent};
use chunkmill_dfs_state::{DrainState, Mac};
use chunkmill_mapreduce_master::coordinator::backend::{CommandError, CoordinatorBackend};
use chunkmill_mapreduce_master::coordinator::{Coordinator, CoordinatorInput};
use chunkmill_mapreduce_master::file_tree::FileTree;
use chunkmill_mapreduce_master::history::timeline::TimelineEvent;
use chunkmill_mapreduce_master::schedule::LinkId;
use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::outside::{Access, OutsideOptions, OutsideStorage};
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_protocol::services::PROGRESS;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId};
use chunkmill_mapreduce_state::{Cluster, ClusterAnswer, ClusterCommand, JobAnswer, JobCommand, JobTable};
use chunkmill_raft::ProposeError;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{mpsc, watch};

use crate::DfsTree;
use crate::history::JobHistory;
use crate::outside::{Keyring, NodeStorage, Nodes};

/// Replica locations only guide the scheduler, so resumed jobs wait no longer than this for the nodes' reports.
const LOCATIONS_WAIT: Duration = Duration::from_millis(500);
const HELLO_WAIT: Duration = Duration::from_secs(10);
const PRUNE_EVERY: Duration = Duration::from_secs(60);

struct ClusterBackend {
    master: Master<Cluster>,
    leading: ActiveLeader<Cluster>,
    history: Arc<JobHistory>,
    outside: (Nodes, Keyring),
}

impl CoordinatorBackend for ClusterBackend {
    fn peek<R>(&self, look: impl FnOnce(&JobTable) -> R) -> R {
        self.master.log().peek(|cluster| look(&cluster.jobs))
    }

    fn log(&self, command: JobCommand) -> BoxFuture<'static, Result<JobAnswer, CommandError>> {
        let (answer, leading) = (self.master.log().submit(None, ClusterCommand::Job(command)), self.leading.clone());
        async move {
            match answer.await {
                Ok(ClusterAnswer::Job(answer)) => return Ok(answer),
                Err(ProposeError::TooLarge) => return Err(CommandError::TooLarge),
                _ => {}
            }
            // Most likely the term is over. If it is not, the caller starts again from the log, but not at once.
            let _still_leading = tokio::time::timeout(Duration::from_secs(1), leading.deposed()).await;
            Err(CommandError::NotLeader)
        }
        .boxed()
    }

    fn plan<R: Send + 'static>(
        &self,
        work: impl FnOnce(&JobTable, &dyn FileTree) -> R + Send + 'static,
    ) -> BoxFuture<'static, R> {
        let snapshot = self.master.log().peek(Cluster::clone);
        blocking(move || work(&snapshot.jobs, &DfsTree(&snapshot.dfs))).boxed()
    }

    fn outside(&self, job: JobId) -> Option<Arc<dyn OutsideStorage>> {
        let plan = self.peek(|table| table.get(job).map(|record| record.plan.clone()))?;
        let (options, (nodes, keyring)) = (OutsideOptions::of(&plan)?, self.outside.clone());
        Some(Arc::new(NodeStorage::new(
            nodes,
            Access { options, credentials: None },
            keyring.holders(job),
            Some((job, keyring)),
        )))
    }

    fn discard(&self, value: impl Send + 'static) {
        tokio::task::spawn_blocking(move || drop(value));
    }

    fn shuffle_ticket(&self, job: JobId) -> Mac {
        self.leading.secret().mac("shuffle", &job)
    }

    fn is_admin(&self, member: &str) -> bool {
        self.master.log().peek(|cluster| cluster.dfs.members().get(member).is_some_and(|member| member.is_admin()))
    }

    fn uptime_ms(&self) -> u64 {
        self.master.log().uptime_ms()
    }

    fn holders(&self, chunks: &[ChunkId]) -> Vec<Vec<Arc<NodeAddress>>> {
        self.leading.holders(chunks)
    }

    fn settings(&self) -> Settings {
        self.master.log().peek(|cluster| *cluster.dfs.settings())
    }

    fn weights(&self) -> Arc<BTreeMap<String, u32>> {
        self.master.log().peek(|cluster| Arc::clone(&cluster.weights))
    }

    fn drain_states(&self) -> BTreeMap<String, DrainState> {
        self.master.log().peek(|cluster| cluster.dfs.nodes().drain_states().clone())
    }

    fn release(&self, nodes: BTreeSet<String>) {
        self.leading.set_unused_by_jobs(nodes);
    }

    fn trash_bytes(&self) -> Option<u64> {
        Some(self.master.log().peek(|cluster| cluster.dfs.namespace().space().trash.bytes))
    }

    fn record_attempt(&self, attempt: AttemptId, outcome: &AttemptOutcome, log: &AttemptLog) {
        self.history.record(attempt, outcome, log);
    }

    fn record_event(&self, job: JobId, event: TimelineEvent) {
        self.history.timelines.note(job, self.now_ms(), event);
    }
}

/// Runs a coordinator whenever this master leads.
pub async fn lead(
    master: Master<Cluster>,
    history: Arc<JobHistory>,
    (endpoint, keyring): (Endpoint, Keyring),
    inbox: watch::Sender<Option<mpsc::Sender<CoordinatorInput>>>,
) {
    let mut terms = master.leading();
    loop {
        let term = terms.borrow_and_update().clone();
        let work = async {
            let Some(leading) = term else { return std::future::pending().await };
            let (sender, inputs) = mpsc::channel(4096);
            inbox.send_replace(Some(sender.clone()));
            let outside = (Nodes { endpoint: endpoint.clone(), leading: leading.clone() }, keyring.clone());
            let backend =
                ClusterBackend { master: master.clone(), leading: leading.clone(), history: history.clone(), outside };
            let coordinate = async {
                if backend.peek(|table| table.running().next().is_some()) {
                    let _incomplete = tokio::time::timeout(LOCATIONS_WAIT, leading.locations_complete()).await;
                }
                Coordinator::new(backend).run(inputs, master.log().applied(), true).await;
            };
            tokio::join!(coordinate, relay_node_events(&leading, sender), prune(&master, &history));
        };
        let changed = tokio::select! {
            () = work => terms.changed().await,
            changed = terms.changed() => changed,
        };
        inbox.send_replace(None);
        history.timelines.store_running();
        if changed.is_err() {
            return;
        }
    }
}

async fn relay_node_events(leading: &ActiveLeader<Cluster>, coordinator: mpsc::Sender<CoordinatorInput>) {
    let (_, mut events) = leading.subscribe();
    loop {
        let input = match events.recv().await {
            // A node that restarted is up again at once, and its worker's registration tells what is left of its work.
            Ok(NodeEvent::Dead { name, .. }) if is_dead(leading, &name) => CoordinatorInput::Dead(name.to_string()),
            Ok(NodeEvent::Payload { payload, .. }) => match PROGRESS.decode(&payload) {
                Ok(progress) => CoordinatorInput::Progress(progress),
                Err(_) => continue,
            },
            // A death that is missed here shows as a broken link.
            Ok(_) | Err(RecvError::Lagged(_)) => continue,
            Err(RecvError::Closed) => return,
        };
        if coordinator.send(input).await.is_err() {
            return;
        }
    }
}

fn is_dead(leading: &ActiveLeader<Cluster>, name: &str) -> bool {
    !leading.nodes().iter().any(|status| status.node.name == name && status.live)
}

async fn prune(master: &Master<Cluster>, history: &Arc<JobHistory>) {
    loop {
        tokio::time::sleep(PRUNE_EVERY).await;
        let (master, history) = (master.clone(), history.clone());
        let prune = move || history.prune(|job| master.log().peek(|cluster| cluster.jobs.get(job).is_some()));
        // It fails only when the runtime stops.
        let _ = tokio::task::spawn_blocking(prune).await;
    }
}

/// Carries one worker's link, until either end gives it up.
pub async fn serve_link(
    coordinator: mpsc::Sender<CoordinatorInput>,
    node: NodeAddress,
    stream: RpcStream,
) -> Result<(), RpcError> {
    static LINKS: AtomicU64 = AtomicU64::new(0);
    let RpcStream { mut sender, mut receiver, .. } = stream;
    let registration = within(HELLO_WAIT, receiver.receive()).await?;
    let link = LinkId(LINKS.fetch_add(1, Ordering::Relaxed));
    let (commands, mut queued) = mpsc::unbounded_channel();
    let linked = CoordinatorInput::Linked {
        link,
        node: node.name,
        rack: node.rack,
        address: Some(node.address),
        registration,
        commands,
    };
    let _deposed = coordinator.send(linked).await;
    let send = async {
        while let Some(command) = queued.recv().await {
            sender.send(&command).await?;
        }
        Ok(())
    };
    let receive = async {
        while let Some(update) = receiver.next().await? {
            let _deposed = coordinator.send(CoordinatorInput::WorkerUpdate { link, update }).await;
        }
        Ok(())
    };
    let outcome = tokio::select! {
        outcome = send => outcome,
        outcome = receive => outcome,
    };
    let _deposed = coordinator.send(CoordinatorInput::Unlinked(link)).await;
    outcome
}
