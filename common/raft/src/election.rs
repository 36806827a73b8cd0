//! Decides when a member sends heartbeats, and when it starts an election. It does no I/O and is told the time.
//!
//! Only liveness depends on this. Raft decides who may lead and what is committed, whenever elections are started.

use std::ops::Range;
use std::time::{Duration, Instant};

use crate::runtime::REQUEST_TIMEOUT;

/// The pause between two calls of [`ElectionTimer::tick`], and so between heartbeats.
pub(super) const TICK: Duration = Duration::from_millis(80);
/// The silence after which a follower asks for pre-votes.
const ELECTION_TIMEOUT_MS: Range<u64> = 700..900;
/// The pause before a follower asks for pre-votes again, and before one that has just started first asks.
const RETRY_MS: Range<u64> = 200..400;
/// A member grants no pre-vote for this long after it has heard a leader.
pub(super) const LEADER_LEASE: Duration = Duration::from_millis(500);
/// A leader that no majority has answered for this long stops acting as one. By then another may have been elected.
const CUT_OFF_AFTER: Duration = Duration::from_millis(1500);
/// A member whose Raft has been blocked this long on its disk or its state machine lets another member lead.
const STALLED_AFTER: Duration = Duration::from_secs(8);

/// A member's role, according to its latest vote.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RaftRole {
    Leader,
    /// It has voted for itself, and nobody has refused it yet.
    Candidate,
    Follower,
    /// It is not a voter, or cannot write its log.
    Ineligible,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ElectionAction {
    Wait,
    SendHeartbeats,
    AskForPreVotes,
}

pub(super) struct ElectionTimer {
    random: fastrand::Rng,
    due: Instant,
    heard_leader: Option<Instant>,
    heard_majority: Option<Instant>,
    stood: Option<Instant>,
    progressed: Instant,
}

impl ElectionTimer {
    pub fn new(now: Instant, seed: u64) -> Self {
        let random = fastrand::Rng::with_seed(seed);
        let mut timer =
            Self { random, due: now, heard_leader: None, heard_majority: None, stood: None, progressed: now };
        timer.postpone(now, RETRY_MS);
        timer
    }

    pub fn tick(&mut self, now: Instant, raft_role: RaftRole) -> ElectionAction {
        if self.sends_heartbeats(now, raft_role) {
            self.postpone(now, RETRY_MS);
            ElectionAction::SendHeartbeats
        } else if now < self.due || raft_role == RaftRole::Ineligible || self.is_stalled(now) {
            ElectionAction::Wait
        } else {
            self.postpone(now, RETRY_MS);
            ElectionAction::AskForPreVotes
        }
    }

    /// Records that Raft is not stalled.
    pub fn progressed(&mut self, now: Instant) {
        self.progressed = now;
    }

    /// Records a heartbeat from a leader, or from a candidate that has a majority behind it.
    pub fn heard_leader(&mut self, now: Instant) {
        self.heard_leader = Some(now);
        self.postpone(now, ELECTION_TIMEOUT_MS);
    }

    /// Records that a majority has answered this member's heartbeat.
    pub fn heard_majority(&mut self, now: Instant) {
        self.heard_majority = Some(now);
    }

    /// Call this when a majority has granted this member's pre-vote. Returns whether to start the election, which is so
    /// unless a leader has appeared meanwhile.
    pub fn start_election(&mut self, now: Instant, raft_role: RaftRole) -> bool {
        let is_leaderless = self.is_leaderless(now, raft_role) && !self.sends_heartbeats(now, raft_role);
        if is_leaderless {
            (self.stood, self.heard_majority) = (Some(now), Some(now));
            self.postpone(now, ELECTION_TIMEOUT_MS);
        }
        is_leaderless
    }

    /// Whether this member knows of no leader and of no candidate about to win, and so may grant a pre-vote.
    pub fn is_leaderless(&self, now: Instant, raft_role: RaftRole) -> bool {
        !(is_within(self.heard_leader, LEADER_LEASE, now)
            || (self.sends_heartbeats(now, raft_role) && self.has_majority(now)))
    }

    /// Whether a leader has been heard so recently that there is no reason to think it has been replaced.
    pub fn hears_leader(&self, now: Instant) -> bool {
        is_within(self.heard_leader, CUT_OFF_AFTER, now)
    }

    pub fn has_majority(&self, now: Instant) -> bool {
        is_within(self.heard_majority, CUT_OFF_AFTER, now)
    }

    /// Whether this member sends heartbeats. A candidate does too, so that nobody starts another election while the
    /// votes are being synced.
    fn sends_heartbeats(&self, now: Instant, raft_role: RaftRole) -> bool {
        let is_standing = raft_role == RaftRole::Candidate && is_within(self.stood, REQUEST_TIMEOUT, now);
        (raft_role == RaftRole::Leader || is_standing) && !self.is_stalled(now)
    }

    fn is_stalled(&self, now: Instant) -> bool {
        !is_within(Some(self.progressed), STALLED_AFTER, now)
    }

    fn postpone(&mut self, now: Instant, by_ms: Range<u64>) {
        self.due = now + Duration::from_millis(self.random.u64(by_ms));
    }
}

fn is_within(event: Option<Instant>, limit: Duration, now: Instant) -> bool {
    event.is_some_and(|event| now.saturating_duration_since(event) < limit)
}

#[cfg(test)]
mod tests {
    use super::ElectionAction::*;
    use super::RaftRole::*;
    use super::*;

    fn timer() -> (ElectionTimer, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        (ElectionTimer::new(start, 7), move |ms| start + Duration::from_millis(ms))
    }

    #[test]
    fn a_follower_stands_within_a_second_of_the_last_heartbeat_unless_another_comes() {
        let (mut timer, at) = timer();
        timer.heard_leader(at(0));
        assert!(!timer.is_leaderless(at(499), Follower) && timer.is_leaderless(at(500), Follower));
        assert_eq!([699, 900, 901].map(|ms| timer.tick(at(ms), Follower)), [Wait, AskForPreVotes, Wait]);
        timer.heard_leader(at(950));
        assert!(!timer.start_election(at(960), Follower));
        assert_eq!(timer.tick(at(5000), Ineligible), Wait);
    }

    #[test]
    fn a_candidate_holds_the_others_off_through_slow_syncs_until_it_is_refused() {
        let (mut timer, at) = timer();
        assert!(timer.start_election(at(0), Follower));
        assert!(!timer.is_leaderless(at(100), Candidate) && !timer.start_election(at(100), Candidate));
        assert_eq!(timer.tick(at(4000), Candidate), SendHeartbeats);
        assert_eq!(timer.tick(at(4400), Follower), AskForPreVotes);
        timer.progressed(at(10_000));
        assert_eq!(timer.tick(at(10_000), Candidate), AskForPreVotes);
    }

    #[test]
    fn a_leader_gives_way_when_it_is_cut_off_or_its_disk_hangs() {
        let (mut timer, at) = timer();
        timer.heard_majority(at(0));
        assert!(!timer.is_leaderless(at(1499), Leader) && timer.is_leaderless(at(1500), Leader));
        timer.heard_majority(at(7999));
        assert_eq!([7999, 8000, 20_000].map(|ms| timer.tick(at(ms), Leader)), [SendHeartbeats, Wait, Wait]);
        assert!(timer.is_leaderless(at(8000), Leader));
        timer.progressed(at(20_001));
        assert_eq!(timer.tick(at(20_002), Leader), SendHeartbeats);
    }
}
