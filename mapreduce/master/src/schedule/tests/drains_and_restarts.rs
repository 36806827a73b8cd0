//! Drains and restarts.

use super::scenario::*;

#[test]
fn a_draining_worker_gets_nothing_new_and_gives_up_the_rest_after_the_grace() {
    let mut phase = job(4, 1);
    phase.policy.backup_tasks = false;
    let mut cluster = Scenario::with_slots(2, 2).submit(phase);
    let on_a = cluster.running_on(A);
    cluster.depart(&[(A, DrainState::Draining)]);
    let before = cluster.starts().count();
    cluster.succeed(on_a[0], 0);
    cluster.wait(GRACE_MS - 100);
    assert_eq!((cluster.running_on(A), cluster.released()), (vec![on_a[1]], vec![]));

    cluster.wait(200);
    assert_eq!((cluster.running_on(A), cluster.released()), (vec![], vec![A]));
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert!(cluster.is_complete() && cluster.starts().skip(before).all(|(_, worker)| worker == B));
    assert_eq!(cluster.location_known_to(B, on_a[0].task), Some(B), "its map output was made again");
    assert_eq!(cluster.attempt_counts().failed, 0);
}

#[test]
fn a_job_that_no_other_worker_can_run_holds_up_the_drain() {
    let mut cluster = Scenario::with_workers(1).submit(job(2, 0));
    cluster.depart(&[(A, DrainState::Draining)]);
    cluster.wait(2 * GRACE_MS);
    cluster.finish(map(0));
    assert_eq!((cluster.workers_of(map(1)), cluster.released()), (vec![A], vec![]));
    cluster.join(B, &[]);
    cluster.wait(50);
    assert_eq!((cluster.workers_of(map(1)), cluster.released()), (vec![B], vec![A]));
}

#[test]
fn a_drained_worker_runs_nothing_until_its_drain_is_cancelled() {
    let mut cluster = Scenario::with_workers(2);
    cluster.depart(&[(A, DrainState::Drained)]);
    let mut cluster = cluster.submit(job(3, 0));
    assert_eq!(cluster.running_on(A), []);
    cluster.depart(&[]);
    assert_eq!(cluster.running_on(A).len(), 1);
    cluster.depart(&[(A, DrainState::Drained), (B, DrainState::Drained)]);
    cluster.wait(DEAD_AFTER_MS);
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::NoFit { closest: None }));
}

#[test]
fn any_number_of_restarts_moves_a_task_at_once_and_never_fails_it() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 0));
    for _ in 0..200 {
        let worker = cluster.workers_of(map(0))[0];
        cluster.stop(worker);
        assert!(matches!(cluster.workers_of(map(0))[..], [other] if other != worker));
        cluster.join(worker, &[]);
    }
    assert_eq!((cluster.fatal_error(), cluster.attempt_counts().lost), (None, 200));
}

#[test]
fn a_restarted_worker_keeps_its_map_outputs() {
    let mut cluster = Scenario::with_workers(2).submit(job(2, 1));
    let output = cluster.finish(map(0));
    cluster.stop(A);
    cluster.wait(DEAD_AFTER_MS / 2);
    cluster.join(A, &[]);
    cluster.successes(A, &[output]);
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert!(cluster.is_complete() && cluster.starts_of(map(0)) == [A]);
}

#[test]
fn a_restart_excuses_the_file_systems_failures_for_a_while() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 0));
    cluster.stop(B);
    let took_ms = cluster.run(|_, _| Behaviour::Fails(0, FailureCause::Storage));
    assert!((6 * DEAD_AFTER_MS..7 * DEAD_AFTER_MS).contains(&took_ms), "{took_ms}");
    assert!(matches!(cluster.fatal_error(), Some(JobFailureCause::Task { failures: 4, .. })));
    assert!(cluster.starts().count() < 70, "it does not spin");
}
