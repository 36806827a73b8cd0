//! What the scheduler says of its users and of the jobs that wait.

use super::scenario::*;
use crate::schedule::{PhaseSpec, ResourceKind, WaitReason};

fn reason(cluster: &Scenario) -> Option<WaitReason> {
    cluster.scheduler.wait_reason(JOB).map(|(_, reason)| reason)
}

#[test]
fn a_job_names_what_it_lacks_and_who_holds_that() {
    let behind = |memory_bytes, gpus| {
        let mut cluster = Scenario::with_workers(0);
        cluster.gpus = 1;
        cluster.join_with_slots(A, 4, &[]);
        let asking = |mut phase: PhaseSpec| {
            (phase.policy.demand.memory_bytes, phase.policy.demand.gpus) = (memory_bytes, gpus);
            phase
        };
        reason(&cluster.submit(asking(backlog(2, "bob"))).submit(asking(job(1, 0))))
    };
    let busy = |resource| Some(WaitReason::Busy { resource, holders: vec!["bob".to_owned()] });
    assert_eq!(behind(GIB, 0), busy(ResourceKind::Slots));
    assert_eq!(behind(5 * GIB, 0), busy(ResourceKind::Memory));
    assert_eq!(behind(GIB, 1), busy(ResourceKind::Gpus));
}

#[test]
fn a_job_waits_for_a_node_or_a_higher_priority_but_not_while_it_runs_or_fetches() {
    let mut cluster = Scenario::with_workers(0).submit(job(1, 1));
    assert_eq!(reason(&cluster), Some(WaitReason::NoWorkers));
    cluster.join(A, &[]);
    assert_eq!(reason(&cluster), None);
    let mut urgent = backlog(2, "ada");
    urgent.policy.priority = 1;
    cluster = cluster.submit(urgent);
    cluster.finish(map(0));
    assert_eq!(reason(&cluster), None);
    cluster.shuffle(reduce(0));
    assert_eq!(reason(&cluster), Some(WaitReason::Priority(job_id(2))));
}

#[test]
fn shares_are_divided_among_the_users_who_have_jobs() {
    let mut cluster = Scenario::with_slots(1, 4).submit(job(3, 0)).submit(backlog(2, "bob"));
    let seen = |cluster: &Scenario| {
        let users = cluster.scheduler.user_shares().into_iter();
        Vec::from_iter(
            users.map(|it| format!("{} {} {} {} {}", it.name, it.share, it.used, it.slots, it.waiting_tasks)),
        )
    };
    cluster.set_weight("bob", 3);
    assert_eq!(seen(&cluster), ["ada 0.25 0.75 3 0", "bob 0.75 0.25 1 999"]);
    cluster.handle(SchedulerEvent::Stop(job_id(2)));
    assert_eq!(seen(&cluster), ["ada 1 0.75 3 0", "bob 0 0 0 0"]);
}

#[test]
fn the_queue_lists_each_users_oldest_job_first() {
    let owners = (1..).zip(["ada", "ada", "ada", "ada", "bob"]);
    let cluster = owners.fold(Scenario::with_workers(1), |cluster, (job, owner)| cluster.submit(backlog(job, owner)));
    assert_eq!(Vec::from_iter(cluster.scheduler.waiting_jobs().map(|(job, ..)| job.number)), [2, 5, 3, 4]);
}
