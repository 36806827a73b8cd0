//! How a job counts against quotas before its output is published.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_dfs_state::{HoldId, HoldOwner, Namespace, Place, QuotaUse, Refusal};

use crate::hold::{ATTEMPTS, INPUTS, collected, place};
use crate::{Cluster, JobTable, is_within};

/// An output's folder and its `_SUCCESS`.
const EMPTY_OUTPUT: QuotaUse = QuotaUse { space: 0, files: 2 };

/// Refuses a job whose output could not hold even one byte, so that it does not run for nothing.
pub fn check_output_quota(namespace: &Namespace, output: &str) -> Result<(), Refusal> {
    // An output outside the cluster is no place, and has no quota.
    let Ok(output) = Place::parse(output) else { return Ok(()) };
    namespace.check_quota(&output, QuotaUse { space: 1, ..EMPTY_OUTPUT }).map(drop)
}

/// See [`chunkmill_dfs_state::DfsMachine::job_output_of`].
pub(crate) fn output_of(jobs: &JobTable, namespace: &Namespace, file: &Place) -> Option<(Place, QuotaUse)> {
    let (_attempt, name) = file.path.as_str().strip_prefix(ATTEMPTS)?.strip_prefix('/')?.split_once('/')?;
    let job = jobs.running().find(|job| job.hold == file.hold)?;
    let size = |name| Some(QuotaUse::from(namespace.usage(&collected(job.hold, name).ok()?).ok()?));
    // A backup task or a rerun replaces the file that an earlier attempt has committed.
    let others = size("").unwrap_or_default() - QuotaUse::FOLDER - size(name).unwrap_or_default();
    Some((Place::parse(&job.plan.output).ok()?, EMPTY_OUTPUT + others + QuotaUse::file(0)))
}

/// See [`chunkmill_dfs_state::DfsMachine::pinned_bytes_of`].
pub(crate) fn pinned_bytes_of(cluster: &Cluster, member: &str) -> u64 {
    let namespace = cluster.dfs.namespace();
    let jobs = cluster.jobs.running().filter(|job| job.plan.owner == member).map(|job| (job.hold, &job.inputs));
    let is_own = |hold| matches!(namespace.hold_owner(hold), Ok(HoldOwner::JobOf(owner)) if owner == member);
    let drafts = cluster.drafts.values().filter(|draft| is_own(draft.hold)).map(|it| (Some(it.hold), &it.inputs));
    let pinned = jobs.chain(drafts).flat_map(|(hold, inputs)| {
        let read = place(hold, INPUTS).ok().and_then(|pins| namespace.usage(&pins).ok()).map(|usage| usage.bytes);
        inputs.stored_shipped_files().map(|(_, file)| file.bytes).chain(read)
    });
    pinned.fold(0, u64::saturating_add)
}

/// Checks the whole of a merge into an existing output, since its steps may pass a limit on their way.
pub(crate) fn check_merge(
    namespace: &Namespace,
    hold: Option<HoldId>,
    output: &str,
    (removed, replaced): (&[String], &[String]),
) -> Result<(), String> {
    let published = |name: &String| place(None, &format!("{output}/{name}"));
    let is_apart = |name: &&String| !replaced.iter().any(|other| is_within(name, other) || is_within(other, name));
    let removals: Result<Vec<_>, String> = removed.iter().filter(is_apart).map(published).collect();
    let moves: Result<Vec<_>, String> =
        replaced.iter().map(|name| Ok((collected(hold, name)?, published(name)?))).collect();
    namespace.check_move_quotas(removals?, moves?).map_err(|refusal| refusal.to_string())
}
