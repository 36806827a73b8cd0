//! Decides whose turn it is: that of the user who holds the least for their weight (dominant resource fairness over
//! slots and memory), and then of their job with the highest priority that holds the least.

use std::cmp::Reverse;

use chunkmill_mapreduce_protocol::resources::Resources;

use super::job::ScheduledJob;
use super::users::{Usage, UserId};
use super::{Scheduler, SchedulerContext, WorkerId};

/// A part of the cluster, divided by its holder's weight. It is a whole number, so that equal fractions compare equal.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Share(u64);

impl Share {
    const WHOLE: u64 = 1 << 40;

    fn new(part: u64, all: u64, weight: u32) -> Self {
        let scaled = u128::from(part) * u128::from(Self::WHOLE) / (u128::from(all.max(1)) * u128::from(weight));
        Self(scaled.try_into().unwrap_or(u64::MAX))
    }

    /// The larger of the shares of slots and of memory. GPUs are left out, or the holder of a cluster's only one would
    /// count as holding everything.
    pub fn dominant(held: Resources, capacity: Resources, weight: u32) -> Self {
        let slots = Self::new(held.cores.into(), capacity.cores.into(), weight);
        slots.max(Self::new(held.memory_bytes, capacity.memory_bytes, weight))
    }

    pub fn is_zero(self) -> bool {
        self.0 == 0
    }

    pub fn as_fraction(self) -> f64 {
        self.0 as f64 / Self::WHOLE as f64
    }
}

/// The job with the least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    is_not_starving: bool,
    owners_share: Share,
    is_not_favoured: bool,
    owners_turn: (u64, UserId),
    priority: Reverse<i32>,
    own_share: Share,
}

impl Scheduler {
    /// To be called when a job has come or gone.
    pub(super) fn update_top_priorities(&mut self) {
        let users = &mut self.context.users;
        self.jobs.values().for_each(|job| users.get_mut(job.owner).top_priority = i32::MIN);
        for job in self.jobs.values() {
            let top = &mut users.get_mut(job.owner).top_priority;
            *top = job.policy.priority.max(*top);
        }
    }
}

/// Puts the jobs in the order in which they are offered a slot of this worker.
pub(super) fn sort_by_turn(jobs: &mut [&mut ScheduledJob], context: &SchedulerContext, worker: WorkerId) {
    let key = |job: &ScheduledJob| (job.rank(context), !job.reservation.workers.contains(&worker), job.last_turn);
    jobs.sort_by_cached_key(|job| job.may_want_slot().then(|| key(job)));
    if context.registry.get(worker).capacity.gpus == 0 {
        return;
    }
    // The first turn of any job that needs GPUs goes to the user who holds the fewest.
    let wants_gpus = |job: &ScheduledJob| job.shares_gpus(context) && job.has_task_for(context, worker);
    let places = Vec::from_iter((0..jobs.len()).filter(|&place| wants_gpus(jobs[place])));
    let gpu_share = |job: &ScheduledJob| job.owners_gpu_share(context, job.owners_usage(context));
    if let Some(&neediest) =
        places.iter().min_by_key(|&&place| (!jobs[place].is_starving(context), gpu_share(jobs[place])))
    {
        jobs[places[0]..=neediest].rotate_right(1);
    }
}

impl ScheduledJob {
    pub(super) fn rank(&self, context: &SchedulerContext) -> Rank {
        Rank {
            is_not_starving: !(self.is_starving(context) && self.has_top_priority(context)),
            owners_share: self.owners_share(context, self.owners_usage(context)),
            is_not_favoured: !(self.preemption.is_favoured() && self.has_top_priority(context)),
            owners_turn: (context.users.get(self.owner).last_turn, self.owner),
            priority: Reverse(self.policy.priority),
            own_share: Share::dominant(self.held, context.registry.capacity(), 1),
        }
    }

    pub(super) fn has_top_priority(&self, context: &SchedulerContext) -> bool {
        self.policy.priority >= context.users.get(self.owner).top_priority
    }

    /// Whether it competes for GPUs by their number. One below its owner's top priority would only lose them again.
    pub(super) fn shares_gpus(&self, context: &SchedulerContext) -> bool {
        self.policy.demand.gpus > 0 && self.has_top_priority(context)
    }

    pub(super) fn owners_usage(&self, context: &SchedulerContext) -> Usage {
        context.users.get(self.owner).usage
    }

    /// What counts against this job while its owner holds `usage`.
    ///
    /// Jobs that need GPUs or labels have few workers to go to, and would never be served there while their owner's
    /// other jobs hold a share elsewhere. So they may claim half of their owner's share, whatever those others hold.
    pub(super) fn owners_share(&self, context: &SchedulerContext, usage: Usage) -> Share {
        let share = |held| Share::dominant(held, context.registry.capacity(), context.users.get(self.owner).weight);
        match self.policy.is_constrained() && self.has_top_priority(context) {
            true => share(usage.total).min(share(usage.constrained.plus(usage.constrained))),
            false => share(usage.total),
        }
    }

    pub(super) fn owners_gpu_share(&self, context: &SchedulerContext, usage: Usage) -> Share {
        let (all, weight) = (context.registry.capacity().gpus, context.users.get(self.owner).weight);
        Share::new(usage.total.gpus.into(), all.into(), weight)
    }
}
