//! Where tasks run, and whose turn it is.

use chunkmill_mapreduce_state::ids::JobId;

use super::scenario::*;
use crate::schedule::PhaseSpec;

const SECOND_JOB: JobId = JobId { number: 2, era: 0 };

fn maps_with_input_on(workers: &[WorkerId]) -> PhaseSpec {
    let mut phase = job(workers.len() as u32, 0);
    phase.maps.iter_mut().zip(workers).for_each(|(map, &worker)| map.hosts = vec![host(worker)]);
    phase
}

#[test]
fn maps_start_at_once_where_their_input_lies() {
    let cluster = Scenario::with_workers(3).submit(maps_with_input_on(&[C, A, B]));
    assert_eq!([0, 1, 2].map(|number| cluster.workers_of(map(number))), [[C], [A], [B]]);
}

#[test]
fn of_the_maps_whose_input_a_node_holds_it_takes_those_that_it_has_cached() {
    let mut phase = job(2, 0);
    phase.maps[0].hosts = vec![host(B), host(A)];
    phase.maps[1].hosts = vec![host(A), host(B)];
    let cluster = Scenario::with_workers(2).submit(phase);
    assert_eq!([0, 1].map(|number| cluster.workers_of(map(number))), [[B], [A]]);
}

#[test]
fn a_map_waits_briefly_for_its_node() {
    let mut cluster = Scenario::with_workers(2).submit(maps_with_input_on(&[A, A]));
    cluster.wait(300);
    cluster.finish(map(0));
    assert_eq!(cluster.starts_of(map(1)), [A]);
}

#[test]
fn a_map_whose_node_stays_busy_goes_to_its_rack_and_then_anywhere() {
    let mut cluster = Scenario::with_workers(4).submit(maps_with_input_on(&[A; 4]));
    cluster.wait(1000);
    assert_eq!([A, B, C, D].map(|worker| cluster.running_on(worker).len()), [1, 1, 1, 0]);
    cluster.wait(500);
    assert_eq!(cluster.workers_of(map(3)), [D]);
}

#[test]
fn a_small_job_spreads_over_the_workers() {
    let cluster = Scenario::with_slots(3, 4).submit(job(3, 0));
    assert_eq!([A, B, C].map(|worker| cluster.running_on(worker).len()), [1, 1, 1]);
}

#[test]
fn a_later_job_gets_freed_slots_until_it_has_its_share() {
    let mut cluster =
        Scenario::with_slots(1, 4).submit(job(100, 0)).submit(PhaseSpec { job: SECOND_JOB, ..job(100, 0) });
    for round in 1..10 {
        cluster.succeed(cluster.running_on(A)[0], 0);
        let share = cluster.running_on(A).iter().filter(|attempt| attempt.job == SECOND_JOB).count();
        assert_eq!(share, round.min(2));
    }
}

#[test]
fn jobs_take_turns_at_a_single_slot() {
    let mut cluster =
        Scenario::with_workers(1).submit(job(100, 0)).submit(PhaseSpec { job: SECOND_JOB, ..job(100, 0) });
    for _ in 0..3 {
        cluster.succeed(cluster.running_on(A)[0], 0);
    }
    let turns: Vec<_> = cluster.starts().map(|(attempt, _)| attempt.job).collect();
    assert_eq!(turns, [JOB, SECOND_JOB, JOB, SECOND_JOB]);
}

#[test]
fn a_stopped_job_gives_its_slots_up() {
    let mut cluster = Scenario::with_workers(1).submit(job(1, 0)).submit(PhaseSpec { job: SECOND_JOB, ..job(1, 0) });
    cluster.handle(SchedulerEvent::Stop(JOB));
    assert_eq!(cluster.running_on(A).iter().map(|attempt| attempt.job).collect::<Vec<_>>(), [SECOND_JOB]);
}

#[test]
fn waiting_reducers_never_keep_a_lost_map_from_a_slot() {
    let mut cluster = Scenario::with_workers(2).submit(job(2, 8));
    cluster.finish(map(0));
    cluster.finish(map(1));
    assert!(cluster.starts().any(|(attempt, worker)| attempt.task > map(1) && worker == A));
    cluster.lose(B);
    assert_eq!(cluster.workers_of(map(1)), [A]);
}

#[test]
fn the_last_reducer_fetches_while_the_one_before_it_runs() {
    let mut cluster = Scenario::with_workers(1).submit(job(1, 2));
    cluster.finish(map(0));
    assert_eq!(cluster.workers_of(reduce(1)), []);
    cluster.shuffle(reduce(0));
    assert_eq!([0, 1].map(|number| cluster.workers_of(reduce(number))), [[A], [A]]);
}

#[test]
fn a_ready_reducer_moves_when_its_worker_has_no_slot_for_it() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 1));
    cluster.finish(map(0));
    let mut cluster = cluster.submit(PhaseSpec { job: SECOND_JOB, ..maps_with_input_on(&[A]) });
    cluster.shuffle(reduce(0));
    cluster.wait(3000);
    assert_eq!((cluster.starts_of(reduce(0)), cluster.workers_of(reduce(0))), (vec![A, B], vec![B]));
}

#[test]
fn a_ready_reducer_moves_though_an_output_that_it_has_is_lost() {
    let mut cluster = Scenario::with_workers(2).submit(job(1, 1));
    cluster.finish(map(0));
    let mut cluster = cluster.submit(PhaseSpec { job: SECOND_JOB, ..maps_with_input_on(&[A]) });
    cluster.shuffle(reduce(0));
    cluster.update_from(A, WorkerUpdate::OutputLost { job: JOB, name: output_name(map(0), 0) });
    cluster.wait(3000);
    assert_eq!(cluster.workers_of(reduce(0)), [B]);
}
