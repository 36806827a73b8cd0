//! Which jobs make one graph.

use chunkmill_mapreduce_protocol::workflow::Workflow;

use super::harness::TestMaster;
use crate::workflows::WorkflowCache;

#[test]
fn a_workflow_has_no_job_of_another_owner_or_run() {
    let master = TestMaster::new();
    let jobs = [("ada", 1, "/a"), ("bob", 1, "/b"), ("ada", 2, "/c"), ("ada", 1, "/d")].map(|(owner, run, output)| {
        let workflow = Some(Workflow { run, ..Workflow::default() });
        master.submit_for(owner, output, |options| options.workflow = workflow, |_| {}).unwrap()
    });
    let (table, cache) = (master.with(|cluster| cluster.jobs.clone()), WorkflowCache::default());
    let graph_of = |job| Vec::from_iter(cache.jobs_with(&table, table.get(job).unwrap()).iter().map(|it| it.0.id));
    assert_eq!([graph_of(jobs[0]), graph_of(jobs[1])], [vec![jobs[0], jobs[3]], vec![jobs[1]]]);
}
