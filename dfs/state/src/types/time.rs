//! The two times of the log: the date, which is shown, and the uptime, by which things expire.

use core::ops::Add;
use core::time::Duration;

use serde::{Deserialize, Serialize};

/// Milliseconds since the Unix epoch, by the master's clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(u64);

impl Timestamp {
    pub fn from_unix_ms(unix_ms: u64) -> Self {
        Self(unix_ms)
    }

    pub fn unix_ms(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(later_ms(self.0, span))
    }
}

/// Milliseconds for which the cluster has had a leader. Unlike the date, no wrong clock moves it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Uptime(pub u64);

impl Uptime {
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Uptime {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(later_ms(self.0, span))
    }
}

fn later_ms(ms: u64, span: Duration) -> u64 {
    ms.saturating_add(span.as_millis().try_into().unwrap_or(u64::MAX))
}

/// Conversions for users of the client. This is the crate's only use of `std`, and it reads no clock.
mod conversions {
    extern crate std;

    use std::time::{Duration, SystemTime};

    use super::Timestamp;

    impl From<Timestamp> for SystemTime {
        fn from(time: Timestamp) -> Self {
            Self::UNIX_EPOCH + Duration::from_millis(time.0)
        }
    }

    impl From<SystemTime> for Timestamp {
        fn from(time: SystemTime) -> Self {
            Self(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
        }
    }
}
