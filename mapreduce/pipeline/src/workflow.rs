//! Notes on each stage's job where it stands in the pipeline, so that the status pages can draw the graph.

use std::collections::BTreeMap;

use chunkmill_mapreduce::Job;
use chunkmill_mapreduce_client::JobExt;
use chunkmill_mapreduce_protocol::workflow::{MAX_WORKFLOW_BYTES, Workflow};

use crate::graph::StageGraph;

/// Up to this size each job carries the whole graph, so that stages without a job can be drawn too.
const WHOLE_GRAPH_BYTES: usize = 8 << 10;

/// `stages` has each stage's name and job, in the order that the graph refers to.
pub fn record(stages: Vec<(&String, &mut Job)>, graph: &StageGraph, run: u64) {
    let (names, jobs): (Vec<_>, Vec<_>) = stages.into_iter().unzip();
    let entry = |stage: usize| {
        (names[stage].clone(), Vec::from_iter(graph.needs[stage].iter().map(|&need| names[need].clone())))
    };
    let whole = Workflow { needs: (0..names.len()).map(entry).collect(), ..Workflow::default() };
    let whole = (whole.bytes() <= WHOLE_GRAPH_BYTES).then_some(whole.needs);
    for (stage, job) in jobs.into_iter().enumerate() {
        let options = job.options_mut();
        let name = options.stage.as_ref().map(|stage| stage.pipeline.clone()).unwrap_or_default();
        let needs = whole.clone().unwrap_or_else(|| BTreeMap::from([entry(stage)]));
        let mut workflow = Workflow { run, name, step: names[stage].clone(), needs, ..Workflow::default() };
        // A picture is no reason to refuse a job.
        if workflow.bytes() > MAX_WORKFLOW_BYTES {
            workflow.needs.clear();
        }
        options.workflow = Some(workflow).filter(|workflow| workflow.bytes() <= MAX_WORKFLOW_BYTES);
    }
}
