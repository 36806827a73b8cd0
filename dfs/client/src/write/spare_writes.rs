//! Lets a series of small files take one request and one log entry each: a file's commit also opens a write, which the
//! next file uses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::{MetadataRequest, OpenedWrite};
use chunkmill_dfs_state::{HoldId, Refusal, WriteTarget};

use crate::{ChunkExt, Client, Error, ask};

/// How long a spare write's chain of nodes counts as fresh. One that is not used by then is left to expire.
const USABLE_FOR: Duration = Duration::from_secs(1);

/// All that the master's answer to the opening of a write depends on, besides the path.
#[derive(Clone, PartialEq)]
struct WriteKind {
    acting_for: Option<Arc<str>>,
    near: Option<String>,
    hold: Option<HoldId>,
    replicas: Option<u8>,
}

/// The open writes that no file uses yet. They are for the kind of small file that the client wrote last.
#[derive(Default)]
pub(crate) struct SpareWrites(Mutex<Option<Series>>);

struct Series {
    kind: WriteKind,
    last_file: Instant,
    /// There are never more than the files that were written at once.
    spares: VecDeque<(Instant, OpenedWrite)>,
}

enum Start {
    /// No such file was written lately, so a spare would probably go unused.
    FirstFile,
    NoSpare,
    Spare(OpenedWrite),
}

impl SpareWrites {
    fn start_file(&self, now: Instant, kind: &WriteKind) -> Start {
        let is_fresh = |since: Instant| now < since + USABLE_FOR;
        match &mut *lock(&self.0) {
            Some(series) if series.kind == *kind && is_fresh(series.last_file) => {
                series.last_file = now;
                let spare = std::iter::from_fn(|| series.spares.pop_front()).find(|(asked, _)| is_fresh(*asked));
                spare.map_or(Start::NoSpare, |(_, opened)| Start::Spare(opened))
            }
            other => {
                *other = Some(Series { kind: kind.clone(), last_file: now, spares: VecDeque::new() });
                Start::FirstFile
            }
        }
    }

    fn add(&self, asked: Instant, kind: &WriteKind, opened: OpenedWrite) {
        if let Some(series) = lock(&self.0).as_mut().filter(|series| series.kind == *kind) {
            series.spares.push_back((asked, opened));
        }
    }
}

impl Client {
    /// Writes a file that continues a series. With a spare write, only the commit checks the target and its quotas.
    ///
    /// Returns false if the file has not been made, and needs a write of its own.
    pub(super) async fn write_in_series(&self, target: &WriteTarget, bytes: &[u8]) -> Result<bool, Error> {
        let (acting_for, near) = (self.acting_for.clone(), self.near_name());
        let kind = &WriteKind { acting_for, near, hold: target.place.hold, replicas: target.replicas };
        let opened = match self.data.spare_writes.start_file(Instant::now(), kind) {
            Start::FirstFile => return Ok(false),
            Start::NoSpare => self.open_write(target).await?,
            Start::Spare(opened) => opened,
        };
        let settings = opened.settings();
        let commit = |commit| async move {
            let (request, asked) =
                (MetadataRequest::CommitAndOpen { commit, settings, near: kind.near.clone() }, Instant::now());
            if let Some(spare) = ask!(self, request, Spare)? {
                self.data.spare_writes.add(asked, kind, spare);
            }
            Ok(())
        };
        let mut writer = self.writer(target.clone(), opened)?;
        writer.write(bytes).await?;
        match writer.finish_with(commit).await {
            Err(Error::Refused(Refusal::WriteExpired)) => Ok(false),
            other => other.map(|_| true),
        }
    }
}

#[cfg(test)]
mod tests {
    use chunkmill_dfs_state::{LogPosition, WriteId};

    use super::*;

    #[test]
    fn a_spare_is_used_once_while_it_is_fresh_and_only_for_its_kind_of_file() {
        let (spares, start) = (SpareWrites::default(), Instant::now());
        let own = WriteKind { acting_for: None, near: None, hold: None, replicas: None };
        let others = WriteKind { acting_for: Some("ada".into()), ..own.clone() };
        let opened = || OpenedWrite {
            write: WriteId(LogPosition::default()),
            chunk_size: 1,
            replicas: 3,
            required: 2,
            chain: None,
            quota_left: None,
            must_reserve: false,
        };
        assert!(matches!(spares.start_file(start, &own), Start::FirstFile));
        spares.add(start, &own, opened());
        assert!(matches!(spares.start_file(start, &own), Start::Spare(_)));
        assert!(matches!(spares.start_file(start + USABLE_FOR / 2, &own), Start::NoSpare));

        spares.add(start, &own, opened());
        let later = start + USABLE_FOR;
        assert!(matches!(spares.start_file(later, &own), Start::NoSpare));

        spares.add(later, &own, opened());
        assert!(matches!(spares.start_file(later, &others), Start::FirstFile));
        spares.add(later, &own, opened());
        assert!(matches!(spares.start_file(later, &others), Start::NoSpare));
    }
}
