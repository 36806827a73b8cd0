//! Attempts that fail: how often, where next, and whose fault it is.

use super::scenario::*;

#[test]
fn attempts_are_bounded_and_try_every_worker_before_any_twice() {
    let mut cluster = Scenario::with_workers(3).submit(job(1, 0));
    cluster.run(|_, _| Behaviour::Fails(50, FailureCause::Task));
    assert_eq!(cluster.starts_of(map(0)), [A, B, C, A]);
    assert!(matches!(cluster.fatal_error(), Some(JobFailureCause::Task { failures: 4, .. })));
}

#[test]
fn a_failure_that_no_attempt_can_mend_is_not_retried() {
    let mut cluster = Scenario::with_workers(3).submit(job(1, 0));
    cluster.run(|_, _| Behaviour::Fails(50, FailureCause::Job));
    assert!(matches!(cluster.fatal_error(), Some(JobFailureCause::Task { failures: 1, .. })));
}

#[test]
fn a_task_looks_beyond_four_full_disks_but_not_for_ever() {
    for (roomy, completes) in [(WorkerId(5), true), (WorkerId(6), false)] {
        let mut cluster = Scenario::with_workers(6).submit(job(1, 0));
        cluster.run(
            |_, worker| {
                if worker == roomy { Behaviour::Succeeds(50) } else { Behaviour::Fails(50, FailureCause::Space) }
            },
        );
        assert_eq!((cluster.is_complete(), cluster.starts_of(map(0)).len()), (completes, 6));
    }
}

#[test]
fn a_job_whose_tasks_all_fail_alike_ends_without_trying_them_all() {
    let mut cluster = Scenario::with_slots(3, 2).submit(job(1000, 0));
    cluster.run(|_, _| Behaviour::Fails(100, FailureCause::Task));
    assert!(cluster.fatal_error().is_some() && cluster.starts().count() <= 40, "{} starts", cluster.starts().count());
}

#[test]
fn a_worker_that_fails_what_others_can_do_is_excluded_however_fast_it_fails() {
    let mut cluster = Scenario::with_workers(3).submit(job(20, 2));
    cluster.run(
        |_, worker| if worker == A { Behaviour::Fails(50, FailureCause::Task) } else { Behaviour::Succeeds(3000) },
    );
    assert_eq!((cluster.is_complete(), cluster.attempt_counts().failed), (true, 3));
}

#[test]
fn an_excluded_worker_is_tried_again_later() {
    let mut cluster = Scenario::with_workers(2).submit(job(10, 0));
    for _ in 0..3 {
        cluster.fail(cluster.running_on(A)[0], FailureCause::Space);
    }
    cluster.wait(30_000);
    assert_eq!(cluster.running_on(A), []);
    cluster.wait(30_000);
    assert_eq!(cluster.running_on(A).len(), 1);
}

#[test]
fn scattered_failures_exclude_no_worker() {
    let mut cluster = Scenario::with_workers(2).submit(job(100, 0));
    let flaky = |serial: u64, worker| worker == A && serial.is_multiple_of(5);
    cluster.run(|id, worker| {
        if flaky(id.serial, worker) { Behaviour::Fails(100, FailureCause::Task) } else { Behaviour::Succeeds(100) }
    });
    assert!(cluster.attempt_counts().failed > 5);
    assert!(cluster.starts().filter(|&(_, worker)| worker == A).count() > 45);
}

#[test]
fn a_worker_that_keeps_losing_its_outputs_is_excluded() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 1));
    for _ in 0..2 {
        cluster.finish(map(0));
        cluster.update_from(A, WorkerUpdate::OutputLost { job: JOB, name: output_name(map(0), 0) });
    }
    assert_eq!(cluster.starts_of(map(0)), [A, A, B]);
}
