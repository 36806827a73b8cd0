//! Finds the jobs of one workflow. A job's spec may be megabytes of JSON, so each is parsed only once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use chunkmill_common::task::lock;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_protocol::workflow::Workflow;
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{JobRecord, JobTable};

#[derive(Default)]
pub struct WorkflowCache(Mutex<HashMap<JobId, Option<Arc<Workflow>>>>);

impl WorkflowCache {
    /// The jobs of the same owner and run as this one, oldest first. It blocks.
    pub fn jobs_with<'a>(&self, table: &'a JobTable, job: &JobRecord) -> Vec<(&'a JobRecord, Arc<Workflow>)> {
        lock(&self.0).retain(|&id, _| table.get(id).is_some());
        let workflow_of = |record: &JobRecord| {
            let known = lock(&self.0).get(&record.id).cloned();
            known.unwrap_or_else(|| {
                let parsed = JobSpec::of(record).ok().and_then(|spec| spec.options.workflow).map(Arc::new);
                lock(&self.0).entry(record.id).or_insert(parsed).clone()
            })
        };
        let Some(run) = workflow_of(job).map(|workflow| workflow.run) else { return Vec::new() };
        let owned = table.all().filter(|record| record.plan.owner == job.plan.owner);
        owned.filter_map(|record| Some((record, workflow_of(record).filter(|it| it.run == run)?))).collect()
    }
}
