//! One member's many jobs leave room in the job table for the others.

use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::{Cluster, JobCommand, JobOutcome, JobPlan, OutputCommitter, PlannedJob};

use super::harness::{TestMaster, context};

#[test]
fn one_members_jobs_leave_as_many_places_free_as_they_take() {
    let master = TestMaster::new();
    let template = master.record(master.submit("/out", |_| {}).unwrap()).0.plan;
    let flood = |owner: &str| {
        master.with(|Cluster { jobs, dfs, .. }| {
            loop {
                let id = jobs.next_id(context(1));
                let output = format!("/{id}");
                if let Err(refusal) = jobs.check_can_start(owner, &output) {
                    return refusal.to_string();
                }
                let seen = dfs.namespace().inspect_output(&output);
                let plan = JobPlan { owner: owner.to_owned(), output, ..JobPlan::clone(&template) };
                let job = PlannedJob { plan, release: String::new(), boundaries: None, inputs: 0, seen };
                jobs.admit(context(1), id, job, None, Default::default());
            }
        })
    };
    assert!(flood("me").starts_with("1000 jobs are running and 1000 of them are yours"));
    assert!(master.submit("/more", |_| {}).is_err_and(|refusal| refusal.contains("TooManyJobs")));
    assert!(flood("bob").starts_with("1500 jobs are running and 500 of them are yours"));
    assert!(master.with(|cluster| cluster.jobs.check_can_start("cy", "/small")).is_ok());
}

#[test]
fn a_flood_pushes_out_only_its_owners_finished_jobs_and_frees_their_holds() {
    let master = TestMaster::new();
    let fail = |job| master.apply(JobCommand::End { job, outcome: JobOutcome::failure("no".into()), attempts: None });
    let [long, bobs] = [("me", "/long"), ("bob", "/bob")].map(|(owner, output)| master.submit_as(owner, output));
    fail(bobs);
    let flood = Vec::from_iter((0..1100).map(|_| master.submit_as("me", "/out")).inspect(|job| drop(fail(*job))));
    fail(long);
    let kept = master.with(|cluster| Vec::from_iter(cluster.jobs.all().map(|record| record.id)));
    assert_eq!(kept, [&[long, bobs], &flood[102..]].concat());
    assert_eq!(master.with(|cluster| cluster.dfs.namespace().scratch_folders().count()), 1000);
}

#[test]
fn a_flood_of_successes_leaves_anothers_latest_to_be_replayed() {
    let master = TestMaster::new();
    let succeed = |owner, number: u32| {
        let job = master.submit_as(owner, &format!("/out/{number}"));
        master.finish(job, "parts");
        job
    };
    let (bobs, flood) = (succeed("bob", 0), Vec::from_iter((1..=110).map(|number| succeed("me", number))));
    let has_inputs = |job: JobId| master.record(job).0.inputs.count() > 0;
    assert_eq!([bobs, flood[10], flood[11]].map(has_inputs), [true, false, true]);
}
