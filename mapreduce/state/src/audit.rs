//! What the audit log records of jobs. A job's commands, parameters, environment and errors may hold secrets or data,
//! so they are left out.

use chunkmill_dfs_state::{AuditAction, AuditEvent};

use crate::ids::JobId;
use crate::{Cluster, JobCommand, JobOutcome, JobRecord};

/// The most inputs that a record names.
const NAMED_INPUTS: usize = 16;

fn event(user: &str, action: AuditAction, job: &JobRecord) -> AuditEvent {
    AuditEvent::new(user, action).at(&job.plan.output).text("job", job.id)
}

impl Cluster {
    pub(crate) fn audit_start(&mut self, job: JobId) {
        let Some(job) = self.jobs.get(job) else { return };
        let roots = &job.inputs.roots;
        let named = roots.iter().take(NAMED_INPUTS).map(|root| root.as_str());
        let inputs = named.chain((roots.len() > NAMED_INPUTS).then_some("..."));
        let started = event(&job.plan.owner, AuditAction::Run, job).text("name", &job.plan.name);
        self.dfs.record(started.list("inputs", inputs));
    }

    /// The running job that this command may end.
    pub(crate) fn job_at_stake(&self, command: &JobCommand) -> Option<JobId> {
        Some(command.job()).filter(|job| self.jobs.running.contains(job))
    }

    /// Records the end of a job that was running, if it has ended. `killer` stands in for the one that its outcome names.
    pub(crate) fn audit_end(&mut self, job: JobId, killer: Option<&str>) {
        let Some((job, outcome)) = self.jobs.get(job).and_then(|job| Some((job, job.outcome()?))) else { return };
        let finished = |state| event(&job.plan.owner, AuditAction::Finish, job).text("state", state);
        self.dfs.record(match outcome {
            JobOutcome::Succeeded => finished("succeeded"),
            JobOutcome::Failed { .. } => finished("failed"),
            JobOutcome::Killed { by } => {
                event(killer.unwrap_or(by), AuditAction::Kill, job).text("owner", &job.plan.owner)
            }
        });
    }
}
