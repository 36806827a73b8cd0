//! Snapshots, which are also backups, with any damage.

use std::fs::{self, File};
use std::io::Write;

use chunkmill_common::codec::MAX_MESSAGE_BYTES;
use chunkmill_common::durable::RealDisk;
use chunkmill_fuzz::Fuzz;

use crate::snapshot;

#[test]
fn a_snapshot_is_whole_or_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("snapshot");
    snapshot::write(&RealDisk, &path, &Default::default(), Box::new(|state| state.write_all(b"state"))).unwrap();
    let good = fs::read(path).unwrap();
    let file_of = |bytes: &[u8]| -> File {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).map(|()| file).unwrap()
    };
    Fuzz::cases(300).allocating(MAX_MESSAGE_BYTES).bytes(&[&good], |bytes| {
        let file = file_of(bytes);
        assert_eq!(snapshot::verify(&file).is_ok(), bytes == good);
        snapshot::read_meta(&file).is_ok()
    });
}
