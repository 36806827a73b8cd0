//! Appends and packs, which make the small chunks that compaction merges.

use chunkmill_dfs_state::{Change, ChunkState, DfsCommand, Refusal, Removal};

use super::world::{World, at};

#[test]
fn an_append_changes_the_stamp_and_the_totals_and_keeps_the_copies() {
    let mut world = World::new(0);
    world.append("/t/log", b"one").unwrap();
    world.change(Change::SetReplicas { place: at("/t/log"), replicas: 5, after: None }).unwrap();
    let before = world.files(&at("/t"));
    world.context.time_ms += 10;
    world.append("/t/log", b"").unwrap();
    assert_eq!(world.files(&at("/t")), before);
    world.append("/t/log", b"two").unwrap();
    let after = world.files(&at("/t")).remove(0);
    assert!(after.stamp != before[0].stamp && after.modified > before[0].modified);
    assert_eq!(world.dfs.namespace().chunk_state(after.extents[1].chunk), ChunkState::Live { length: 3, target: 5 });
    assert_eq!(world.dfs.namespace().space().files.bytes, 6);
    let removal = Removal::default().recursive(true).unchanged_since(after.modified);
    assert_eq!(world.change(Change::Remove { place: at("/t"), removal }), Err(Refusal::Changed(at("/t"))));
    assert_eq!(world.append("/t", b"three"), Err(Refusal::IsAFolder(at("/t"))));
}

#[test]
fn a_pack_that_is_refused_leaves_nothing() {
    let mut world = World::new(0);
    world.append("/t/file", b"kept").unwrap();
    let files = |paths: [&str; 2]| paths.map(|path| (path.to_owned(), b"bytes".to_vec()));
    for paths in [["/a", "/a"], ["/a", "/a/b"], ["/a", "/t"], ["/a", "/t/file/b"]] {
        assert!(world.pack(&files(paths)).is_err(), "{paths:?}");
    }
    for parts in [vec![], vec![(4, 0)], vec![(6, 0)], vec![(5, 0), (0, 0)], vec![(5, 0), (1, 0)], vec![(u32::MAX, 0)]] {
        let mut pack = world.pack_of(&files(["/a", "/b"]));
        pack.files[1].parts = parts;
        assert!(matches!(world.apply(DfsCommand::CommitPack(pack)), Err(Refusal::BadRequest(_))));
    }
    assert_eq!((world.files(&at("/")).len(), world.stored_bytes()), (1, 4));
}
