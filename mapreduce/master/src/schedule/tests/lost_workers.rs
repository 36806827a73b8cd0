//! Workers that die, return, or cannot reach each other.

use std::time::Duration;

use chunkmill_mapreduce_state::AttemptSuccess;

use super::scenario::*;
use crate::schedule::NO_WORKERS_FOR;

/// Maps 0, 1 and 2 have finished on A, B and C, and map 3 on A too. The reducers still fetch.
fn all_mapped(reducers: u32) -> (Scenario, [AttemptSuccess; 4]) {
    let mut phase = job(4, reducers);
    phase.policy.backup_tasks = false;
    let mut cluster = Scenario::with_workers(3).submit(phase);
    let outputs = [0, 1, 2, 3].map(|number| cluster.finish(map(number)));
    (cluster, outputs)
}

#[test]
fn a_lost_workers_running_task_runs_elsewhere() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 0));
    cluster.lose(A);
    assert_eq!(
        (cluster.workers_of(map(0)), cluster.attempt_counts().lost, cluster.attempt_counts().failed),
        (vec![B], 1, 0)
    );
}

#[test]
fn all_outputs_of_a_lost_worker_are_made_again_at_once_and_reducers_learn_where() {
    let (mut cluster, _) = all_mapped(3);
    cluster.lose(A);
    assert_eq!([0, 3].map(|number| cluster.workers_of(map(number))), [[B], [C]]);
    cluster.finish(map(0));
    cluster.finish(map(3));
    assert_eq!([0, 3].map(|number| cluster.location_known_to(B, map(number))), [Some(B), Some(C)]);
    assert_eq!(cluster.starts_of(reduce(1)), [B]);
}

#[test]
fn outputs_that_no_reducer_needs_are_made_again_only_once_one_does() {
    let (mut cluster, _) = all_mapped(1);
    cluster.shuffle(reduce(0));
    cluster.lose(B);
    cluster.wait(1000);
    assert_eq!(cluster.starts_of(map(1)), [B]);
    cluster.fail(cluster.attempt(reduce(0)), FailureCause::Task);
    assert_eq!(cluster.workers_of(map(1)).len(), 1);
}

#[test]
fn finished_parts_outlive_their_worker() {
    let mut cluster = Scenario::with_workers(2).submit(job(2, 0));
    cluster.finish(map(0));
    cluster.lose(A);
    assert_eq!((cluster.state_of(map(0)), cluster.attempt_counts().lost), (TaskState::Done(A), 0));
}

#[test]
fn a_returning_workers_outputs_are_taken() {
    let (mut cluster, [first, .., last]) = all_mapped(3);
    cluster.lose(A);
    cluster.join(A, &[]);
    cluster.successes(A, &[first, last]);
    assert_eq!([0, 3].map(|number| cluster.state_of(map(number))), [TaskState::Done(A); 2]);
    assert_eq!((cluster.running_on(B), cluster.running_on(C)), (vec![], vec![]));
}

#[test]
fn a_recovered_output_of_another_version_than_reducers_read_is_refused() {
    let (mut cluster, [first, ..]) = all_mapped(3);
    cluster.lose(A);
    cluster.finish_as(map(0), 8);
    cluster.lose(B);
    cluster.join(A, &[]);
    cluster.successes(A, &[first]);
    assert!(!matches!(cluster.state_of(map(0)), TaskState::Done(_)));
}

#[test]
fn what_a_restarted_worker_does_not_report_is_lost() {
    let (mut cluster, [first, ..]) = all_mapped(3);
    cluster.join(A, &[]);
    cluster.successes(A, &[first]);
    assert_eq!([0, 3].map(|number| cluster.state_of(map(number))), [TaskState::Done(A), TaskState::Active]);
    assert_eq!(cluster.starts_of(reduce(0)).len(), 2);
}

#[test]
fn a_broken_link_costs_nothing_if_the_worker_is_soon_back() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 0));
    let attempt = cluster.attempt(map(0));
    cluster.detach(A);
    cluster.wait(DEAD_AFTER_MS / 2);
    cluster.join(A, &[attempt]);
    cluster.wait(DEAD_AFTER_MS);
    cluster.finish(map(0));
    assert_eq!((cluster.is_complete(), cluster.starts_of(map(0))), (true, vec![A]));
}

#[test]
fn a_worker_whose_link_stays_broken_is_lost() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 0));
    cluster.detach(A);
    cluster.wait(DEAD_AFTER_MS);
    assert_eq!(cluster.workers_of(map(0)), [B]);
}

#[test]
fn a_job_waits_for_finished_attempts_only_so_long() {
    let mut phase = job(1, 0);
    phase.policy.expect_finished_attempts = true;
    let mut cluster = Scenario::with_workers(1).submit(phase);
    assert_eq!(cluster.state_of(map(0)), TaskState::Idle);
    cluster.wait(2000);
    assert_eq!(cluster.state_of(map(0)), TaskState::Active);
}

#[test]
fn a_job_with_no_workers_left_fails_in_time() {
    let mut cluster = Scenario::with_workers(1).submit(job(1, 0));
    cluster.lose(A);
    cluster.wait(NO_WORKERS_FOR.as_millis() as u64 - 1000);
    assert_eq!(cluster.fatal_error(), None);
    cluster.wait(1000);
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::NoWorkers));
}

#[test]
fn a_job_ends_at_its_deadline() {
    let (cluster, mut phase) = (Scenario::with_workers(1), job(1, 0));
    phase.policy.deadline = Some(cluster.now + Duration::from_secs(5));
    let mut cluster = cluster.submit(phase);
    assert_eq!(cluster.run(|_, _| Behaviour::Succeeds(60_000)), 5000);
    assert_eq!((cluster.fatal_error(), cluster.running_on(A)), (Some(&JobFailureCause::TimedOut), vec![]));
}

#[test]
fn a_task_that_takes_every_worker_with_it_fails_the_job() {
    let mut cluster = Scenario::with_workers(1).submit(job(1, 0));
    for _ in 0..100 {
        cluster.lose(A);
        cluster.join(A, &[]);
    }
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::LostTooOften(map(0))));
}

#[test]
fn fetch_failures_lose_an_output_only_when_two_workers_report_them() {
    let (mut cluster, _) = all_mapped(3);
    cluster.report_fetch_failure(reduce(1), A);
    cluster.report_fetch_failure(reduce(1), A);
    assert_eq!(cluster.state_of(map(0)), TaskState::Done(A));
    cluster.report_fetch_failure(reduce(2), A);
    assert_eq!([0, 3].map(|number| cluster.workers_of(map(number))), [[B], [C]]);
}

/// For 40 s, the first reducer reports a fetch failure for every holder that it cannot reach.
fn cut_off_for_a_while(cluster: &mut Scenario, cut_off: WorkerId) {
    for _ in 0..200 {
        cluster.wait(200);
        for number in 0..4 {
            let reader = cluster.workers_of(reduce(0))[0];
            match cluster.state_of(map(number)) {
                TaskState::Done(holder) if (holder == cut_off) != (reader == cut_off) => {
                    cluster.report_fetch_failure(reduce(0), holder)
                }
                TaskState::Active => drop(cluster.finish(map(number))),
                _ => {}
            }
        }
    }
}

#[test]
fn a_lone_reducer_moves_for_a_second_opinion_and_only_the_cut_off_worker_loses_its_outputs() {
    for cut_off in [A, B, C] {
        let (mut cluster, _) = all_mapped(1);
        cut_off_for_a_while(&mut cluster, cut_off);
        assert_ne!(cluster.workers_of(reduce(0)), [cut_off]);
        for starts in (0..4).map(|number| cluster.starts_of(map(number))) {
            assert_eq!(starts.len(), if starts[0] == cut_off { 2 } else { 1 }, "{cut_off:?} is cut off: {starts:?}");
        }
    }
}

#[test]
fn a_reducer_leaves_a_cut_off_worker_even_for_one_where_it_has_failed() {
    let (mut cluster, _) = all_mapped(1);
    for _ in 0..2 {
        cluster.fail(cluster.attempt(reduce(0)), FailureCause::Task);
    }
    assert_eq!(cluster.starts_of(reduce(0)), [A, B, C]);
    cut_off_for_a_while(&mut cluster, C);
    assert_eq!(
        (cluster.starts_of(reduce(0)).len(), cluster.starts_of(map(0)), cluster.starts_of(map(1))),
        (4, vec![A], vec![B])
    );
}

#[test]
fn of_two_workers_that_cannot_reach_each_other_one_gets_the_whole_job() {
    let mut cluster = Scenario::with_workers(2).submit(job(4, 1));
    cluster.finish(map(0));
    cut_off_for_a_while(&mut cluster, B);
    let reader = cluster.workers_of(reduce(0))[0];
    assert_eq!([0, 1, 2, 3].map(|number| cluster.state_of(map(number))), [TaskState::Done(reader); 4]);
}

#[test]
fn a_holder_in_no_more_trouble_than_the_fetching_worker_keeps_its_outputs() {
    let (mut cluster, _) = all_mapped(3);
    cluster.report_fetch_failure(reduce(0), B);
    cluster.report_fetch_failure(reduce(2), A);
    cluster.report_fetch_failure(reduce(1), C);
    assert_eq!(cluster.state_of(map(2)), TaskState::Done(C));
}

fn keep_failing_to_fetch(cluster: &mut Scenario, holder: WorkerId) {
    cluster.report_fetch_failure(reduce(0), holder);
    cluster.wait(DEAD_AFTER_MS);
    cluster.report_fetch_failure(reduce(0), holder);
}

#[test]
fn a_worker_that_reaches_no_holder_gets_no_more_reducers() {
    let (mut cluster, _) = all_mapped(6);
    cluster.report_fetch_failure(reduce(0), C);
    keep_failing_to_fetch(&mut cluster, B);
    assert!((0..6).all(|number| !cluster.workers_of(reduce(number)).contains(&A)));
}

#[test]
fn a_holder_is_cleared_when_the_fetching_worker_turns_out_to_be_at_fault() {
    let (mut cluster, _) = all_mapped(1);
    keep_failing_to_fetch(&mut cluster, B);
    assert_eq!(cluster.starts_of(reduce(0)), [A, C]);
    cluster.wait(60_000);
    keep_failing_to_fetch(&mut cluster, B);
    assert_eq!(cluster.starts_of(map(1)), [B, A]);
    keep_failing_to_fetch(&mut cluster, A);
    assert_eq!(cluster.starts_of(reduce(0)), [A, C, B]);
}
