//! How a master that has lost its log takes the place of the member that it was.

use std::collections::BTreeSet;
use std::time::Duration;

use openraft::ChangeMembers;

use super::raft::{Member, MemberId, Raft};
use crate::codec::Format;
use crate::identity::{MasterAddress, Role};
use crate::rpc::{Endpoint, Masters, NotLeader, Protocol};

const ASK_EVERY: Duration = Duration::from_millis(200);

/// Asks the leader to replace the member with the caller's name by the one with this id.
struct Rejoin;

impl Protocol for Rejoin {
    const FORMAT: Format = Format::new("rejoin protocol", *b"CMRJ", 1);
    const CALLERS: &'static [Role] = &[Role::Master];
    type Request = MemberId;
    /// Whether the group has a member of that name.
    type Response = bool;
}

pub(super) fn serve(endpoint: &Endpoint, raft: Raft) {
    endpoint.serve_leader::<Rejoin, _>(move |caller, _, id| {
        let raft = raft.clone();
        async move { admit(&raft, &caller.name, id).await.ok_or(NotLeader { leader: None }) }
    });
}

/// Every step can be repeated, so a new leader finishes what an old one began.
async fn admit(raft: &Raft, name: &str, id: MemberId) -> Option<bool> {
    raft.ensure_linearizable().await.ok()?;
    let current = raft.metrics().borrow().membership_config.clone();
    let namesakes = || current.nodes().filter(|(_, member)| member.0.name == name);
    let Some((_, member)) = namesakes().next() else { return Some(false) };
    let earlier: BTreeSet<_> = namesakes().map(|(&id, _)| id).filter(|&other| other != id).collect();
    raft.add_learner(id, Member::clone(member), true).await.ok()?;
    let voters = current.voter_ids().filter(|voter| !earlier.contains(voter)).chain([id]).collect();
    raft.change_membership(ChangeMembers::ReplaceAllVoters(voters), false).await.ok()?;
    // An earlier attempt to rejoin may have left a learner behind.
    raft.change_membership(ChangeMembers::RemoveNodes(earlier), false).await.ok()?;
    Some(true)
}

/// Asks to be admitted until this member is a voter, or returns why it never will be.
pub(super) async fn join(
    raft: &Raft,
    id: MemberId,
    endpoint: Endpoint,
    masters: &[MasterAddress],
) -> Result<(), String> {
    let name = endpoint.identity().name.clone();
    let others = Masters::new(endpoint, masters.iter().filter(|master| master.name != name).cloned().collect());
    let members = |state: &openraft::RaftState<_, _, _>| state.membership_state.effective().membership().clone();
    while let Ok(membership) = raft.with_raft_state(members).await {
        if is_settled_voter(&membership, id) {
            break;
        }
        match others.call::<Rejoin>(&id).await {
            Ok(true) => tracing::debug!("this master has been admitted, and waits for the log"),
            Ok(false) => return Err(format!("the cluster has no master named {name}; check its credentials")),
            Err(error) => tracing::warn!(%error, "this master has no metadata, and waits to get it from the others"),
        }
        tokio::time::sleep(ASK_EVERY).await;
    }
    Ok(())
}

pub(super) fn is_settled_voter(membership: &openraft::Membership<MemberId, Member>, id: MemberId) -> bool {
    matches!(membership.get_joint_config().as_slice(), [voters] if voters.contains(&id))
}
