//! Rescues a job that never gets its turn because its owner's slots are all in the wrong places.
//!
//! A ready reducer or a large task can use only certain workers. If the owner's other jobs keep taking the owner's
//! share elsewhere, it would wait for ever. So after a while it goes before everybody, for one attempt, which is not
//! preempted for being beyond the share. Each user has one such attempt at a time.

use std::time::Duration;

use chunkmill_mapreduce_state::ids::AttemptId;

use super::SchedulerContext;
use super::job::ScheduledJob;

const RESCUE_AFTER: Duration = Duration::from_secs(30);

impl ScheduledJob {
    /// Called when a later job of the same owner has taken a slot that this one could not use.
    pub(super) fn note_passed_over(&mut self, context: &SchedulerContext) {
        if self.held.cores == 0 && self.may_want_slot() {
            self.passed_over_since.get_or_insert(context.now);
        }
    }

    pub(super) fn is_starving(&self, context: &SchedulerContext) -> bool {
        let (Some(since), owner) = (self.passed_over_since, context.users.get(self.owner)) else { return false };
        owner.rescued.is_none() && context.now >= since.max(owner.rescue_ended.unwrap_or(since)) + RESCUE_AFTER
    }

    pub(super) fn end_starvation(&mut self, context: &mut SchedulerContext, started: AttemptId) {
        if self.is_starving(context) {
            context.users.get_mut(self.owner).rescued = Some(started);
        }
        self.passed_over_since = None;
    }
}
