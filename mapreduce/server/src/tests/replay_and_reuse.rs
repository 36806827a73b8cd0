//! What a job that has ended leaves for a replay, or for an incremental run.

use chunkmill_dfs::Settings;
use chunkmill_dfs_state::{Change, ChunkState};
use chunkmill_mapreduce_master::incremental::plan_manifest;
use chunkmill_mapreduce_state::hold::Pin;
use chunkmill_mapreduce_state::{JobCommand, JobOutcome, TaskOutput};

use super::harness::TestMaster;
use crate::DfsTree;

#[test]
fn a_failed_job_can_be_replayed_from_the_trash_and_keeps_no_bytes_alive() {
    let master = TestMaster::new();
    let chunk = master.put("/in/a");
    let job = master.submit("/out", |_| {}).unwrap();
    master.apply(JobCommand::End { job, outcome: JobOutcome::failure("no room".into()), attempts: None });
    let extents = || {
        master.with(|it| {
            chunkmill_mapreduce_master::history::replay_inputs::extents(
                it.dfs.namespace(),
                it.jobs.get(job).unwrap(),
                Pin::Input(0),
            )
        })
    };
    master.remove("/in/a", false);
    assert_eq!(extents().unwrap()[0].chunk, chunk);
    let same_content = master.put("/in/a");
    assert_eq!(extents().unwrap()[0].chunk, same_content);
    master.remove("/in/a", true);
    master.change(Change::EmptyTrash);
    assert_eq!(master.with(|cluster| cluster.dfs.namespace().chunk_state(chunk)), ChunkState::Dead);
    assert!(extents().unwrap_err().to_string().contains("its input /in/a has been removed"));

    master.pass(Settings::default().trash_for);
    master.change(Change::EmptyTrash);
    assert_eq!(master.record(job).0.inputs.count(), 0);
}

#[test]
fn reuse_may_be_logged_again_by_a_new_leader_and_takes_no_file_that_has_changed() {
    let master = TestMaster::new();
    let incremental = |output| master.submit(output, |options| options.incremental = true).unwrap();
    let first = incremental("/first");
    master.run_maps_as(first, "parts", TaskOutput::ReusableParts { used_number: false });
    let (record, spec) = master.record(first);
    let manifest = master.with(|cluster| plan_manifest(&cluster.jobs, &DfsTree(&cluster.dfs), &record, &spec, 0));
    for entry in manifest.iter().chain(&manifest).cloned().chain([master.publication(first)]) {
        master.apply(entry);
    }
    assert_eq!(master.with(|cluster| cluster.jobs.earlier_runs.all().next().unwrap().manifest.results().count()), 2);

    let second = incremental("/second");
    let list_anew = |release: &str| {
        master.apply(JobCommand::StartOver { job: second, release: release.into() });
        master.task_entries(second)
    };
    let entries = list_anew("1");
    master.apply(entries[0].clone());
    entries.into_iter().for_each(|entry| drop(master.apply(entry)));
    let (record, _) = master.record(second);
    assert!(record.is_complete() && record.results.totals().maps_reused == 2 && record.run.manifest.reused.len() == 2);

    let entries = list_anew("2");
    master.put("/first/parts/part-00001");
    entries.into_iter().for_each(|entry| drop(master.apply(entry)));
    let (record, _) = master.record(second);
    assert!(matches!(record.outcome(), Some(JobOutcome::Failed { error, .. }) if error.contains("just been changed")));
}
