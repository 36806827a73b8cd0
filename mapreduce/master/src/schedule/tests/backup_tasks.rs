//! Backup tasks: what they save, and what they cost.

use chunkmill_mapreduce_state::ids::{AttemptId, TaskKind};

use super::scenario::*;
use crate::schedule::PhaseSpec;

fn without_backups(mut phase: PhaseSpec) -> PhaseSpec {
    phase.policy.backup_tasks = false;
    phase
}

/// Nine workers of one slot run 450 maps of 0.2 s and 9 reduces, but A takes a minute over a task of the slow kind.
fn job_ms(phase: PhaseSpec, slow: Option<TaskKind>) -> u64 {
    let task_ms = |id: AttemptId, worker| if worker == A && slow == Some(id.task.kind) { 60_000 } else { 200 };
    Scenario::with_workers(9).submit(phase).run(|id, worker| Behaviour::Succeeds(task_ms(id, worker)))
}

#[test]
fn a_slow_worker_holds_a_job_up_only_without_backup_tasks() {
    let normal_ms = job_ms(job(450, 9), None);
    for slow in [TaskKind::Map, TaskKind::Reduce] {
        assert!(job_ms(job(450, 9), Some(slow)) <= normal_ms * 5 / 4);
        assert!(job_ms(without_backups(job(450, 9)), Some(slow)) >= 60_000);
    }
}

#[test]
fn the_first_to_finish_is_committed_and_the_other_is_killed() {
    let mut cluster = Scenario::with_workers(2).submit(job(2, 1));
    cluster.finish(map(1));
    cluster.wait(60_000);
    assert_eq!((cluster.workers_of(map(0)), cluster.attempt_counts().backup), (vec![A, B], 1));
    cluster.succeed(cluster.running_on(B)[0], 0);
    assert_eq!((cluster.commits_of(map(0)), cluster.running_on(A)), (vec![B], vec![]));
}

#[test]
fn an_overtaken_worker_gets_a_further_map_only_when_no_other_is_left() {
    let mut phase = job(7, 0);
    for (shape, worker) in phase.maps.iter_mut().zip([A, B, B, B, B, B, A]) {
        shape.hosts = vec![host(worker)];
    }
    let mut cluster = Scenario::with_workers(2).submit(phase);
    let (slow, last) = if cluster.workers_of(map(0)) == [A] { (map(0), map(6)) } else { (map(6), map(0)) };
    for ms in [0, 0, 0, 0, 3000] {
        cluster.wait(ms);
        cluster.succeed(cluster.running_on(B)[0], 0);
    }
    cluster.wait(200);
    assert_eq!(cluster.workers_of(slow), [A, B]);
    cluster.succeed(cluster.running_on(B)[0], 0);
    assert_eq!(cluster.running_on(A), []);
    cluster.lose(B);
    cluster.wait(200);
    assert_eq!(cluster.workers_of(last), [A]);
}

#[test]
fn a_backup_runs_on_another_worker_or_not_at_all() {
    let mut cluster = Scenario::with_slots(1, 2).submit(job(2, 0));
    cluster.finish(map(1));
    cluster.wait(60_000);
    assert_eq!(cluster.starts_of(map(0)), [A]);
}

#[test]
fn a_task_with_more_input_is_allowed_more_time() {
    let mut phase = job(4, 0);
    phase.maps[0].bytes *= 20;
    let mut cluster = Scenario::with_workers(4).submit(phase);
    cluster.run(|id, _| Behaviour::Succeeds(if id.task == map(0) { 20_000 } else { 1000 }));
    assert_eq!(cluster.attempt_counts().backup, 0);
}

#[test]
fn a_healthy_job_spends_under_five_percent_on_backups() {
    for (maps, typical_ms) in [(9, 200), (9, 20_000), (100, 200), (100, 5000)] {
        // Tasks take from half to twice the typical time.
        let task_ms =
            |id: AttemptId| fastrand::Rng::with_seed(id.task.number.into()).u64(typical_ms / 2..typical_ms * 2);
        let [with, without] = [job(maps, 9), without_backups(job(maps, 9))].map(|phase| {
            let mut cluster = Scenario::with_workers(9).submit(phase);
            cluster.run(|id, _| Behaviour::Succeeds(task_ms(id)));
            cluster.work_ms
        });
        assert!(with * 100 < without * 105, "{maps} maps of {typical_ms} ms: {with} ms against {without} ms");
    }
}

#[test]
fn failing_backups_neither_fail_a_slow_task_nor_go_on_for_ever() {
    let mut cluster = Scenario::with_workers(8).submit(job(2, 0));
    cluster.finish(map(1));
    cluster.run(
        |_, worker| if worker == A { Behaviour::Succeeds(200_000) } else { Behaviour::Fails(50, FailureCause::Task) },
    );
    assert_eq!((cluster.is_complete(), cluster.attempt_counts().backup), (true, 4));
}

#[test]
fn a_reducer_that_fetches_too_slowly_gets_a_backup() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 2));
    cluster.finish(map(0));
    cluster.shuffle(reduce(1));
    cluster.finish(reduce(1));
    cluster.wait(10_000);
    assert_eq!(cluster.workers_of(reduce(0)), [A, B]);
}
