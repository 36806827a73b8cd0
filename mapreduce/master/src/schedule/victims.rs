//! Chooses the attempts to preempt: those of the user who is furthest above their share, and of those the backups, the
//! ones with the lowest priority, and then the youngest.
//!
//! An attempt is beyond its owner's share if, without it and all that would go before it, the owner still holds as much
//! as the claimant's owner will. So a slot is never taken back again, and every user's oldest attempt runs on.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::fair_share::Share;
use super::job::ScheduledJob;
use super::records::AttemptRecord;
use super::users::Usage;
use super::{SchedulerContext, WorkerId};

/// A task that has lost this much work to preemption is protected until it has run for twice what it has lost.
const PROTECT_AFTER: Duration = Duration::from_secs(60);

/// The grounds on which a job takes a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    /// From users above their share, or from its owner's jobs of lower priority.
    FairShare,
    /// From anybody, for a small job whose owner holds nothing, where a share is less than one task.
    FirstSlot,
}

/// A running attempt, as a claimant sees it.
pub(super) struct Candidate {
    id: AttemptId,
    worker: WorkerId,
    demand: Resources,
    age: Duration,
    is_backup: bool,
    /// It has the claimant's owner, and a lower priority.
    is_own: bool,
    is_protected: bool,
    /// What its owner keeps without it and all that would go before it.
    share_kept: Share,
    gpu_share_kept: Share,
}

/// Where one task can start, once these attempts are ended.
pub(super) struct Placement {
    pub worker: WorkerId,
    pub victims: Vec<AttemptId>,
    pub lost_work: Duration,
}

/// The attempts of other jobs that the claimant might end, the first choice first.
pub(super) fn candidates<'a>(
    others: impl Iterator<Item = &'a ScheduledJob>,
    claimant: &ScheduledJob,
    context: &SchedulerContext,
) -> Vec<Candidate> {
    let mut running = Vec::new();
    for job in others.filter(|job| job.owner != claimant.owner || job.policy.priority < claimant.policy.priority) {
        let mut previous = None;
        for (&id, attempt) in job.attempts.iter().filter(|(_, attempt)| attempt.phase == AttemptPhase::Running) {
            running.push((job, id, attempt, previous.replace(id.task) == Some(id.task)));
        }
    }
    // A rescued attempt is left out of its owner's share, and counts as their oldest.
    let is_rescued = |job: &ScheduledJob, id| context.users.get(job.owner).rescued == Some(id);
    // An adopted attempt's start is unknown, but the earlier leader numbered them in order.
    running.sort_unstable_by_key(|&(job, id, attempt, is_backup)| {
        let started = ((!attempt.adopted).then_some(attempt.since), id.serial);
        (job.owner, !is_rescued(job, id), !is_backup, job.policy.priority, Reverse(started))
    });
    let mut candidates = Vec::with_capacity(running.len());
    for of_one_user in running.chunk_by(|a, b| a.0.owner == b.0.owner) {
        let mut kept: Usage = of_one_user[0].0.owners_usage(context);
        for &(job, id, attempt, is_backup) in of_one_user {
            kept = kept.minus(job.policy.usage());
            let counted = if is_rescued(job, id) { Usage::default() } else { kept };
            candidates.push(Candidate {
                id,
                worker: attempt.worker,
                demand: job.policy.demand,
                age: context.now - attempt.since,
                is_backup,
                is_own: job.owner == claimant.owner,
                is_protected: job.is_protected_from(claimant, context, id, attempt),
                share_kept: job.owners_share(context, counted),
                gpu_share_kept: job.owners_gpu_share(context, counted),
            });
        }
    }
    candidates.sort_by_key(|it| {
        let gpus = (claimant.policy.demand.gpus > 0 && it.demand.gpus > 0).then_some(it.gpu_share_kept);
        (!it.is_backup, Reverse(gpus), Reverse(it.share_kept), it.age)
    });
    candidates
}

impl ScheduledJob {
    pub(super) fn needs_first_slot(&self, context: &SchedulerContext) -> bool {
        self.preemption.is_small()
            && self.has_top_priority(context)
            && self.owners_share(context, self.owners_usage(context)).is_zero()
    }

    /// A small job may take back the slot that it left between two of its tasks.
    fn is_protected_from(
        &self,
        claimant: &Self,
        context: &SchedulerContext,
        id: AttemptId,
        attempt: &AttemptRecord,
    ) -> bool {
        let lost = self.preemption.lost_work.get(&id.task).copied().unwrap_or_default();
        lost >= PROTECT_AFTER
            && context.now - attempt.since < lost * 2
            && claimant.preemption.first_claim.is_none_or(|at| attempt.since < at)
    }

    fn may_end(&self, context: &SchedulerContext, candidate: &Candidate, claim: Claim) -> bool {
        let after = self.owners_usage(context).plus(self.policy.usage());
        let (kept, claimed) = match candidate.demand.gpus > 0 && self.lacks_gpus(context, candidate.worker) {
            true if !self.shares_gpus(context) && !candidate.is_own && claim == Claim::FairShare => return false,
            true => (candidate.gpu_share_kept, self.owners_gpu_share(context, after)),
            false => (candidate.share_kept, self.owners_share(context, after)),
        };
        match claim {
            Claim::FairShare => candidate.is_own || kept >= claimed,
            Claim::FirstSlot => self.needs_first_slot(context) && !(kept.is_zero() && candidate.is_protected),
        }
    }

    fn fits_without(&self, context: &SchedulerContext, worker: WorkerId, victims: &[&Candidate]) -> bool {
        let worker = context.registry.get(worker);
        self.fits_beside(worker.capacity, victims.iter().fold(worker.busy, |busy, victim| busy.minus(victim.demand)))
    }
}

/// Goes through the candidates once, and gathers them by worker until a task fits on one.
pub(super) struct VictimSearch<'a> {
    rest: std::slice::Iter<'a, Candidate>,
    claim: Claim,
    gathered: BTreeMap<WorkerId, Vec<&'a Candidate>>,
}

impl<'a> VictimSearch<'a> {
    pub fn new(candidates: &'a [Candidate], claim: Claim) -> Self {
        Self { rest: candidates.iter(), claim, gathered: BTreeMap::new() }
    }

    /// The next place for one of the claimant's tasks, on a worker that `is_wanted`.
    pub fn find(
        &mut self,
        claimant: &ScheduledJob,
        context: &SchedulerContext,
        is_wanted: impl Fn(WorkerId) -> bool,
    ) -> Option<Placement> {
        let Self { rest, claim, gathered } = self;
        let may_end = |candidate: &&Candidate| claimant.may_end(context, candidate, *claim);
        // If the task fits already, then a job with a better claim has reserved the worker.
        let is_open = |worker| *claim == Claim::FirstSlot || !claimant.has_free_resources(context, worker);
        let worker = rest.filter(may_end).filter(|it| is_wanted(it.worker) && is_open(it.worker)).find_map(|next| {
            let here = gathered.entry(next.worker).or_default();
            here.retain(may_end);
            here.push(next);
            claimant.fits_without(context, next.worker, here).then_some(next.worker)
        })?;
        let (mut victims, mut spared) = (gathered.remove(&worker)?, Vec::new());
        for index in (0..victims.len()).rev() {
            let candidate = victims.remove(index);
            match claimant.fits_without(context, worker, &victims) {
                true => spared.insert(0, candidate),
                false => victims.insert(index, candidate),
            }
        }
        gathered.insert(worker, spared);
        let lost_work = victims.iter().map(|victim| victim.age).sum();
        Some(Placement { worker, victims: victims.iter().map(|victim| victim.id).collect(), lost_work })
    }
}
