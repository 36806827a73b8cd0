//! Planning and admitting a job while other changes go on.

use std::cell::Cell;

use chunkmill_dfs_state::DfsMachine;
use chunkmill_mapreduce_state::SubmissionCommand;
use chunkmill_state::{Context, Machine};

use super::harness::{TestMaster, context};

#[test]
fn the_engines_buffers_leave_memory_free_under_a_memory_limit() {
    let master = TestMaster::new();
    let buffers = |output, limit| {
        let job = master.submit(output, |options| options.memory_limit_bytes = limit).unwrap();
        master.with(|cluster| cluster.jobs.get(job).unwrap().plan.memory_bytes)
    };
    assert_eq!(
        [buffers("/a", None), buffers("/b", Some(200 << 20)), buffers("/c", Some(8 << 30))],
        [256 << 20, 100 << 20, 256 << 20]
    );
}

#[test]
fn a_job_reads_its_files_as_they_were_planned_or_is_planned_again() {
    for (skip_trash, expected) in [(false, &["/in/a", "/in/b", "/in/c"][..]), (true, &["/in/a", "/in/b"])] {
        let (master, is_first) = (TestMaster::new(), Cell::new(true));
        master.put("/in/c");
        let remove = |_: &SubmissionCommand| _ = is_first.replace(false).then(|| master.remove("/in/c", skip_trash));
        let job = master.submit_amid("/out", |_| {}, remove).unwrap();
        assert!(master.record(job).0.inputs.files.iter().map(|file| &file.path).eq(expected));
        assert_eq!(master.with(|cluster| cluster.dfs.namespace().space().scratch.files), expected.len() as u64);
    }
}

#[test]
fn a_plan_whose_output_or_draft_has_changed_admits_nothing() {
    let interferences: [fn(&TestMaster); 2] = [
        |master| _ = master.put("/out/mine"),
        |master| master.with(|cluster| cluster.begin_era(Context { era: 2, ..context(9) })),
    ];
    for interfere in interferences {
        let master = TestMaster::new();
        let at_the_end = |entry: &_| _ = matches!(entry, SubmissionCommand::Admit { .. }).then(|| interfere(&master));
        assert!(master.submit_amid("/out", |_| {}, at_the_end).is_err());
        assert_eq!(
            master.with(|cluster| (cluster.jobs.all().count(), cluster.dfs.namespace().space().scratch.files)),
            (0, 0)
        );
    }
}

#[test]
fn pinned_input_never_counts_as_its_owners_scratch_space() {
    let master = TestMaster::new();
    master.put("/in/a");
    let held = || master.with(|it| (it.dfs.namespace().scratch_bytes_of("me"), it.pinned_bytes_of("me")));
    let as_a_draft =
        |entry: &_| _ = matches!(entry, SubmissionCommand::Admit { .. }).then(|| assert_eq!(held(), (10, 10)));
    let job = master.submit_amid("/out", |_| {}, as_a_draft).unwrap();
    assert_eq!((held(), master.with(|cluster| cluster.pinned_bytes_of("bob"))), ((10, 10), 0));
    master.finish(job, "parts");
    assert_eq!(held(), (0, 0));
}
