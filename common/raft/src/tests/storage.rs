//! The log and the snapshot on disk, whole and damaged.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use chunkmill_common::codec;
use chunkmill_common::durable::{Disk, DiskFault, RealDisk, SimDisk};
use chunkmill_state::LeaderEpoch;
use futures_util::FutureExt;
use openraft::storage::{RaftLogStorage, RaftLogStorageExt, RaftStateMachine};
use openraft::testing::{StoreBuilder, Suite, log_id};
use openraft::{EntryPayload, RaftLogReader, RaftSnapshotBuilder};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{List, push};
use crate::LogOptions;
use crate::applier::LiveState;
use crate::log_store::LogStore;
use crate::machine_store::{MachineStore, SNAPSHOT_FILE};
use crate::raft::MemberOrigin;
use crate::raft::{LoggedCommand, Proposal, RaftEntry, StorageError, Types};

fn open_log(folder: &Path) -> io::Result<LogStore> {
    let everything = watch::channel(Some(log_id(u64::MAX, 0, u64::MAX))).1;
    Ok(LogStore::open(folder, everything)?.0)
}

fn new_log() -> (TempDir, LogStore) {
    let folder = tempfile::tempdir().unwrap();
    LogStore::create(folder.path(), MemberOrigin::Joiner(1), None).unwrap();
    let log = open_log(folder.path()).unwrap();
    (folder, log)
}

fn open_machine(disk: impl Disk, folder: &Path) -> io::Result<(MachineStore, Arc<LiveState<List>>)> {
    let live = Arc::new(LiveState::new(()));
    Ok((MachineStore::open(Arc::new(disk), folder, live.clone(), LogOptions::default())?, live))
}

fn entry(index: u64) -> RaftEntry {
    let commands = vec![LoggedCommand { id: None, random: 0, command: codec::encode(&push(index)).into() }];
    let payload = EntryPayload::Normal(Proposal::BatchV1 { epoch: LeaderEpoch::default(), time_ms: 0, commands });
    RaftEntry { log_id: log_id(1, 1, index), payload }
}

/// A log of three entries: its one file, that file's bytes, and where the last entry starts.
async fn written_log() -> (TempDir, PathBuf, Vec<u8>, usize) {
    let (folder, mut log) = new_log();
    let mut files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let path = files.find(|path| path.extension().is_some_and(|extension| extension == "wal")).unwrap();
    log.blocking_append([entry(0), entry(1)]).await.unwrap();
    let last_starts = fs::read(&path).unwrap().len();
    log.blocking_append([entry(2)]).await.unwrap();
    let bytes = fs::read(&path).unwrap();
    (folder, path, bytes, last_starts)
}

#[test]
fn the_store_passes_openrafts_suite() {
    struct Stores;
    impl StoreBuilder<Types, LogStore, MachineStore, [TempDir; 2]> for Stores {
        async fn build(&self) -> Result<([TempDir; 2], LogStore, MachineStore), StorageError> {
            let ((log_folder, log), folder) = (new_log(), tempfile::tempdir().unwrap());
            let machine = open_machine(SimDisk::default(), folder.path()).unwrap().0;
            Ok(([log_folder, folder], log, machine))
        }
    }
    Suite::test_all(Stores).unwrap();
}

#[tokio::test]
async fn the_log_is_synced_when_it_opens_and_before_an_entry_or_a_vote_is_confirmed() {
    let (_folder, mut log) = new_log();
    assert_eq!(log.syncs(), 1);
    log.blocking_append([entry(0)]).await.unwrap();
    assert_eq!(log.syncs(), 2);
    log.save_vote(&openraft::Vote::new(1, 1)).await.unwrap();
    assert_eq!(log.syncs(), 3);
}

#[tokio::test]
async fn a_log_torn_at_any_byte_of_its_last_entry_loses_that_entry_alone() {
    let (folder, path, bytes, last_starts) = written_log().await;
    for cut in last_starts..bytes.len() {
        fs::write(&path, &bytes[..cut]).unwrap();
        let mut log = open_log(folder.path()).unwrap();
        assert_eq!(log.try_get_log_entries(..).await.unwrap().len(), 2, "cut at {cut}");
        log.blocking_append([entry(2)]).await.unwrap();
        drop(log);
        assert_eq!(open_log(folder.path()).unwrap().try_get_log_entries(..).await.unwrap().len(), 3, "cut at {cut}");
        for file in fs::read_dir(&folder).unwrap() {
            fs::remove_file(file.unwrap().path()).unwrap();
        }
    }
}

#[tokio::test]
async fn a_last_entry_whose_later_sectors_were_never_written_is_cut_off() {
    let (folder, path, ..) = written_log().await;
    let commands = vec![LoggedCommand { id: None, random: 0, command: vec![7; 2000].into() }];
    let payload = EntryPayload::Normal(Proposal::BatchV1 { epoch: LeaderEpoch::default(), time_ms: 0, commands });
    open_log(folder.path()).unwrap().blocking_append([RaftEntry { payload, ..entry(3) }]).await.unwrap();
    let mut bytes = fs::read(&path).unwrap();
    bytes[1024..].fill(0);

    let mut also_rotten = bytes.clone();
    also_rotten[150] ^= 1;
    fs::write(&path, &also_rotten).unwrap();
    assert!(open_log(folder.path()).is_err());
    assert_eq!(fs::read(&path).unwrap(), also_rotten);

    fs::write(&path, &bytes).unwrap();
    assert_eq!(open_log(folder.path()).unwrap().try_get_log_entries(..).await.unwrap().len(), 3);
}

#[tokio::test]
async fn damage_to_any_byte_of_a_log_is_an_error() {
    let (folder, path, bytes, _) = written_log().await;
    for (position, mask) in (0..bytes.len()).flat_map(|position| [(position, 0x01), (position, 0xff)]) {
        let mut damaged = bytes.clone();
        damaged[position] ^= mask;
        fs::write(&path, &damaged).unwrap();
        assert!(open_log(folder.path()).is_err(), "byte {position} ^ {mask:#x}");
        assert_eq!(fs::read(&path).unwrap(), damaged, "byte {position} ^ {mask:#x}");
    }
}

#[tokio::test]
async fn damage_to_any_byte_of_a_snapshot_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (mut machine, _) = open_machine(RealDisk, folder.path()).unwrap();
    machine.apply([entry(0), entry(1)]).await.unwrap();
    machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
    let path = folder.path().join(SNAPSHOT_FILE);
    let bytes = fs::read(&path).unwrap();
    for position in 0..bytes.len() {
        let mut flipped = bytes.clone();
        flipped[position] ^= 0x40;
        for damaged in [&flipped[..], &bytes[..position]] {
            fs::write(&path, damaged).unwrap();
            assert!(open_machine(RealDisk, folder.path()).is_err(), "byte {position}");
        }
    }
}

#[tokio::test]
async fn a_power_cut_at_any_step_of_a_snapshot_leaves_all_that_the_log_may_have_dropped() {
    for seed in 0..6 {
        for step in 0.. {
            let (folder, disk) = (tempfile::tempdir().unwrap(), SimDisk::default());
            let (mut machine, _) = open_machine(disk.clone(), folder.path()).unwrap();
            machine.apply([entry(0)]).await.unwrap();
            machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
            machine.apply([entry(1)]).await.unwrap();
            disk.fail_after(step, DiskFault::PowerCut);
            let finished = machine.get_snapshot_builder().await.build_snapshot().await.is_ok();
            let may_purge = *machine.covered().borrow();
            disk.lose_power(seed).unwrap();

            let (mut reopened, live) = open_machine(disk, folder.path()).unwrap();
            let applied = reopened.applied_state().await.unwrap().0;
            assert!(applied >= may_purge, "step {step}, seed {seed}");
            assert_eq!(
                live.state().machine().0,
                Vec::from_iter(0..=applied.unwrap().index),
                "step {step}, seed {seed}"
            );
            if finished {
                assert_eq!(may_purge, Some(entry(1).log_id));
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_snapshot_that_does_not_fit_leaves_the_last_one_and_the_log() {
    for step in 0..4 {
        let (folder, disk) = (tempfile::tempdir().unwrap(), SimDisk::default());
        let (mut machine, _) = open_machine(disk.clone(), folder.path()).unwrap();
        machine.apply([entry(0)]).await.unwrap();
        machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
        machine.apply([entry(1)]).await.unwrap();
        disk.fail_after(step, DiskFault::Full);
        for covered in [0, 1].map(|index| Some(entry(index).log_id)) {
            let built = machine.get_snapshot_builder().await.build_snapshot().await.unwrap();
            assert_eq!((built.meta.last_log_id, *machine.covered().borrow()), (covered, covered), "step {step}");
        }
    }
}

#[tokio::test]
async fn entries_are_not_purged_before_a_durable_snapshot_covers_them() {
    let (folder, _) = new_log();
    let (covered, watched) = watch::channel(None);
    let mut log = LogStore::open(folder.path(), watched).unwrap().0;
    log.blocking_append([entry(0), entry(1)]).await.unwrap();
    assert!(log.purge(entry(0).log_id).now_or_never().is_none());
    assert_eq!(log.try_get_log_entries(..).await.unwrap().len(), 2);
    covered.send_replace(Some(entry(0).log_id));
    log.purge(entry(0).log_id).await.unwrap();
    assert_eq!(log.try_get_log_entries(..).await.unwrap().len(), 1);
}
