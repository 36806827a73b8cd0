//! The part of the state that holds the cluster's settings, and their spelling as `KEY=VALUE`.

use alloc::borrow::ToOwned;
use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::ops::RangeInclusive;
use core::time::Duration;

use bytesize::ByteSize;
use chunkmill_state::{Digest, DigestHasher};
use serde::{Deserialize, Serialize};

use crate::{BadRequest, MAX_REPLICAS, Refusal};

const KEYS: &str = "chunk-size, replicas, min-replicas, dead-after, repair-after, scrub-every, trash-for, audit-space, \
     task-memory, incremental-space, compress-shuffle, drain-grace, preempt-after and package-space";
const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);

/// Settings are stored and sent as pairs of text, so that adding one changes no format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<(String, String)>", try_from = "Vec<(String, String)>")]
#[non_exhaustive]
pub struct Settings {
    pub chunk_size: u32,
    pub replicas: u8,
    pub min_replicas: u8,
    pub dead_after: Duration,
    pub repair_after: Duration,
    pub scrub_every: Duration,
    pub trash_for: Duration,
    /// What each master keeps of the audit log.
    pub audit_space: u64,
    pub task_memory: u64,
    /// What a node may keep of map outputs for incremental runs.
    pub incremental_space: u64,
    pub compress_shuffle: bool,
    /// How long jobs may go on using a node that is being drained.
    pub drain_grace: Duration,
    /// How long a job waits for its share of the cluster before other tasks are ended for it.
    pub preempt_after: Duration,
    /// What a node may keep of unpacked packages between jobs.
    pub package_space: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    #[error("\"{0}\" is not a setting; write KEY=VALUE, such as chunk-size=1MiB")]
    NotAnAssignment(String),
    #[error("there is no setting \"{0}\"; the settings are {KEYS}")]
    Unknown(String),
    #[error("{key} cannot be \"{value}\"; give {expected}")]
    BadValue { key: String, value: String, expected: &'static str },
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            chunk_size: 64 << 20,
            replicas: 3,
            min_replicas: 2,
            dead_after: Duration::from_secs(10),
            repair_after: Duration::from_secs(5 * 60),
            scrub_every: Duration::from_secs(7 * 86_400),
            trash_for: Duration::from_secs(86_400),
            audit_space: 16 << 20,
            task_memory: 256 << 20,
            incremental_space: 10 << 30,
            compress_shuffle: false,
            drain_grace: Duration::from_secs(30),
            preempt_after: Duration::from_secs(3),
            package_space: 10 << 30,
        }
    }
}

impl Settings {
    /// The defaults, changed by each `KEY=VALUE` in turn.
    pub fn parse(assignments: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        for assignment in assignments {
            let assignment = assignment.as_ref();
            let (key, value) =
                assignment.split_once('=').ok_or_else(|| SettingError::NotAnAssignment(assignment.to_owned()))?;
            settings.set(key.trim(), value.trim())?;
        }
        Ok(settings)
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), SettingError> {
        let bad = |expected| SettingError::BadValue { key: key.to_owned(), value: value.to_owned(), expected };
        let size = |range: RangeInclusive<u64>, expected| {
            value.parse().ok().map(|size: ByteSize| size.0).filter(|size| range.contains(size)).ok_or(bad(expected))
        };
        let copies = || {
            value.parse().ok().filter(|count| (1..=MAX_REPLICAS).contains(count)).ok_or(bad("a number from 1 to 16"))
        };
        let span = |least_ms, expected| {
            let range = Duration::from_millis(least_ms)..=CENTURY;
            humantime::parse_duration(value).ok().filter(|span| range.contains(span)).ok_or(bad(expected))
        };
        match key {
            "chunk-size" => self.chunk_size = size(64 << 10..=64 << 20, "a size from 64KiB to 64MiB")? as u32,
            "replicas" => self.replicas = copies()?,
            "min-replicas" => self.min_replicas = copies()?,
            "dead-after" => self.dead_after = span(100, "a duration of at least 100ms, such as 10s")?,
            "repair-after" => self.repair_after = span(0, "a duration such as 5m")?,
            "scrub-every" => self.scrub_every = span(100, "a duration of at least 100ms, such as 7d")?,
            "trash-for" => self.trash_for = span(0, "a duration such as 1d, or 0s for no trash")?,
            "audit-space" => self.audit_space = size(64 << 10..=1 << 30, "a size from 64KiB to 1GiB")?,
            "task-memory" => self.task_memory = size(1 << 20..=1 << 40, "a size from 1MiB to 1TiB")?,
            "incremental-space" => self.incremental_space = size(0..=1 << 50, "a size such as 10GiB")?,
            "compress-shuffle" => {
                self.compress_shuffle = value.to_ascii_lowercase().parse().map_err(|_| bad("true or false"))?;
            }
            "drain-grace" => self.drain_grace = span(0, "a duration such as 30s")?,
            "preempt-after" => self.preempt_after = span(0, "a duration such as 3s")?,
            "package-space" => self.package_space = size(0..=1 << 50, "a size such as 10GiB")?,
            _ => return Err(SettingError::Unknown(key.to_owned())),
        }
        Ok(())
    }

    /// Every setting, spelled as [`Self::set`] takes it.
    pub fn pairs(&self) -> Vec<(String, String)> {
        let size = |bytes: u64| match bytes.trailing_zeros() {
            20.. => format!("{}MiB", bytes >> 20),
            10.. => format!("{}KiB", bytes >> 10),
            _ => format!("{bytes}B"),
        };
        let span = |span| humantime::format_duration(span).to_string();
        let pairs = [
            ("chunk-size", size(self.chunk_size.into())),
            ("replicas", self.replicas.to_string()),
            ("min-replicas", self.min_replicas.to_string()),
            ("dead-after", span(self.dead_after)),
            ("repair-after", span(self.repair_after)),
            ("scrub-every", span(self.scrub_every)),
            ("trash-for", span(self.trash_for)),
            ("audit-space", size(self.audit_space)),
            ("task-memory", size(self.task_memory)),
            ("incremental-space", size(self.incremental_space)),
            ("compress-shuffle", self.compress_shuffle.to_string()),
            ("drain-grace", span(self.drain_grace)),
            ("preempt-after", span(self.preempt_after)),
            ("package-space", size(self.package_space)),
        ];
        pairs.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
    }

    /// Checks these assignments, and returns them in the canonical form of [`Self::pairs`].
    pub fn normalise(assignments: &[(String, String)]) -> Result<Vec<(String, String)>, SettingError> {
        let mut settings = Self::default();
        assignments.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        Ok(settings.pairs().into_iter().filter(|(key, _)| assignments.iter().any(|(set, _)| set == key)).collect())
    }

    /// These settings with all of the assignments applied. One bad assignment refuses them all.
    pub(crate) fn with(mut self, assignments: &[(String, String)]) -> Result<Self, Refusal> {
        for (key, value) in assignments {
            self.set(key, value).map_err(|error| BadRequest::Setting(error.to_string()))?;
        }
        Ok(self)
    }

    /// The fewest replicas with which a write that asks for `replicas` succeeds.
    pub fn required_copies(&self, replicas: u8) -> u8 {
        self.min_replicas.min(replicas)
    }
}

impl Digest for Settings {
    fn feed(&self, hasher: &mut DigestHasher) {
        hasher.add(&(self.chunk_size, self.replicas, self.min_replicas, self.compress_shuffle));
        hasher.add(&[self.dead_after, self.repair_after, self.scrub_every, self.trash_for, self.drain_grace]);
        hasher.add(&[self.task_memory, self.incremental_space]);
        if self.preempt_after != Self::default().preempt_after {
            hasher.add(&("preempt-after", self.preempt_after));
        }
        if self.audit_space != Self::default().audit_space {
            hasher.add(&("audit-space", self.audit_space));
        }
        if self.package_space != Self::default().package_space {
            hasher.add(&("package-space", self.package_space));
        }
    }
}

impl From<Settings> for Vec<(String, String)> {
    fn from(settings: Settings) -> Self {
        settings.pairs()
    }
}

impl TryFrom<Vec<(String, String)>> for Settings {
    type Error = SettingError;

    fn try_from(pairs: Vec<(String, String)>) -> Result<Self, SettingError> {
        let mut settings = Self::default();
        for (key, value) in pairs {
            match settings.set(&key, &value) {
                // A later release may know more settings.
                Ok(()) | Err(SettingError::Unknown(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_survive_their_own_spelling() {
        let settings =
            Settings::parse(["chunk-size=100001", "dead-after = 1500ms", "trash-for=0s", "scrub-every=400d"]).unwrap();
        assert_eq!((settings.chunk_size, settings.dead_after), (100_001, Duration::from_millis(1500)));
        assert_eq!(Settings::try_from(settings.pairs()), Ok(settings));
        assert_eq!(Settings::parse(["chunk-size=64kib"]).unwrap().chunk_size, 65_536);
    }

    #[test]
    fn mistakes_are_named() {
        let message = |assignment| Settings::parse([assignment]).unwrap_err().to_string();
        assert!(message("chunk_size=1MiB").contains("the settings are chunk-size"));
        assert!(message("chunk-size=1KiB").contains("from 64KiB"));
        assert!(message("replicas=0").contains("from 1 to 16"));
        assert!(message("dead-after=10").contains("such as 10s"));
        assert!(message("replicas").contains("KEY=VALUE"));
    }
}
