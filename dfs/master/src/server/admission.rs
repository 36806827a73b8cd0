//! Admission control: how many of one member's requests the leader works on at once.
//!
//! The log and the threads serve in order of arrival. So a flood must wait in a queue of its sender's own, and another
//! member's request then has only a few ahead of it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chunkmill_common::identity::Role;
use chunkmill_common::task::lock;
use chunkmill_dfs_state::Member;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Each class has its own queue, so that a member's slow requests do not hold up the renewal of their leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RequestClass {
    /// It concerns one file or chunk.
    Small,
    /// It lists or changes thousands of files.
    Bulk,
    /// It plans a job, which may take minutes.
    Planning,
    /// It draws a status page, and makes requests of the other classes for that.
    Page,
}

impl RequestClass {
    fn at_once(self) -> usize {
        match self {
            // Enough for one member to fill the log's batches.
            Self::Small => 256,
            Self::Bulk => 8,
            Self::Planning | Self::Page => 4,
        }
    }
}

/// The right to have one request worked on, until this is dropped.
#[must_use]
pub struct AdmissionPermit {
    _permit: Option<OwnedSemaphorePermit>,
}

/// The queues of one term as leader. There is at most one of each class for each member.
#[derive(Default)]
pub(crate) struct Admission(Mutex<HashMap<(String, RequestClass), Arc<Semaphore>>>);

impl Admission {
    /// Waits behind the member's earlier requests of this class. Daemons never wait, since they work for everyone.
    pub async fn admit(&self, member: &Member, class: RequestClass) -> AdmissionPermit {
        if matches!(member.role, Role::Master | Role::Node) {
            return AdmissionPermit { _permit: None };
        }
        let new = || Arc::new(Semaphore::new(class.at_once()));
        let queue = lock(&self.0).entry((member.name.clone(), class)).or_insert_with(new).clone();
        AdmissionPermit { _permit: Some(queue.acquire_owned().await.expect("a queue is never closed")) }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_member_waits_only_for_their_own_requests_of_the_same_class() {
        let admission = Admission::default();
        let [ada, bob, node] = [("ada", Role::User), ("bob", Role::User), ("node", Role::Node)]
            .map(|(name, role)| Member::new(name, role, Default::default()));
        let take_all =
            |member, class| Vec::from_iter((0..1000).map_while(|_| admission.admit(member, class).now_or_never()));
        let mut flood = take_all(&ada, RequestClass::Bulk);
        assert_eq!(flood.len(), 8);
        assert_eq!(take_all(&bob, RequestClass::Bulk).len(), 8);
        assert_eq!(take_all(&ada, RequestClass::Small).len(), 256);
        assert_eq!(take_all(&node, RequestClass::Bulk).len(), 1000);
        flood.pop();
        assert_eq!(take_all(&ada, RequestClass::Bulk).len(), 1);
    }
}
