//! Decides who is at fault when one worker cannot fetch from another: the one that has trouble with more peers.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use chunkmill_mapreduce_protocol::link::AttemptPhase;
use chunkmill_mapreduce_state::ids::AttemptId;

use super::job::Job;
use super::records::Move;
use super::{Shared, WorkerId};

/// A complaint that is not renewed is forgotten after this.
const COMPLAINT_LIFE: Duration = Duration::from_secs(30);

/// When each was first and last made, by the worker that complains and the holder.
#[derive(Default)]
pub(super) struct Complaints(BTreeMap<[WorkerId; 2], (Instant, Instant)>);

impl Complaints {
    /// Returns how long it has stood.
    fn renew(&mut self, now: Instant, by: WorkerId, holder: WorkerId) -> Duration {
        self.0.retain(|_, (_, last)| now < *last + COMPLAINT_LIFE);
        let (first, last) = self.0.entry([by, holder]).or_insert((now, now));
        *last = now;
        now - *first
    }

    /// Those with whom a worker has trouble, whichever of the two has complained.
    fn peers(&self, worker: WorkerId) -> BTreeSet<WorkerId> {
        self.0.keys().filter(|ends| ends.contains(&worker)).flatten().copied().filter(|&end| end != worker).collect()
    }

    pub fn forget(&mut self, worker: WorkerId) {
        self.0.retain(|ends, _| !ends.contains(&worker));
    }
}

impl Job {
    /// One failure to fetch may be the fault of either end. The reducer then moves to a third worker, which tells.
    pub(super) fn complaint(&mut self, shared: &mut Shared, by: WorkerId, id: AttemptId, holder: WorkerId) {
        let holds_any = self.seats.get(&holder).is_some_and(|seat| !seat.held.is_empty());
        if self.step_of(by, id) != Some(AttemptPhase::Shuffling) || !holds_any {
            return;
        }
        let overdue = self.complaints.renew(shared.now, by, holder) >= shared.dead_after;
        let [own_troubles, holders_troubles] = [by, holder].map(|end| self.complaints.peers(end).len());
        let seconded = holders_troubles > own_troubles;
        // Moving brought no third opinion, as among two workers it cannot. One of them must give way.
        let undecided =
            own_troubles == holders_troubles && self.task(id.task).moved.is_some() && !self.is_cut_off(shared, by);
        if seconded || (overdue && undecided) {
            self.convict(shared, holder);
            self.lose_outputs_of(shared, holder);
        } else if overdue {
            if own_troubles > holders_troubles {
                self.convict(shared, by);
            }
            self.task_mut(id.task).moved = Some(Move { from: by, holder });
            self.kill(shared, id);
            self.count_loss(shared, id.task);
            self.requeue(shared, id.task);
        }
    }

    /// A peer that had trouble with this worker alone is cleared, if it was blamed for that.
    fn convict(&mut self, shared: &Shared, worker: WorkerId) {
        self.cut_off(shared, worker);
        for peer in self.complaints.peers(worker) {
            if self.is_cut_off(shared, peer) && self.complaints.peers(peer).len() == 1 {
                self.seat(peer).cut_off_until = None;
            }
        }
    }
}
