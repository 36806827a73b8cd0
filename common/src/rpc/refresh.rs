//! Keeps a member up to date. The leader sends the list of masters, the date, a new certificate and the revoked names.
//!
//! A command asks alongside its first request, which costs no extra round trip. A daemon uses a long poll.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::masters::RefreshedFolder;
use super::{CONNECT_TIMEOUT, Masters, Protocol, RequestId, RpcError, within};
use crate::codec::Format;
use crate::identity::{ClusterFolder, Date, MasterAddress, PublicKey, Role};

/// How often a long-lived client refreshes.
const ASK_EVERY: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_secs(1);

pub struct Refresh;

impl Refresh {
    pub const LONGEST_WAIT: Duration = Duration::from_secs(20);
}

impl Protocol for Refresh {
    const FORMAT: Format = Format::protocol("refresh protocol", *b"CMRE");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = RefreshRequest;
    type Response = RefreshResponse;
}

/// A long poll. The leader answers once its masters or revoked members differ from the caller's, or after `wait`.
#[derive(Debug, Serialize, Deserialize)]
pub struct RefreshRequest {
    pub masters: BTreeSet<String>,
    /// The revoked members that the caller knows of. Only nodes ask about them.
    pub revoked: Option<BTreeSet<String>>,
    pub wait: Duration,
    /// A key to certify under the caller's name and role.
    pub renew: Option<PublicKey>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RefreshResponse {
    pub masters: Vec<MasterAddress>,
    pub revoked: Option<BTreeSet<String>>,
    pub certificate: Option<String>,
    pub date: Date,
}

impl Masters {
    /// From now on, applies changes to the masters and renewed certificates, and saves them in this folder.
    pub fn with_refresh(self, folder: impl AsRef<Path>) -> Self {
        self.refreshed()
            .get_or_init(|| RefreshedFolder { folder: folder.as_ref().to_owned(), due: Instant::now().into() });
        self
    }

    /// Long-polls the leader, and applies each change at once. It returns only if this member has been revoked.
    pub async fn refresh_forever(&self) -> RpcError {
        let Some(refreshed) = self.refreshed().get() else { return std::future::pending().await };
        let _asking = refreshed.due.lock().await;
        let mut knows_date = false;
        loop {
            let wait = self.endpoint().credentials().renewal_due_in().min(Refresh::LONGEST_WAIT);
            match self.call::<Refresh>(&self.refresh_request(if knows_date { wait } else { Duration::ZERO })).await {
                Ok(update) => {
                    self.apply_refresh(refreshed, update).await;
                    knows_date = true;
                }
                Err(RpcError::Revoked) => return RpcError::Revoked,
                Err(error) => {
                    tracing::debug!(%error, "cannot ask for the list of masters");
                    sleep(PAUSE).await;
                }
            }
            // Avoids a busy loop: a renewal that is due may be refused, and a master renews its own certificate.
            if wait.is_zero() {
                sleep(PAUSE).await;
            }
        }
    }

    /// Refreshes from one master, if that is due. A failure is ignored: the request that this accompanies reports it.
    pub(super) async fn refresh_from(&self, master: SocketAddr, id: RequestId) {
        let Some(refreshed) = self.refreshed().get() else { return };
        let Some(mut due) = refreshed.due.try_lock().ok().filter(|due| **due <= Instant::now()) else { return };
        // A member whose clock is behind learns only from the first answer that its certificate is due.
        for _ in 0..2 {
            let refresh_request = self.refresh_request(Duration::ZERO);
            let asked = Box::pin(within(
                CONNECT_TIMEOUT,
                self.ask::<Refresh, RefreshResponse>(master, id, &refresh_request, true),
            ));
            let Ok(Ok((update, _))) = asked.await else { return };
            self.apply_refresh(refreshed, update).await;
            *due = Instant::now() + ASK_EVERY;
            if refresh_request.renew.is_some() || !self.needs_renewal() {
                return;
            }
        }
    }

    /// Whether to ask for a new certificate. A master never does, since it signs its own.
    fn needs_renewal(&self) -> bool {
        let credentials = self.endpoint().credentials();
        credentials.identity().role != Role::Master && credentials.renewal_due_in().is_zero()
    }

    fn refresh_request(&self, wait: Duration) -> RefreshRequest {
        let credentials = self.endpoint().credentials();
        let role = credentials.identity().role;
        RefreshRequest {
            masters: self.addresses().into_iter().map(|master| master.name).collect(),
            revoked: (role == Role::Node).then(|| self.endpoint().services().revoked.borrow().clone()),
            wait,
            renew: self.needs_renewal().then(|| credentials.public_key()),
        }
    }

    /// Applies the leader's answer. What cannot be saved, as in a read-only folder, is still used by this process.
    async fn apply_refresh(
        &self,
        refreshed: &RefreshedFolder,
        RefreshResponse { masters, revoked, certificate, date }: RefreshResponse,
    ) {
        self.endpoint().credentials().hear_leaders_date(date);
        // If renewal was due only by this machine's clock, the new certificate may expire sooner than the old.
        let certificate = certificate.filter(|_| self.needs_renewal());
        if let Some(revoked) = revoked {
            self.endpoint().set_revoked(revoked);
        }
        let changed = revised(&self.addresses(), masters).inspect(|masters| self.set_addresses(masters.clone()));
        if changed.is_none() && certificate.is_none() {
            return;
        }
        let (folder, credentials) = (refreshed.folder.clone(), self.endpoint().credentials().clone());
        let save = move || {
            let renewed = certificate.map(|certificate| credentials.renew(certificate, &folder));
            let listed = changed.map(|masters| ClusterFolder::save_masters(&folder, &masters));
            for (what, outcome) in [("certificate", renewed), ("list of masters", listed)] {
                match outcome {
                    Some(Ok(())) => tracing::info!("saved a new {what}"),
                    Some(Err(error)) => tracing::warn!(%error, "cannot save the new {what}"),
                    None => {}
                }
            }
        };
        // It fails only when the runtime stops.
        let _ = tokio::task::spawn_blocking(save).await;
    }
}

/// The new list of masters, if any have joined or left. This member's own address for a master wins, since it may have
/// been written by hand for a network with NAT.
fn revised(known: &[MasterAddress], current: Vec<MasterAddress>) -> Option<Vec<MasterAddress>> {
    let own = |master: &MasterAddress| known.iter().find(|own| own.name == master.name);
    let is_same = known.len() == current.len() && current.iter().all(|master| own(master).is_some());
    (!is_same && !current.is_empty())
        .then(|| current.into_iter().map(|master| own(&master).cloned().unwrap_or(master)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn masters_come_and_go_and_a_known_one_keeps_its_address() {
        let master = |name: &str, port| MasterAddress { name: name.into(), address: ([127, 0, 0, 1], port).into() };
        let known = [master("a", 1), master("b", 2)];
        assert_eq!(revised(&known, vec![master("b", 9), master("a", 1)]), None);
        assert_eq!(revised(&known, vec![master("b", 9), master("c", 3)]), Some(vec![master("b", 2), master("c", 3)]));
    }
}
