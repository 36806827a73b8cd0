//! All that the log holds about one job.

mod column_reports;
mod committed_attempts;
mod inputs;
mod lineage;
mod manifest;
mod outside;
mod publish_mode;
mod success;
mod summary;
mod task_results;

use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_dfs_state::HoldId;
use chunkmill_state::{Digest, DigestHasher, PagedList};
use serde::{Deserialize, Serialize};

pub use self::column_reports::*;
pub use self::committed_attempts::*;
pub use self::inputs::*;
pub use self::lineage::*;
pub use self::manifest::*;
pub use self::outside::*;
pub use self::publish_mode::*;
pub use self::success::*;
pub use self::summary::*;
pub use self::task_results::*;
use crate::ids::{JobId, TaskKind};

/// What the leader decided when the job was submitted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobPlan {
    pub owner: String,
    pub name: String,
    pub output: String,
    /// The `JobSpec` as JSON: the job's options, shipped files and description. Only the leader and the
    /// workers read it.
    pub spec: String,
    pub split_bytes: u64,
    pub memory_bytes: u64,
    pub reducers: u32,
    pub limits: JobLimits,
    pub lineage: Option<LineagePlan>,
    pub warnings: Vec<String>,
}

/// A job that exceeds one of these limits fails.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct JobLimits {
    pub bad_records: u64,
    pub bad_files: u64,
    pub counters: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRecord {
    pub id: JobId,
    pub submitted_ms: u64,
    pub submitted_uptime_ms: u64,
    pub plan: Arc<JobPlan>,
    pub hold: Option<HoldId>,
    /// The job's files. After the job ends they stay listed for a replay, for as long as the hold
    /// exists, but no longer keep chunks alive.
    pub inputs: Inputs,
    /// The keys that separate range partitions. They are known at once if an earlier run's are reused or none are
    /// needed, and otherwise after the sample.
    pub boundaries: Option<Vec<Vec<u8>>>,
    pub run: JobRun,
    pub results: TaskResults,
    /// Set when the job ends.
    pub summary: Option<Arc<JobSummary>>,
}

/// A job's tasks, as one release of Chunkmill has planned them. The work of two releases is never mixed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JobRun {
    pub release: String,
    /// How often the job has started over.
    pub number: u32,
    /// Whether the last plan task is a sample. The others are scans.
    pub samples: bool,
    pub plan_tasks: TaskList,
    pub map_tasks: TaskList,
    /// How many entries have changed the committed attempts.
    pub commit_count: u64,
    /// Empty unless the job is incremental.
    pub manifest: Manifest,
    /// Empty unless the job writes a table.
    pub columns: ColumnReports,
    /// Empty unless the output lies outside the cluster.
    pub staged: StagedOutput,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskList {
    pub splits: PagedList<Split>,
    pub is_complete: bool,
}

/// How far a running job has come. The kind is `Plan` or `Map`, which includes the reduces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobPhase {
    /// The leader has yet to log these tasks.
    Listing(TaskKind),
    Running(TaskKind),
}

impl JobRecord {
    pub fn phase(&self) -> JobPhase {
        let JobRun { plan_tasks, map_tasks, .. } = &self.run;
        if map_tasks.is_complete {
            JobPhase::Running(TaskKind::Map)
        } else if !plan_tasks.is_complete {
            JobPhase::Listing(TaskKind::Plan)
        } else if (self.results.plans_done() as usize) < plan_tasks.splits.len() {
            JobPhase::Running(TaskKind::Plan)
        } else {
            JobPhase::Listing(TaskKind::Map)
        }
    }

    /// The number of maps, which is known once the plan tasks are done.
    pub fn maps(&self) -> Option<u32> {
        self.run.map_tasks.is_complete.then(|| self.run.map_tasks.splits.len() as u32)
    }

    /// Whether every task has a committed attempt, and all reduces have read the same maps.
    pub fn is_complete(&self) -> bool {
        self.maps().is_some_and(|maps| self.results.is_complete(maps, self.plan.reducers))
    }

    pub fn reuse(&self) -> ReuseSummary {
        if let Some(summary) = &self.summary {
            return summary.reuse.clone();
        }
        let Manifest { reused, header, .. } = &self.run.manifest;
        let is_by_file = reused.get(0).is_some_and(|result| result.map.is_none());
        ReuseSummary {
            files_reused: if is_by_file { reused.len() as u32 } else { 0 },
            rerun_reasons: header.as_ref().map(|header| header.rerun_reasons.clone()).unwrap_or_default(),
        }
    }

    pub fn writes_outside(&self) -> bool {
        is_outside(&self.plan.output)
    }

    /// Whether the job waits for nothing but the leader's work on its output outside the cluster.
    pub fn is_finishing(&self) -> bool {
        self.summary.as_ref().map_or(self.run.staged.publishing.is_some(), |summary| summary.needs_cleanup)
    }

    pub fn outcome(&self) -> Option<&JobOutcome> {
        self.summary.as_ref().map(|summary| &summary.outcome)
    }
}

impl Digest for JobRecord {
    fn feed(&self, hasher: &mut DigestHasher) {
        let JobPlan { owner, output, split_bytes, memory_bytes, reducers, .. } = &*self.plan;
        hasher.add(&(self.submitted_uptime_ms, self.hold, owner, output, split_bytes, memory_bytes, reducers));
        self.inputs.feed(hasher);
        if let Some(JobSummary { outcome, duration_ms, totals, .. }) = self.summary.as_deref() {
            hasher.add(&(matches!(outcome, JobOutcome::Succeeded), duration_ms, totals.maps_done, totals.reduces_done));
            return;
        }
        hasher.add(&(self.run.number, self.run.commit_count, self.boundaries.as_ref().map(Vec::len)));
        for tasks in [&self.run.plan_tasks, &self.run.map_tasks] {
            tasks.splits.feed(hasher.add(&tasks.is_complete));
        }
        self.run.manifest.feed(hasher);
        self.run.columns.feed(hasher);
        if self.writes_outside() {
            self.run.staged.feed(hasher);
        }
        self.results.feed(hasher);
    }
}
