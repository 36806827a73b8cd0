//! Estimates the date for signing and checking certificates, so that no single wrong clock decides it. It does no I/O.
//!
//! Daemons send their clocks with each request. A master takes the median of those, its own, and the date that its
//! certificate implies. Other members are told the leader's estimate. Where the clocks disagree, the date is a range.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

/// A smaller step of the system clock does not count as a jump.
const JUMP_MS: u64 = 2000;
/// A process distrusts a jump of its clock for this long.
const DISTRUST_JUMP_FOR: Duration = Duration::from_secs(86_400);
/// The clock of a daemon that has been silent for this long no longer counts.
const READING_LIFE: Duration = Duration::from_secs(3600);
/// The latest date that is used: about the year 8300, which leaves room to add a certificate's lifetime.
const LAST_MS: u64 = 200_000_000_000_000;

/// An estimate of the current time, as a range in Unix milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Date {
    pub(crate) earliest_ms: u64,
    pub(crate) latest_ms: u64,
}

impl Date {
    /// A certificate has expired only if it ended before this.
    pub fn earliest(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.earliest_ms.min(LAST_MS))
    }

    /// Decides when a renewal is due. A new certificate's lifetime counts from it.
    pub fn latest(self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.latest_ms.min(LAST_MS))
    }

    fn at(time: SystemTime) -> Self {
        let ms = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis() as u64;
        Self { earliest_ms: ms, latest_ms: ms }
    }
}

/// What the two clocks of this machine show.
#[derive(Clone, Copy)]
pub(super) struct Now {
    pub monotonic: Instant,
    pub system: SystemTime,
}

impl Now {
    pub fn read() -> Self {
        Self { monotonic: Instant::now(), system: SystemTime::now() }
    }
}

/// A date, and the monotonic time at which it was read, by which it is advanced.
#[derive(Clone, Copy)]
struct ClockReading(Date, Instant);

impl ClockReading {
    fn age(self, now: Now) -> Duration {
        now.monotonic.saturating_duration_since(self.1)
    }

    fn at(self, now: Now) -> Date {
        let later = |ms: u64| ms.saturating_add(self.age(now).as_millis() as u64);
        Date { earliest_ms: later(self.0.earliest_ms), latest_ms: later(self.0.latest_ms) }
    }
}

/// All that one member knows of the date.
pub(super) struct Clock {
    is_master: bool,
    /// The system clock as it would be without its latest jump. `jumped` is when that jump was noticed.
    steady: ClockReading,
    jumped: Option<Instant>,
    /// The date that this member's own certificate implies.
    certified: ClockReading,
    /// On a master: the other daemons' clocks, by name.
    daemons: HashMap<String, ClockReading>,
    /// On any other member: the leader's estimate.
    leader: Option<ClockReading>,
}

impl Clock {
    /// A running member renews its certificate when that is `due`, so a start at any time outside `issued..=due` shows
    /// either a long stop or a wrong clock. In that case the certificate implies the date on which it was issued.
    pub fn new(now: Now, is_master: bool, issued: SystemTime, due: SystemTime) -> Self {
        let steady = ClockReading(Date::at(now.system), now.monotonic);
        let certified =
            if (issued..=due).contains(&now.system) { steady } else { ClockReading(Date::at(issued), steady.1) };
        Self { is_master, steady, jumped: None, certified, daemons: HashMap::new(), leader: None }
    }

    /// This machine's own estimate: the range between its clock with and without a recent jump.
    pub fn own(&mut self, now: Now) -> Date {
        let (shown, steady) = (Date::at(now.system), self.steady.at(now).earliest_ms);
        let has_jumped = shown.earliest_ms.abs_diff(steady) > JUMP_MS;
        if has_jumped && now.monotonic < *self.jumped.get_or_insert(now.monotonic) + DISTRUST_JUMP_FOR {
            return Date { earliest_ms: shown.earliest_ms.min(steady), latest_ms: shown.latest_ms.max(steady) };
        }
        (self.steady, self.jumped) = (ClockReading(shown, now.monotonic), None);
        shown
    }

    pub fn date(&mut self, now: Now) -> Date {
        let (own, certified) = (self.own(now), self.certified.at(now));
        if !self.is_master {
            let unaided = Date { earliest_ms: own.earliest_ms.min(certified.earliest_ms), ..own };
            return self.leader.map_or(unaided, |leader| leader.at(now));
        }
        self.daemons.retain(|_, reading| reading.age(now) < READING_LIFE);
        let mut votes = Vec::from_iter(self.daemons.values().map(|reading| reading.at(now)).chain([own, certified]));
        let (lower, upper) = ((votes.len() - 1) / 2, votes.len() / 2);
        let earliest_ms = votes.select_nth_unstable_by_key(lower, |vote| vote.earliest_ms).1.earliest_ms;
        let latest_ms = votes.select_nth_unstable_by_key(upper, |vote| vote.latest_ms).1.latest_ms;
        Date { earliest_ms, latest_ms: latest_ms.max(earliest_ms) }
    }

    /// The date that this member's own certificate implies.
    pub fn certified(&self, now: Now) -> SystemTime {
        self.certified.at(now).earliest()
    }

    pub fn renewed(&mut self, now: Now, issued: SystemTime) {
        self.certified = ClockReading(Date::at(issued), now.monotonic);
    }

    pub fn hear_daemon(&mut self, now: Now, name: &str, date: Date) {
        let reading = ClockReading(date, now.monotonic);
        match self.daemons.get_mut(name) {
            Some(known) => *known = reading,
            None if self.is_master => drop(self.daemons.insert(name.to_owned(), reading)),
            None => {}
        }
    }

    pub fn hear_leader(&mut self, now: Now, date: Date) {
        self.leader = Some(ClockReading(date, now.monotonic));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn day(number: u32) -> SystemTime {
        SystemTime::UNIX_EPOCH + number * DAY
    }

    /// A member whose certificate was issued on day 1,000, and is due for renewal on day 1,003.
    struct Member {
        clock: Clock,
        now: Now,
    }

    impl Member {
        fn starts(is_master: bool, shown: u32) -> Self {
            let now = Now { monotonic: Instant::now(), system: day(shown) };
            Self { clock: Clock::new(now, is_master, day(1000), day(1003)), now }
        }

        fn hears(mut self, daemons: &[u32]) -> Self {
            for (index, &shown) in daemons.iter().enumerate() {
                self.clock.hear_daemon(self.now, &index.to_string(), Date::at(day(shown)));
            }
            self
        }

        fn days(&mut self) -> [u64; 2] {
            let Date { earliest_ms, latest_ms } = self.clock.date(self.now);
            [earliest_ms, latest_ms].map(|ms| ms / DAY.as_millis() as u64)
        }
    }

    #[test]
    fn one_wrong_clock_is_outvoted_even_by_a_single_other_daemon() {
        for wrong in [0, 960, 1040, 9000] {
            assert_eq!(Member::starts(true, 1000).hears(&[wrong]).days(), [1000; 2]);
            assert_eq!(Member::starts(true, wrong).hears(&[1000]).days(), [1000; 2]);
            let mut leader = Member::starts(true, 1000).hears(&[1000]);
            leader.now.system = day(wrong);
            assert_eq!(leader.days(), [1000; 2]);
        }
    }

    #[test]
    fn a_long_stop_is_believed_once_another_daemon_agrees() {
        assert_eq!(Member::starts(true, 1400).days(), [1000, 1400]);
        assert_eq!(Member::starts(true, 1400).hears(&[1400]).days(), [1400; 2]);
    }

    #[test]
    fn a_jump_is_distrusted_for_a_day_or_until_it_is_undone() {
        let Member { mut clock, mut now } = Member::starts(true, 1000);
        now.system = day(1040);
        assert_eq!((clock.own(now).earliest(), clock.own(now).latest()), (day(1000), day(1040)));
        now.system = day(1000);
        assert_eq!(clock.own(now), Date::at(day(1000)));
        now.system = day(960);
        assert_eq!((clock.own(now).earliest(), clock.own(now).latest()), (day(960), day(1000)));
        (now.monotonic, now.system) = (now.monotonic + DAY, day(961));
        assert_eq!(clock.own(now), Date::at(day(961)));
    }

    #[test]
    fn other_members_go_by_their_certificate_until_the_leader_has_spoken() {
        let mut node = Member::starts(false, 1040).hears(&[5, 5, 5]);
        assert_eq!(node.days(), [1000, 1040]);
        node.clock.hear_leader(node.now, Date::at(day(1002)));
        (node.now.monotonic, node.now.system) = (node.now.monotonic + DAY, day(7));
        assert_eq!(node.days(), [1003; 2]);
    }
}
