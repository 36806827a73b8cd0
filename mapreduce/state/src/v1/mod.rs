//! Version 1 of the stored state, frozen. Its log held requests, and each master planned while it applied them. So
//! replaying that log takes that release's rules for patterns, splits and keys, whatever today's are. Nothing in this
//! folder may be improved.
//!
//! Only what the rules did to the state is kept: not the wording of their refusals, nor their warnings.

mod keys;
mod patterns;
mod results;
mod spec;
mod splits;
mod stored;
mod submission;

use alloc::borrow::ToOwned;
use alloc::boxed::Box;
use alloc::collections::BTreeSet;
use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;

use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::{Change, HoldId, IfExists, Namespace, Place, Removal};
use chunkmill_state::codec::{self, CodecError};
use chunkmill_state::{Context, Digest, Machine};
use serde::Deserialize;

use self::results::{AttemptCounts, LoggedCommit};
use self::spec::{Spec, Stage};
use crate::dfs_committer::unpin_stored_files;
use crate::hold::{Pin, place};
use crate::ids::{JobId, TaskKind};
use crate::output_committer::publish_staged;
use crate::{
    Cluster, ClusterAnswer, JobAnswer, JobCommand, JobFile, JobOutcome, JobRecord, JobRefusal, JobTable,
    OutputCommitter, PublishMode, SUCCESS_FILE, is_within,
};

/// The release that version 1 hashed into the cache keys of built-in jobs and scripts.
const RELEASE: &str = "0.1.0";

#[derive(Deserialize)]
enum Command {
    Submit { owner: String, spec: String, uploads: Option<HoldId> },
    CommitAttempt { job: JobId, commit: Box<LoggedCommit>, attempts: AttemptCounts },
    Publish { job: JobId, attempts: AttemptCounts },
    End { job: JobId, outcome: JobOutcome, attempts: Option<AttemptCounts> },
}

/// In version 1 a job chose which lineage to replace only when it ended. So whenever the lineages change, this chooses
/// again for every running job.
fn retrace(jobs: &mut JobTable) {
    let all = jobs.lineages.clone();
    for job in Vec::from_iter(jobs.running().filter(|job| job.plan.lineage.is_some()).map(|job| job.id)) {
        jobs.edit(job, |record| {
            let (_, lineage) = keys::lineage(&all, &record.plan.owner, &Spec::of(record), &record.inputs);
            Arc::make_mut(&mut record.plan).lineage = Some(lineage);
        });
    }
}

pub(crate) fn replay(cluster: &mut Cluster, context: Context, command: &[u8]) -> Result<ClusterAnswer, CodecError> {
    match command {
        [0, command @ ..] => {
            let answer = cluster.dfs.replay(1, context, command)?;
            if let Ok(dfs::DfsCommand::Change { caller, change: Change::Revoke(_) | Change::SetGrants { .. } }) =
                codec::decode(command)
            {
                let Cluster { dfs, jobs, .. } = cluster;
                let may_run =
                    |job: &JobRecord| submission::may_run(dfs, &job.plan.owner, &Spec::of(job), &job.inputs.roots);
                for job in Vec::from_iter(jobs.running().filter(|job| !may_run(job)).map(|job| job.id)) {
                    jobs.end(&mut *dfs.namespace_mut(), context, job, JobOutcome::disallowed_by(&caller));
                    forget_oldest(jobs, job);
                    retrace(jobs);
                }
            }
            Ok(ClusterAnswer::Dfs(answer))
        }
        [1, command @ ..] => {
            cluster.dfs.advance(context);
            let lineages = cluster.jobs.lineages.digest();
            let answer = replay_job(cluster, context, codec::decode(command)?)?;
            if cluster.jobs.lineages.digest() != lineages {
                retrace(&mut cluster.jobs);
            }
            Ok(ClusterAnswer::Job(answer))
        }
        _ => Err(CodecError::Malformed("it is no command of version 1".to_owned())),
    }
}

fn replay_job(cluster: &mut Cluster, context: Context, command: Command) -> Result<JobAnswer, CodecError> {
    let Cluster { dfs, jobs, .. } = cluster;
    let (job, outcome, attempts) = match command {
        Command::Submit { owner, spec, uploads } => {
            let job = submission::submit(cluster, context, owner, &Spec::parse(&spec)?, spec, uploads);
            uploads.into_iter().for_each(|hold| cluster.dfs.namespace_mut().drop_hold(hold));
            let refused = || JobAnswer::Refused(JobRefusal::PlanningFailed("the job was not started".to_owned()));
            return Ok(job.map_or_else(refused, JobAnswer::Submitted));
        }
        Command::CommitAttempt { job, .. } | Command::Publish { job, .. } if !jobs.running.contains(&job) => {
            return Ok(JobAnswer::Done);
        }
        Command::CommitAttempt { job, commit, attempts } => {
            let (commit, attempts) = (Box::new(commit.migrate()), attempts.migrate());
            let answer =
                apply(jobs, &mut dfs.namespace_mut(), context, JobCommand::CommitAttempt { job, commit, attempts });
            let may_conclude = matches!(answer, JobAnswer::Done) && jobs.running.contains(&job);
            if !may_conclude || jobs.edit(job, splits::conclude_plan) {
                return Ok(answer);
            }
            (job, JobOutcome::failure("the job has too many maps; raise --split-size".to_owned()), None)
        }
        Command::Publish { job, attempts } => {
            jobs.edit(job, |record| record.results.attempts = attempts.migrate());
            let Some(record) = jobs.get(job).filter(|record| record.is_complete()) else {
                return Ok(JobAnswer::Rejected);
            };
            (
                job,
                publish(&mut dfs.namespace_mut(), record).map_or_else(JobOutcome::failure, |()| JobOutcome::Succeeded),
                None,
            )
        }
        Command::End { job, outcome, attempts } => (job, outcome, attempts.map(AttemptCounts::migrate)),
    };
    Ok(apply(jobs, &mut dfs.namespace_mut(), context, JobCommand::End { job, outcome, attempts }))
}

fn apply(jobs: &mut JobTable, namespace: &mut Namespace, context: Context, command: JobCommand) -> JobAnswer {
    let job = command.job();
    let answer = jobs.apply_keeping_all(namespace, context, command);
    forget_oldest(jobs, job);
    answer
}

/// Version 1 kept the last 1,000 finished jobs, whoever owned them.
fn forget_oldest(jobs: &mut JobTable, latest: JobId) {
    if jobs.jobs.len() > jobs.running.len() + 1000 {
        let oldest = jobs.all().map(|record| record.id).find(|id| !jobs.running.contains(id) && *id != latest);
        let oldest = oldest.expect("more than one job has finished");
        jobs.jobs.remove(&oldest);
        jobs.replayable.remove(&oldest);
    }
}

fn publish(namespace: &mut Namespace, record: &JobRecord) -> Result<(), String> {
    let (spec, output) = (Spec::of(record), &record.plan.output);
    let mut mode = submission::check_output(namespace, &spec, &record.inputs)
        .ok_or_else(|| format!("cannot write {output}: something was put in its way while the job ran"))?;
    let merged = mode == PublishMode::Replace && spec.options.overwrite && spec.options.setup.output.folders_by_key;
    if merged {
        let committed =
            record.results.committed_attempts(TaskKind::Map).chain(record.results.committed_attempts(TaskKind::Reduce));
        let names = committed.flat_map(|(_, committed)| &committed.files);
        let mut tops = Vec::from_iter(BTreeSet::from_iter(
            names.map(|name| name.rsplit_once('/').map_or(&name[..], |(top, _)| top)),
        ));
        tops.sort_by(|a, b| a.split('/').cmp(b.split('/')));
        tops.dedup_by(|later, earlier| is_within(later, earlier));
        let replaced = tops.into_iter().chain([SUCCESS_FILE]).map(str::to_owned).collect();
        mode = PublishMode::Merge { removed: vec!["_skipped".to_owned()], replaced };
    }
    let mark = |key, output| {
        let Stage { pipeline, name, .. } = spec.options.stage.as_ref()?;
        let mark = keys::Mark { version: 1, pipeline: pipeline.clone(), stage: name.clone(), key, output, merged };
        Some(serde_json::to_vec(&mark).expect("plain fields make JSON"))
    };
    namespace.seal(record.hold, mark(0, 0))?;
    publish_staged(namespace, record.hold, output, &mode, None)?;
    let content = spec.options.stage.as_ref().map(|_| keys::output_key(namespace, output).unwrap_or(0));
    let last = content.and_then(|content| mark(keys::stage_key(&spec, &record.inputs), content));
    last.map_or(Ok(()), |mark| namespace.set_mark(output, mark))
}

fn old_place(pin: Pin, hold: Option<HoldId>) -> Place {
    let path = match pin {
        Pin::Input(index) => format!("/pins/input-{index}"),
        Pin::Shipped(index) => format!("/pins/shipment-{index}"),
    };
    place(hold, &path).expect("the path is short and plain")
}

/// Moves each job's pins to their current paths, and adds their extents to its record. The leader then
/// restarts the running jobs.
pub(crate) fn finish_migration(Cluster { dfs, jobs, .. }: &mut Cluster) {
    let namespace = &mut *dfs.namespace_mut();
    jobs.forget_unheld(|hold| namespace.has_hold(hold));
    for job in Vec::from_iter(jobs.running.union(&jobs.replayable).copied()) {
        jobs.edit(job, |record| {
            let (hold, inputs) = (record.hold, &mut record.inputs);
            for (pin, files) in [(Pin::Input as fn(u32) -> Pin, &mut inputs.files), (Pin::Shipped, &mut inputs.shipped)]
            {
                let moved = (0..).map(pin).zip(files.iter()).map(|(pin, file)| {
                    let _removed_by_its_owner =
                        namespace.rename(&old_place(pin, hold), &pin.place(hold), IfExists::Refuse);
                    let pinned = namespace.describe(&pin.place(hold)).map_or(file.clone(), JobFile::from);
                    JobFile { path: file.path.clone(), stamp: file.stamp, ..pinned }
                });
                *files = moved.collect();
            }
            let _had_no_pins =
                place(hold, "/pins").map(|pins| namespace.remove(&pins, Removal::default().recursive(true)));
            if record.summary.is_some() {
                unpin_stored_files(namespace, hold, &record.inputs);
            } else {
                // Version 1 did not count commits, so each master's count depends on the snapshot that it started from.
                record.run.commit_count = 0;
            }
        });
    }
}
