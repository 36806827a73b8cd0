//! Answers clients about outside storage, and nodes about credentials.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{Caller, Endpoint, NotLeader};
use chunkmill_common::task::{blocking, lock};
use chunkmill_dfs_master::Master;
use chunkmill_dfs_protocol::ClientCall;
use chunkmill_dfs_state::Member;
use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::outside::{ListingMemory, OutsideListing};
use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::outside::{
    Access, CredentialAnswer, CredentialService, OutsideError, OutsideRequest, OutsideResponse, OutsideService,
    Session, answer_unless_abandoned,
};
use chunkmill_mapreduce_state::Cluster;
use chunkmill_mapreduce_state::ids::JobId;
use tokio::sync::oneshot;

use super::holders::KeyHolders;
use super::keyring::Keyring;
use super::nodes::Nodes;
use super::storage::NodeStorage;
use super::sync;
use crate::inbox::Inbox;

const PRUNE_EVERY: Duration = Duration::from_secs(5);
/// A listing is dropped once its client has not used it for so long. Should it be needed after all, it is made again.
const SESSION_IDLE: Duration = Duration::from_secs(120);
const MAX_SESSIONS: usize = 64;
/// For the listings of all sessions together.
const MAX_LISTING_BYTES: usize = 2 << 30;

/// The listings of the submissions that are under way. Clones share them.
#[derive(Clone)]
pub struct Sessions {
    master: Master<Cluster>,
    endpoint: Endpoint,
    /// The one that was used last comes last.
    listings: Arc<Mutex<VecDeque<SessionListing>>>,
    memory: Arc<ListingMemory>,
}

struct SessionListing {
    key: u128,
    used: Instant,
    listing: Arc<OutsideListing>,
    holders: KeyHolders,
}

impl Sessions {
    pub fn nodes(&self) -> Result<Nodes, NotLeader> {
        let leading = self.master.leading().borrow().clone().ok_or_else(|| self.master.log().not_leader())?;
        Ok(Nodes { endpoint: self.endpoint.clone(), leading })
    }

    /// Limits the session to what its member may reach, whatever the client has put there.
    pub fn authorise(&self, member: &Member, session: &mut Session) -> Result<(), OutsideError> {
        let Access { options, credentials } = &mut session.access;
        self.master.log().peek(|cluster| {
            // A gateway may have any address, but it takes only this cluster's keys, and no other server does.
            options.is_own_gateway = credentials.as_ref().is_some_and(|keys| cluster.dfs.has_access_key(&keys.key_id));
            if member.is_admin() { Ok(()) } else { options.restrict(&cluster.allowed) }
        })
    }

    /// The listing of an authorised session. With `keeps`, later requests get the same one. One node makes it, so
    /// that no other gets the credentials.
    pub fn listing(
        &self,
        nodes: Nodes,
        member: &Member,
        session: &Session,
        keeps: bool,
    ) -> (Arc<OutsideListing>, KeyHolders) {
        let (key, mut listings) =
            (cache_keys::hash(&(nodes.leading.epoch(), &member.name, session)), lock(&self.listings));
        let kept = listings.iter().position(|other| other.key == key).and_then(|index| listings.remove(index));
        let new = || {
            let holders = KeyHolders::default();
            let storage = Arc::new(NodeStorage::new(nodes, session.access.clone(), holders.clone(), None));
            (Arc::new(OutsideListing::within(self.memory.clone(), storage)), holders)
        };
        let (listing, holders) = kept.map_or_else(new, |kept| (kept.listing, kept.holders));
        listings.extend(keeps.then(|| SessionListing {
            key,
            used: Instant::now(),
            listing: listing.clone(),
            holders: holders.clone(),
        }));
        if listings.len() > MAX_SESSIONS {
            listings.pop_front();
        }
        (listing, holders)
    }

    fn prune(&self) {
        let mut listings = lock(&self.listings);
        listings.iter_mut().filter(|it| Arc::strong_count(&it.listing) > 1).for_each(|it| it.used = Instant::now());
        let (kept, idle): (_, VecDeque<_>) = listings.drain(..).partition(|it| it.used.elapsed() < SESSION_IDLE);
        *listings = kept;
        if !idle.is_empty() {
            tokio::task::spawn_blocking(move || drop(idle));
        }
    }

    async fn answer(
        &self,
        nodes: Nodes,
        caller: &Caller,
        call: ClientCall<(Session, OutsideRequest)>,
    ) -> Result<OutsideResponse, OutsideError> {
        let ClientCall { acting_for, request: (mut session, request) } = call;
        let member =
            nodes.leading.identify(caller, acting_for.as_deref()).await.map_err(|_| OutsideError::LeaderChanged)?;
        let member = member.map_err(|refusal| OutsideError::Refused(refusal.to_string()))?;
        self.authorise(&member, &mut session)?;
        if let OutsideRequest::IsOwnGateway = request {
            return Ok(OutsideResponse::IsOwnGateway(session.access.options.is_own_gateway));
        } else if let OutsideRequest::Sync(batch) = request {
            return sync::run(&self.master, &nodes, &member, session.access, batch).await.map(OutsideResponse::Synced);
        }
        let keeps = matches!(request, OutsideRequest::InputFiles { .. } | OutsideRequest::Read { .. });
        let (listing, _) = self.listing(nodes, &member, &session, keeps);
        blocking(move || listing.answer(request)).await
    }
}

async fn runs_attempt_of(inbox: &Inbox, node: &str, job: JobId) -> bool {
    let Some(coordinator) = inbox.borrow().clone() else { return false };
    let (reply, answer) = oneshot::channel();
    let _deposed = coordinator.send(CoordinatorInput::RunsOn { job, node: node.to_owned(), reply }).await;
    answer.await == Ok(true)
}

/// Adds the services for outside storage to a master.
pub fn serve(master: &Master<Cluster>, endpoint: &Endpoint, inbox: Inbox) -> (Sessions, Keyring) {
    let listings = Arc::<Mutex<VecDeque<SessionListing>>>::default();
    let evicted = listings.clone();
    let memory = ListingMemory::new(MAX_LISTING_BYTES, move || {
        let mut listings = lock(&evicted);
        let idle =
            listings.iter().position(|it| Arc::strong_count(&it.listing) == 1).and_then(|at| listings.remove(at));
        // It takes a while to free, which other requests need not wait for.
        drop(listings);
        idle.is_some()
    });
    let sessions = Sessions { master: master.clone(), endpoint: endpoint.clone(), listings, memory };
    let both = (sessions, Keyring::new(master.clone()));
    let (sessions, keyring) = both.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(PRUNE_EVERY).await;
            sessions.prune();
            keyring.prune();
        }
    });
    let (sessions, keyring) = both.clone();
    endpoint.serve_leader::<CredentialService, _>(move |caller: Caller, _, job| {
        let (sessions, keyring, inbox) = (sessions.clone(), keyring.clone(), inbox.clone());
        async move {
            let is_member = sessions.master.log().read(|it| it.dfs.members().identify(&caller, None).is_ok()).await?;
            let nodes =
                sessions.nodes().ok().filter(|_| is_member).ok_or_else(|| sessions.master.log().not_leader())?;
            let answer = keyring.find(&nodes, job).await;
            if let CredentialAnswer::Known(..) = answer {
                if !runs_attempt_of(&inbox, &caller.name, job).await {
                    return Ok(CredentialAnswer::Awaited);
                }
                keyring.holders(job).add([caller.name.clone()]);
            }
            Ok(answer)
        }
    });
    let sessions = both.0.clone();
    endpoint.serve_leader_streams::<OutsideService, _>(move |caller: Caller, call, offer| {
        let sessions = sessions.clone();
        async move {
            match sessions.nodes() {
                Ok(nodes) => {
                    answer_unless_abandoned(offer.accept().await?, sessions.answer(nodes, &caller, call)).await
                }
                Err(elsewhere) => offer.redirect(elsewhere).await,
            }
        }
    });
    both
}
