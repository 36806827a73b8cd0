//! The parts of multipart uploads are merged into full chunks.

use chunkmill_dfs_state::{Change, IfExists};

use super::world::{CHUNK_BYTES, World, at};
use crate::decisions::compaction::{CompactionPlan, plan_compaction};

#[test]
fn an_uploads_parts_are_copied_once_into_full_chunks_that_its_copies_share() {
    let (mut world, bytes) = (World::new(0), Vec::from_iter(0..150));
    bytes.chunks(20).for_each(|record| drop(world.append("/b/appended", record)));
    world.upload("/b/x", bytes.chunks(20));
    world.change(Change::Copy { from: at("/b/x"), to: at("/b/y"), if_exists: IfExists::Refuse }).unwrap();

    let lengths = |plan: &CompactionPlan| Vec::from_iter(plan.rewrites.iter().map(|rewrite| rewrite.length));
    let second = world.files(&at("/b/x"))[0].extents[1].chunk;
    let unreadable = plan_compaction(&world.dfs, CHUNK_BYTES as u32, |chunk| chunk != second);
    assert_eq!((lengths(&unreadable), unreadable.is_blocked), (vec![60, 30], true));
    let nearly_full = plan_compaction(&world.dfs, 40, |_| true);
    assert_eq!((lengths(&nearly_full), nearly_full.is_blocked), (vec![30], true));

    let written = world.disk.len();
    world.compact_fully();
    assert_eq!((world.disk.len() - written, world.stored_bytes()), (3, 2 * bytes.len()));
    assert!(world.contents("/b").values().all(|content| *content == bytes));
    assert_eq!(Vec::from_iter(world.files(&at("/b")).iter().map(|file| file.extents.len())), [8, 3, 3]);
}

#[test]
fn copies_of_an_upload_that_takes_several_plans_still_share_their_chunks() {
    let (mut world, bytes) = (World::new(0), vec![7; 5 << 10]);
    world.append("/b/empty", &[]).unwrap();
    world.upload("/b/x", bytes.chunks(CHUNK_BYTES / 2));
    world.change(Change::Copy { from: at("/b/x"), to: at("/b/y"), if_exists: IfExists::Refuse }).unwrap();
    assert!(world.plan().len() < bytes.len() / CHUNK_BYTES);
    world.compact_fully();
    let [object, copy] = ["/b/x", "/b/y"].map(|path| world.files(&at(path)).remove(0).extents);
    assert_eq!((object.len(), world.stored_bytes()), (bytes.len() / CHUNK_BYTES, bytes.len()));
    assert_eq!(object, copy);
}

#[test]
fn records_that_are_appended_to_an_upload_are_merged_like_any_others() {
    let mut world = World::new(0);
    world.append("/b/appended", &[1]).unwrap();
    world.upload("/b/x", [&[1][..]].into_iter());
    for _ in 0..7 {
        for path in ["/b/appended", "/b/appended", "/b/x", "/b/x"] {
            world.append(path, &[2]).unwrap();
        }
        for rewrite in world.plan() {
            world.copy_bytes(rewrite).into_iter().for_each(|step| world.take(step));
        }
    }
    assert_eq!(Vec::from_iter(world.files(&at("/b")).iter().map(|file| file.extents.len())), [3, 3]);
}
