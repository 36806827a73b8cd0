//! Applies the entries of the log to a [`Cluster`], and keeps jobs in step with changes to the namespace.

use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;

use chunkmill_dfs_state as dfs;
use chunkmill_dfs_state::{AuditAction, AuditEvent, Change, DfsMachine, DfsPath, DfsState, Place};
use chunkmill_state::codec::{CodecError, Format};
use chunkmill_state::{Context, Digest, DigestHasher, Machine};

use crate::ids::JobId;
use crate::submission::check_rights;
use crate::{Cluster, ClusterAnswer, ClusterCommand, DEFAULT_WEIGHT, JobAnswer, JobOutcome, output_quota, v1};

impl From<DfsState> for Cluster {
    fn from(dfs: DfsState) -> Self {
        Self { dfs, ..Self::default() }
    }
}

impl Digest for Cluster {
    fn feed(&self, hasher: &mut DigestHasher) {
        self.dfs.feed(hasher);
        self.jobs.feed(hasher);
        self.drafts.iter().for_each(|(id, draft)| draft.feed(hasher.add(id)));
        self.allowed.iter().for_each(|place| place.feed(hasher));
        if !self.weights.is_empty() {
            self.weights.feed(hasher);
        }
    }
}

impl Machine for Cluster {
    const FORMAT: Format = Format::new("cluster state", *b"CMcs", 2);
    type Command = ClusterCommand;
    type Answer = ClusterAnswer;

    fn apply(&mut self, context: Context, command: ClusterCommand) -> ClusterAnswer {
        match command {
            ClusterCommand::Dfs(command) => ClusterAnswer::Dfs(self.apply_to_files(context, command)),
            ClusterCommand::Job(command) => {
                self.dfs.advance(context);
                let running = self.job_at_stake(&command);
                let answer = self.jobs.apply(&mut *self.dfs.namespace_mut(), context, command);
                running.into_iter().for_each(|job| self.audit_end(job, None));
                ClusterAnswer::Job(answer)
            }
            ClusterCommand::Submission(command) => {
                self.dfs.advance(context);
                ClusterAnswer::Job(self.submit(context, command))
            }
            ClusterCommand::Allow { by, added, removed } => {
                self.dfs.advance(context);
                self.dfs
                    .record(AuditEvent::new(&by, AuditAction::Allow).list("added", &added).list("removed", &removed));
                self.allowed.retain(|place| !removed.contains(place));
                self.allowed.extend(added);
                ClusterAnswer::Job(JobAnswer::Done)
            }
            ClusterCommand::SetWeight { by, member, weight } => {
                self.dfs.advance(context);
                let event = AuditEvent::new(&by, AuditAction::Weight).text("member", &member);
                self.dfs.record(event.number("weight", u64::from(weight)));
                self.weights.change(|weights| match weight {
                    DEFAULT_WEIGHT => weights.remove(&member),
                    _ => weights.insert(member, weight),
                });
                ClusterAnswer::Job(JobAnswer::Done)
            }
        }
    }

    fn replay(&mut self, _version: u16, context: Context, command: &[u8]) -> Result<ClusterAnswer, CodecError> {
        v1::replay(self, context, command)
    }

    fn finish_migration(&mut self) {
        v1::finish_migration(self);
        self.dfs.finish_migration();
    }

    fn admits_master(&self, name: &str) -> bool {
        self.dfs.admits_master(name)
    }

    fn begin_era(&mut self, context: Context) {
        self.dfs.begin_era(context);
        while let Some(&draft) = self.drafts.keys().next() {
            self.discard(draft);
        }
    }
}

impl Cluster {
    fn apply_to_files(&mut self, context: Context, command: dfs::DfsCommand) -> dfs::DfsAnswer {
        let is_sweep = matches!(command, dfs::DfsCommand::Sweep);
        let drops_hold = matches!(command, dfs::DfsCommand::Change { change: Change::DropHold(_), .. });
        let narrowed = match &command {
            dfs::DfsCommand::Change { caller, change: Change::Revoke(name) | Change::SetGrants { name, .. } } => {
                Some((caller.clone(), name.clone()))
            }
            _ => None,
        };
        let empties_trash = match &command {
            dfs::DfsCommand::Change { caller, change: Change::EmptyTrash } => Some(caller.clone()),
            _ => None,
        };
        let answer = self.dfs.apply(context, command);
        if let Some(caller) = empties_trash.filter(|_| answer.is_ok()) {
            self.free_ended_jobs_uploads(&caller);
        }
        let mut last_ended = None;
        if let Some((admin, member)) = narrowed {
            if self.dfs.members().get(&member).is_some_and(|member| member.revoked) {
                self.weights.change(|weights| weights.remove(&member));
            }
            // A job runs no longer than its owner may read its input and write its output.
            let own = self.jobs.running().filter(|job| job.plan.owner == member && !job.is_finishing());
            let disallowed = own.filter(|job| check_rights(self.dfs.members(), &job.plan, &job.inputs).is_err());
            for job in Vec::from_iter(disallowed.map(|job| job.id)) {
                self.jobs.end(&mut *self.dfs.namespace_mut(), context, job, JobOutcome::disallowed_by(&admin));
                self.audit_end(job, Some(&admin));
                last_ended = Some(job);
            }
        }
        if is_sweep || drops_hold {
            last_ended = self.end_jobs_without_output_hold(context).or(last_ended);
        }
        if is_sweep {
            self.jobs.forget_unheld(|hold| self.dfs.namespace().has_hold(hold));
        }
        self.jobs.forget_excess_jobs(&mut *self.dfs.namespace_mut(), last_ended);
        answer
    }

    /// A job that writes into a hold runs no longer than that lasts, and so ends soon after the client that renews it.
    /// Returns the last that it has ended.
    fn end_jobs_without_output_hold(&mut self, context: Context) -> Option<JobId> {
        let outputs = self.jobs.running().filter(|job| job.plan.output.starts_with(Place::HOLD_PREFIX));
        let holds = outputs.filter_map(|job| Some((job.id, Place::parse(&job.plan.output).ok()?.hold?)));
        let ended = Vec::from_iter(holds.filter(|(_, hold)| !self.dfs.namespace().has_hold(*hold)));
        for &(job, hold) in &ended {
            let error = alloc::format!("its output's scratch folder {hold} has expired or was dropped; start again");
            self.jobs.end(&mut *self.dfs.namespace_mut(), context, job, JobOutcome::failure(error));
            self.audit_end(job, None);
        }
        ended.last().map(|(job, _)| *job)
    }

    /// An ended job's uploads are kept for `replay`, and are freed with the trash. A user frees only those of their own
    /// jobs.
    fn free_ended_jobs_uploads(&mut self, caller: &str) {
        let is_user = self.dfs.members().get(caller).is_some_and(|member| !member.is_admin());
        let ended = self.jobs.replayable.iter().filter_map(|job| self.jobs.get(*job));
        for hold in ended.filter(|job| !is_user || job.plan.owner == caller).filter_map(|job| job.hold) {
            if self.dfs.namespace().usage(&Place::in_hold(hold, DfsPath::root())).is_ok_and(|usage| usage.bytes > 0) {
                self.dfs.namespace_mut().drop_hold(hold);
            }
        }
    }
}

impl DfsMachine for Cluster {
    fn dfs(&self) -> &DfsState {
        &self.dfs
    }

    fn dfs_mut(&mut self) -> &mut DfsState {
        &mut self.dfs
    }

    fn wrap(command: dfs::DfsCommand) -> ClusterCommand {
        ClusterCommand::Dfs(command)
    }

    fn unwrap_command(command: ClusterCommand) -> Option<dfs::DfsCommand> {
        if let ClusterCommand::Dfs(command) = command { Some(command) } else { None }
    }

    fn unwrap(answer: ClusterAnswer) -> Option<dfs::DfsAnswer> {
        if let ClusterAnswer::Dfs(answer) = answer { Some(answer) } else { None }
    }

    fn runs_jobs(&self) -> bool {
        self.jobs.running().next().is_some()
    }

    fn job_holds(&self) -> BTreeMap<dfs::HoldId, String> {
        self.jobs.all().filter_map(|job| Some((job.hold?, job.id.to_string()))).collect()
    }

    fn job_output_of(&self, file: &Place) -> Option<(Place, dfs::QuotaUse)> {
        output_quota::output_of(&self.jobs, self.dfs.namespace(), file)
    }

    fn pinned_bytes_of(&self, member: &str) -> u64 {
        output_quota::pinned_bytes_of(self, member)
    }
}
