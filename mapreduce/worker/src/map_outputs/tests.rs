//! Stores, merges, damages and reopens map outputs on real disks.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use chunkmill_common::codec;
use chunkmill_fuzz::{Fuzz, discover};
use chunkmill_mapreduce_state::ids::MapOutputId;
use chunkmill_mapreduce_state::{AttemptSuccess, TaskOutput};
use chunkmill_task::protocol::Segment;

use super::{MapOutputStore, StoredSegment, trim_kept};
use crate::disks::{DataDisks, Disks};

const MAPS: u32 = 6;
const REDUCERS: u32 = 40;

/// Takes its disks in turn.
struct FakeDisks {
    working: Mutex<Vec<PathBuf>>,
    turn: AtomicUsize,
}

impl DataDisks for FakeDisks {
    fn working(&self) -> Vec<PathBuf> {
        self.working.lock().unwrap().clone()
    }

    fn choose(&self) -> Option<PathBuf> {
        let working = self.working();
        working.get(self.turn.fetch_add(1, Ordering::Relaxed) % working.len().max(1)).cloned()
    }
}

struct Worker {
    /// The second is in memory, and so on another file system.
    folders: [tempfile::TempDir; 3],
    data: Arc<FakeDisks>,
    success: AttemptSuccess,
    cache_key: Option<u128>,
}

fn name(map: u32) -> MapOutputId {
    MapOutputId { split_key: map.into(), digest: 7 }
}

fn names() -> Vec<MapOutputId> {
    (0..MAPS).map(name).collect()
}

/// Some are empty.
fn segment(map: u32, partition: u32) -> Vec<u8> {
    format!("<{map} {partition}>").repeat((map + partition) as usize % 4).into_bytes()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).map(|entry| entry.into_path()).collect()
}

/// Returns `None` if the bytes do not fit their checksum.
fn content(stored: &StoredSegment) -> Option<Vec<u8>> {
    let file = fs::read(&stored.file.path).unwrap();
    let bytes = file.get(stored.start as usize..)?.get(..stored.segment.bytes as usize)?;
    (crc32fast::hash(bytes) == stored.segment.crc).then(|| bytes.to_vec())
}

/// Checks every segment, and returns the most reads that one reducer makes.
fn reads_for_all(store: &MapOutputStore) -> usize {
    let reads = |partition| {
        let (found, lost) = store.locate(&names(), partition);
        assert_eq!((found.len(), lost), (MAPS as usize, Vec::new()));
        found.iter().for_each(|stored| assert_eq!(content(stored), Some(segment(stored.position, partition))));
        found.chunk_by(StoredSegment::is_followed_by).count()
    };
    (0..REDUCERS).map(reads).max().unwrap()
}

fn merge(store: &MapOutputStore) -> Option<MapOutputId> {
    store.note_fetch(&names());
    store.merge(store.next_merge(true).unwrap())
}

impl Worker {
    fn new(cache_key: Option<u128>) -> Self {
        let folders = [tempfile::tempdir(), tempfile::tempdir_in("/dev/shm"), tempfile::tempdir()].map(Result::unwrap);
        let working = Mutex::new(folders[1..].iter().map(|folder| folder.path().to_owned()).collect());
        let samples = discover(|mut guesses| codec::decode_from::<AttemptSuccess>(&mut guesses).is_ok());
        let data = Arc::new(FakeDisks { working, turn: AtomicUsize::new(0) });
        Self { folders, data, success: codec::decode(&samples[0]).unwrap(), cache_key }
    }

    fn disks(&self) -> Disks {
        let own = self.folders[0].path().to_owned();
        Disks { own_kept: own.join("kept"), own, data: Some(self.data.clone()) }
    }

    fn reopen(&self) -> (MapOutputStore, Vec<AttemptSuccess>) {
        MapOutputStore::open(self.disks(), self.success.attempt.job, REDUCERS, self.cache_key)
    }

    fn run_map(&self, store: &MapOutputStore, map: u32) {
        let parts = Vec::from_iter((0..REDUCERS).map(|partition| segment(map, partition)));
        let segments = parts.iter().map(|part| Segment { bytes: part.len() as u64, crc: crc32fast::hash(part) });
        let output = TaskOutput::MapOutput { name: name(map), bytes: 1 };
        let written = self.folders[0].path().join("written");
        fs::write(&written, parts.concat()).unwrap();
        store.add(&written, &Vec::from_iter(segments), &AttemptSuccess { output, ..self.success.clone() }).unwrap();
    }

    fn run_maps(&self) -> MapOutputStore {
        let (store, _) = self.reopen();
        (0..MAPS).for_each(|map| self.run_map(&store, map));
        store
    }

    fn file_counts(&self) -> [usize; 3] {
        self.folders.each_ref().map(|folder| files_in(folder.path()).len())
    }
}

#[test]
fn outputs_are_spread_over_the_disks_and_a_merge_leaves_one_read_for_each_reducer() {
    let worker = Worker::new(None);
    let store = worker.run_maps();
    assert_eq!((worker.file_counts(), reads_for_all(&store)), ([0, 3, 3], MAPS as usize));

    let (being_read, _) = store.locate(&[name(1)], 0);
    assert_eq!(merge(&store), None);
    assert_eq!((content(&being_read[0]), reads_for_all(&store)), (Some(segment(1, 0)), 1));
    drop(being_read);
    assert_eq!(worker.file_counts(), [0, 1, 0]);

    let (restarted, successes) = worker.reopen();
    assert_eq!((successes.len(), reads_for_all(&restarted)), (MAPS as usize, 1));
}

#[test]
fn kept_outputs_outlast_their_merge_and_are_trimmed_on_every_disk() {
    let worker = Worker::new(Some(5));
    let store = worker.run_maps();
    assert_eq!((merge(&store), reads_for_all(&store), worker.file_counts()), (None, 1, [0, 4, 3]));

    let (restarted, _) = worker.reopen();
    assert_eq!((reads_for_all(&restarted), worker.file_counts()), (MAPS as usize, [0, 3, 3]));
    trim_kept(&worker.disks(), 0, &[5]);
    assert_eq!(worker.file_counts(), [0, 3, 3]);
    trim_kept(&worker.disks(), 0, &[]);
    assert_eq!(worker.file_counts(), [0, 0, 0]);
}

#[test]
fn a_merge_names_a_damaged_source_and_leaves_nothing_behind() {
    let worker = Worker::new(None);
    let store = worker.run_maps();
    let stored = store.locate(&[name(2)], 31).0.remove(0);
    let mut bytes = fs::read(&stored.file.path).unwrap();
    bytes[stored.start as usize] ^= 1;
    fs::write(&stored.file.path, bytes).unwrap();
    assert_eq!((merge(&store), worker.file_counts()), (Some(name(2)), [0, 3, 3]));
}

#[test]
fn a_failed_disk_loses_only_its_own_outputs_and_the_workers_folder_is_the_last_resort() {
    let worker = Worker::new(None);
    let store = worker.run_maps();
    worker.data.working.lock().unwrap().remove(0);
    let (_, mut lost) = store.locate(&names(), 0);
    lost.sort_by_key(|name| name.split_key);
    assert_eq!(lost, [0, 2, 4].map(name));

    worker.data.working.lock().unwrap().clear();
    (0..MAPS).for_each(|map| worker.run_map(&store, map));
    assert_eq!((worker.file_counts()[0], reads_for_all(&store)), (MAPS as usize, MAPS as usize));
}

#[test]
fn a_wait_for_a_disk_that_hangs_ends_when_the_node_gives_the_disk_up() {
    let worker = Worker::new(None);
    let (data, (_never_sent, hang)) = (worker.data.clone(), std::sync::mpsc::channel::<()>());
    let outcome = worker.disks().unless_hung(worker.folders[1].path(), move || {
        data.working.lock().unwrap().clear();
        Ok(hang.recv())
    });
    assert!(outcome.unwrap_err().to_string().ends_with("has failed"));
}

#[test]
fn a_file_gives_its_own_segments_or_none() {
    let worker = Worker::new(None);
    worker.data.working.lock().unwrap().clear();
    let (store, folder) = (worker.run_maps(), worker.folders[0].path());
    let single = fs::read(&files_in(folder)[0]).unwrap();
    merge(&store);
    let path = files_in(folder).remove(0);
    Fuzz::cases(500).bytes(&[single, fs::read(&path).unwrap()], |bytes| {
        fs::write(&path, bytes).unwrap();
        let (store, successes) = worker.reopen();
        for partition in 0..REDUCERS {
            for stored in store.locate(&names(), partition).0 {
                assert!(content(&stored).is_none_or(|bytes| bytes == segment(stored.position, partition)));
            }
        }
        !successes.is_empty()
    });
}
