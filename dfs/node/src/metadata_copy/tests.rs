//! A node's copy under power cuts, damage and competing feeds.

use std::fs;
use std::sync::Arc;

use chunkmill_common::durable::{DiskCapacity, DiskFault, SimDisk};
use chunkmill_dfs_protocol::{MetadataCopyPosition, MetadataCopyRecord};
use chunkmill_dfs_state::{LogPosition, Timestamp};
use chunkmill_state::LeaderEpoch;

use super::store::{CopyStore, FeedId};
use super::{copy_path, holding};

fn at(era: u64, serial: u64) -> MetadataCopyPosition {
    MetadataCopyPosition {
        epoch: LeaderEpoch::default(),
        mark: LogPosition { serial, era },
        time: Timestamp::default(),
    }
}

struct Fixture {
    store: CopyStore,
    disk: SimDisk,
    folder: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let (disk, folder) = (SimDisk::default(), tempfile::tempdir().unwrap());
        Self { store: CopyStore::open(Arc::new(disk.clone()), folder.path()).unwrap(), disk, folder }
    }

    fn begin(&mut self, replaces: Option<MetadataCopyPosition>) -> std::io::Result<FeedId> {
        let feed = self.store.begin(replaces)?;
        self.store.append(feed, &MetadataCopyRecord::Snapshot("snapshot".into())).map(|_| feed)
    }

    fn reach(&mut self, feed: FeedId, position: MetadataCopyPosition) -> std::io::Result<bool> {
        self.store.append(feed, &MetadataCopyRecord::Changes("changes".into()))?;
        self.store.append(feed, &MetadataCopyRecord::Reached(position))
    }

    fn on_disk(&self) -> Option<MetadataCopyPosition> {
        holding(self.folder.path()).unwrap().copy
    }
}

#[test]
fn after_a_failure_at_any_step_the_copy_is_no_older_than_was_acknowledged() {
    for fault in [DiskFault::PowerCut, DiskFault::IoError] {
        for (step, seed) in (0..24).flat_map(|step| (0..4).map(move |seed| (step, seed))) {
            let (mut fixture, mut acknowledged) = (Fixture::new(), None);
            fixture.disk.fail_after(step, fault);
            for serials in [[1, 2], [3, 4]] {
                let Ok(feed) = fixture.begin(None) else { continue };
                for serial in serials {
                    if fixture.reach(feed, at(1, serial)).is_ok_and(|is_durable| is_durable) {
                        acknowledged = Some(serial);
                    }
                }
            }
            assert!(step < 23 || acknowledged == Some(4), "the steps do not cover both feeds");
            fixture.disk.lose_power(seed).unwrap();
            assert!(fixture.on_disk().map(|copy| copy.mark.serial) >= acknowledged, "{fault:?}, {step}, seed {seed}");
        }
    }
}

#[test]
fn damage_to_any_byte_ends_the_copy_before_it() {
    let mut fixture = Fixture::new();
    let (feed, path) = (fixture.begin(None).unwrap(), copy_path(fixture.folder.path()));
    let ends = [1, 2].map(|serial| fixture.reach(feed, at(1, serial)).and_then(|_| path.metadata()).unwrap().len());
    let whole = fs::read(&path).unwrap();
    for offset in 0..ends[1] {
        let mut bytes = whole.clone();
        bytes[offset as usize] ^= 0x40;
        fs::write(&path, bytes).unwrap();
        match holding(fixture.folder.path()) {
            Ok(holding) => assert_eq!(holding.copy, (offset >= ends[0]).then(|| at(1, 1)), "byte {offset}"),
            Err(error) => assert!([4, 5].contains(&offset) && error.to_string().contains("version"), "{error}"),
        }
    }
}

#[test]
fn a_new_snapshot_replaces_the_copy_only_when_it_has_caught_up() {
    let mut fixture = Fixture::new();
    let old = fixture.begin(None).unwrap();
    fixture.reach(old, at(1, 5)).unwrap();
    let new = fixture.begin(Some(at(1, 5))).unwrap();
    assert!(fixture.reach(old, at(1, 8)).unwrap());
    assert!(!fixture.reach(new, at(1, 7)).unwrap());
    assert_eq!(fixture.on_disk(), Some(at(1, 8)));
    assert!(fixture.reach(new, at(1, 8)).unwrap());
    assert!(fixture.reach(old, at(1, 9)).is_err());
}

#[test]
fn a_leader_replaces_or_discards_only_the_copy_that_it_has_seen() {
    let mut fixture = Fixture::new();
    let first = fixture.begin(None).unwrap();
    fixture.reach(first, at(1, 5)).unwrap();
    for expected in [None, Some(at(1, 4))] {
        let competing = fixture.begin(expected).unwrap();
        assert!(fixture.reach(competing, at(2, 9)).is_err());
    }
    assert!(!fixture.store.discard(at(1, 4)).unwrap());
    assert_eq!(fixture.on_disk(), Some(at(1, 5)));
    let next = fixture.begin(Some(at(1, 5))).unwrap();
    assert!(fixture.reach(next, at(2, 9)).unwrap() && fixture.store.discard(at(2, 9)).unwrap());
    assert_eq!(fixture.on_disk(), None);
}

#[test]
fn a_copy_leaves_the_last_of_a_disk_to_others() {
    let mut fixture = Fixture::new();
    let feed = fixture.begin(None).unwrap();
    fixture.reach(feed, at(1, 1)).unwrap();
    fixture.disk.set_space(DiskCapacity { total_bytes: 1 << 40, free_bytes: 64 << 20 });
    assert_eq!(fixture.reach(feed, at(1, 2)).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    assert_eq!(fixture.on_disk(), Some(at(1, 1)));
}
