//! A master that comes to another state than the leader did, as a build with other rules would.

use std::path::Path;
use std::sync::Arc;

use chunkmill_common::codec::{self, Format};
use chunkmill_common::durable::RealDisk;
use chunkmill_state::{Context, Digest, LeaderEpoch, Machine, ReplicatedState, Time};
use openraft::storage::RaftStateMachine;
use openraft::testing::log_id;
use openraft::{EntryPayload, RaftSnapshotBuilder};
use serde::{Deserialize, Serialize};

use crate::LogOptions;
use crate::applier::{self, Applier, LiveState};
use crate::machine_store::MachineStore;
use crate::raft::{LoggedCommand, Proposal, RaftEntry};

/// A sum, in a build that counts `MISCOUNTED` twice and whose digest is off by `SKEW`.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Sum<const MISCOUNTED: u64, const SKEW: u64 = 0>(u64);

impl<const MISCOUNTED: u64, const SKEW: u64> chunkmill_state::Migrate for Sum<MISCOUNTED, SKEW> {
    const SINCE: u16 = 1;
    type Previous = chunkmill_state::NoPrevious;

    fn migrate(previous: Self::Previous) -> Self {
        match previous {}
    }
}

impl<const MISCOUNTED: u64, const SKEW: u64> Digest for Sum<MISCOUNTED, SKEW> {
    fn feed(&self, hasher: &mut chunkmill_state::DigestHasher) {
        hasher.add(&(self.0 + SKEW));
    }
}

impl<const MISCOUNTED: u64, const SKEW: u64> Machine for Sum<MISCOUNTED, SKEW> {
    const FORMAT: Format = Format::new("sum", *b"SUMS", 2);
    type Command = u64;
    type Answer = ();

    fn apply(&mut self, _: Context, number: u64) {
        self.0 += if number == MISCOUNTED { 2 * number } else { number };
    }
}

type Sound = Sum<0>;

/// The entries that a sound leader logs for the numbers 1, 2 and 3.
fn log() -> Vec<RaftEntry> {
    let leader = LiveState::<Sound>::new(());
    let entry = |number| {
        let commands = vec![LoggedCommand { id: None, random: 0, command: codec::encode(&number).into() }];
        let batch = Proposal::Batch {
            epoch: LeaderEpoch::default(),
            time: Time::default(),
            digest: leader.digest().unwrap(),
            commands,
        };
        leader.apply(batch.clone()).unwrap();
        RaftEntry { log_id: log_id(1, 1, number), payload: EntryPayload::Normal(batch) }
    };
    (1..=3).map(entry).collect()
}

/// The number of the entry at which the master stops, if it does.
async fn replay<M: Machine>(folder: &Path) -> Option<u64> {
    let live = Arc::new(LiveState::<M>::new(()));
    let mut store = MachineStore::open(Arc::new(RealDisk), folder, live, LogOptions::default()).unwrap();
    for entry in log() {
        let index = entry.log_id.index;
        if let Err(error) = store.apply([entry]).await {
            assert!(error.to_string().contains("another state"), "{error}");
            return Some(index);
        }
    }
    None
}

#[tokio::test]
async fn a_follower_that_diverges_stops_at_the_next_entry() {
    assert_eq!(replay::<Sum<1>>(tempfile::tempdir().unwrap().path()).await, Some(2));
}

#[tokio::test]
async fn a_replay_that_diverges_in_the_very_last_entry_stops_and_leaves_the_folder_to_a_sound_build() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(replay::<Sound>(folder.path()).await, None);
    for _ in 0..2 {
        assert_eq!(replay::<Sum<3>>(folder.path()).await, Some(3));
    }
    assert_eq!(replay::<Sound>(folder.path()).await, None);
}

#[tokio::test]
async fn a_snapshot_holds_no_entry_whose_result_is_unconfirmed() {
    let (folder, options) = (tempfile::tempdir().unwrap(), LogOptions { snapshot_after_bytes: 1 });
    let mut store =
        MachineStore::open(Arc::new(RealDisk), folder.path(), Arc::new(LiveState::<Sum<3>>::new(())), options).unwrap();
    store.apply(log()).await.unwrap();
    for _ in 0..2 {
        let snapshot = store.get_snapshot_builder().await.build_snapshot().await.unwrap();
        assert_eq!(snapshot.meta.last_log_id, Some(log_id(1, 1, 2)));
    }
}

#[test]
fn a_snapshot_that_reads_as_another_state_is_refused() {
    let mut snapshot = Vec::new();
    applier::state_writer(ReplicatedState::<Sound>::default())(&mut snapshot).unwrap();
    assert!(applier::load_state::<Sound>(&mut &snapshot[..]).is_ok());
    assert!(applier::load_state::<Sum<0, 1>>(&mut &snapshot[..]).is_err());
}
