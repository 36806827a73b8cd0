//! Handles fetch failures. Of the reducer's worker and the map output's, the one that fails with more peers is at
//! fault.

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::job::ScheduledJob;
use super::records::ReducerMove;
use super::{SchedulerContext, WorkerId};

impl ScheduledJob {
    /// One fetch failure may be the fault of either end. The reducer then moves to a third worker, whose success or
    /// failure shows which.
    pub(super) fn fetch_failed(
        &mut self,
        context: &mut SchedulerContext,
        by: WorkerId,
        id: AttemptId,
        holder: WorkerId,
    ) {
        let holds_any = self.worker_uses.get(&holder).is_some_and(|worker_use| !worker_use.held.is_empty());
        if self.phase_of(by, id) != Some(AttemptPhase::Shuffling) || !holds_any {
            return;
        }
        let overdue = self.fetch_failures.renew(context.now, by, holder) >= context.dead_after;
        let [own_peers, holder_peers] = [by, holder].map(|end| self.fetch_failures.peers(end).len());
        let holder_at_fault = holder_peers > own_peers;
        // Moving the reducer settled nothing, as it cannot with only two workers. One of them must be excluded.
        let undecided =
            own_peers == holder_peers && self.task(id.task).moved.is_some() && !self.is_unreachable(context, by);
        if holder_at_fault || (overdue && undecided) {
            self.mark_at_fault(context, holder);
            self.lose_outputs_of(context, holder);
        } else if overdue {
            if own_peers > holder_peers {
                self.mark_at_fault(context, by);
            }
            self.task_mut(id.task).moved = Some(ReducerMove { from: by, holder });
            self.kill(context, id);
            self.count_loss(context, id.task);
            self.requeue(context, id.task);
        }
    }

    /// Marks a worker as unreachable. A peer that was marked only because of its failures with this worker is cleared.
    fn mark_at_fault(&mut self, context: &SchedulerContext, worker: WorkerId) {
        self.mark_unreachable(context, worker);
        for peer in self.fetch_failures.peers(worker) {
            if self.is_unreachable(context, peer) && self.fetch_failures.peers(peer).len() == 1 {
                self.worker_use(peer).unreachable_until = None;
            }
        }
    }
}
