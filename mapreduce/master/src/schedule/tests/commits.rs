//! Which attempt is committed, and what becomes of late messages.

use chunkmill_mapreduce_protocol::link::AttemptOutcome;
use chunkmill_mapreduce_protocol::report::AttemptLog;
use chunkmill_mapreduce_state::ids::{AttemptId, MapOutputsDigest};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;

use super::scenario::*;

/// Reduce 0 has finished and reduce 1 runs, when the output of the only map is lost with a third reducer yet to fetch.
fn map_lost_among_reduces() -> Scenario {
    let mut cluster = Scenario::with_slots(1, 3).submit(job(1, 3));
    cluster.finish_as(map(0), 7);
    cluster.shuffle(reduce(0));
    cluster.finish(reduce(0));
    cluster.shuffle(reduce(1));
    cluster.update_from(A, WorkerUpdate::OutputLost { job: JOB, name: output_name(map(0), 7) });
    cluster
}

#[test]
fn reduces_stand_when_a_map_comes_out_the_same() {
    let mut cluster = map_lost_among_reduces();
    cluster.finish_as(map(0), 7);
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert_eq!([0, 1, 2].map(|number| cluster.starts_of(reduce(number)).len()), [1, 1, 1]);
}

#[test]
fn reduces_that_read_a_map_run_again_when_it_comes_out_differently() {
    let mut cluster = map_lost_among_reduces();
    cluster.finish_as(map(0), 8);
    assert_eq!([0, 1, 2].map(|number| cluster.starts_of(reduce(number)).len()), [2, 2, 1]);
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert!(cluster.is_complete());
}

#[test]
fn a_reduce_that_read_an_earlier_version_is_not_committed() {
    let mut cluster = map_lost_among_reduces();
    cluster.finish_as(map(0), 8);
    let (attempt, mut read) = (cluster.attempt(reduce(2)), MapOutputsDigest::default());
    read.add(0, 7);
    cluster.end(attempt, AttemptOutcome::Succeeded(Box::new(reduced(attempt, read))));
    assert_eq!((cluster.commits_of(reduce(2)), cluster.starts_of(reduce(2))), (vec![], vec![A, A]));
}

#[test]
fn a_map_that_keeps_changing_fails_the_job() {
    let mut cluster = Scenario::with_slots(1, 2).submit(job(1, 2));
    for digest in 0..20 {
        cluster.finish_as(map(0), digest);
        if cluster.fatal_error().is_some() {
            break;
        }
        cluster.shuffle(reduce(0));
        cluster.update_from(A, WorkerUpdate::OutputLost { job: JOB, name: output_name(map(0), digest) });
    }
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::Nondeterministic(map(0))));
}

#[test]
fn of_two_attempts_that_both_finish_only_the_first_is_committed() {
    let mut cluster = Scenario::with_workers(2).submit(job(2, 1));
    cluster.finish(map(1));
    cluster.wait(2000);
    let (backup, _) = cluster.starts().last().unwrap();
    assert_eq!(cluster.workers_of(map(0)), [A, B]);
    cluster.finish(map(0));
    cluster.update_from(B, ended(backup, AttemptOutcome::Succeeded(Box::new(mapped(backup, 9)))));
    assert_eq!(cluster.commits_of(map(0)), [A]);
}

#[test]
fn an_update_from_before_a_workers_restart_changes_nothing() {
    let mut cluster = Scenario::with_workers(1).submit(job(2, 1));
    let earlier_link = cluster.links[&A];
    let output = cluster.finish(map(0));
    cluster.join(A, &[]);
    cluster.successes(A, &[output]);

    let update = WorkerUpdate::FinishedAttempts { job: JOB, description_serial: 0, successes: Vec::new() };
    cluster.handle(SchedulerEvent::WorkerUpdate { worker: A, link: earlier_link, update });
    cluster.handle(SchedulerEvent::Detached { worker: A, link: earlier_link });
    cluster.wait(2 * DEAD_AFTER_MS);
    assert_eq!(cluster.state_of(map(0)), TaskState::Done(A));
}

#[test]
fn an_update_about_an_attempt_that_was_given_up_changes_nothing() {
    let mut cluster = Scenario::with_workers(1).submit(job(1, 0));
    let first = cluster.attempt(map(0));
    cluster.fail(first, FailureCause::Task);
    cluster.update_from(A, ended(first, AttemptOutcome::Succeeded(Box::new(mapped(first, 0)))));
    assert_eq!((cluster.state_of(map(0)), cluster.commits_of(map(0))), (TaskState::Active, vec![]));
}

#[test]
fn finished_attempts_of_an_earlier_phase_change_nothing() {
    let mut cluster = Scenario::with_workers(1).submit(job(2, 1));
    cluster.finish(map(0));
    cluster.update_from(A, WorkerUpdate::FinishedAttempts { job: JOB, description_serial: 1, successes: Vec::new() });
    assert_eq!(cluster.state_of(map(0)), TaskState::Done(A));
}

#[test]
fn a_task_whose_commit_the_log_rejects_runs_again() {
    let mut cluster = Scenario::with_workers(1).submit(job(2, 0));
    cluster.finish(map(0));
    cluster.handle(SchedulerEvent::Rejected { job: JOB, task: map(0) });
    cluster.finish(map(1));
    assert_eq!((cluster.is_complete(), cluster.workers_of(map(0))), (false, vec![A]));
}

/// Map 0 was committed on A.
fn under_a_new_leader() -> Scenario {
    let mut phase = job(3, 1);
    phase.maps[0].committed = Some((A, Some(0)));
    (phase.policy.resumed, phase.policy.expect_finished_attempts) = (true, true);
    Scenario::with_workers(0).submit(phase)
}

fn earlier_attempt(number: u32) -> AttemptId {
    AttemptId { job: JOB, task: map(number), serial: 1000 + u64::from(number) }
}

#[test]
fn a_new_leader_keeps_logged_unlogged_and_running_work() {
    let mut cluster = under_a_new_leader();
    cluster.join(A, &[]);
    cluster.successes(A, &[mapped(earlier_attempt(0), 0)]);
    cluster.wait(100);
    cluster.join(B, &[earlier_attempt(1)]);
    cluster.wait(500);
    cluster.successes(B, &[mapped(earlier_attempt(2), 0)]);
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert_eq!(cluster.starts().map(|(attempt, _)| attempt.task).collect::<Vec<_>>(), [reduce(0)]);
    assert_eq!([0, 1, 2].map(|number| cluster.commits_of(map(number)).len()), [0, 1, 1]);
}

#[test]
fn a_new_leader_takes_a_copy_of_an_output_whose_logged_holder_is_away() {
    let mut cluster = under_a_new_leader();
    cluster.join(B, &[]);
    cluster.successes(B, &[mapped(earlier_attempt(0), 0)]);
    assert_eq!(cluster.state_of(map(0)), TaskState::Done(B));
}

#[test]
fn a_new_leader_gives_up_on_a_logged_holder_that_never_comes() {
    let mut cluster = under_a_new_leader();
    cluster.join_with_slots(B, 3, &[]);
    cluster.wait(DEAD_AFTER_MS);
    assert_eq!(cluster.workers_of(map(0)), [B]);
}

#[test]
fn the_last_moments_of_an_adopted_attempt_make_no_other_look_slow() {
    let mut cluster = under_a_new_leader();
    cluster.join(A, &[earlier_attempt(1)]);
    cluster.successes(A, &[mapped(earlier_attempt(0), 0)]);
    cluster.join(B, &[earlier_attempt(2)]);
    let outcome = AttemptOutcome::Succeeded(Box::new(mapped(earlier_attempt(1), 0)));
    let mut log = AttemptLog::default();
    log.seconds = 60.0;
    let log = JsonEncoded::new(log);
    cluster.update_from(A, WorkerUpdate::Ended { attempt: earlier_attempt(1), outcome, log });
    cluster.wait(60_000);
    assert_eq!(cluster.attempt_counts().backup, 0);
}
