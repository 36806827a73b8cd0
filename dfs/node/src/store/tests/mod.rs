//! The store alone, on a disk that fails.

mod disks;
mod hangs;

use std::fs;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use chunkmill_common::durable::{DiskCapacity, DiskFault, SimDisk};
use chunkmill_common::identity::{Authority, ClusterId, IdentityError};
use chunkmill_dfs_protocol::transfer::{BLOCK_BYTES, ChunkPiece, PIECE_BYTES, ReadFault};
use chunkmill_dfs_state::{ChunkId, Timestamp};

use crate::NodeError;
use crate::disk::node_folder::NodeFolder;
use crate::disk::replica_file::Caching;
use crate::store::ReplicaStore;

pub(crate) struct Fixture {
    root: tempfile::TempDir,
    disk: SimDisk,
    cluster: ClusterId,
}

impl Fixture {
    pub fn new() -> Self {
        let cluster = Authority::generate().unwrap().cluster_id();
        Self { root: tempfile::tempdir().unwrap(), disk: SimDisk::default(), cluster }
    }

    pub fn open(&self) -> Arc<ReplicaStore> {
        Arc::new(self.try_open(self.cluster, None).unwrap())
    }

    fn try_open(&self, cluster: ClusterId, capacity: Option<u64>) -> Result<ReplicaStore, NodeError> {
        ReplicaStore::open(self.claim(cluster)?, vec![self.root.path().to_owned()], capacity)
    }

    fn claim(&self, cluster: ClusterId) -> Result<NodeFolder, NodeError> {
        NodeFolder::claim(self.root.path(), Arc::new(self.disk.clone()), cluster, "node-1".to_owned())
    }

    fn file(&self, folder: &str, chunk: ChunkId) -> std::path::PathBuf {
        self.root.path().join(folder).join(chunk.to_string())
    }

    pub fn count(&self, folder: impl AsRef<Path>) -> usize {
        fs::read_dir(self.root.path().join(folder)).unwrap().count()
    }
}

fn id(number: u64) -> ChunkId {
    ChunkId::from_u128(number.into())
}

fn content(length: usize) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes.into()
}

fn write(store: &Arc<ReplicaStore>, chunk: ChunkId, bytes: &Bytes) -> std::io::Result<()> {
    let mut pieces = bytes.chunks(PIECE_BYTES).map(|piece| ChunkPiece::written(bytes.slice_ref(piece)));
    pieces.try_fold(store.begin(chunk, Caching::Bypass)?, |draft, piece| draft.append(&piece))?.seal()
}

fn delete(store: &ReplicaStore, chunk: ChunkId) {
    for (disk, chunks) in store.unlist(&[chunk]) {
        store.discard(disk, &store.move_aside(disk, &chunks));
    }
}

fn read(store: &ReplicaStore, chunk: ChunkId) -> Result<Vec<u8>, ReadFault> {
    let (replica, mut bytes) = (store.open_any(chunk)?, Vec::new());
    while bytes.len() < replica.length as usize {
        bytes.extend_from_slice(store.read(chunk, &replica, bytes.len() as u32, replica.length)?.bytes());
    }
    Ok(bytes)
}

#[test]
fn the_first_version_of_a_replica_file_still_opens() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let stored =
        b"CMrp\x01\x00\x18\x00\x07\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0hello\x86\xa6\x10\x36\x05\0\0\0\x87\x61\x12\x5b";
    fs::write(fixture.file("chunks", id(7)), stored).unwrap();
    assert_eq!(read(&store, id(7)).unwrap(), b"hello");
}

#[test]
fn the_length_of_a_replicas_file_follows_from_its_chunks() {
    let fixture = Fixture::new();
    let store = fixture.open();
    for length in [1, BLOCK_BYTES + 1, PIECE_BYTES - 1, PIECE_BYTES] {
        let chunk = id(length as u64);
        write(&store, chunk, &content(length)).unwrap();
        assert_eq!(
            fs::metadata(fixture.file("chunks", chunk)).unwrap().len(),
            chunkmill_dfs_protocol::disk_space::file_bytes(length as u32)
        );
    }
}

#[test]
fn after_a_power_cut_at_any_step_a_chunk_is_whole_or_absent_and_whole_if_it_was_acknowledged() {
    let (fixture, bytes) = (Fixture::new(), content(PIECE_BYTES + 1000));
    let mut chunks = (0..).map(id);
    for seed in 0..3 {
        let mut store = fixture.open();
        for (step, chunk) in (0..).zip(&mut chunks) {
            fixture.disk.fail_after(step, DiskFault::PowerCut);
            let acknowledged = write(&store, chunk, &bytes).is_ok();
            drop(store);
            fixture.disk.lose_power(seed * (step + 1)).unwrap();
            store = fixture.open();
            match read(&store, chunk) {
                Ok(found) => assert!(found == bytes, "step {step}, seed {seed}"),
                Err(fault) => {
                    assert_eq!((fault, acknowledged), (ReadFault::Missing, false), "step {step}, seed {seed}")
                }
            }
            assert_eq!(fixture.count("incoming"), 0);
            if acknowledged {
                break;
            }
        }
    }
}

#[test]
fn a_step_that_fails_once_is_the_end_of_that_replica() {
    let (fixture, bytes) = (Fixture::new(), content(1000));
    let store = fixture.open();
    // Create, three writes, sync, rename, and the folder's sync.
    for (step, fault) in (0..7).flat_map(|step| [(step, DiskFault::IoError), (step, DiskFault::Full)]) {
        fixture.disk.fail_after(step, fault);
        assert!(write(&store, id(1), &bytes).is_err(), "step {step}");
        assert_eq!((fixture.count("chunks"), fixture.count("incoming"), store.used_bytes()), (0, 0, 0), "step {step}");
    }
    write(&store, id(1), &bytes).unwrap();
}

#[test]
fn a_sealed_chunk_never_changes() {
    let fixture = Fixture::new();
    let store = fixture.open();
    write(&store, id(1), &content(1000)).unwrap();
    write(&store, id(1), &content(1000)).unwrap();
    assert!(write(&store, id(1), &content(2000)).is_err());
    assert_eq!(read(&store, id(1)).unwrap(), content(1000));
    assert_eq!(store.used_bytes(), fixture.file("chunks", id(1)).metadata().unwrap().len());
}

#[test]
fn equal_checksums_do_not_pass_for_equal_bytes_and_a_rotten_replica_is_replaced() {
    // All blocks that end in their own CRC-32 have the same one.
    let ending_in_crc = |text: &[u8]| [text, &crc32fast::hash(text).to_le_bytes()].concat();
    let [first, second] = [b"first", b"other"].map(|text| [&content(PIECE_BYTES)[..], &ending_in_crc(text)].concat());
    let fixture = Fixture::new();
    let store = fixture.open();
    write(&store, id(1), &first.clone().into()).unwrap();
    let path = fixture.file("chunks", id(1));
    let mut rotten = fs::read(&path).unwrap();
    rotten[BLOCK_BYTES] ^= 1;
    fs::write(&path, rotten).unwrap();

    assert!(write(&store, id(1), &second.into()).unwrap_err().to_string().contains("other contents"));
    write(&store, id(1), &first.clone().into()).unwrap();
    assert!(read(&store, id(1)).unwrap() == first);
}

#[test]
fn any_changed_byte_or_cut_puts_a_replica_in_quarantine() {
    let fixture = Fixture::new();
    let store = fixture.open();
    let path = fixture.file("chunks", id(1));
    write(&store, id(1), &content(40)).unwrap();
    let whole = fs::read(&path).unwrap();
    for position in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[position] ^= 0x10;
        for damaged in [&flipped[..], &whole[..position]] {
            fs::write(&path, damaged).unwrap();
            assert!(!store.verify(id(1)), "byte {position}");
            assert_eq!(fs::read(fixture.file("quarantine", id(1))).unwrap(), damaged);
        }
    }
    fs::write(fixture.file("chunks", id(2)), &whole).unwrap();
    assert!(!store.verify(id(2)), "it is another chunk's replica");
}

#[test]
fn a_quarantined_replica_gives_its_good_blocks_until_a_good_one_replaces_it() {
    let (fixture, bytes) = (Fixture::new(), content(3 * BLOCK_BYTES));
    let store = fixture.open();
    write(&store, id(1), &bytes).unwrap();
    let mut stored = fs::read(fixture.file("chunks", id(1))).unwrap();
    stored[BLOCK_BYTES + 100] ^= 1;
    fs::write(fixture.file("chunks", id(1)), stored).unwrap();
    assert_eq!(read(&store, id(1)), Err(ReadFault::Damaged));

    drop(store);
    let store = fixture.open();
    assert!(store.open_good(id(1)).is_err());
    let replica = store.open_any(id(1)).unwrap();
    let last = store.read(id(1), &replica, 2 * BLOCK_BYTES as u32, replica.length).unwrap();
    assert!(last.bytes() == &bytes[2 * BLOCK_BYTES..]);
    write(&store, id(1), &bytes).unwrap();
    assert!(store.verify(id(1)) && fixture.count("quarantine") == 0);
}

#[test]
fn a_full_disk_keeps_its_reserve_and_still_reads_and_deletes() {
    let fixture = Fixture::new();
    let store = fixture.open();
    write(&store, id(1), &content(1000)).unwrap();
    fixture.disk.set_space(DiskCapacity { total_bytes: 100 << 20, free_bytes: 5 << 20 });
    store.inspect(0, false);
    assert_eq!(store.free_bytes(), 0);
    assert_eq!(write(&store, id(2), &content(10)).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    assert_eq!(read(&store, id(1)).unwrap(), content(1000));
    fixture.disk.fail_after(0, DiskFault::Full);
    delete(&store, id(1));
    assert_eq!((fixture.count("chunks"), fixture.count("incoming"), store.used_bytes()), (0, 0, 0));
}

#[test]
fn capacity_counts_the_replicas_still_being_written() {
    let fixture = Fixture::new();
    let store = Arc::new(fixture.try_open(fixture.cluster, Some(1500)).unwrap());
    let unfinished = store.begin(id(1), Caching::Keep).unwrap().append(&ChunkPiece::written(content(1000))).unwrap();
    assert!(write(&store, id(2), &content(1000)).is_err());
    drop(unfinished);
    write(&store, id(2), &content(1000)).unwrap();
}

#[test]
fn the_catalogue_is_corrected_from_the_files_and_rebuilt_when_it_does_not_open() {
    let fixture = Fixture::new();
    let store = fixture.open();
    (1..=3).for_each(|number| write(&store, id(number), &content(100)).unwrap());
    store.catalogue.set(id(3), None);
    let checked = store.catalogue.checked(id(1));
    drop(store);
    fs::remove_file(fixture.file("chunks", id(2))).unwrap();
    fs::write(fixture.root.path().join("chunks/notes.txt"), "not ours").unwrap();

    let listed =
        |store: &ReplicaStore| (1..=3).map(|number| store.catalogue.checked(id(number)).is_some()).collect::<Vec<_>>();
    let store = fixture.open();
    assert_eq!((listed(&store), store.catalogue.checked(id(1))), (vec![true, false, true], checked));
    drop(store);
    for name in ["conf", "db"] {
        fs::write(fixture.root.path().join("catalogue/sled").join(name), content(5000)).unwrap();
    }
    let store = fixture.open();
    assert_eq!(listed(&store), [true, false, true]);
    assert_eq!(store.unchecked_since(Timestamp::from(SystemTime::now() + Duration::from_secs(60))).len(), 2);
    assert_eq!(fixture.count("chunks"), 3);
}

#[test]
fn a_folder_of_another_cluster_or_in_use_is_refused_untouched() {
    let fixture = Fixture::new();
    let store = fixture.open();
    write(&store, id(1), &content(100)).unwrap();
    assert!(matches!(fixture.try_open(fixture.cluster, None), Err(NodeError::Lock(_))));
    drop(store);
    let other = Authority::generate().unwrap().cluster_id();
    assert!(matches!(fixture.try_open(other, None), Err(NodeError::Label(IdentityError::OtherCluster { .. }))));
    assert_eq!(read(&fixture.open(), id(1)).unwrap(), content(100));
}

#[test]
fn a_node_starts_even_if_its_catalogue_cannot_be_made() {
    let fixture = Fixture::new();
    write(&fixture.open(), id(1), &content(100)).unwrap();
    let catalogue = fixture.root.path().join("catalogue/sled");
    fs::rename(&catalogue, fixture.root.path().join("aside")).unwrap();
    fs::write(&catalogue, "in the way").unwrap();
    let store = fixture.open();
    assert_eq!(read(&store, id(1)).unwrap(), content(100));
    assert!(store.catalogue.checked(id(1)).is_some());
}

#[test]
fn a_replica_found_after_a_kill_is_made_durable_before_it_is_reported() {
    let fixture = Fixture::new();
    let store = fixture.open();
    // The process gets as far as the rename.
    fixture.disk.fail_after(6, DiskFault::PowerCut);
    assert!(write(&store, id(1), &content(100)).is_err());
    drop(store);
    fixture.disk.fail_after(u64::MAX, DiskFault::PowerCut);
    assert!(fixture.open().verify(id(1)));
    fixture.disk.lose_power(0).unwrap();
    assert_eq!(read(&fixture.open(), id(1)).unwrap(), content(100));
}

#[test]
fn a_replica_that_reads_whole_again_leaves_quarantine() {
    let fixture = Fixture::new();
    let store = fixture.open();
    write(&store, id(1), &content(100)).unwrap();
    let whole = fs::read(fixture.file("chunks", id(1))).unwrap();
    fs::write(fixture.file("chunks", id(1)), &whole[..50]).unwrap();
    assert!(!store.verify(id(1)) && !store.verify(id(1)));
    fs::write(fixture.file("quarantine", id(1)), whole).unwrap();
    assert!(store.verify(id(1)));
    assert_eq!((fixture.count("chunks"), fixture.count("quarantine")), (1, 0));
}
