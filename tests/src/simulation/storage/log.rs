//! The committed log, with snapshots taken along the way. Replaying it from any of them must give the live state.

use chunkmill_common::codec::{self, Decoder};
use chunkmill_common::rpc::RequestId;
use chunkmill_dfs_state::{DfsAnswer, DfsCommand, DfsState};
use chunkmill_state::{LeaderEpoch, Machine, ReplicatedState, Time};

use super::Checked;

enum Entry {
    Era(u64),
    Command(Option<RequestId>, Vec<u8>),
}

#[derive(Default)]
pub(super) struct Log {
    state: ReplicatedState<DfsState>,
    /// The entries, each with its time and the digest of the state after it.
    entries: Vec<(u64, Entry, u64)>,
    /// The snapshots, each with the number of entries before it.
    snapshots: Vec<(usize, Vec<u8>)>,
}

fn load(snapshot: &[u8]) -> Result<ReplicatedState<DfsState>, String> {
    ReplicatedState::load(DfsState::FORMAT.version, &mut Decoder(snapshot))
        .map_err(|error| format!("of a snapshot: {error}"))
}

impl Log {
    /// Starts a log from a backup, or from an old copy of a master's folder, which nothing marks as such.
    pub fn resume(snapshot: &[u8], is_restore: bool) -> Result<Self, String> {
        let mut state = load(snapshot)?;
        if is_restore {
            state.mark_restored();
        }
        Ok(Self { state, ..Self::default() })
    }

    pub fn machine(&self) -> &DfsState {
        self.state.machine()
    }

    pub fn begin_era(&mut self, time_ms: u64, era: u64) -> LeaderEpoch {
        let epoch = self.state.begin_era(time_ms, era);
        self.entries.push((time_ms, Entry::Era(era), self.state.digest()));
        epoch
    }

    pub fn apply(&mut self, time_ms: u64, id: Option<RequestId>, command: DfsCommand) -> DfsAnswer {
        let entry = Entry::Command(id, codec::encode(&command));
        let answer = self.state.apply(Time::at(time_ms), 0, id, command).expect("no request is retried for that long");
        self.entries.push((time_ms, entry, self.state.digest()));
        answer
    }

    pub fn take_snapshot(&mut self) -> Vec<u8> {
        let snapshot = codec::encode(&self.state);
        self.snapshots.push((self.entries.len(), snapshot.clone()));
        snapshot
    }

    pub fn check_replays(&self) -> Checked {
        let live = codec::encode(&self.state);
        for (start, snapshot) in &self.snapshots {
            let mut state = load(snapshot)?;
            for (index, (time_ms, entry, digest)) in self.entries.iter().enumerate().skip(*start) {
                match entry {
                    Entry::Era(era) => drop(state.begin_era(*time_ms, *era)),
                    Entry::Command(id, command) => {
                        let applied = state.apply_logged(Time::at(*time_ms), 0, *id, command, &mut ());
                        drop(applied.map_err(|error| format!("of entry {index}: {error}"))?);
                    }
                }
                if state.digest() != *digest {
                    return Err(format!("a replay from entry {start} has another digest after entry {index}"));
                }
            }
            if codec::encode(&state) != live {
                return Err(format!("a replay from entry {start} ends in another state"));
            }
        }
        Ok(())
    }
}
