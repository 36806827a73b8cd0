//! Lists the jobs and members that hold scratch space.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use chunkmill_dfs_protocol::status::{ScratchHolder, ScratchPurpose};
use chunkmill_dfs_state::{HoldId, Member, Namespace, Refusal, Usage};

use crate::decisions::compaction::held_for_downgrade;
use crate::server::request_error::RequestError;
use crate::server::{ActiveLeader, DfsMachine};

/// The most holders in an answer.
const LISTED: usize = 100;

impl<M: DfsMachine> ActiveLeader<M> {
    pub(crate) async fn scratch_holders(&self, requester: Arc<Member>) -> Result<Vec<ScratchHolder>, RequestError> {
        let (namespace, jobs) =
            self.log().read(|machine| (machine.dfs().namespace().clone(), machine.job_holds())).await?;
        // The trash may have millions of holds.
        let listed = tokio::task::spawn_blocking(move || holders(&namespace, jobs, &requester)).await;
        Ok(listed.map_err(|error| Refusal::Invalid(error.to_string()))?)
    }
}

/// The holders, largest first. A user is shown only their own.
fn holders(namespace: &Namespace, mut jobs: BTreeMap<HoldId, String>, requester: &Member) -> Vec<ScratchHolder> {
    let mut totals: BTreeMap<(ScratchPurpose, &str), Usage> = BTreeMap::new();
    for (hold, owner, usage) in namespace.scratch_folders() {
        let purpose = match jobs.remove(&hold) {
            Some(job) => ScratchPurpose::Job(job),
            None if owner.is_empty() => ScratchPurpose::Backup,
            None => ScratchPurpose::Uploads,
        };
        if usage.files > 0 && (requester.is_admin() || requester.name == owner) {
            *totals.entry((purpose, owner)).or_default() += usage;
        }
    }
    if let Some(usage) = requester.is_admin().then(|| held_for_downgrade(namespace)).filter(|usage| usage.files > 0) {
        *totals.entry((ScratchPurpose::Backup, "")).or_default() += usage;
    }
    let holder = |((purpose, owner), usage): ((_, &str), _)| ScratchHolder::new(purpose, owner.to_owned(), usage);
    let mut holders = Vec::from_iter(totals.into_iter().map(holder));
    holders.sort_by_key(|holder| Reverse(holder.usage.bytes));
    holders.truncate(LISTED);
    holders
}
