//! All of the master's I/O. It runs this master's member of the Raft group, and serves clients and nodes while that
//! member leads.

mod active_leader;
mod admission;
mod background;
mod glob_cache;
mod metadata_copy_status;
mod request_error;
mod requests;

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::Arc;

use chunkmill_common::identity::{Identity, MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, NotLeader};
use chunkmill_dfs_protocol::ticket::TicketKey;
use chunkmill_dfs_protocol::{BackupProtocol, HeartbeatProtocol, MaintenanceProtocol, MetadataProtocol, PingProtocol};
use chunkmill_dfs_state::{Change, DfsCommand, Settings};
use chunkmill_raft::{LogError, LogOptions, Replicated};
use chunkmill_state::Observer;
use futures_util::FutureExt;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub use self::active_leader::ActiveLeader;
pub use self::admission::{AdmissionPermit, RequestClass};
pub use self::requests::membership::MembershipService;
pub use chunkmill_dfs_state::DfsMachine;

/// A running master. Clones share it.
#[derive(Clone)]
pub struct Master<M: DfsMachine> {
    log: Replicated<M>,
    leading: watch::Receiver<Option<ActiveLeader<M>>>,
    task: Arc<AbortHandle>,
}

impl<M: DfsMachine> Master<M> {
    /// Opens the log in `dir` and serves on `endpoint`. `settings` are logged whenever this master takes the lead.
    pub async fn start(
        dir: impl AsRef<Path>,
        endpoint: &Endpoint,
        masters: &[MasterAddress],
        settings: Option<Settings>,
        observer: impl Observer<M>,
    ) -> Result<Self, LogError> {
        let log = Replicated::start(dir.as_ref(), endpoint, masters, LogOptions::default(), observer).await?;
        let (publish, leading) = watch::channel(None);
        let (work, member) = (lead_when_elected(log.clone(), endpoint.clone(), settings, publish), log.clone());
        let task = tokio::spawn(async move {
            // A master whose background tasks have panicked must not go on leading.
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                member.shutdown().await;
            }
        });
        let master = Self { log, leading, task: Arc::new(task.abort_handle()) };
        master.serve(endpoint, dir.as_ref());
        Ok(master)
    }

    pub fn log(&self) -> &Replicated<M> {
        &self.log
    }

    /// Holds a new value for each term in which this master leads.
    pub fn leading(&self) -> watch::Receiver<Option<ActiveLeader<M>>> {
        self.leading.clone()
    }

    pub async fn shutdown(&self) {
        self.task.abort();
        self.log.shutdown().await;
    }

    fn current(&self) -> Result<ActiveLeader<M>, NotLeader> {
        let leading = self.leading.borrow().clone();
        leading.ok_or_else(|| self.log.not_leader())
    }

    fn serve(&self, endpoint: &Endpoint, dir: &Path) {
        let log = self.log.clone();
        endpoint.serve::<PingProtocol, _>(move |_, ()| std::future::ready((log.is_settled_voter(), log.disk_space())));
        let master = self.clone();
        endpoint.serve_leader::<MetadataProtocol, _>(move |caller, id, request| {
            let leading = master.current();
            async move { leading?.serve_client(&caller, id, request).await }
        });
        let master = self.clone();
        endpoint.serve_leader::<HeartbeatProtocol, _>(move |caller, _, heartbeat| {
            let leading = master.current();
            async move { leading?.serve_node(&caller, &heartbeat).await }
        });
        let master = self.clone();
        endpoint.serve_leader::<MaintenanceProtocol, _>(move |caller, id, request| {
            let leading = master.current();
            async move { leading?.serve_maintenance(&caller, id, request).await }
        });
        let (log, dir) = (self.log.clone(), dir.to_owned());
        endpoint.serve_leader_streams::<BackupProtocol, _>(move |caller, (), offer| {
            requests::backup::send(log.clone(), dir.clone(), caller, offer)
        });
    }
}

async fn lead_when_elected<M: DfsMachine>(
    log: Replicated<M>,
    endpoint: Endpoint,
    settings: Option<Settings>,
    publish: watch::Sender<Option<ActiveLeader<M>>>,
) {
    let mut leadership = log.leadership();
    loop {
        let epoch = *leadership.borrow_and_update();
        let lead = async {
            let Some(epoch) = epoch else { return std::future::pending().await };
            if let Some(settings) = settings.filter(|wanted| log.peek(|machine| machine.dfs().settings() != wanted)) {
                let command = DfsCommand::Change { caller: String::new(), change: Change::SetSettings(settings) };
                // This fails only when the term is over, and the next one tries again.
                let _ = log.propose(None, M::wrap(command)).await;
            }
            let leading = ActiveLeader::new(log.clone(), endpoint.clone(), epoch, initialise_cluster(&log).await);
            leading.with_leader(|leader| leader.set_releases_known(false));
            publish.send_replace(Some(leading.clone()));
            tokio::join!(
                leading.run_ticks(),
                leading.compact(),
                leading.search().map(drop),
                leading.watch_releases(),
                leading.keep_metadata_copies()
            );
        };
        tokio::select! {
            () = lead => {}
            changed = leadership.changed() => if changed.is_err() { return },
        }
        publish.send_replace(None);
    }
}

/// Logs what a new cluster lacks: its masters as members, and the secret for tickets, which is returned.
async fn initialise_cluster<M: DfsMachine>(log: &Replicated<M>) -> TicketKey {
    for MasterAddress { name, .. } in log.members() {
        if log.peek(|machine| machine.dfs().members().get(&name).is_none()) {
            // If this term ends first, the next one tries again.
            drop(log.submit(None, M::wrap(DfsCommand::RegisterMember(Identity { name, role: Role::Master }))));
        }
    }
    loop {
        if let Some(secret) = log.peek(|machine| machine.dfs().members().ticket_secret()) {
            return TicketKey(secret);
        }
        if log.propose(None, M::wrap(DfsCommand::SetTicketSecret(TicketKey::random().0))).await.is_err() {
            tokio::time::sleep(active_leader::TICK).await;
        }
    }
}
