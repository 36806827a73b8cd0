//! Tells what each user holds, and why a job waits.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_protocol::scheduler_status::{NodeTraits, UserShare};
use chunkmill_mapreduce_state::ids::JobId;
use chunkmill_mapreduce_state::round_robin;

use super::fair_share::Share;
use super::job::ScheduledJob;
use super::{Scheduler, SchedulingPolicy, WorkerId};

const MAX_HOLDERS_NAMED: usize = 3;

/// Why a job that could run a task runs none.
#[derive(Debug, PartialEq, Eq)]
pub enum WaitReason {
    NoWorkers,
    /// Those on which its tasks fit are down or drained.
    NoFittingWorker,
    /// Workers have yet to report what they have of it, or a node is restarting.
    Recovering,
    /// A slot is free, but on a worker that lacks the input or has failed the job.
    BetterWorker,
    /// The free slots are kept for a larger task.
    Reserved,
    /// This job of the same owner goes first.
    Priority(JobId),
    /// `holders` are the users who hold the most of it in the whole cluster.
    Busy {
        resource: ResourceKind,
        holders: Vec<String>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ResourceKind {
    Slots,
    Memory,
    Gpus,
}

impl ResourceKind {
    fn amount_in(self, resources: Resources) -> u64 {
        match self {
            Self::Slots => resources.cores.into(),
            Self::Memory => resources.memory_bytes,
            Self::Gpus => resources.gpus.into(),
        }
    }
}

impl Scheduler {
    /// The jobs that could run a task and run none: each owner's oldest in turn, so that a flood hides nobody else's.
    pub fn waiting_jobs(&self) -> impl Iterator<Item = (JobId, &SchedulingPolicy, WaitReason)> {
        let idle = round_robin(self.jobs.values().filter(|job| job.held.cores == 0), |job| &job.policy.owner);
        idle.filter_map(|job| Some((job.id, &job.policy, self.reason_of(job)?)))
    }

    pub fn wait_reason(&self, job: JobId) -> Option<(&SchedulingPolicy, WaitReason)> {
        self.jobs.get(&job).and_then(|job| Some((&job.policy, self.reason_of(job)?)))
    }

    fn reason_of(&self, job: &ScheduledJob) -> Option<WaitReason> {
        let (context, registry) = (&self.context, &self.context.registry);
        let only_fetches = job.shuffling > 0 && job.ready == 0 && job.idle_maps == 0;
        if job.held.cores > 0 || only_fetches || job.waiting_tasks() == 0 {
            return None;
        }
        let usable = Vec::from_iter(registry.attached().filter(|&worker| job.can_use(context, worker)));
        if usable.is_empty() {
            return Some(if registry.attached_count() == 0 {
                WaitReason::NoWorkers
            } else {
                WaitReason::NoFittingWorker
            });
        } else if job.ready == 0 && !job.may_start(context) {
            return Some(WaitReason::Recovering);
        }
        let wanted = Vec::from_iter(usable.into_iter().filter(|&worker| job.has_task_for(context, worker)));
        let mut free = wanted.iter().filter(|&&worker| job.has_free_resources(context, worker)).peekable();
        if wanted.is_empty() || free.peek().is_some() {
            let is_reserved = !wanted.is_empty() && free.all(|&worker| job.is_reserved(context, worker));
            return Some(if is_reserved { WaitReason::Reserved } else { WaitReason::BetterWorker });
        }
        let is_ahead = |other: &&ScheduledJob| {
            other.owner == job.owner && other.policy.priority > job.policy.priority && other.held.cores > 0
        };
        let ahead = self.jobs.values().find(is_ahead).map(|other| WaitReason::Priority(other.id));
        ahead.or_else(|| wanted.iter().map(|&worker| self.lacking(job, worker)).min().map(|it| self.busy(it)))
    }

    fn lacking(&self, job: &ScheduledJob, worker: WorkerId) -> ResourceKind {
        let worker = self.context.registry.get(worker);
        let free = worker.capacity.minus(worker.busy);
        let is_short = |kind: &ResourceKind| kind.amount_in(free) < kind.amount_in(job.policy.demand);
        [ResourceKind::Gpus, ResourceKind::Slots].into_iter().find(is_short).unwrap_or(ResourceKind::Memory)
    }

    fn busy(&self, resource: ResourceKind) -> WaitReason {
        let amounts = self.context.users.all().map(|user| (Reverse(resource.amount_in(user.usage.total)), &user.name));
        let mut holders = Vec::from_iter(amounts.filter(|(amount, _)| amount.0 > 0));
        holders.sort_unstable();
        let holders = holders.into_iter().take(MAX_HOLDERS_NAMED).map(|(_, name)| name.clone()).collect();
        WaitReason::Busy { resource, holders }
    }

    /// Those who have a job or a weight of their own, by name.
    pub fn user_shares(&self) -> Vec<UserShare> {
        let (users, capacity) = (&self.context.users, self.context.registry.capacity());
        let entry = |name: &String, weight, held: Resources| UserShare {
            name: name.clone(),
            weight,
            jobs: 0,
            share: 0.0,
            used: Share::dominant(held, capacity, 1).as_fraction().min(1.0),
            slots: held.cores,
            memory_bytes: held.memory_bytes,
            gpus: held.gpus,
            waiting_tasks: 0,
        };
        let mut shares = BTreeMap::new();
        for job in self.jobs.values() {
            let user = users.get(job.owner);
            let share = shares.entry(&user.name).or_insert_with(|| entry(&user.name, user.weight, user.usage.total));
            share.jobs += 1;
            share.waiting_tasks += u64::from(job.waiting_tasks());
        }
        let all_weights: f64 = shares.values().map(|share| f64::from(share.weight)).sum();
        shares.values_mut().for_each(|share| share.share = f64::from(share.weight) / all_weights);
        for (name, &weight) in users.weights() {
            shares.entry(name).or_insert_with(|| entry(name, weight, Resources::default()));
        }
        shares.into_values().collect()
    }

    pub fn worker_traits(&self) -> impl Iterator<Item = (WorkerId, NodeTraits)> {
        let registry = &self.context.registry;
        let labels = |worker| registry.labels(worker).cloned().unwrap_or_default();
        registry.attached().map(move |it| (it, NodeTraits { gpus: registry.get(it).capacity.gpus, labels: labels(it) }))
    }
}

impl ScheduledJob {
    /// The tasks that still need a slot, and have none.
    fn waiting_tasks(&self) -> u32 {
        let maps = if self.needs_maps() { self.idle_maps } else { 0 };
        maps + self.idle_reduces.len() as u32 + self.shuffling + self.ready
    }
}
