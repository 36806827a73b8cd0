//! Slots that are taken back.

use super::scenario::*;
use crate::schedule::PhaseSpec;

const HOG: u64 = 9;
const A_WHILE_MS: u64 = PREEMPT_AFTER_MS + 500;

fn hogged(workers: u32, slots: u32) -> Scenario {
    Scenario::with_slots(workers, slots).submit(backlog(HOG, "hog"))
}

fn preempted(cluster: &Scenario, job: u64) -> u32 {
    cluster.scheduler.attempts(job_id(job)).unwrap().preempted
}

/// Runs a job of a few short tasks, while no other task ends. Returns how long it took.
fn visit(cluster: &mut Scenario) -> u64 {
    cluster.handle(SchedulerEvent::Begin(Box::new(job(4, 3))));
    let took_ms = cluster.run(|id, _| Behaviour::Succeeds(if id.job == JOB { 200 } else { u64::MAX }));
    cluster.handle(SchedulerEvent::Stop(JOB));
    took_ms
}

#[test]
fn a_user_takes_their_share_from_the_youngest_attempts_and_no_more() {
    let mut cluster = hogged(2, 3);
    let before = cluster.running_of(job_id(HOG));
    cluster = cluster.submit(backlog(1, "ada"));
    cluster.wait(PREEMPT_AFTER_MS - 100);
    assert_eq!(preempted(&cluster, HOG), 0);
    cluster.wait(60_000);
    assert_eq!((cluster.running_of(job_id(HOG)), cluster.running_of(JOB).len()), (before[..3].to_vec(), 3));
    let counts = cluster.scheduler.attempts(job_id(HOG)).unwrap();
    assert_eq!((counts.preempted, counts.failed, counts.lost, preempted(&cluster, 1)), (3, 0, 0, 0));
}

#[test]
fn a_user_within_their_share_loses_nothing_however_young_their_attempts() {
    let mut cluster = hogged(1, 9).submit(PhaseSpec { maps: job(2, 0).maps, ..backlog(2, "bob") });
    cluster.wait(A_WHILE_MS);
    cluster = cluster.submit(backlog(1, "ada"));
    cluster.wait(A_WHILE_MS);
    assert_eq!([1, 2, HOG].map(|job| cluster.running_of(job_id(job)).len()), [3, 2, 4]);
    assert_eq!(preempted(&cluster, 2), 0);
}

#[test]
fn a_backup_goes_before_a_younger_attempt() {
    let mut cluster = Scenario::with_workers(3).submit(job(2, 0));
    cluster.finish(map(0));
    cluster.wait(2000);
    let original = cluster.workers_of(map(1));
    assert_eq!(original.len(), 2);
    cluster = cluster.submit(PhaseSpec { maps: job(1, 0).maps, ..backlog(2, "ada") }).submit(backlog(3, "bob"));
    cluster.wait(A_WHILE_MS);
    assert_eq!((cluster.workers_of(map(1)), preempted(&cluster, 2)), (vec![original[0]], 0));
}

#[test]
fn a_small_job_ends_soon_behind_endless_maps_and_spares_the_oldest() {
    for (workers, slots) in [(1, 1), (1, 2), (2, 1), (3, 1), (3, 4)] {
        let mut cluster = hogged(workers, slots);
        let oldest = cluster.running_of(job_id(HOG))[0];
        cluster.wait(100_000);
        for _ in 0..if workers * slots > 1 { 20 } else { 1 } {
            let took_ms = visit(&mut cluster);
            assert!(took_ms < 8000, "{took_ms} ms on {workers} workers with {slots} slots");
            cluster.wait(5000);
        }
        assert!(workers * slots == 1 || cluster.running_of(job_id(HOG))[0] == oldest);
    }
}

#[test]
fn small_jobs_that_follow_one_another_wait_only_once() {
    let mut cluster = hogged(3, 2);
    let mut visit_after = |pause_ms| {
        cluster.wait(pause_ms);
        visit(&mut cluster)
    };
    let first_ms = visit_after(100_000);
    for _ in 0..5 {
        assert!(visit_after(1000) + PREEMPT_AFTER_MS / 2 < first_ms);
    }
    assert!(visit_after(A_WHILE_MS) > PREEMPT_AFTER_MS);
}

#[test]
fn a_long_task_on_the_only_slot_finishes_among_endless_small_jobs() {
    let (mut cluster, long) = (hogged(1, 1), std::time::Duration::from_secs(300));
    let (began, mut finished) = (cluster.now, false);
    while !finished {
        assert!(cluster.now - began < long * 4, "the long task never finishes");
        cluster.wait(10_000);
        cluster = cluster.submit(job(1, 0));
        cluster.run(|id, _| Behaviour::Succeeds(if id.job == JOB { 200 } else { long.as_millis() as u64 }));
        cluster.handle(SchedulerEvent::Stop(JOB));
        finished = cluster.actions.iter().any(|it| matches!(it, SchedulerAction::Commit { job, .. } if *job != JOB));
    }
    assert!(preempted(&cluster, HOG) > 4, "more often than a task may fail");
}

#[test]
fn two_long_jobs_do_not_take_one_slot_from_each_other_in_turn() {
    let mut cluster = hogged(1, 1).submit(backlog(1, "ada"));
    cluster.wait(600_000);
    assert_eq!([preempted(&cluster, HOG), preempted(&cluster, 1)], [1, 0]);
}

#[test]
fn a_large_task_takes_all_that_it_needs_from_one_worker() {
    let mut large = job(1, 0);
    large.policy.demand.cores = 3;
    let mut cluster = hogged(3, 4).submit(large);
    cluster.wait(A_WHILE_MS);
    assert_eq!((cluster.running_of(JOB).len(), preempted(&cluster, HOG)), (1, 3));
}

#[test]
fn a_job_that_needs_a_gpu_takes_only_from_those_who_hold_one() {
    let with_gpu = |mut phase: PhaseSpec| {
        phase.policy.demand.gpus = 1;
        phase
    };
    let mut cluster = Scenario::with_workers(0);
    cluster.gpus = 2;
    cluster.join_with_slots(A, 8, &[]);
    cluster =
        cluster.submit(with_gpu(backlog(2, "bob"))).submit(backlog(HOG, "hog")).submit(with_gpu(backlog(1, "ada")));
    cluster.wait(60_000);
    assert_eq!([1, 2, HOG].map(|job| preempted(&cluster, job)), [0, 1, 0]);
    assert_eq!(cluster.running_of(JOB).len(), 1);
}

#[test]
fn only_a_higher_priority_takes_from_its_owners_other_jobs() {
    for (priority, taken) in [(-1, 0), (0, 0), (1, 4)] {
        let mut own = backlog(1, "hog");
        own.policy.priority = priority;
        let mut cluster = hogged(2, 2).submit(own);
        cluster.wait(60_000);
        assert_eq!(preempted(&cluster, HOG), taken);
    }
}

#[test]
fn nothing_is_preempted_for_a_map_that_a_free_slot_awaits() {
    let mut cluster = Scenario::with_slots(1, 4).submit(PhaseSpec { maps: job(4, 0).maps, ..backlog(HOG, "hog") });
    let mut own = job(1, 0);
    own.maps[0].hosts = vec![host(A)];
    cluster = cluster.submit(own);
    cluster.wait(PREEMPT_AFTER_MS - 500);
    cluster.join(D, &[]);
    cluster.wait(5000);
    assert_eq!((cluster.workers_of(map(0)), preempted(&cluster, HOG)), (vec![D, A], 0));
}

#[test]
fn half_of_two_thousand_workers_change_hands_within_seconds() {
    let large = |number, owner| PhaseSpec { maps: job(10_000, 0).maps, ..backlog(number, owner) };
    let mut cluster = Scenario::with_slots(2000, 4).submit(large(HOG, "hog")).submit(large(1, "ada"));
    cluster.wait(PREEMPT_AFTER_MS + 2000);
    assert_eq!([1, HOG].map(|job| cluster.running_of(job_id(job)).len()), [4000, 4000]);
}
