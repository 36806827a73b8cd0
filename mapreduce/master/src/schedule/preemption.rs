//! Takes slots back for a job that has waited too long for its owner's share, or behind its owner's lesser jobs.
//!
//! [`victims`](super::victims) says which attempts may be ended. The job's task starts in the same step, so no attempt
//! is ended in vain. Each tick serves one job, which bounds its cost by one look at each running attempt.

use std::collections::BTreeMap;
use std::time::Duration;

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::{AttemptId, JobId, TaskKind};

use super::fair_share::Share;
use super::job::ScheduledJob;
use super::records::PreemptionRecord;
use super::users::UserId;
use super::victims::{self, Candidate, Claim, Placement, VictimSearch};
use super::{Scheduler, SchedulerContext, SchedulingPolicy, WorkerId};

const MAX_STARTS_PER_TICK: usize = 128;
/// After a search that found nothing.
const SEARCH_PAUSE: Duration = Duration::from_millis(500);
/// GPUs and slots are shared by different measures, so claims to both could go round in a circle. A job that has lost
/// an attempt where either side uses GPUs therefore takes nothing for this long, unless its owner holds nothing.
const LOSER_PAUSE: Duration = Duration::from_secs(20);
/// What a reducer's move is taken to cost: this, and its input at the rate below.
const MOVE_OVERHEAD: Duration = Duration::from_secs(2);
const FETCH_BYTES_PER_SECOND: u64 = 50 << 20;
/// How long its job waits for a moved reducer before it looks for other slots.
const MOVE_WAIT: Duration = Duration::from_secs(10);

impl Scheduler {
    pub(super) fn preempt(&mut self) {
        let Some(mut claimant) = self.choose_claimant().and_then(|id| self.jobs.remove(&id)) else { return };
        self.context.turns += 1;
        self.context.users.get_mut(claimant.owner).last_search = self.context.turns;
        let rank = claimant.rank(&self.context);
        let siblings = self.jobs.values().filter(|job| job.owner == claimant.owner);
        let earlier = Vec::from_iter(siblings.filter(|job| job.rank(&self.context) < rank).map(|job| job.id));
        let is_served = !claimant.awaits_free_slot(&self.context) && self.serve(&mut claimant);
        for sibling in earlier.into_iter().filter(|_| is_served) {
            self.with_job(sibling, |job, context| job.note_passed_over(context));
        }
        claimant.preemption.searched_in_vain = (!is_served).then_some(self.context.now);
        self.jobs.insert(claimant.id, claimant);
    }

    /// Notes which jobs are owed a slot, and picks one that has waited long enough. Users take turns, and so do each
    /// user's jobs for which nothing was found.
    fn choose_claimant(&mut self) -> Option<JobId> {
        let (context, holders) = (&self.context, Holders::among(self.jobs.values(), &self.context));
        for job in self.jobs.values_mut() {
            let is_owed = job.waits_for_slot(context) && holders.may_owe(job, context);
            job.preemption.note_owed(is_owed, context.now, context.preempt_after);
        }
        let due = self.jobs.values().filter(|job| job.is_due(context));
        let order = |job: &&ScheduledJob| {
            (context.users.get(job.owner).last_search, job.preemption.searched_in_vain, job.rank(context))
        };
        due.min_by_key(order).map(|job| job.id)
    }

    /// Returns whether anything was done for the job.
    fn serve(&mut self, claimant: &mut ScheduledJob) -> bool {
        let candidates = victims::candidates(self.jobs.values(), claimant, &self.context);
        let mut serve = |claimant: &mut ScheduledJob, claim, most| {
            claimant.move_reducer(&mut self.context, &candidates, claim)
                || (self.start_tasks(claimant, VictimSearch::new(&candidates, claim), most) > 0)
        };
        serve(claimant, Claim::FairShare, MAX_STARTS_PER_TICK) || serve(claimant, Claim::FirstSlot, 1)
    }

    fn start_tasks(&mut self, claimant: &mut ScheduledJob, mut search: VictimSearch, most: usize) -> usize {
        let (context, mut started) = (&mut self.context, 0);
        while started < most && claimant.waits_for_slot(context) {
            let found = search.find(claimant, context, |worker| claimant.has_task_for(context, worker));
            let Some(Placement { worker, victims, .. }) = found else { break };
            for victim in victims {
                self.jobs.get_mut(&victim.job).expect("it had the attempt").give_up(context, victim, &claimant.policy);
            }
            claimant.preemption.first_claim.get_or_insert(context.now);
            claimant.use_freed_slot(context, worker);
            started += 1;
        }
        started
    }
}

/// A summary of who holds slots, which tells cheaply that a search would find nothing.
struct Holders {
    /// The users' shares, the largest first.
    shares: Vec<(Share, UserId)>,
    gpu_shares: Vec<(Share, UserId)>,
    lowest_priorities: BTreeMap<UserId, i32>,
}

impl Holders {
    fn among<'a>(jobs: impl Iterator<Item = &'a ScheduledJob>, context: &SchedulerContext) -> Self {
        let (mut shares, mut gpu_shares, mut lowest_priorities) = (Vec::new(), Vec::new(), BTreeMap::new());
        for job in jobs.filter(|job| job.held.cores > 0) {
            let lowest = lowest_priorities.entry(job.owner).or_insert_with(|| {
                let user = context.users.get(job.owner);
                shares.push((Share::dominant(user.usage.total, context.registry.capacity(), user.weight), job.owner));
                gpu_shares.push((job.owners_gpu_share(context, user.usage), job.owner));
                i32::MAX
            });
            *lowest = job.policy.priority.min(*lowest);
        }
        [&mut shares, &mut gpu_shares].into_iter().for_each(|shares| shares.sort_unstable_by(|a, b| b.cmp(a)));
        Self { shares, gpu_shares, lowest_priorities }
    }

    fn may_owe(&self, job: &ScheduledJob, context: &SchedulerContext) -> bool {
        let largest_other = |shares: &[(Share, UserId)]| shares.iter().find(|it| it.1 != job.owner).map(|it| it.0);
        let after = job.owners_usage(context).plus(job.policy.usage());
        largest_other(&self.shares)
            .is_some_and(|it| it > job.owners_share(context, after) || job.needs_first_slot(context))
            || (job.shares_gpus(context)
                && largest_other(&self.gpu_shares) > Some(job.owners_gpu_share(context, after)))
            || self.lowest_priorities.get(&job.owner).is_some_and(|&lowest| lowest < job.policy.priority)
    }
}

impl ScheduledJob {
    /// A pipeline or a Python program runs small jobs one after another, and should wait only for the first.
    pub(super) fn first_preemption_record(&self, context: &SchedulerContext) -> PreemptionRecord {
        let ended = context.users.get(self.owner).favoured_job_ended;
        PreemptionRecord::new(ended.is_some_and(|at| context.now - at < context.preempt_after))
    }

    /// Called when the job has ended.
    pub(super) fn pass_on_favour(&self, context: &mut SchedulerContext) {
        if self.preemption.is_favoured() {
            context.users.get_mut(self.owner).favoured_job_ended = Some(context.now);
        }
    }

    fn is_due(&self, context: &SchedulerContext) -> bool {
        let (state, now) = (&self.preemption, context.now);
        let moved = state.moved_reducer.and_then(|id| self.attempts.get(&id));
        state.owed_since.is_some_and(|since| state.is_favoured() || now - since >= context.preempt_after)
            && (state.last_gpu_loss.is_none_or(|at| now - at >= LOSER_PAUSE)
                || self.owners_usage(context).total.cores == 0)
            && state.searched_in_vain.is_none_or(|at| now - at >= SEARCH_PAUSE)
            && moved.is_none_or(|it| it.phase != AttemptPhase::Shuffling || now - it.since >= MOVE_WAIT)
    }

    /// Whether a map will get a slot that is free, once its locality wait is over.
    fn awaits_free_slot(&self, context: &SchedulerContext) -> bool {
        let is_open = |worker| self.has_free_resources(context, worker) && !self.is_reserved(context, worker);
        context.registry.free().any(|worker| is_open(worker) && self.has_map_for(context, worker))
    }

    /// A ready reducer has its input on one worker. It is moved if a slot elsewhere costs less than one there, even
    /// with fetching again. The slot is taken only when the reducer is ready again. Returns whether one was moved.
    fn move_reducer(&mut self, context: &mut SchedulerContext, candidates: &[Candidate], claim: Claim) -> bool {
        let ready = self.attempts.iter().filter(|(_, attempt)| attempt.phase == AttemptPhase::Ready).map(|it| *it.0);
        let smallest = ready.min_by_key(|id| self.task(id.task).bytes);
        let Some(reducer) = smallest.filter(|_| !self.wants_to_map(context)) else { return false };
        let search = |is_wanted: &dyn Fn(WorkerId) -> bool| {
            VictimSearch::new(candidates, claim).find(self, context, is_wanted).map(|it| (it.worker, it.lost_work))
        };
        let is_new =
            |worker| self.ready_reducer(worker).is_none() && self.is_suitable(context, Some(reducer.task), worker);
        let free = context.registry.free().find(|&it| is_new(it) && self.is_spare(context, TaskKind::Reduce, it));
        let Some((worker, lost_there)) = free.map(|worker| (worker, Duration::ZERO)).or_else(|| search(&is_new)) else {
            return false;
        };
        let fetching = MOVE_OVERHEAD + Duration::from_secs(self.task(reducer.task).bytes / FETCH_BYTES_PER_SECOND);
        // One that has moved stays if it can, since the cheapest slot is somewhere else each time.
        let has_moved = self
            .preemption
            .moved_reducer
            .is_some_and(|id| self.attempts.get(&id).is_some_and(|it| it.phase == AttemptPhase::Ready));
        let here = search(&|worker| self.ready_reducer(worker).is_some());
        if here.is_some_and(|(_, lost_here)| has_moved || lost_here <= lost_there + fetching) {
            return false;
        }
        self.kill(context, reducer);
        self.preemption.moved_reducer = Some(self.launch(context, reducer.task, worker));
        true
    }

    /// Ends an attempt, which counts neither against its task nor against its worker.
    fn give_up(&mut self, context: &mut SchedulerContext, id: AttemptId, claimant: &SchedulingPolicy) {
        *self.preemption.lost_work.entry(id.task).or_default() += context.now - self.attempts[&id].since;
        if claimant.demand.gpus > 0 || self.policy.demand.gpus > 0 {
            self.preemption.last_gpu_loss = Some(context.now);
        }
        self.attempt_counts.preempted += 1;
        self.kill(context, id);
        self.requeue(context, id.task);
    }
}
