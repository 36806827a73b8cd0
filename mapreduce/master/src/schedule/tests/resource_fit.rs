//! Tasks that ask for cores, memory, GPUs and labels.

use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::JobId;

use super::scenario::*;
use crate::schedule::{NO_WORKERS_FOR, PhaseSpec};

const SMALL: JobId = JobId { number: 2, era: 0 };

fn asking(cores: u32, memory_bytes: u64, mut phase: PhaseSpec) -> PhaseSpec {
    (phase.policy.demand, phase.policy.requires_memory) = (Resources { cores, memory_bytes, gpus: 0 }, true);
    phase
}

fn small_tasks() -> PhaseSpec {
    let mut phase = PhaseSpec { job: SMALL, ..job(10_000, 0) };
    phase.policy.backup_tasks = false;
    phase
}

fn jobs_on(cluster: &Scenario, worker: WorkerId) -> Vec<JobId> {
    cluster.running_on(worker).iter().map(|attempt| attempt.job).collect()
}

/// Ends one small task on the worker.
fn churn(cluster: &mut Scenario, worker: WorkerId) {
    if let Some(&attempt) = cluster.running_on(worker).iter().find(|attempt| attempt.job == SMALL) {
        cluster.succeed(attempt, 0);
    }
}

#[test]
fn a_worker_runs_what_its_slots_and_its_memory_both_hold() {
    for (cores, memory, at_once) in [(1, GIB, 8), (3, GIB, 2), (1, 5 * GIB, 3), (8, 16 * GIB, 1)] {
        let mut cluster = Scenario::with_slots(1, 8).submit(asking(cores, memory, job(20, 20)));
        assert_eq!(cluster.running_on(A).len(), at_once);
        cluster.run(|_, _| Behaviour::Succeeds(100));
        assert!(cluster.is_complete() && cluster.work_ms <= 40 * 150, "{cores} cores");
        assert!(cluster.most_at_once <= at_once, "reducers and backups take the same room");
    }
}

#[test]
fn a_job_that_asked_for_no_memory_runs_even_where_its_buffers_would_not_fit() {
    let mut phase = job(3, 0);
    phase.policy.demand.memory_bytes = 100 * GIB;
    let cluster = Scenario::with_slots(1, 4).submit(phase);
    assert_eq!(cluster.running_on(A).len(), 1);
}

#[test]
fn large_tasks_go_only_where_they_fit_even_after_failing_there() {
    let mut cluster = Scenario::with_workers(2);
    cluster.join_with_slots(C, 4, &[]);
    let mut cluster = cluster.submit(asking(2, GIB, job(4, 2)));
    cluster.fail(cluster.attempt(map(0)), FailureCause::Task);
    cluster.run(|_, _| Behaviour::Succeeds(100));
    assert!(cluster.is_complete() && cluster.starts().all(|(_, worker)| worker == C));
}

#[test]
fn small_tasks_do_not_starve_a_large_one_and_go_on_elsewhere() {
    let mut cluster = Scenario::with_slots(2, 4).submit(small_tasks()).submit(asking(4, GIB, job(1, 1)));
    for _ in 0..4 {
        [A, B].into_iter().for_each(|worker| churn(&mut cluster, worker));
    }
    assert_eq!((jobs_on(&cluster, A), jobs_on(&cluster, B)), (vec![JOB], vec![SMALL; 4]));

    cluster.finish(map(0));
    let worker_use = cluster.workers_of(reduce(0))[0];
    cluster.shuffle(reduce(0));
    (0..4).for_each(|_| churn(&mut cluster, worker_use));
    assert_eq!(jobs_on(&cluster, worker_use), [JOB], "its reducer gets room too");
}

#[test]
fn a_large_task_that_waits_behind_a_long_one_keeps_a_second_worker() {
    let mut cluster = Scenario::with_slots(3, 2).submit(small_tasks()).submit(asking(2, GIB, job(1, 0)));
    churn(&mut cluster, A);
    churn(&mut cluster, B);
    assert_eq!((jobs_on(&cluster, A).len(), jobs_on(&cluster, B).len()), (1, 2));
    cluster.wait(6000);
    churn(&mut cluster, B);
    churn(&mut cluster, B);
    cluster.wait(50);
    assert_eq!((jobs_on(&cluster, A), jobs_on(&cluster, B)), (vec![SMALL; 2], vec![JOB]));
}

#[test]
fn a_job_that_fits_nowhere_fails_at_once_unless_a_worker_that_fits_may_return() {
    let mut cluster = Scenario::with_slots(2, 2);
    cluster.wait(DEAD_AFTER_MS);
    let mut cluster = cluster.submit(asking(1, 5 * GIB, job(1, 0)));
    cluster.wait(50);
    let closest = Some((B, Resources { cores: 2, memory_bytes: 4 * GIB, gpus: 0 }));
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::NoFit { closest }));

    let mut cluster = Scenario::with_slots(2, 2).submit(asking(4, GIB, job(1, 0)));
    cluster.wait(1000);
    cluster.join_with_slots(C, 4, &[]);
    cluster.lose(C);
    cluster.wait(NO_WORKERS_FOR.as_millis() as u64 - 1000);
    assert_eq!((cluster.starts_of(map(0)), cluster.fatal_error()), (vec![C], None));
    cluster.wait(2000);
    assert_eq!(cluster.fatal_error(), Some(&JobFailureCause::NoFit { closest }));
}

#[test]
fn a_worker_that_cannot_confine_gets_only_the_tasks_of_administrators() {
    let with_refusing = |refusing: &[WorkerId], owner_is_admin| {
        let mut cluster = Scenario::with_workers(0);
        cluster.refusing_users = refusing.to_vec();
        [A, B].into_iter().for_each(|worker| cluster.join(worker, &[]));
        cluster.wait(DEAD_AFTER_MS);
        let mut phase = job(2, 0);
        phase.policy.owner_is_admin = owner_is_admin;
        let mut cluster = cluster.submit(phase);
        cluster.wait(50);
        cluster
    };
    let tasks = |cluster: &Scenario| [A, B].map(|worker| cluster.running_on(worker).len());
    assert_eq!(tasks(&with_refusing(&[A], false)), [0, 1]);
    assert_eq!(tasks(&with_refusing(&[A, B], true)), [1, 1]);
    assert_eq!(with_refusing(&[A, B], false).fatal_error(), Some(&JobFailureCause::Unconfined(A)));
}

fn with_gpus(gpus: u32, mut phase: PhaseSpec) -> PhaseSpec {
    phase.policy.demand.gpus = gpus;
    phase
}

/// Two workers with four slots each. B has two GPUs and a label.
fn cluster_with_gpus() -> Scenario {
    let mut cluster = Scenario::with_slots(1, 4);
    (cluster.gpus, cluster.labels) = (2, label("zone", "b"));
    cluster.join(B, &[]);
    cluster.wait(DEAD_AFTER_MS);
    cluster
}

#[test]
fn a_worker_runs_no_more_tasks_than_its_gpus_hold() {
    for (gpus, at_once) in [(1, 2), (2, 1)] {
        let mut cluster = cluster_with_gpus().submit(with_gpus(gpus, job(6, 3)));
        cluster.run(|_, _| Behaviour::Succeeds(100));
        assert!(cluster.is_complete() && cluster.starts().all(|(_, worker)| worker == B));
        assert_eq!(cluster.most_at_once, at_once);
    }
}

#[test]
fn tasks_that_wait_for_a_gpu_leave_the_slots_to_others() {
    let mut cluster = cluster_with_gpus().submit(with_gpus(2, job(6, 0))).submit(small_tasks());
    churn(&mut cluster, B);
    assert_eq!(jobs_on(&cluster, B), [JOB, SMALL, SMALL, SMALL]);
}

#[test]
fn tasks_with_one_gpu_do_not_starve_a_task_with_two() {
    let mut cluster = cluster_with_gpus().submit(with_gpus(1, small_tasks())).submit(with_gpus(2, job(1, 0)));
    (0..2).for_each(|_| churn(&mut cluster, B));
    assert_eq!(jobs_on(&cluster, B), [JOB]);
}

#[test]
fn a_job_keeps_to_the_workers_with_its_labels_or_fails_at_once() {
    let requiring = |zone, gpus| {
        let mut phase = with_gpus(gpus, job(8, 2));
        phase.policy.required_labels = label("zone", zone);
        let mut cluster = cluster_with_gpus().submit(phase);
        let took_ms = cluster.run(|_, _| Behaviour::Succeeds(100));
        assert!(cluster.starts().all(|(_, worker)| worker == B) && (cluster.is_complete() || took_ms <= 50));
        cluster
    };
    assert!(requiring("b", 0).is_complete());
    assert_eq!(requiring("c", 0).fatal_error(), Some(&JobFailureCause::NoLabels));
    let closest = Some((B, Resources { cores: 4, memory_bytes: 8 * GIB, gpus: 2 }));
    assert_eq!(requiring("b", 3).fatal_error(), Some(&JobFailureCause::NoFit { closest }));
}
