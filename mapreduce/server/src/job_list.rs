//! Chooses jobs for a list on the status pages, and leaves of each what a member may see.

use std::collections::HashSet;

use chunkmill_dfs_state::Member;
use chunkmill_mapreduce_protocol::report::{JobReport, JobReportExt, JobState};
use chunkmill_mapreduce_state::{JobOutcome, JobRecord};

use crate::access;

/// A job in a list, as a member may see it.
pub struct ListedJob {
    pub report: JobReport,
    /// Whether the report still has its paths, counters and error.
    pub is_whole: bool,
}

impl ListedJob {
    pub(crate) fn of(member: &Member, record: &JobRecord, uptime_ms: u64) -> Self {
        let mut report = access::shown_to(member, JobReport::of(record, uptime_ms));
        report.skipped = Vec::new();
        Self { report, is_whole: access::is_owner_or_admin(member, &record.plan.owner) }
    }
}

/// Chooses jobs from the list. The default takes all.
#[derive(Default)]
pub struct JobFilter {
    /// Each must be part of a job's id, name, owner or output, in either case.
    pub words: Vec<String>,
    pub state: Option<JobState>,
    pub owner: Option<String>,
    pub ids: Option<HashSet<String>>,
}

impl JobFilter {
    /// It looks only at what the member may see, or a search would reveal the rest.
    pub(crate) fn matches(&self, member: &Member, record: &JobRecord) -> bool {
        let plan = &record.plan;
        let has_words = || {
            let output = if access::is_owner_or_admin(member, &plan.owner) { plan.output.as_str() } else { "" };
            let text = format!("{} {} {} {output}", record.id, plan.name, plan.owner).to_lowercase();
            self.words.iter().all(|word| text.contains(&word.to_lowercase()))
        };
        let state = match record.outcome().filter(|_| !record.is_finishing()) {
            None => JobState::Running,
            Some(JobOutcome::Succeeded) => JobState::Succeeded,
            Some(JobOutcome::Failed { .. }) => JobState::Failed,
            Some(JobOutcome::Killed { .. }) => JobState::Killed,
        };
        self.state.is_none_or(|wanted| wanted == state)
            && self.owner.as_ref().is_none_or(|owner| *owner == plan.owner)
            && self.ids.as_ref().is_none_or(|ids| ids.contains(&record.id.to_string()))
            && (self.words.is_empty() || has_words())
    }
}
