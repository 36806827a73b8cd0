//! What the coordinator tells a worker as the job table changes.

use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use chunkmill_mapreduce_master::schedule::LinkId;
use chunkmill_mapreduce_protocol::link::{WorkerCommand, WorkerUpdate};
use chunkmill_mapreduce_state::ids::TaskId;
use chunkmill_mapreduce_state::{JobCommand, JobOutcome, TaskOutput};
use futures_util::FutureExt;

use super::harness::{TestMaster, lead_one_worker, success};

#[test]
fn recovered_attempts_whose_files_are_gone_are_turned_down_once_and_their_tasks_run() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    let (mut coordinator, mut queued) = lead_one_worker(&master);
    let mut commands = std::iter::from_fn(|| queued.try_recv().ok());
    let description_serial = commands
        .find_map(
            |command| if let WorkerCommand::Open(description) = command { Some(description.serial) } else { None },
        )
        .unwrap();
    let successes =
        (0..2).map(|number| success(job, TaskId::map(number), TaskOutput::PartFile, vec!["gone".into()])).collect();
    coordinator.handle(CoordinatorInput::WorkerUpdate {
        link: LinkId(0),
        update: WorkerUpdate::FinishedAttempts { job, description_serial, successes },
    });
    while coordinator.process_log_answer().now_or_never() == Some(true) {}
    let commands: Vec<_> = commands.collect();
    assert!(
        matches!(commands[..], [WorkerCommand::Start { .. }, WorkerCommand::Kill(_), WorkerCommand::Start { .. }]),
        "{commands:?}"
    );
}

#[test]
fn two_jobs_may_end_between_two_looks_at_the_table() {
    let master = TestMaster::new();
    let jobs = ["/one", "/two"].map(|output| master.submit(output, |_| {}).unwrap());
    let (mut coordinator, mut queued) = lead_one_worker(&master);
    for job in jobs {
        master.apply(JobCommand::End { job, outcome: JobOutcome::Killed { by: "me".into() }, attempts: None });
    }
    coordinator.follow_table(false);
    let commands = std::iter::from_fn(|| queued.try_recv().ok());
    let closed: Vec<_> =
        commands.filter_map(|command| if let WorkerCommand::Close(job) = command { Some(job) } else { None }).collect();
    assert_eq!(closed, jobs);
}

#[test]
fn a_job_of_another_release_starts_over_and_takes_none_of_its_earlier_work() {
    let master = TestMaster::new();
    let job = master.submit("/out", |_| {}).unwrap();
    master.apply(JobCommand::StartOver { job, release: "0.0.1".into() });
    master.task_entries(job).into_iter().for_each(|entry| drop(master.apply(entry)));
    master.run_maps(job, "old");

    let (mut coordinator, mut queued) = lead_one_worker(&master);
    while coordinator.process_log_answer().now_or_never() == Some(true) {}
    let first_key = std::iter::from_fn(|| queued.try_recv().ok()).find_map(|command| match command {
        WorkerCommand::Start {
            task_input: chunkmill_mapreduce_protocol::link::TaskInput::Map { split_key, .. },
            ..
        } => Some(split_key),
        _ => None,
    });
    assert_eq!(first_key.map(|key| key >> 64), Some(2));
    master.finish(job, "new");
    assert!(master.has("/out/new/part-00001") && !master.has("/out/old"));
}
