//! Who may ask what of jobs, and what a job may read and write. Every request is classified here, with no I/O.

use chunkmill_dfs::{DfsPath, Entry, Place, Refusal};
use chunkmill_dfs_master::{Rights, glob};
use chunkmill_dfs_state::{BadRequest, DfsState, HoldOwner, Member};
use chunkmill_mapreduce_protocol::error::{JobServiceError, OwnerAction};
use chunkmill_mapreduce_protocol::report::JobReport;
use chunkmill_mapreduce_protocol::services::JobRequest;
use chunkmill_mapreduce_protocol::spec::{JobSpec, ShippedFile, ShippedFileOrigin, SubmitOptions};
use chunkmill_mapreduce_state::{JobRecord, JobTable, is_outside};

pub fn check(rights: Rights, jobs: &JobTable, request: &JobRequest) -> Result<(), JobServiceError> {
    rights.person()?;
    let own = |job: &str, action| match find(jobs, job)? {
        record if is_owner_or_admin(rights.member, &record.plan.owner) => Ok(()),
        JobRecord { id, plan, .. } => Err(JobServiceError::NotOwner { action, job: *id, owner: plan.owner.clone() }),
    };
    match request {
        JobRequest::Check(submission) => {
            check_paths(rights, &submission.options, &submission.shipped_files).map_err(JobServiceError::Denied)
        }
        JobRequest::Submit { submission, uploads } => {
            let is_upload =
                |shipped_file: &ShippedFile| matches!(shipped_file.origin, ShippedFileOrigin::Upload { .. });
            match uploads {
                // Submitting consumes the hold of uploads, so it needs the right to write there.
                Some(hold) => rights.write(&(*hold).into())?,
                None if submission.shipped_files.iter().any(is_upload) => {
                    return Err(JobServiceError::Denied(BadRequest::NotUploaded.into()));
                }
                None => {}
            }
            check_paths(rights, &submission.options, &submission.shipped_files).map_err(JobServiceError::Denied)
        }
        // The answers go through `shown_to`.
        JobRequest::Report { .. } | JobRequest::List { .. } => Ok(()),
        JobRequest::Kill { job } => own(job, OwnerAction::Kill),
        JobRequest::Logs { job, .. } => own(job, OwnerAction::ReadLogs),
        JobRequest::ReplayTasks { job, .. } => own(job, OwnerAction::Replay),
        // Not even an administrator may give credentials to another member's job.
        JobRequest::GiveCredentials { job, .. } => match find(jobs, job)? {
            record if record.plan.owner == rights.member.name => Ok(()),
            _ => Err(Refusal::NotAllowed.into()),
        },
        JobRequest::Allow { added, removed } if added.is_empty() && removed.is_empty() => Ok(()),
        JobRequest::SchedulerStatus => Ok(()),
        JobRequest::Allow { .. } | JobRequest::SetWeight { .. } => Ok(rights.admin()?),
        JobRequest::Extents { job, pin } => {
            own(job, OwnerAction::Replay)?;
            // The grant may have been withdrawn since the job failed. An upload has no path, and needs none.
            let path = find(jobs, job)?.inputs.get(*pin).and_then(|file| DfsPath::parse(&file.path).ok());
            path.map_or(Ok(()), |path| rights.read(&path.into()).map_err(JobServiceError::Denied))
        }
    }
}

pub fn find<'a>(jobs: &'a JobTable, name: &str) -> Result<&'a JobRecord, JobServiceError> {
    jobs.find(name).ok_or_else(|| JobServiceError::NoSuchJob(name.to_owned()))
}

pub fn is_owner_or_admin(member: &Member, owner: &str) -> bool {
    member.is_admin() || member.name == owner
}

/// Filters a report for a member. Everybody may see who uses the cluster and their jobs' progress, but paths, keys,
/// counters and errors may reveal data.
pub fn shown_to(member: &Member, report: JobReport) -> JobReport {
    if is_owner_or_admin(member, &report.owner) {
        return report;
    }
    let mut shown = JobReport::default();
    shown.error = report.error.map(|_| format!("only {} or an administrator may see why", report.owner));
    (shown.job, shown.name, shown.owner, shown.state) = (report.job, report.name, report.owner, report.state);
    (shown.submitted, shown.seconds) = (report.submitted, report.seconds);
    (shown.attempts, shown.locality) = (report.attempts, report.locality);
    (shown.maps, shown.maps_done, shown.maps_reused) = (report.maps, report.maps_done, report.maps_reused);
    (shown.files_reused, shown.waiting_for) = (report.files_reused, report.waiting_for);
    (shown.reduces, shown.reduces_done) = (report.reduces, report.reduces_done);
    shown
}

/// Checks a job's paths, except those that its input patterns match, which [`matches`] checks.
fn check_paths(rights: Rights, options: &SubmitOptions, shipped_files: &[ShippedFile]) -> Result<(), Refusal> {
    let place = |path: &str| own_place(rights, path);
    // Grants are for the DFS. What lies outside is checked against the administrator's list.
    options.inputs.iter().filter(|pattern| !is_outside(pattern)).try_for_each(|pattern| {
        match pattern.starts_with(Place::HOLD_PREFIX) {
            true => place(pattern).map(drop),
            false => rights.glob(pattern),
        }
    })?;
    if !is_outside(&options.output) {
        rights.write(&place(&options.output)?)?;
    }
    shipped_files.iter().try_for_each(|shipped_file| match &shipped_file.origin {
        ShippedFileOrigin::Upload { .. } => Ok(()),
        ShippedFileOrigin::Stored { path } => rights.read(&place(path)?),
        ShippedFileOrigin::Local { .. } => Err(BadRequest::LocalPathShipped.into()),
    })
}

/// Even an administrator's job may use only a hold that its owner has made, and not the trash or another job's.
fn own_place(rights: Rights, path: &str) -> Result<Place, Refusal> {
    let place = Place::parse(path)?;
    let Some(hold) = place.hold else { return Ok(place) };
    match rights.namespace.hold_owner(hold)? {
        HoldOwner::Member(owner) if owner == rights.member.name => Ok(place),
        HoldOwner::Nobody => Err(Refusal::HoldGone(hold)),
        _ => Err(Refusal::MayNotRead { member: rights.member.name.clone(), place }),
    }
}

/// What a pattern matches among the paths that the owner can see. A folder of which the owner may read only a part is
/// refused, since a job that silently left out the rest would give a wrong result.
pub fn matches(dfs: &DfsState, owner: &str, pattern: &str) -> Result<Vec<Entry>, Refusal> {
    // A path in a hold is no pattern, and has passed `check_paths`.
    if pattern.starts_with(Place::HOLD_PREFIX) {
        return Ok(vec![dfs.namespace().stat(&Place::parse(pattern)?)?]);
    }
    let rights = dfs.members().get(owner).map(|member| Rights { member, namespace: dfs.namespace() });
    let Some(rights) = rights.filter(|rights| rights.glob_needs_view(pattern)) else {
        return glob(dfs.namespace(), pattern);
    };
    let entries = glob(&dfs.namespace().seen_by(&rights.member.grants), pattern)?;
    entries.iter().try_for_each(|entry| rights.read(&(&entry.path).into()))?;
    Ok(entries)
}

/// Whether the owner may still submit a job that has passed [`check`].
pub fn check_again(rights: Rights, spec: &JobSpec) -> Result<(), Refusal> {
    if rights.member.revoked {
        return Err(Refusal::Revoked(rights.member.name.clone()));
    }
    check_paths(rights, &spec.options, &spec.shipped_files)
}
