//! The membership service: it invites members, signs and renews their certificates, and refuses the revoked ones.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use chunkmill_common::identity::{Authority, Identity, InvitationSecret, MasterAddress, PublicKey, Role};
use chunkmill_common::rpc::{Endpoint, NotLeader, Refresh, RefreshRequest, RefreshResponse, RequestId, RpcError};
use chunkmill_dfs_protocol::{JoinProtocol, JoinRequest, JoinResponse, MembershipProtocol, MembershipRequest};
use chunkmill_dfs_state::{
    Applicant, BadRequest, DfsCommand, InvitationCommand, InvitationTerms, JoinRefusal, Member, Refusal,
};
use tokio::sync::watch;

use crate::server::{ActiveLeader, DfsMachine, Master};

/// The least time between two renewals of a master's own certificate, and the most between two checks of the date.
const LOOK_EVERY: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
const OTHER_CLUSTERS_DATA: &str =
    "the folder holds a node's data, and only a node of the same cluster can take it over; choose another --dir";

/// Serves invitations, joins and the renewal of certificates. Clones share it.
#[derive(Clone)]
pub struct MembershipService<M: DfsMachine> {
    master: Master<M>,
    endpoint: Endpoint,
    certificate_lifetime: Duration,
    revoked: watch::Sender<BTreeSet<String>>,
}

impl<M: DfsMachine> MembershipService<M> {
    pub fn serve(master: &Master<M>, endpoint: &Endpoint, certificate_lifetime: Duration) -> Result<Self, RpcError> {
        let revoked = watch::Sender::default();
        let service = Self { master: master.clone(), endpoint: endpoint.clone(), certificate_lifetime, revoked };
        let this = service.clone();
        endpoint.serve_leader::<MembershipProtocol, _>(move |caller, id, request| {
            let this = this.clone();
            async move { this.manage(&caller, id, request).await }
        });
        let this = service.clone();
        endpoint.serve_leader::<Refresh, _>(move |caller, _, inquiry| {
            let this = this.clone();
            async move { this.update(&caller, inquiry).await }
        });
        let this = service.clone();
        endpoint.serve_enrolment::<JoinProtocol, _>(move |request| {
            let this = this.clone();
            async move {
                match request {
                    JoinRequest::Invited { data_of: Some(other), .. } if other != this.endpoint.cluster_id() => {
                        Ok(Err(Refusal::Invalid(OTHER_CLUSTERS_DATA.to_owned())))
                    }
                    JoinRequest::Invited { secret, applicant, .. } => this.admit_invited(secret, applicant).await,
                    JoinRequest::Returning(certificate) => this.readmit(&certificate).await,
                }
            }
        })?;
        Ok(service)
    }

    /// Runs until it is dropped. `folder` has this master's credentials.
    pub async fn run(&self, folder: PathBuf) -> std::convert::Infallible {
        tokio::select! {
            never = self.follow_revocations() => never,
            never = self.renew_own(folder) => never,
        }
    }

    async fn follow_revocations(&self) -> std::convert::Infallible {
        let (mut applied, mut seen) = (self.master.log.applied(), Arc::default());
        loop {
            let changed = self.master.log.peek(|machine| {
                let dfs = machine.dfs();
                let former = std::mem::replace(&mut seen, dfs.members().table().clone());
                (!Arc::ptr_eq(&former, &seen)).then(|| dfs.members().revoked())
            });
            if let Some(revoked) = changed {
                self.endpoint.set_revoked(revoked.clone());
                self.revoked.send_replace(revoked);
            }
            if applied.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// A master signs its own certificate, so a cluster still starts after all its masters' certificates have expired.
    async fn renew_own(&self, folder: PathBuf) -> std::convert::Infallible {
        let credentials = self.endpoint.credentials();
        loop {
            if let Some(authority) = self.authority().filter(|_| credentials.renewal_due_in().is_zero()) {
                let (credentials, folder, lifetime) = (credentials.clone(), folder.clone(), self.certificate_lifetime);
                let renewed = chunkmill_common::task::OwnedTask::blocking(move || {
                    authority.renew_own(&credentials, &folder, lifetime)
                });
                if let Err(error) = renewed.await {
                    tracing::warn!(%error, "cannot save this master's new certificate");
                }
            }
            tokio::time::sleep(credentials.renewal_due_in().clamp(LOOK_EVERY.0, LOOK_EVERY.1)).await;
        }
    }

    fn authority(&self) -> Option<Authority> {
        self.master.log.peek(|machine| machine.dfs().members().authority().map(Authority::from))
    }

    fn required_authority(&self) -> Result<Authority, Refusal> {
        self.authority().ok_or(BadRequest::NoAuthority.into())
    }

    /// The certificates of the authority and of the member.
    fn sign(&self, identity: &Identity, key: PublicKey) -> Result<(String, String), Refusal> {
        let authority = self.required_authority()?;
        let now = self.endpoint.credentials().date().latest();
        let certificate = authority.sign_for(identity, key, now..now + self.certificate_lifetime);
        Ok((authority.certificate().to_owned(), certificate.map_err(|error| Refusal::Invalid(error.to_string()))?))
    }

    async fn manage(
        &self,
        caller: &Identity,
        id: RequestId,
        request: MembershipRequest,
    ) -> Result<Result<Vec<MasterAddress>, Refusal>, NotLeader> {
        let leading = self.master.current()?;
        if let Err(refusal) = leading.identify(caller, None).await? {
            return Ok(Err(refusal));
        }
        let outcome = match request {
            MembershipRequest::Invite(_, InvitationTerms { name: Some(name), .. })
                if let Err(bad) = Member::check_name(&name) =>
            {
                Err(bad)
            }
            MembershipRequest::Invite(secret, terms) => {
                let command = InvitationCommand::Invite { by: caller.name.clone(), secret, terms };
                leading.propose(Some(id), DfsCommand::Invitation(command)).await?.map(drop)
            }
            MembershipRequest::Dismiss(name) => dismiss(&leading, name).await?.map_err(Refusal::from),
        };
        Ok(outcome.map(|()| self.master.log.members()))
    }

    async fn admit_invited(
        &self,
        secret: InvitationSecret,
        applicant: Applicant,
    ) -> Result<Result<JoinResponse, Refusal>, NotLeader> {
        let (leading, secret) = (self.master.current()?, secret.digest());
        let now = (SystemTime::now().into(), leading.uptime());
        // Anyone may send this request, so only one with a valid secret is logged.
        if let Err(refusal) =
            self.master.log.read(|it| it.dfs().members().applicant_as(now, secret, &applicant)).await?
        {
            return Ok(Err(refusal));
        }
        let command = InvitationCommand::Redeem { secret, applicant: applicant.clone() };
        let redeemed = leading.propose(None, DfsCommand::Invitation(command)).await?;
        Ok(redeemed.and_then(|_| {
            let member =
                self.master.log.peek(|machine| machine.dfs().members().applicant_as(now, secret, &applicant))?;
            tracing::info!(name = member.name, role = %member.role, "a member has joined");
            let (authority, certificate) =
                self.sign(&Identity { name: member.name, role: member.role }, applicant.key)?;
            Ok(JoinResponse { authority, certificate, masters: self.master.log.members() })
        }))
    }

    /// A member keeps its name, its grants and its key, so nobody but the holder of that key gains anything by asking.
    async fn readmit(&self, certificate: &[u8]) -> Result<Result<JoinResponse, Refusal>, NotLeader> {
        self.master.current()?.confirm().await?;
        let welcome = || {
            let recognised =
                self.required_authority()?.recognise(certificate, self.endpoint.credentials().date().earliest());
            let (identity, key) = recognised.map_err(|error| Refusal::Invalid(error.to_string()))?;
            self.master.log.peek(|machine| {
                let dfs = machine.dfs();
                match dfs.members().get(&identity.name) {
                    Some(_) if identity.role != Role::Master => dfs.members().identify(&identity, None),
                    _ => Err(Refusal::NoSuchMember(identity.name.clone())),
                }
            })?;
            tracing::info!(name = identity.name, role = %identity.role, "a member has rejoined");
            let (authority, certificate) = self.sign(&identity, key)?;
            Ok(JoinResponse { authority, certificate, masters: self.master.log.members() })
        };
        Ok(welcome())
    }

    async fn update(&self, caller: &Identity, inquiry: RefreshRequest) -> Result<RefreshResponse, NotLeader> {
        let leading = self.master.current()?;
        let mut revoked = self.revoked.subscribe();
        let is_news = |names: &BTreeSet<String>| inquiry.revoked.as_ref().is_some_and(|known| known != names);
        if !inquiry.wait.is_zero() {
            tokio::select! {
                () = self.master.log.members_differ_from(&inquiry.masters) => {}
                _ = async { revoked.wait_for(is_news).await.is_ok() } => {}
                () = leading.deposed() => {}
                () = tokio::time::sleep(inquiry.wait.min(Refresh::LONGEST_WAIT)) => {}
            }
        }
        leading.confirm().await?;
        let certificate = inquiry.renew.and_then(|key| self.sign(caller, key).ok()).map(|(_, certificate)| certificate);
        let revoked = inquiry.revoked.map(|_| revoked.borrow().clone());
        Ok(RefreshResponse {
            masters: self.master.log.members(),
            revoked,
            certificate,
            date: self.endpoint.credentials().date(),
        })
    }
}

async fn dismiss<M: DfsMachine>(leading: &ActiveLeader<M>, name: String) -> Result<Result<(), JoinRefusal>, NotLeader> {
    let mut others = leading.masters().await;
    let has_vote = others.iter().any(|master| master.name == name);
    others.retain(|master| master.name != name);
    let down = Vec::from_iter(others.iter().filter(|master| !master.up).map(|master| master.name.as_str()));
    if has_vote && !down.is_empty() && 2 * down.len() >= others.len() {
        return Ok(Err(JoinRefusal::NoMajority { leaving: name, down: down.join(" and ") }));
    }
    let is_out = leading.log().remove_member(&name).await?;
    Ok(if is_out { Ok(()) } else { Err(JoinRefusal::LastMaster(name)) })
}
