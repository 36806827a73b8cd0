//! Changes to the voters: a new master joins, one that has lost its log rejoins, or one is removed.
//!
//! Every step can be repeated, so a new leader finishes what an old one began.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Masters, NotLeader, Protocol};
use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};

use crate::applier::Applier;
use crate::raft::{MemberId, Metrics, Raft, RaftMember};

type RaftMembership = openraft::Membership<MemberId, RaftMember>;

const ASK_EVERY: Duration = Duration::from_millis(200);
const CATCH_UP_WAIT: Duration = Duration::from_secs(5);

/// Asks the leader to make the member with this id and address a voter, replacing any that has the caller's name.
struct AdmitProtocol;

impl Protocol for AdmitProtocol {
    const FORMAT: Format = Format::protocol("admission protocol", *b"CMRJ");
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = (MemberId, SocketAddr);
    type Response = VoterDecision;
}

#[derive(Serialize, Deserialize)]
enum VoterDecision {
    Admitted,
    Unknown,
    /// The leader is sending the log to this address, and it has not all arrived yet.
    Behind(SocketAddr),
}

/// Changes the membership while this member leads. Clones share it.
#[derive(Clone)]
pub(super) struct MembershipChanger {
    raft: Raft,
    machine: Arc<dyn Applier>,
    /// Allows one change at a time, since each starts from the membership that the last one left.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl MembershipChanger {
    pub fn new(raft: Raft, machine: Arc<dyn Applier>) -> Self {
        Self { raft, machine, turn: Arc::default() }
    }

    pub fn serve(&self, endpoint: &Endpoint) {
        let this = self.clone();
        endpoint.serve_leader::<AdmitProtocol, _>(move |caller, _, (id, address)| {
            let (this, master) = (this.clone(), MasterAddress { name: caller.name.clone(), address });
            async move { this.admit(id, master).await.ok_or(NotLeader { leader: None }) }
        });
    }

    /// A master becomes a voter only once it has the log. Otherwise an unreachable one would stop a group of one.
    async fn admit(&self, id: MemberId, master: MasterAddress) -> Option<VoterDecision> {
        let name = master.name.clone();
        let turn = self.turn.lock().await;
        let current = self.current().await?;
        let member = match current.voter_ids().filter_map(|id| current.get_node(&id)).find(|it| it.0.name == name) {
            Some(former) => former.clone(),
            None if self.machine.admits_master(&name) => RaftMember(master),
            None => return Some(VoterDecision::Unknown),
        };
        if current.get_node(&id).is_some_and(|known| *known != member) {
            self.change(ChangeMembers::RemoveNodes([id].into())).await?;
        }
        let address = member.0.address;
        let added = self.raft.add_learner(id, member, false).await.ok()?.log_id;
        drop(turn);
        let has_log = |metrics: &Metrics| {
            metrics.replication.as_ref().is_none_or(|sent| sent.get(&id).is_some_and(|&last| last >= Some(added)))
        };
        if self.raft.wait(Some(CATCH_UP_WAIT)).metrics(has_log, "a new master has the log").await.is_err() {
            return Some(VoterDecision::Behind(address));
        }

        let _turn = self.turn.lock().await;
        let current = self.current().await?;
        self.raft.metrics().borrow().replication.as_ref()?.get(&id).filter(|&&last| last >= Some(added))?;
        let earlier: BTreeSet<_> = namesakes(&current, &name).filter(|&other| other != id).collect();
        let voters = current.voter_ids().filter(|voter| !earlier.contains(voter)).chain([id]).collect();
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        // An earlier attempt may have left a learner behind.
        self.change(ChangeMembers::RemoveNodes(earlier)).await?;
        tracing::info!(master = name, "a master has got its vote");
        Some(VoterDecision::Admitted)
    }

    /// Removes a master. Returns `Some(false)`, and changes nothing, if it is the last voter. Returns `None` if this
    /// member stops leading first.
    pub async fn remove(&self, name: &str) -> Option<bool> {
        let _turn = self.turn.lock().await;
        let current = self.current().await?;
        let leaving: BTreeSet<_> = namesakes(&current, name).collect();
        let voters: BTreeSet<_> = current.voter_ids().filter(|voter| !leaving.contains(voter)).collect();
        if voters.is_empty() {
            return Some(false);
        }
        if !leaving.is_empty() {
            self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
            self.change(ChangeMembers::RemoveNodes(leaving)).await?;
        }
        Some(true)
    }

    async fn current(&self) -> Option<RaftMembership> {
        self.raft.ensure_linearizable().await.ok()?;
        effective(&self.raft).await
    }

    async fn change(&self, change: ChangeMembers<MemberId, RaftMember>) -> Option<()> {
        self.raft.change_membership(change, false).await.ok().map(drop)
    }
}

fn namesakes<'a>(membership: &'a RaftMembership, name: &'a str) -> impl Iterator<Item = MemberId> + 'a {
    membership.nodes().filter(move |(_, member)| member.0.name == name).map(|(&id, _)| id)
}

async fn effective(raft: &Raft) -> Option<RaftMembership> {
    raft.with_raft_state(|state| state.membership_state.effective().membership().clone()).await.ok()
}

/// Asks to be admitted until this member is a voter, or returns why it never will be.
pub(super) async fn join(
    raft: &Raft,
    id: MemberId,
    endpoint: Endpoint,
    masters: &[MasterAddress],
) -> Result<(), String> {
    let name = endpoint.identity().name.clone();
    let unknown = || format!("the cluster has no master named {name}; have this machine join as a new one");
    let own = masters.iter().find(|master| master.name == name).ok_or_else(unknown)?.address;
    let others = Masters::new(endpoint, masters.iter().filter(|master| master.name != name).cloned().collect());
    while effective(raft).await.is_some_and(|membership| !is_settled_voter(&membership, id)) {
        match others.call::<AdmitProtocol>(&(id, own)).await {
            Ok(VoterDecision::Admitted) => tracing::debug!("this master has been admitted, and waits for the log"),
            Ok(VoterDecision::Unknown) => return Err(unknown()),
            Ok(VoterDecision::Behind(address)) => tracing::warn!(
                "this master has no vote until the metadata has arrived; if that lasts, check that the leader can \
                 reach {address} over UDP"
            ),
            Err(error) => tracing::warn!(%error, "this master has no metadata, and waits to get it from the others"),
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    Ok(())
}

/// Whether a member is a voter. While the voters change, it must be among both the old and the new ones. If such
/// members counted as down, a removal that a leader left half done would be refused for lack of a majority.
pub(super) fn is_settled_voter(membership: &RaftMembership, id: MemberId) -> bool {
    let groups = membership.get_joint_config();
    !groups.is_empty() && groups.iter().all(|voters| voters.contains(&id))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_change_that_is_under_way_unsettles_only_those_who_come_or_go() {
        let members = BTreeMap::from_iter((1..=4).map(|id| (id, RaftMember::default())));
        let changing = RaftMembership::new(vec![[1, 2, 3].into(), [2, 3, 4].into()], members);
        assert_eq!([1, 2, 3, 4].map(|id| is_settled_voter(&changing, id)), [false, true, true, false]);
        assert!(!is_settled_voter(&RaftMembership::default(), 1));
    }
}
