//! A store over two disks, one of which stops answering.

use std::io;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex};

use chunkmill_common::durable::{Disk, DurableFile, RealDisk};
use chunkmill_dfs_protocol::status::DiskState::{Failed, Good};

use super::disks::{inspect, listed, write_on};
use super::*;

const LIMIT: Duration = Duration::from_secs(10);

/// Holds up the operations under one folder, from a chosen one on.
struct HangingDisk {
    under: PathBuf,
    hang: Mutex<Hang>,
    changed: Condvar,
}

#[derive(Default)]
struct Hang {
    /// The operations that will still go through.
    after: Option<u32>,
    stuck: u32,
}

impl HangingDisk {
    fn hang_after(&self, after: Option<u32>) {
        self.hang.lock().unwrap().after = after;
        self.changed.notify_all();
    }

    fn await_stuck(&self) {
        let waited = self.changed.wait_timeout_while(self.hang.lock().unwrap(), 6 * LIMIT, |hang| hang.stuck == 0);
        assert!(!waited.unwrap().1.timed_out(), "no operation hangs");
    }

    fn pass(&self, path: &Path) -> RealDisk {
        let mut hang = self.hang.lock().unwrap();
        match hang.after.filter(|_| path.starts_with(&self.under)) {
            Some(0) => {
                hang.stuck += 1;
                self.changed.notify_all();
                self.changed.wait_while(hang, |hang| hang.after.is_some()).unwrap().stuck -= 1;
            }
            Some(left) => hang.after = Some(left - 1),
            None => {}
        }
        RealDisk
    }
}

impl Disk for HangingDisk {
    fn create(&self, path: &Path) -> io::Result<Box<dyn DurableFile>> {
        self.pass(path).create(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.pass(from).rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.pass(path).remove(path)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.pass(folder).sync_folder(folder)
    }

    fn space(&self, folder: &Path) -> io::Result<DiskCapacity> {
        self.pass(folder).space(folder)
    }
}

/// Chunk 1 is on the disk `a`, and chunks 2 and 3 on `b`, which is the one that can hang.
fn two_disks(fixture: &Fixture) -> (Arc<ReplicaStore>, Arc<HangingDisk>) {
    let [a, b] = ["a", "b"].map(|name| fixture.root.path().join(name));
    let disk = Arc::new(HangingDisk { under: b.clone(), hang: Mutex::default(), changed: Condvar::new() });
    let folder = NodeFolder::claim(fixture.root.path(), disk.clone(), fixture.cluster, "node-1".to_owned()).unwrap();
    let store = Arc::new(ReplicaStore::open(folder, vec![a, b], None).unwrap());
    [(0, 1), (1, 2), (1, 3)].into_iter().for_each(|(disk, number)| write_on(&store, disk, number));
    (store, disk)
}

#[test]
fn a_hang_at_any_step_costs_only_that_disk_and_it_is_taken_back() {
    type Work = fn(&Arc<ReplicaStore>);
    let write_4: Work = |store| {
        let draft = crate::store::replica_being_written::ReplicaBeingWritten::new(store, 1, id(4), Caching::Bypass);
        assert!(draft.and_then(|draft| draft.append(&ChunkPiece::written(content(100)))?.seal()).is_err());
    };
    let works: [(Work, u32); 3] =
        [(write_4, 5), (|store| delete(store, id(3)), 3), (|store| store.inspect(1, true), 3)];
    for (work, step) in works.into_iter().flat_map(|(work, steps)| (0..steps).map(move |step| (work, step))) {
        let fixture = Fixture::new();
        let (store, disk) = two_disks(&fixture);
        disk.hang_after(Some(step));
        let working = store.clone();
        let stuck = std::thread::spawn(move || work(&working));
        disk.await_stuck();

        // Each of these would never return if it waited for the disk.
        (0..LIMIT.as_secs()).for_each(|_| store.notice_hangs(LIMIT));
        (10..20).for_each(|number| write(&store, id(number), &content(100)).unwrap());
        (10..20).for_each(|number| delete(&store, id(number)));
        assert_eq!(store.disk_statuses()[1].state, Good);
        store.notice_hangs(LIMIT);
        assert!(store.disk_statuses()[1].problem.as_ref().unwrap().contains("it hangs"));
        assert_eq!((listed(&store), read(&store, id(2))), ([1].into(), Err(ReadFault::Missing)));
        write(&store, id(2), &content(100)).unwrap();

        disk.hang_after(None);
        stuck.join().unwrap();
        assert_eq!(store.disk_statuses()[1].state, Failed, "what was stuck does not bring the disk back");
        assert_eq!(inspect(&store), [Good, Good]);
        assert_eq!(listed(&store).len(), fixture.count("a/chunks") + fixture.count("b/chunks"), "step {step}");
        listed(&store).into_iter().for_each(|chunk| assert!(store.verify(ChunkId::from_u128(chunk))));
        assert_eq!(fixture.count("b/incoming"), 0);
    }
}

#[test]
fn a_deletion_that_comes_late_spares_a_replica_that_was_made_again() {
    let fixture = Fixture::new();
    let (store, _) = two_disks(&fixture);
    let unlisted = store.unlist(&[id(2), id(3)]);
    assert!(!store.verify(id(3)), "its file is not taken for a replica meanwhile");
    write_on(&store, 1, 2);
    store.discard(1, &store.move_aside(1, &unlisted[&1]));
    assert_eq!((listed(&store), fixture.count("b/chunks"), store.verify(id(2))), ([1, 2].into(), 1, true));
}
