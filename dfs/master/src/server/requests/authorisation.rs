//! Finds the member whose rights apply to a request, and refuses what those rights do not cover.

use std::sync::Arc;

use chunkmill_common::identity::{Identity, Role};
use chunkmill_common::rpc::NotLeader;
use chunkmill_dfs_state::{DfsCommand, Member, Refusal};

use crate::Rights;
use crate::server::{ActiveLeader, DfsMachine};

/// Who has sent a request that has been allowed.
pub(crate) struct Requester<'a> {
    /// The holder of the certificate, to whom tickets are made out.
    pub caller: &'a Identity,
    /// The caller, or whom it acts for.
    pub member: Arc<Member>,
}

impl<M: DfsMachine> ActiveLeader<M> {
    /// Returns the member whose rights apply. A caller that got its certificate with no invitation is first registered.
    pub async fn identify(
        &self,
        caller: &Identity,
        acting_for: Option<&str>,
    ) -> Result<Result<Arc<Member>, Refusal>, NotLeader> {
        let is_listed = self.log().peek(|machine| machine.dfs().members().get(&caller.name).is_some());
        if !is_listed && caller.role != Role::User {
            drop(self.propose(None, DfsCommand::RegisterMember(caller.clone())).await?);
        }
        self.unless_deposed(self.log().peek(|machine| machine.dfs().members().identify(caller, acting_for))).await
    }

    pub(crate) async fn authorise(
        &self,
        member: &Member,
        check: impl FnOnce(Rights<'_>) -> Result<(), Refusal>,
    ) -> Result<Result<(), Refusal>, NotLeader> {
        self.unless_deposed(self.log().peek(|machine| check(Rights { member, namespace: machine.dfs().namespace() })))
            .await
    }

    /// Confirms leadership before returning a refusal, because a refusal is final and must not be stale. An approval
    /// needs no confirmation here, since the work that follows it asks a majority anyway.
    pub(super) async fn unless_deposed<T>(
        &self,
        decision: Result<T, Refusal>,
    ) -> Result<Result<T, Refusal>, NotLeader> {
        if decision.is_err() {
            self.confirm().await?;
        }
        Ok(decision)
    }
}
