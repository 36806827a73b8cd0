//! A store over several disks, which go, come back and are replaced.

use std::collections::BTreeSet;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_protocol::status::DiskState::{self, Failed, Good, ReadOnly};

use super::*;

impl Fixture {
    fn open_disks(&self, names: &[&str]) -> Arc<ReplicaStore> {
        let roots = names.iter().map(|name| self.at(name)).collect();
        Arc::new(ReplicaStore::open(self.claim(self.cluster).unwrap(), roots, None).unwrap())
    }

    fn at(&self, name: &str) -> std::path::PathBuf {
        self.root.path().join(name)
    }

    /// Leaves the bare mount point.
    fn unmount(&self, name: &str) {
        fs::rename(self.at(name), self.at("unmounted")).unwrap();
        fs::create_dir(self.at(name)).unwrap();
    }

    fn mount(&self, name: &str) {
        fs::rename(self.at("unmounted"), self.at(name)).unwrap();
    }
}

pub(crate) fn write_on(store: &Arc<ReplicaStore>, disk: usize, number: u64) {
    let draft = crate::store::replica_being_written::ReplicaBeingWritten::new(store, disk, id(number), Caching::Bypass)
        .unwrap();
    draft.append(&ChunkPiece::written(content(100))).unwrap().seal().unwrap();
}

pub(crate) fn inspect(store: &ReplicaStore) -> Vec<DiskState> {
    (0..store.disks.len()).for_each(|index| store.inspect(index, false));
    while store.resolve_duplicate() {}
    store.disk_statuses().iter().map(|disk| disk.state).collect()
}

pub(crate) fn listed(store: &ReplicaStore) -> BTreeSet<u128> {
    lock(&store.listing).held.keys().map(|chunk| chunk.to_u128()).collect()
}

#[test]
fn replicas_spread_over_disks_that_share_their_file_systems_free_space() {
    let fixture = Fixture::new();
    fixture.disk.set_space(DiskCapacity { total_bytes: 100 << 30, free_bytes: 11 << 30 });
    let store = fixture.open_disks(&["a", "b"]);
    (0..40).for_each(|number| write(&store, id(number), &content(100)).unwrap());
    assert!(fixture.count("a/chunks") > 0 && fixture.count("a/chunks") + fixture.count("b/chunks") == 40);
    assert!(fixture.count("b/chunks") > 0 && !fixture.at("chunks").exists());
    assert_eq!(store.free_bytes(), 10 << 30);
}

#[test]
fn a_disk_that_is_not_mounted_is_not_taken_for_an_empty_one() {
    let fixture = Fixture::new();
    let store = fixture.open_disks(&["a", "b"]);
    write_on(&store, 0, 1);
    write_on(&store, 1, 2);
    fixture.unmount("b");
    assert_eq!((inspect(&store), listed(&store)), (vec![Good, Failed], [1].into()));
    assert_eq!(read(&store, id(2)), Err(ReadFault::Missing));

    drop(store);
    let store = fixture.open_disks(&["a", "b"]);
    (3..20).for_each(|number| write(&store, id(number), &content(100)).unwrap());
    assert_eq!((inspect(&store), fixture.count("b")), (vec![Good, Failed], 0));
    assert!(store.disk_statuses()[1].problem.as_ref().unwrap().contains("not mounted"));

    fixture.mount("b");
    assert_eq!(inspect(&store), [Good, Good]);
    assert_eq!(read(&store, id(2)).unwrap(), content(100));
    assert_eq!(store.used_bytes(), 19 * fixture.file("b/chunks", id(2)).metadata().unwrap().len());
}

#[test]
fn a_replaced_disk_or_another_nodes_is_used_on_request_and_another_clusters_never() {
    let (fixture, stranger) = (Fixture::new(), Fixture::new());
    let store = fixture.open_disks(&["a"]);
    fixture.unmount("a");
    assert!(inspect(&store) == [Failed] && write(&store, id(1), &content(100)).is_err());
    assert!(store.use_disk(&fixture.at("b")).unwrap_err().to_string().contains("daemon.toml"));
    store.use_disk(&fixture.at("a")).unwrap();
    write(&store, id(1), &content(100)).unwrap();

    let open_as = |folder: &str, cluster, node: &str| {
        let folder =
            NodeFolder::claim(&stranger.at(folder), Arc::new(stranger.disk.clone()), cluster, node.to_owned()).unwrap();
        ReplicaStore::open(folder, vec![fixture.at("a")], None).unwrap()
    };
    let foreign = open_as("foreign", stranger.cluster, "node-1");
    assert!(foreign.use_disk(&fixture.at("a")).unwrap_err().to_string().contains("another cluster"));
    let successor = open_as("heir", fixture.cluster, "node-2");
    assert_eq!(inspect(&successor), [Failed]);
    successor.use_disk(&fixture.at("a")).unwrap();
    assert_eq!((listed(&successor), inspect(&store)), ([1].into(), vec![Failed]));
}

#[test]
fn of_a_replica_on_two_disks_one_that_is_whole_stays() {
    let fixture = Fixture::new();
    let store = fixture.open_disks(&["a", "b"]);
    (1..=3).for_each(|number| write_on(&store, 1, number));
    fixture.unmount("b");
    inspect(&store);
    (1..=3).for_each(|number| write_on(&store, 0, number));
    fixture.mount("b");
    fs::write(fixture.file("a/chunks", id(2)), "rot").unwrap();
    fs::write(fixture.file("b/chunks", id(3)), "rot").unwrap();
    inspect(&store);
    (1..=3).for_each(|number| assert_eq!(read(&store, id(number)).unwrap(), content(100)));
    assert_eq!((fixture.count("a/chunks"), fixture.count("b/chunks")), (2, 1));

    write_on(&store, 1, 1);
    assert_eq!((fixture.count("a/chunks"), fixture.count("b/chunks")), (1, 2), "a chunk sent again moves");
}

#[test]
fn two_paths_to_one_folder_count_once_and_other_peoples_files_stay() {
    let fixture = Fixture::new();
    write_on(&fixture.open_disks(&["a"]), 0, 1);
    fs::write(fixture.at("a/incoming/letter.txt"), "not ours").unwrap();
    std::os::unix::fs::symlink("a", fixture.at("b")).unwrap();
    let store = fixture.open_disks(&["a", "b"]);
    assert_eq!((inspect(&store), fixture.count("a/incoming")), (vec![Good, Failed], 1));
    assert_eq!(read(&store, id(1)).unwrap(), content(100));
}

#[test]
fn a_disk_that_cannot_be_written_still_serves_and_one_error_fails_no_disk() {
    let fixture = Fixture::new();
    let store = fixture.open_disks(&["a"]);
    write_on(&store, 0, 1);
    for (fault, state) in [(DiskFault::IoError, Good), (DiskFault::PowerCut, ReadOnly)] {
        fixture.disk.fail_after(0, fault);
        assert!(write(&store, id(2), &content(100)).is_err());
        assert_eq!(inspect(&store), [state]);
    }
    assert_eq!((store.free_bytes(), read(&store, id(1)).unwrap()), (0, content(100).to_vec()));
    fixture.disk.lose_power(0).unwrap();
    assert_eq!(inspect(&store), [Good]);
}

#[test]
fn replicas_that_are_found_at_a_start_are_read_but_count_only_once_their_names_are_synced() {
    let fixture = Fixture::new();
    write_on(&fixture.open_disks(&["a"]), 0, 1);
    let folder = fixture.claim(fixture.cluster).unwrap();
    fixture.disk.fail_after(0, DiskFault::PowerCut);
    let store = ReplicaStore::open(folder, vec![fixture.at("a")], None).unwrap();
    let reported = || lock(&store.reporter).state_of(id(1));
    assert_eq!(reported(), Some(ReplicaState::Quarantined));
    assert_eq!((inspect(&store), reported()), (vec![ReadOnly], Some(ReplicaState::Quarantined)));
    assert_eq!(read(&store, id(1)).unwrap(), content(100));

    fixture.disk.fail_after(u64::MAX, DiskFault::PowerCut);
    assert_eq!((inspect(&store), reported()), (vec![Good], Some(ReplicaState::Good)));
}
