//! The thread on which one member's Raft runs, so that a busy master still keeps its log moving.

use std::path::PathBuf;
use std::sync::Arc;

use chunkmill_common::durable::{Disk, DiskSpace, RealDisk};
use chunkmill_common::identity::MasterAddress;
use chunkmill_common::rpc::{AwaitLeading, Endpoint};
use openraft::SnapshotPolicy;
use tokio::sync::{Notify, oneshot, watch};

use crate::applier::Applier;
use crate::bootstrap::{self, LOG_FOLDER};
use crate::disk_reserve::LogReserve;
use crate::election::LEADER_LEASE;
use crate::heartbeats::{HeartbeatInputs, MasterHeartbeats};
use crate::leading::Leadership;
use crate::log_store::LogStore;
use crate::machine_store::MachineStore;
use crate::membership::{self, MembershipChanger};
use crate::network::{self, RaftTransport};
use crate::raft::{MemberId, MemberOrigin, Raft};
use crate::{LogError, LogOptions};

/// What the thread is started with.
pub(super) struct MemberSetup {
    pub folder: PathBuf,
    pub endpoint: Endpoint,
    pub configured: Arc<[MasterAddress]>,
    pub options: LogOptions,
    pub applier: Arc<dyn Applier>,
    pub leadership: Leadership,
}

/// A started thread. It stops when this is dropped.
pub(super) struct RunningMember {
    pub raft: Raft,
    pub registrar: MembershipChanger,
    pub heartbeats: MasterHeartbeats,
    pub space: watch::Receiver<DiskSpace>,
    pub stop: watch::Sender<bool>,
    /// Why the thread failed, if it has. The channel closes once the thread has released the folder.
    pub failure: watch::Receiver<Option<LogError>>,
}

/// [`MasterHeartbeats`] starts the elections. openraft's timeouts only set its leader lease, during which a follower
/// grants no vote. That lease must have ended by the time the follower grants a pre-vote.
fn raft_config() -> openraft::Config {
    let lease_ms = LEADER_LEASE.as_millis() as u64 / 2;
    openraft::Config {
        enable_elect: false,
        heartbeat_interval: 80,
        election_timeout_min: lease_ms - 1,
        election_timeout_max: lease_ms,
        install_snapshot_timeout: 120_000,
        snapshot_max_chunk_size: 1 << 20,
        // Snapshots are triggered by the log's size in bytes, which openraft does not know.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 64,
        ..Default::default()
    }
}

impl MemberSetup {
    pub async fn start(self) -> Result<RunningMember, LogError> {
        let (started, raft) = oneshot::channel();
        let (stop, stopped) = watch::channel(false);
        let (failed, failure) = watch::channel(None);
        let reserve = LogReserve::new(&self.folder);
        let space = reserve.space();
        let body = move || {
            let leadership = self.leadership.clone();
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let outcome = runtime
                .map_err(LogError::stopped)
                .and_then(|runtime| runtime.block_on(self.run(reserve, started, stopped)));
            leadership.end();
            failed.send_replace(outcome.err());
        };
        std::thread::Builder::new().name("raft".to_owned()).spawn(body).map_err(LogError::stopped)?;
        match raft.await {
            Ok((raft, registrar, heartbeats)) => {
                Ok(RunningMember { raft, registrar, heartbeats, space, stop, failure })
            }
            Err(_) => Err(await_failure(failure).await),
        }
    }

    async fn run(
        self,
        reserve: LogReserve,
        started: oneshot::Sender<(Raft, MembershipChanger, MasterHeartbeats)>,
        mut stop: watch::Receiver<bool>,
    ) -> Result<(), LogError> {
        let (log, machine, origin) = tokio::select! {
            biased;
            opened = self.open(&reserve) => opened?,
            _ = stop.wait_for(|&stop| stop) => return Ok(()),
        };
        let id = origin.id(&self.endpoint.identity().name);
        let snapshot_due = machine.snapshot_due.clone();
        let outgoing = self.endpoint.sibling().map_err(LogError::stopped)?;
        let (vote, (refusals, refused)) = (log.vote(), watch::channel(None));
        let network =
            RaftTransport { endpoint: outgoing.clone(), configured: self.configured.clone(), refused: refusals };
        let raft = Raft::new(id, Arc::new(raft_config()), network, log, machine).await.map_err(LogError::stopped)?;
        if let MemberOrigin::Founder { .. } = origin {
            self.check_is_voter(&raft, id).await?;
        }
        let reverted = Arc::new(Notify::new());
        self.serve(&raft, id, reserve.clone(), reverted.clone());
        let configured = self.configured.clone();
        let sources = HeartbeatInputs { id, raft: raft.clone(), configured, vote, refused, space: reserve.space() };
        let heartbeats = MasterHeartbeats::new(sources, outgoing.clone());
        heartbeats.serve(&self.endpoint);
        let registrar = MembershipChanger::new(raft.clone(), self.applier.clone());
        registrar.serve(&self.endpoint);
        let _ = started.send((raft.clone(), registrar, heartbeats.clone()));

        let joining = async {
            match origin {
                MemberOrigin::Founder { .. } => Ok(()),
                MemberOrigin::Joiner(_) => membership::join(&raft, id, outgoing.clone(), &self.configured).await,
            }
        };
        let outcome = tokio::select! {
            _ = stop.wait_for(|&stop| stop) => Ok(()),
            () = reverted.notified() => Err(LogError::Damaged {
                folder: bootstrap::raft_folder(&self.folder),
                reason: "it is an old copy, which lacks entries that this master has acknowledged".to_owned(),
            }),
            Err(reason) = joining => Err(LogError::Membership(reason)),
            error = heartbeats.run() => Err(error),
            // A snapshot may have been skipped for lack of space.
            never = reserve.keep_filled(&snapshot_due) => match never {},
            () = self.leadership.follow(&raft, &heartbeats, self.applier.as_ref()) => Err(cause_of_stop(&raft).await),
            () = take_snapshots(&raft, &snapshot_due) => Err(cause_of_stop(&raft).await),
        };
        self.leadership.end();
        outgoing.shutdown().await;
        outcome
    }

    async fn open(&self, reserve: &LogReserve) -> Result<(LogStore, MachineStore, MemberOrigin), LogError> {
        if !bootstrap::is_formed(&self.folder) {
            if self.configured.len() < 2 {
                return Err(LogError::NotFormed(self.folder.clone()));
            }
            bootstrap::prepare_to_join(&self.folder)?;
        }
        let folder = bootstrap::raft_folder(&self.folder);
        reserve.release_to_start();
        // The last run may have ended between a rename and its sync, and from here on the snapshot counts as durable.
        let sync_names = || [&folder, &self.folder].into_iter().try_for_each(|folder| RealDisk.sync_folder(folder));
        reserve.retrying(sync_names).await.map_err(LogError::write(&folder))?;
        let claimed = self.endpoint.cluster_id().claim(&RealDisk, &folder);
        claimed.map_err(|error| LogError::Membership(error.to_string()))?;
        let machine = MachineStore::open(Arc::new(RealDisk), &folder, self.applier.clone(), self.options)
            .map_err(LogError::damaged(&folder))?;
        let covered = machine.covered();
        let opened = reserve.retrying(|| LogStore::open(&folder.join(LOG_FOLDER), covered.clone())).await;
        let (log, origin) = opened.map_err(LogError::damaged(&folder))?;
        Ok((log.drawing_on(reserve.clone()), machine, origin))
    }

    /// Checks that this founder is a voter. If it is the only one, starts its election at once.
    async fn check_is_voter(&self, raft: &Raft, id: MemberId) -> Result<(), LogError> {
        let voters = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect::<Vec<_>>());
        match voters.await.map_err(LogError::stopped)? {
            voters if voters == [id] => raft.trigger().elect().await.map_err(LogError::stopped),
            voters if voters.contains(&id) => Ok(()),
            _ => Err(LogError::Membership(format!(
                "the metadata in {} gives {} no vote; unless it has been removed from the cluster, move that folder \
                 away, and the master will fetch the metadata from the others",
                bootstrap::raft_folder(&self.folder).display(),
                self.endpoint.identity().name
            ))),
        }
    }

    fn serve(&self, raft: &Raft, id: MemberId, reserve: LogReserve, reverted: Arc<Notify>) {
        network::serve(&self.endpoint, id, raft.clone(), reserve, reverted);
        let (raft, leadership) = (raft.clone(), self.leadership.clone());
        self.endpoint.serve_streams::<AwaitLeading, _>(move |_, (), mut stream| {
            let (raft, leadership) = (raft.clone(), leadership.clone());
            async move {
                let mut epoch = leadership.epoch.subscribe();
                while leadership.confirm(&raft).await.is_none() {
                    tokio::select! {
                        _ = epoch.changed() => {}
                        () = stream.sender.closed() => return Ok(()),
                    }
                }
                stream.sender.send(&()).await
            }
        });
    }
}

async fn take_snapshots(raft: &Raft, due: &Notify) {
    loop {
        due.notified().await;
        if raft.trigger().snapshot().await.is_err() {
            return;
        }
    }
}

/// Any request to a Raft that has stopped fails with the reason.
async fn cause_of_stop(raft: &Raft) -> LogError {
    raft.is_initialized().await.err().map_or_else(|| LogError::stopped("for no known reason"), LogError::stopped)
}

pub(super) async fn await_failure(mut failure: watch::Receiver<Option<LogError>>) -> LogError {
    let failure = failure.wait_for(Option::is_some).await.ok().and_then(|failure| failure.clone());
    failure.unwrap_or_else(|| LogError::stopped("its thread has ended"))
}
