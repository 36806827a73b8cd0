//! The state as version 1 stored it, and its migration. Lineages have kept their format.

use alloc::borrow::ToOwned;
use alloc::collections::{BTreeMap, BTreeSet};
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use chunkmill_dfs_state::{DfsState, HoldId};
use chunkmill_state::{DigestedMap, Migrate};
use serde::Deserialize;

use super::results::StoredResults;
use super::spec::Spec;
use super::{RELEASE, keys, splits, submission};
use crate::ids::JobId;
use crate::json_encoded::JsonEncoded;
use crate::{
    Attempts, Counters, Inputs, JobFile, JobOutcome, JobPlan, JobRecord, JobRun, JobSummary, JobTable, Lineages,
    Locality, Skew, Skipped, Totals,
};

#[derive(Deserialize)]
pub struct Cluster {
    dfs: chunkmill_dfs_state::v1::StoredDfsState,
    jobs: BTreeMap<JobId, Record>,
    running: BTreeSet<JobId>,
    last_number: u64,
    lineages: Lineages,
}

#[derive(Deserialize)]
struct Record {
    id: JobId,
    owner: String,
    submitted_ms: u64,
    spec: CheckedSpec,
    hold: Option<HoldId>,
    files: Vec<File>,
    shipped: Vec<File>,
    roots: Vec<String>,
    split_bytes: u64,
    memory_bytes: u64,
    reducers: u32,
    _scans: u32,
    boundaries: Option<Vec<Vec<u8>>>,
    _maps: Option<u32>,
    results: StoredResults,
    report: Option<JsonEncoded<Report>>,
}

/// A file's path, length and stamp.
type File = (String, u64, u128);

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct CheckedSpec(Spec, String);

impl TryFrom<String> for CheckedSpec {
    type Error = chunkmill_state::codec::CodecError;

    fn try_from(json: String) -> Result<Self, Self::Error> {
        Ok(Self(Spec::parse(&json)?, json))
    }
}

#[derive(Clone, Deserialize)]
struct Report {
    state: String,
    error: Option<String>,
    failed_task: Option<String>,
    seconds: f64,
    maps: u32,
    maps_done: u32,
    maps_reused: u32,
    reduces_done: u32,
    attempts: Attempts,
    locality: Locality,
    counters: Counters,
    skipped: Vec<Skipped>,
    skew: Option<Skew>,
    warnings: Vec<String>,
}

chunkmill_state::first_version!(Cluster);

impl Migrate for crate::Cluster {
    const SINCE: u16 = 2;
    type Previous = Cluster;

    fn migrate(Cluster { dfs, jobs, running, last_number, lineages }: Cluster) -> Self {
        let (mut records, mut replayable) = (DigestedMap::default(), BTreeSet::new());
        for (id, record) in jobs {
            let record = record.migrate(&lineages);
            replayable.extend(matches!(record.outcome(), Some(JobOutcome::Failed { .. })).then_some(id));
            records.insert(id, Arc::new(record));
        }
        let jobs = JobTable {
            jobs: records,
            running,
            replayable,
            last_number,
            lineages: lineages.into(),
            ..JobTable::default()
        };
        Self {
            dfs: DfsState::migrate(dfs),
            jobs,
            drafts: BTreeMap::new(),
            allowed: BTreeSet::new(),
            weights: Default::default(),
        }
    }
}

impl Record {
    fn migrate(self, lineages: &Lineages) -> JobRecord {
        let list = |files: Vec<File>| {
            files.into_iter().map(|(path, bytes, stamp)| JobFile { path, bytes, stamp, ..JobFile::default() }).collect()
        };
        let inputs =
            Inputs { files: list(self.files), shipped: list(self.shipped), roots: self.roots.into_iter().collect() };
        let (CheckedSpec(spec, json), report) = (self.spec, self.report.map(JsonEncoded::into_inner));
        let keeps = spec.options.incremental && self.reducers > 0;
        let plan = JobPlan {
            lineage: keeps.then(|| keys::lineage(lineages, &self.owner, &spec, &inputs).1),
            warnings: report.as_ref().map(|report| report.warnings.clone()).unwrap_or_default(),
            ..submission::plan(self.owner, &spec, json, self.split_bytes, self.memory_bytes, self.reducers)
        };
        let mut record = JobRecord {
            id: self.id,
            submitted_ms: self.submitted_ms,
            submitted_uptime_ms: self.submitted_ms,
            plan: Arc::new(plan),
            hold: self.hold,
            inputs,
            boundaries: self.boundaries,
            run: JobRun { release: RELEASE.to_owned(), ..JobRun::default() },
            results: self.results.migrate(),
            summary: report.map(|report| Arc::new(report.migrate())),
        };
        splits::conclude_plan(&mut record);
        record
    }
}

impl Report {
    fn migrate(self) -> JobSummary {
        let Self { maps, maps_done, maps_reused, reduces_done, attempts, locality, counters, skew, .. } = self;
        let error = self.error.unwrap_or_default();
        let outcome = match &self.state[..] {
            "succeeded" => JobOutcome::Succeeded,
            "killed" => JobOutcome::Killed { by: error.strip_prefix("killed by ").unwrap_or(&error).to_owned() },
            _ => JobOutcome::Failed { error, task: self.failed_task.and_then(|task| task.parse().ok()) },
        };
        let skipped = JsonEncoded::new(self.skipped);
        let totals = Totals { maps_done, maps_reused, reduces_done, attempts, locality, counters, skipped };
        JobSummary {
            outcome,
            duration_ms: (self.seconds * 1000.0 + 0.5) as u64,
            maps,
            totals,
            skew,
            reuse: Default::default(),
            needs_cleanup: false,
        }
    }
}
