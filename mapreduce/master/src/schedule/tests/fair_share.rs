//! How freed slots are shared. No time passes, so nothing is preempted.

use super::scenario::*;
use crate::schedule::PhaseSpec;

/// Ends the running attempts one by one, until the shares have settled. Returns how many each of the first jobs has.
fn settled<const JOBS: usize>(mut cluster: Scenario) -> [usize; JOBS] {
    for _ in 0..6 {
        for attempt in [A, B].map(|worker| cluster.running_on(worker)).concat() {
            cluster.succeed(attempt, 0);
        }
    }
    std::array::from_fn(|index| cluster.running_of(job_id(index as u64 + 1)).len())
}

fn changed(mut phase: PhaseSpec, change: impl FnOnce(&mut crate::schedule::SchedulingPolicy)) -> PhaseSpec {
    change(&mut phase.policy);
    phase
}

#[test]
fn more_jobs_earn_a_user_no_more_slots() {
    let jobs = [backlog(1, "ada"), backlog(2, "ada"), backlog(3, "ada"), backlog(4, "bob")];
    assert_eq!(settled(jobs.into_iter().fold(Scenario::with_slots(2, 6), Scenario::submit)), [2, 2, 2, 6]);
}

#[test]
fn shares_follow_the_weights() {
    let mut cluster = Scenario::with_slots(2, 6).submit(backlog(1, "ada")).submit(backlog(2, "bob"));
    cluster.set_weight("bob", 3);
    assert_eq!(settled(cluster), [3, 9]);
}

#[test]
fn a_user_whose_tasks_need_much_memory_gets_fewer_slots() {
    // Each of these takes a sixth of the memory, and each of the others a twelfth of the slots.
    let large = changed(backlog(1, "ada"), |policy| policy.demand.memory_bytes = 4 * GIB);
    assert_eq!(settled(Scenario::with_slots(1, 12).submit(large).submit(backlog(2, "bob"))), [4, 8]);
}

#[test]
fn priority_orders_a_users_own_jobs_and_takes_nothing_from_others() {
    let urgent = changed(backlog(3, "ada"), |policy| policy.priority = 9);
    let cluster = Scenario::with_slots(2, 4).submit(backlog(1, "ada")).submit(backlog(2, "bob")).submit(urgent);
    assert_eq!(settled(cluster), [0, 4, 4]);
}

#[test]
fn gpus_are_shared_by_their_number_whatever_else_their_users_hold() {
    let mut cluster = Scenario::with_slots(1, 16);
    cluster.gpus = 4;
    cluster.join_with_slots(B, 16, &[]);
    let first = changed(backlog(1, "ada"), |policy| policy.demand.gpus = 1);
    let second = changed(backlog(2, "bob"), |policy| (policy.demand.gpus, policy.demand.cores) = (1, 3));
    assert_eq!(settled(cluster.submit(first).submit(second).submit(backlog(3, "bob"))), [2, 2, 24]);
}

#[test]
fn a_job_that_needs_a_label_is_served_though_its_owner_holds_much_elsewhere() {
    let mut cluster = Scenario::with_slots(1, 20);
    cluster.labels = label("zone", "b");
    cluster.join_with_slots(B, 6, &[]);
    let [first, second] = [(1, "ada"), (2, "bob")]
        .map(|(number, owner)| changed(backlog(number, owner), |policy| policy.required_labels = label("zone", "b")));
    assert_eq!(settled(cluster.submit(first).submit(backlog(3, "bob")).submit(second)), [4, 2, 20]);
}

#[test]
fn a_reducer_is_rescued_from_a_worker_on_which_its_owner_never_gets_a_turn() {
    let mut cluster = Scenario::with_slots(1, 2).submit(job(1, 1));
    cluster.finish(map(0));
    cluster = cluster.submit(backlog(2, "bob"));
    cluster.join(B, &[]);
    cluster = cluster.submit(backlog(3, "ada"));
    cluster.running_on(B).into_iter().for_each(|attempt| drop(cluster.succeed(attempt, 0)));
    cluster.shuffle(reduce(0));
    let took_ms = cluster.run(|id, _| Behaviour::Succeeds(if id.job == JOB { 10_000 } else { 1000 }));
    assert!((40_000..45_000).contains(&took_ms) && cluster.starts_of(reduce(0)) == [A], "{took_ms} ms");
}
