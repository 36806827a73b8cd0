//! A store over several disks, which go, come back and are replaced.

use std::collections::BTreeSet;

use chunkmill_common::task::lock;
use chunkmill_dfs_protocol::ReplicaState;
use chunkmill_dfs_protocol::status::DiskState::{self, Failed, Good, ReadOnly};

use super::*;

impl Bench {
    fn open_disks(&self, names: &[&str]) -> Arc<Store> {
        let roots = names.iter().map(|name| self.at(name)).collect();
        Arc::new(Store::open(self.claim(self.cluster).unwrap(), roots, None).unwrap())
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

pub(super) fn write_on(store: &Arc<Store>, disk: usize, number: u64) {
    let draft = crate::draft::Draft::new(store, disk, id(number)).unwrap();
    draft.append(&Piece::written(content(100))).unwrap().seal().unwrap();
}

pub(super) fn inspect(store: &Store) -> Vec<DiskState> {
    (0..store.disks.len()).for_each(|index| store.inspect(index, false));
    while store.settle_a_double() {}
    store.disk_statuses().iter().map(|disk| disk.state).collect()
}

pub(super) fn listed(store: &Store) -> BTreeSet<u128> {
    lock(&store.listing).held.keys().map(|chunk| chunk.to_u128()).collect()
}

#[test]
fn replicas_spread_over_disks_that_share_their_file_systems_room() {
    let bench = Bench::new();
    bench.disk.set_space(Space { total_bytes: 100 << 30, free_bytes: 11 << 30 });
    let store = bench.open_disks(&["a", "b"]);
    (0..40).for_each(|number| write(&store, id(number), &content(100)).unwrap());
    assert!(bench.count("a/chunks") > 0 && bench.count("a/chunks") + bench.count("b/chunks") == 40);
    assert!(bench.count("b/chunks") > 0 && !bench.at("chunks").exists());
    assert_eq!(store.free_bytes(), 10 << 30);
}

#[test]
fn a_disk_that_is_not_mounted_is_not_taken_for_an_empty_one() {
    let bench = Bench::new();
    let store = bench.open_disks(&["a", "b"]);
    write_on(&store, 0, 1);
    write_on(&store, 1, 2);
    bench.unmount("b");
    assert_eq!((inspect(&store), listed(&store)), (vec![Good, Failed], [1].into()));
    assert_eq!(read(&store, id(2)), Err(ReadFault::Missing));

    drop(store);
    let store = bench.open_disks(&["a", "b"]);
    (3..20).for_each(|number| write(&store, id(number), &content(100)).unwrap());
    assert_eq!((inspect(&store), bench.count("b")), (vec![Good, Failed], 0));
    assert!(store.disk_statuses()[1].problem.as_ref().unwrap().contains("not mounted"));

    bench.mount("b");
    assert_eq!(inspect(&store), [Good, Good]);
    assert_eq!(read(&store, id(2)).unwrap(), content(100));
    assert_eq!(store.used_bytes(), 19 * bench.file("b/chunks", id(2)).metadata().unwrap().len());
}

#[test]
fn a_replaced_disk_or_another_nodes_is_used_on_request_and_another_clusters_never() {
    let (bench, stranger) = (Bench::new(), Bench::new());
    let store = bench.open_disks(&["a"]);
    bench.unmount("a");
    assert!(inspect(&store) == [Failed] && write(&store, id(1), &content(100)).is_err());
    assert!(store.use_disk(&bench.at("b")).unwrap_err().contains("daemon.toml"));
    store.use_disk(&bench.at("a")).unwrap();
    write(&store, id(1), &content(100)).unwrap();

    let open_as = |folder: &str, cluster, node: &str| {
        let folder =
            Folder::claim(&stranger.at(folder), Arc::new(stranger.disk.clone()), cluster, node.to_owned()).unwrap();
        Store::open(folder, vec![bench.at("a")], None).unwrap()
    };
    let foreign = open_as("foreign", stranger.cluster, "node-1");
    assert!(foreign.use_disk(&bench.at("a")).unwrap_err().contains("another cluster"));
    let heir = open_as("heir", bench.cluster, "node-2");
    assert_eq!(inspect(&heir), [Failed]);
    heir.use_disk(&bench.at("a")).unwrap();
    assert_eq!((listed(&heir), inspect(&store)), ([1].into(), vec![Failed]));
}

#[test]
fn of_a_replica_on_two_disks_one_that_is_whole_stays() {
    let bench = Bench::new();
    let store = bench.open_disks(&["a", "b"]);
    (1..=3).for_each(|number| write_on(&store, 1, number));
    bench.unmount("b");
    inspect(&store);
    (1..=3).for_each(|number| write_on(&store, 0, number));
    bench.mount("b");
    fs::write(bench.file("a/chunks", id(2)), "rot").unwrap();
    fs::write(bench.file("b/chunks", id(3)), "rot").unwrap();
    inspect(&store);
    (1..=3).for_each(|number| assert_eq!(read(&store, id(number)).unwrap(), content(100)));
    assert_eq!((bench.count("a/chunks"), bench.count("b/chunks")), (2, 1));

    write_on(&store, 1, 1);
    assert_eq!((bench.count("a/chunks"), bench.count("b/chunks")), (1, 2), "a chunk sent again moves");
}

#[test]
fn two_paths_to_one_folder_count_once_and_other_peoples_files_stay() {
    let bench = Bench::new();
    write_on(&bench.open_disks(&["a"]), 0, 1);
    fs::write(bench.at("a/incoming/letter.txt"), "not ours").unwrap();
    std::os::unix::fs::symlink("a", bench.at("b")).unwrap();
    let store = bench.open_disks(&["a", "b"]);
    assert_eq!((inspect(&store), bench.count("a/incoming")), (vec![Good, Failed], 1));
    assert_eq!(read(&store, id(1)).unwrap(), content(100));
}

#[test]
fn a_disk_that_cannot_be_written_still_serves_and_one_error_condemns_none() {
    let bench = Bench::new();
    let store = bench.open_disks(&["a"]);
    write_on(&store, 0, 1);
    for (fault, state) in [(Fault::IoError, Good), (Fault::PowerCut, ReadOnly)] {
        bench.disk.fail_after(0, fault);
        assert!(write(&store, id(2), &content(100)).is_err());
        assert_eq!(inspect(&store), [state]);
    }
    assert_eq!((store.free_bytes(), read(&store, id(1)).unwrap()), (0, content(100).to_vec()));
    bench.disk.lose_power(0).unwrap();
    assert_eq!(inspect(&store), [Good]);
}

#[test]
fn replicas_that_are_found_at_a_start_are_read_but_count_only_once_their_names_are_synced() {
    let bench = Bench::new();
    write_on(&bench.open_disks(&["a"]), 0, 1);
    let folder = bench.claim(bench.cluster).unwrap();
    bench.disk.fail_after(0, Fault::PowerCut);
    let store = Store::open(folder, vec![bench.at("a")], None).unwrap();
    let reported = || lock(&store.reporter).state_of(id(1));
    assert_eq!(reported(), Some(ReplicaState::Quarantined));
    assert_eq!((inspect(&store), reported()), (vec![ReadOnly], Some(ReplicaState::Quarantined)));
    assert_eq!(read(&store, id(1)).unwrap(), content(100));

    bench.disk.fail_after(u64::MAX, Fault::PowerCut);
    assert_eq!((inspect(&store), reported()), (vec![Good], Some(ReplicaState::Good)));
}
