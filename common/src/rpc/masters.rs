//! Calls to whichever master leads, retried through restarts and elections.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join;
use futures_util::stream::FuturesUnordered;
use tokio::sync::watch;
use tokio::time::sleep;

use super::endpoint::begin;
use super::request_id::ClientSession;
use super::stream::frame;
use super::{
    AwaitLeading, CONNECT_TIMEOUT, Endpoint, LONGEST_REQUEST, Lane, Message, NotLeader, Protocol, RETRY_FOR, RequestId,
    RpcError, RpcStream,
};
use crate::identity::{ClusterFolder, MasterAddress, Role};
use crate::task::lock;

/// How long a call waits for one master before it also asks the others whether they lead.
const ASK_OTHERS_AFTER: Duration = Duration::from_millis(150);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

/// A client of the group of masters. Clones share what is known of the leader.
#[derive(Clone)]
pub struct Masters(Arc<MastersInner>);

struct MastersInner {
    endpoint: Endpoint,
    addresses: watch::Sender<Vec<MasterAddress>>,
    refreshed: OnceLock<RefreshedFolder>,
    session: ClientSession,
    leader: Mutex<Option<SocketAddr>>,
    /// Whether any master has ever been reached, which tells a failover from a cluster that is not running.
    reached: AtomicBool,
}

/// The cluster folder that this client keeps up to date.
pub(super) struct RefreshedFolder {
    pub folder: PathBuf,
    /// When the next refresh is due. The lock is held during a refresh.
    pub due: tokio::sync::Mutex<std::time::Instant>,
}

impl Masters {
    pub fn new(endpoint: Endpoint, addresses: Vec<MasterAddress>) -> Self {
        let (addresses, refreshed, session) = (watch::Sender::new(addresses), OnceLock::new(), ClientSession::new());
        Self(Arc::new(MastersInner {
            endpoint,
            addresses,
            refreshed,
            session,
            leader: Mutex::default(),
            reached: false.into(),
        }))
    }

    /// Opens a socket for calls to the cluster that a folder describes. Nothing is sent yet.
    pub fn connect(folder: &ClusterFolder) -> Result<Self, RpcError> {
        Ok(Self::new(Endpoint::client(&folder.credentials, folder.bind)?, folder.masters.clone()))
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub fn addresses(&self) -> Vec<MasterAddress> {
        self.0.addresses.borrow().clone()
    }

    pub(super) fn set_addresses(&self, masters: Vec<MasterAddress>) {
        lock(&self.0.leader).take_if(|leader| masters.iter().all(|master| master.address != *leader));
        self.0.addresses.send_replace(masters);
    }

    pub(super) fn refreshed(&self) -> &OnceLock<RefreshedFolder> {
        &self.0.refreshed
    }

    /// The master that last answered as the leader.
    pub fn leader(&self) -> Option<SocketAddr> {
        *lock(&self.0.leader)
    }

    /// Has the leader answer a request, trying for up to [`RETRY_FOR`] under one [`RequestId`].
    pub async fn call<P: Protocol>(&self, request: &P::Request) -> Result<P::Response, RpcError> {
        Ok(self.reach_leader::<P, _>(request, true, RETRY_FOR).await?.0)
    }

    /// As [`Masters::call`], for a request that may take the leader up to [`LONGEST_REQUEST`].
    pub async fn call_slow<P: Protocol>(&self, request: &P::Request) -> Result<P::Response, RpcError> {
        Ok(self.reach_leader::<P, _>(request, true, LONGEST_REQUEST + RETRY_FOR).await?.0)
    }

    /// Opens a stream that the leader has accepted, trying for up to [`RETRY_FOR`].
    pub async fn open<P: Protocol>(&self, request: &P::Request) -> Result<RpcStream, RpcError> {
        Ok(self.reach_leader::<P, ()>(request, false, RETRY_FOR).await?.1)
    }

    /// Resolves when a master other than `current` leads, and returns its address. It waits without polling.
    pub async fn await_new_leader(&self, current: SocketAddr) -> SocketAddr {
        let mut addresses = self.0.addresses.subscribe();
        loop {
            let listed = addresses.borrow_and_update().clone();
            let others = listed.iter().map(|master| master.address).filter(|&address| address != current);
            let mut waits: FuturesUnordered<_> = others.map(|address| self.await_leading(address)).collect();
            tokio::select! {
                Some(leader) = waits.next() => {
                    *lock(&self.0.leader) = Some(leader);
                    return leader;
                }
                _ = addresses.changed() => {}
            }
        }
    }

    async fn await_leading(&self, master: SocketAddr) -> SocketAddr {
        while let Err(error) = self.0.endpoint.call::<AwaitLeading>(master, &(), RETRY_FOR).await {
            sleep(if error.is_transient() { LONGEST_PAUSE } else { CONNECT_TIMEOUT }).await;
        }
        master
    }

    async fn reach_leader<P: Protocol, Reply: Message>(
        &self,
        request: &P::Request,
        is_last_frame: bool,
        limit: Duration,
    ) -> Result<(Reply, RpcStream), RpcError> {
        let (open, began) = (self.0.session.begin(), tokio::time::Instant::now());
        let refusals = Mutex::new(BTreeMap::new());
        let tries = async {
            let mut target = self.leader().or_else(|| self.after(None)).ok_or_else(|| self.no_cluster())?;
            let mut pause = Duration::ZERO;
            loop {
                let asked = self.ask::<P, Reply>(target, open.id(), request, is_last_frame);
                let outcome = tokio::select! {
                    biased;
                    (outcome, ()) = join(asked, self.refresh_from(target, open.id())) => outcome,
                    leader = async { sleep(ASK_OTHERS_AFTER).await; self.await_new_leader(target).await } => {
                        Ok(Err(NotLeader { leader: Some(leader) }))
                    }
                };
                let hint = match outcome {
                    Ok(Ok(answered)) => {
                        *lock(&self.0.leader) = Some(target);
                        return Ok(answered);
                    }
                    Ok(Err(NotLeader { leader })) => leader,
                    Err(error) if error.is_transient() => None,
                    // One master's release or date may differ from the leader's, so fail only once a majority refuses.
                    Err(error @ (RpcError::OtherRelease { .. } | RpcError::Expired)) => {
                        let mut refusals = lock(&refusals);
                        refusals.insert(target, error.clone());
                        if 2 * refusals.len() > self.addresses().len() {
                            return Err(error);
                        }
                        None
                    }
                    Err(error) => return Err(error),
                };
                if began.elapsed() > RETRY_FOR && limit > RETRY_FOR {
                    return Err(RpcError::NoLeader { masters: self.listed() });
                }
                target = hint.or(self.after(Some(target))).unwrap_or(target);
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            }
        };
        tokio::select! {
            biased;
            outcome = tries => outcome,
            error = self.give_up(limit) => Err(lock(&refusals).pop_first().map_or(error, |(_, refusal)| refusal)),
        }
    }

    pub(super) async fn ask<P: Protocol, Reply: Message>(
        &self,
        master: SocketAddr,
        id: RequestId,
        request: &P::Request,
        is_last_frame: bool,
    ) -> Result<Result<(Reply, RpcStream), NotLeader>, RpcError> {
        let opening = frame(&self.0.endpoint.request_header(P::FORMAT), &(id, request))?;
        let link = self.0.endpoint.link(master, P::LANE).await?;
        if link.role != Role::Master {
            return Err(RpcError::Refused(format!("{master} is a {}, not a master; check cluster.toml", link.role)));
        }
        self.0.reached.store(true, Ordering::Relaxed);
        let mut stream = begin(&link, master, P::FORMAT, opening).await?;
        if is_last_frame {
            stream.sender.finish();
        }
        let reply: Result<Reply, NotLeader> = stream.receiver.receive().await?;
        Ok(reply.map(|reply| (reply, stream)))
    }

    async fn give_up(&self, limit: Duration) -> RpcError {
        sleep(CONNECT_TIMEOUT).await;
        let is_up = |master: &MasterAddress| self.0.endpoint.is_connected(master.address, Lane::Control);
        if !self.0.reached.load(Ordering::Relaxed) && !self.addresses().iter().any(is_up) {
            return self.no_cluster();
        }
        sleep(limit - CONNECT_TIMEOUT).await;
        RpcError::NoLeader { masters: self.listed() }
    }

    /// The next master in turn.
    fn after(&self, current: Option<SocketAddr>) -> Option<SocketAddr> {
        let addresses = self.0.addresses.borrow();
        let mut all = addresses.iter().map(|master| master.address);
        all.clone().skip_while(|&address| Some(address) != current).nth(1).or(all.next())
    }

    fn no_cluster(&self) -> RpcError {
        RpcError::NoCluster { masters: self.listed() }
    }

    fn listed(&self) -> String {
        self.addresses().iter().map(|master| master.address.to_string()).collect::<Vec<_>>().join(", ")
    }
}

impl std::fmt::Debug for Masters {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "masters at {}", self.listed())
    }
}
