//! The coordinator's decisions about jobs, from when they are asked for until their last entry is in the log.

use std::collections::{BTreeMap, VecDeque};

use chunkmill_mapreduce_protocol::RELEASE;
use chunkmill_mapreduce_protocol::error::PlanError;
use chunkmill_mapreduce_protocol::outside::OutsideError;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{Attempts, JobCommand, JobOutcome, JobPhase, JobRecord, JobTable};
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::backend::CoordinatorBackend;
use crate::commit::kept_parts::check_table_is_as_seen;
use crate::commit::{outside, plan_publication, plan_table};
use crate::file_tree::FileTree;
use crate::incremental::plan_manifest;
use crate::outside::{MixedTree, OutsideListing};
use crate::plan::plan_tasks;

/// A decision lists a job's tasks, publishes it, or starts it over. A job has one at a time. Its entries are logged one
/// by one, so that other requests get in between.
#[derive(Default)]
pub struct PendingDecisions {
    planning: FuturesUnordered<BoxFuture<'static, (JobId, Vec<JobCommand>)>>,
    /// The entries that are still to be logged, for each job that has a decision under way.
    entries: BTreeMap<JobId, VecDeque<JobCommand>>,
}

impl PendingDecisions {
    pub fn is_under_way(&self, job: JobId) -> bool {
        self.entries.contains_key(&job)
    }

    /// Starts to plan the job's next step. Returns whether the plan is ready already.
    pub fn begin(&mut self, backend: &impl CoordinatorBackend, job: JobId, attempts: Attempts, slots: u32) -> bool {
        let outside = backend.outside(job).map(OutsideListing::new);
        let mut planned =
            backend.plan(move |table, tree| (job, decide((table, tree, outside.as_ref()), job, attempts, slots)));
        let at_once = (&mut planned).now_or_never();
        let is_done = at_once.is_some();
        if !is_done {
            self.planning.push(planned);
        }
        self.entries.insert(job, at_once.map(|(_, entries)| entries.into()).unwrap_or_default());
        is_done
    }

    /// The next job whose step has been worked out, if any is awaited. Cancelling it loses nothing.
    pub async fn planned(&mut self) -> Option<JobId> {
        let (job, entries) = self.planning.next().await?;
        self.entries.insert(job, entries.into());
        Some(job)
    }

    /// The next entry to log. When none is left, the decision is over.
    pub fn next_entry(&mut self, job: JobId) -> Option<JobCommand> {
        let entry = self.entries.get_mut(&job)?.pop_front();
        if entry.is_none() {
            self.abandon(job);
        }
        entry
    }

    pub fn abandon(&mut self, job: JobId) {
        self.entries.remove(&job);
    }
}

/// Whether a job can run no task until the leader has decided something.
pub fn awaits_tasks(record: &JobRecord) -> bool {
    record.run.release != RELEASE || matches!(record.phase(), JobPhase::Listing(_))
}

fn decide(
    (table, own, outside): (&JobTable, &dyn FileTree, Option<&OutsideListing>),
    job: JobId,
    attempts: Attempts,
    slots: u32,
) -> Vec<JobCommand> {
    let Some(record) = table.get(job) else { return Vec::new() };
    if record.is_finishing() {
        return finish_outside((table, own, outside), record);
    } else if record.summary.is_some() {
        return Vec::new();
    }
    let entries = MixedTree::run(own, outside, |tree| {
        let spec = JobSpec::of(record)?;
        if record.run.release != RELEASE {
            Ok(vec![JobCommand::StartOver { job, release: RELEASE.to_owned() }])
        } else if awaits_tasks(record) {
            check_table_is_as_seen(tree, &spec.options)?;
            plan_tasks((table, tree, outside), record, &spec, slots)
        } else if record.is_complete() {
            let parts = plan_table(tree, record, &spec)?;
            if !parts.reruns.is_empty() {
                return Ok(parts.reruns);
            }
            let publication = Box::new(plan_publication(tree, record, &spec, &parts.text)?);
            if record.writes_outside() {
                let (commit_count, mode) = (publication.commit_count, publication.mode);
                return Ok(vec![JobCommand::BeginPublishing { job, attempts, commit_count, mode }]);
            }
            let mut entries = plan_manifest(table, tree, record, &spec, parts.schema);
            entries.push(JobCommand::Publish { job, attempts, publication });
            Ok(entries)
        } else {
            Ok(Vec::new())
        }
    });
    entries.unwrap_or_else(|error| match error {
        PlanError::Outside(OutsideError::LeaderChanged) => Vec::new(),
        _ => vec![JobCommand::End { job, outcome: JobOutcome::failure(error.to_string()), attempts: Some(attempts) }],
    })
}

/// Publishes an output outside the cluster or, once its job has ended, cleans up there.
fn finish_outside(
    (table, own, listing): (&JobTable, &dyn FileTree, Option<&OutsideListing>),
    record: &JobRecord,
) -> Vec<JobCommand> {
    let (job, output) = (record.id, &record.plan.output);
    let Some(mode) = &record.run.staged.publishing else {
        return vec![listing.map_or(JobCommand::CleanedUp { job, warning: None }, |it| outside::clean_up(it, record))];
    };
    let publish = || {
        let (spec, listing) = (JobSpec::of(record)?, listing.ok_or_else(OutsideError::unexpected)?);
        outside::publish(listing, record, &spec, mode)?;
        let tree = MixedTree::after_publishing(own, listing, output);
        Ok::<_, PlanError>(plan_manifest(table, &tree, record, &spec, plan_table(&tree, record, &spec)?.schema))
    };
    let (manifest, error) = match publish() {
        Ok(manifest) => (manifest, None),
        Err(PlanError::Outside(OutsideError::LeaderChanged)) => return Vec::new(),
        Err(error) => {
            let remedy =
                "To finish it, put an empty _SUCCESS there if it has none, and run the job again with --overwrite.";
            (
                Vec::new(),
                Some(format!("cannot publish {output}, which may hold a part of the files: {error}\n{remedy}")),
            )
        }
    };
    manifest.into_iter().chain([JobCommand::EndPublishing { job, error }]).collect()
}
