//! Which chunks are rewritten, and that files keep their bytes and their copies meanwhile.

use chunkmill_common::codec;
use chunkmill_dfs_state::{Change, ChunkState, DfsCommand, Extent, HoldId, IfExists, Place, Refusal, Settings};
use chunkmill_state::Machine;

use super::world::{CHUNK_BYTES, Contents, HOUR_MS, World, at, mostly_removed, tiny_chunks};
use crate::decisions::compaction::{held_for_downgrade, plan_compaction};

#[test]
fn compaction_changes_nothing_for_files_readers_and_jobs_whenever_its_steps_come() {
    for seed in 0..20 {
        let mut world = World::new(seed);
        let (mut model, mut readers, mut pins) = (Contents::new(), Vec::new(), Vec::<(HoldId, Vec<Extent>)>::new());
        let (mut planned, mut steps) = (Vec::new(), Vec::new().into_iter());
        for _ in 0..250 {
            world.context.time_ms += 1;
            let path = world.path();
            let file = world.dfs.namespace().describe(&at(&path)).ok();
            match (world.rng.u8(..32), file) {
                (0..12, _) => world.mutate(&mut model),
                (12..26, _) => match (steps.next(), planned.is_empty()) {
                    (Some(step), _) => world.take(step),
                    (None, false) => steps = world.copy_bytes(planned.pop().unwrap()).into_iter(),
                    (None, true) => planned = world.plan(),
                },
                // A new leader starts from a snapshot, and knows of no plan.
                (26, _) => {
                    // Chunks as small as ours cannot be stored as a setting.
                    world.dfs.set_settings(Settings::default());
                    world.dfs = codec::decode(&codec::encode(&world.dfs)).unwrap();
                    world.dfs.set_settings(tiny_chunks());
                    (planned, steps) = Default::default();
                }
                (27, Some(file)) => {
                    let hold = world.dfs.namespace_mut().create_hold("job", None);
                    let pin = Place::in_hold(hold, file.path);
                    world.dfs.namespace_mut().copy_file(&at(&path), &pin, IfExists::Refuse).unwrap();
                    pins.push((hold, file.extents));
                }
                (_, Some(file)) => readers.push((world.read(&file.extents).unwrap(), file.extents)),
                _ => {}
            }
            assert_eq!(world.contents("/t"), model);
            for file in world.files(&at("/")) {
                let has_copies = |extent: &Extent| match world.dfs.namespace().chunk_state(extent.chunk) {
                    ChunkState::Live { target, .. } => target >= file.replicas,
                    _ => false,
                };
                assert!(file.extents.iter().all(has_copies));
            }
        }
        world.compact_fully();
        for (hold, extents) in pins {
            assert_eq!(world.files(&hold.into())[0].extents, extents);
            world.dfs.namespace_mut().drop_hold(hold);
        }
        world.compact_fully();
        for (bytes, extents) in readers {
            assert_eq!(world.read(&world.dfs.namespace().follow(&extents)), Some(bytes));
        }

        world.context.time_ms += 26 * HOUR_MS;
        world.compact_fully();
        assert_eq!(world.contents("/t"), model);
        assert!(world.stored_bytes() <= 2 * model.values().map(Vec::len).sum::<usize>());
        world.remove("/t", true);
        world.sweep();
        assert_eq!((world.stored_bytes(), world.dfs.namespace().chunks().len()), (0, 0));
    }
}

#[test]
fn copies_go_on_sharing_what_is_moved_and_keep_their_targets() {
    let mut world = mostly_removed();
    world.change(Change::Copy { from: at("/t"), to: at("/u"), if_exists: IfExists::Refuse }).unwrap();
    world.change(Change::SetReplicas { place: at("/u/13"), replicas: 5, after: None }).unwrap();
    world.compact_fully();
    assert_eq!(world.stored_bytes(), 36);
    let shape = |path| world.shape(world.files(&at(path))[0].extents[0].chunk);
    assert_eq!([shape("/t/13"), shape("/u/3")], [(6, 5), (30, 3)]);
}

#[test]
fn a_new_chunk_asks_for_all_its_copies_from_the_first_entry_on() {
    let mut world = World::new(0);
    (0..8).for_each(|_| drop(world.append("/a", b"record")));
    world.change(Change::Copy { from: at("/a"), to: at("/b"), if_exists: IfExists::Refuse }).unwrap();
    world.change(Change::SetReplicas { place: at("/a"), replicas: 1, after: None }).unwrap();
    let rewrite = world.plan().remove(0);
    let steps = world.copy_bytes(rewrite);
    assert_eq!(steps.len(), 3, "one for each file, and the end");
    world.take(steps[0].clone());
    let new = *world.disk.keys().last().unwrap();
    assert_eq!(world.shape(new), (48, 3));
}

#[test]
fn new_chunks_keep_to_the_size_limit_of_the_plan() {
    let rewrites = plan_compaction(&mostly_removed().dfs, 13, |_| true).rewrites;
    assert_eq!(Vec::from_iter(rewrites.iter().map(|rewrite| rewrite.length)), [12, 12, 12]);
}

#[test]
fn an_origin_table_is_not_taken_for_dead_space() {
    let mut world = World::new(0);
    let files = Vec::from_iter((0..60).map(|number| (format!("/t/{number}"), vec![number])));
    world.pack(&files).unwrap();
    (0..30).for_each(|number| assert!(world.remove(&format!("/t/{}", 2 * number), true)));
    world.compact_fully();
    let chunk = world.files(&at("/t"))[0].extents[0].chunk;
    assert!(world.dfs.namespace().chunks().table_length(chunk) > 2 * world.shape(chunk).0);
    assert!(world.plan().is_empty());
}

#[test]
fn nothing_is_compacted_in_safe_mode_or_out_of_a_chunk_that_cannot_be_read() {
    let mut world = mostly_removed();
    let blocked = plan_compaction(&world.dfs, CHUNK_BYTES as u32, |_| false);
    assert!(blocked.is_blocked && blocked.rewrites.is_empty());
    let rewrite = world.plan().remove(0);
    let step = world.copy_bytes(rewrite).remove(0);
    world.context.generation += 1;
    assert_eq!(world.apply(DfsCommand::Compact(step)), Err(Refusal::SafeMode));
    assert!(world.plan().is_empty());
}

#[test]
fn what_the_backup_before_an_upgrade_names_is_left_alone_while_one_may_go_back_to_it() {
    let mut world = mostly_removed();
    let note_backup = [10, 4];
    world.dfs.replay(1, world.context, &note_backup).unwrap().unwrap();
    assert!(world.plan().is_empty());
    let dead_bytes = world.stored_bytes() as u64 - world.dfs.namespace().space().files.bytes;
    assert!(dead_bytes > 0 && held_for_downgrade(world.dfs.namespace()).bytes == dead_bytes);
    world.context.time_ms += 24 * HOUR_MS;
    world.apply(DfsCommand::Sweep).unwrap();
    assert_eq!(held_for_downgrade(world.dfs.namespace()).bytes, 0);
    assert!(!world.plan().is_empty());
}
