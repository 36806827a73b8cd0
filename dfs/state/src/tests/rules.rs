//! The rules about holds, writes, limits and foreign ids, one story each.

use std::time::Duration;

use chunkmill_state::{Machine, ReplicatedState, Time};

use super::{Driver, at};
use crate::{
    Change, ChangeOutcome, ChunkState, Commit, DfsCommand, DfsState, HoldOwner, IfExists, PathError, Place, Refusal,
    Removal, STEP_BUDGET, Settings, WRITE_LEASE, WriteTarget,
};

fn target(place: Place) -> WriteTarget {
    WriteTarget { place, if_exists: IfExists::Refuse, replicas: None }
}

#[test]
fn a_dead_writer_shows_nothing_blocks_nobody_and_expires() {
    let mut driver = Driver::new();
    let write = driver.open(&target(at("/new/file"))).unwrap();
    assert!(driver.state.namespace.stat(&at("/new")).is_err());
    driver.put(at("/new/file"));
    assert_eq!(driver.state.namespace.chunk_state(write.chunk(0).unwrap()), ChunkState::Writing);

    driver.context.time_ms += WRITE_LEASE.as_millis() as u64;
    driver.sweep();
    assert_eq!(driver.state.namespace.chunk_state(write.chunk(0).unwrap()), ChunkState::Dead);
    assert_eq!(driver.commit(write, target(at("/other")), &[1]), Err(Refusal::WriteExpired));
}

#[test]
fn a_commit_opens_its_owners_next_write_unless_the_settings_have_changed() {
    let mut driver = Driver::new();
    let (first, settings) = (driver.open(&target(at("/a"))).unwrap(), driver.state.write_settings(&target(at("/a"))));
    let commit = |write, path| {
        let commit = Commit { write, target: target(at(path)), stamp: 7.into(), chunks: Vec::new() };
        DfsCommand::CommitAndOpen(commit, settings)
    };
    let Ok(ChangeOutcome::Write(second)) = driver.apply(commit(first, "/a")) else { panic!("no write was opened") };
    assert!(driver.state.namespace.stat(&at("/a")).is_ok());
    assert!(matches!(driver.state.namespace.hold_owner(second.hold()), Ok(HoldOwner::Member("user"))));
    assert_eq!(driver.apply(commit(first, "/b")), Err(Refusal::WriteExpired));

    driver.change(Change::SetSettings(Settings::parse(["replicas=5"]).unwrap())).unwrap();
    assert_eq!(driver.apply(commit(second, "/b")), Err(Refusal::WriteExpired));
    assert!(!driver.state.namespace.is_open(second) && driver.state.namespace.stat(&at("/b")).is_err());
}

#[test]
fn a_commit_into_a_dropped_hold_fails_and_its_chunks_die() {
    let mut driver = Driver::new();
    let hold = driver.state.namespace.create_hold("job", None);
    let part = target(Place::from(hold).join("part").unwrap());
    let write = driver.open(&part).unwrap();
    driver.state.namespace.drop_hold(hold);
    assert_eq!(driver.commit(write, part, &[1]), Err(Refusal::HoldGone(hold)));
    assert_eq!(driver.state.namespace.chunk_state(write.chunk(0).unwrap()), ChunkState::Dead);
}

#[test]
fn a_hold_pins_input_and_publishes_output() {
    let mut driver = Driver::new();
    let input = driver.put(at("/in"));
    driver.put(at("/out/old"));
    let hold = driver.state.namespace.create_hold("job", None);
    let held = |path| Place::from(hold).join(path).unwrap();
    driver.state.namespace.copy_file(&at("/in"), &held("in"), IfExists::Refuse).unwrap();
    driver.state.namespace.remove(&at("/in"), Removal::default().skip_trash(true)).unwrap();
    driver.put(held("out/part"));
    driver.state.namespace.set_attribute(&held("out"), "key", Some(vec![1])).unwrap();
    driver.change(Change::DropHold(hold)).unwrap();
    driver.change(Change::RenewHold { hold, lifetime: Duration::ZERO }).unwrap();
    driver.sweep();
    assert_eq!(driver.state.namespace.space().scratch.bytes, 20, "a client cannot end a job's hold");

    driver.state.namespace.rename(&held("out"), &at("/out"), IfExists::ReplaceAnything).unwrap();
    assert_eq!(driver.state.namespace.attribute(&at("/out"), "key"), Ok(Some(vec![1])));
    assert!(driver.state.namespace.names(&at("/out"), "").eq(["part"]));
    assert!(matches!(driver.state.namespace.chunk_state(input), ChunkState::Live { .. }));
    driver.state.namespace.drop_hold(hold);
    driver.sweep();
    assert_eq!(driver.state.namespace.chunk_state(input), ChunkState::Dead);
    let space = driver.state.namespace.space();
    assert_eq!((space.files.bytes, space.trash.bytes, space.scratch.bytes), (10, 10, 0));
}

#[test]
fn large_trees_are_copied_and_freed_in_steps() {
    let mut driver = Driver::new();
    for number in 0..5 * STEP_BUDGET {
        driver.put(at(&format!("/big/{number}")));
    }
    let copy = Change::Copy { from: at("/big"), to: at("/copy"), if_exists: IfExists::Refuse };
    assert!(matches!(driver.change(copy), Ok(ChangeOutcome::Copying(_))));
    assert!(driver.state.namespace.stat(&at("/copy")).is_err());
    driver.state.namespace.remove(&at("/big"), Removal::default().recursive(true).skip_trash(true)).unwrap();
    assert!(driver.sweep() >= 5);
    assert_eq!(driver.state.namespace.chunks().len(), STEP_BUDGET);
    driver.context.time_ms += 3_600_000;
    driver.sweep();
    assert_eq!(driver.state.namespace.chunks().len(), 0, "the abandoned copy expired");
}

#[test]
fn a_move_cannot_push_paths_past_the_limits() {
    let mut driver = Driver::new();
    driver.put(at(&"/d".repeat(128)));
    let moved = driver.state.namespace.rename(&at("/d"), &at("/x/d"), IfExists::Refuse);
    assert!(matches!(moved, Err(Refusal::Path(PathError::TooDeep(_)))));
    driver.put(at(&format!("/n{}/{}", format!("/{}", "n".repeat(255)).repeat(15), "n".repeat(253))));
    let moved = driver.state.namespace.rename(&at("/n"), &at("/nn"), IfExists::Refuse);
    assert!(matches!(moved, Err(Refusal::Path(PathError::TooLong(_)))));
    driver.state.namespace.rename(&at("/n"), &at("/m"), IfExists::Refuse).unwrap();
}

#[test]
fn an_old_copy_neither_reissues_nor_deletes_later_ids() {
    let mut original = Driver::new();
    original.put(at("/trashed"));
    original.state.namespace.remove(&at("/trashed"), Removal::default()).unwrap();
    let mut copy = original.clone();
    let later = original.put(at("/later"));

    copy.context.era = 2;
    copy.state.begin_era(copy.context);
    assert!((0..5).all(|_| copy.put(at("/again")) != later));
    assert_eq!(copy.state.namespace.chunk_state(later), ChunkState::Foreign);
    copy.apply(DfsCommand::NoteForeignMark(copy.state.namespace.mark())).unwrap();
    assert!(!copy.state.namespace.in_safe_mode(), "its own marks raise no doubt");

    copy.apply(DfsCommand::NoteForeignMark(later.write().0)).unwrap();
    copy.context.time_ms += 10 * 86_400_000;
    assert_eq!(copy.sweep(), 0);
    assert_eq!(copy.change(Change::EmptyTrash), Err(Refusal::SafeMode));
    copy.change(Change::Release).unwrap();
    assert_eq!(copy.state.namespace.chunk_state(later), ChunkState::Dead);
    assert!(copy.sweep() > 0);
}

#[test]
fn a_restored_log_starts_in_safe_mode_and_outranks_the_old_one() {
    let mut driver = Driver::new();
    (driver.context.era, driver.context.generation) = (2, 1);
    driver.state.begin_era(driver.context);
    assert_eq!((driver.state.namespace.in_safe_mode(), driver.state.namespace.generation()), (true, 1));
}

#[test]
fn a_wrong_date_expires_nothing_and_keeps_nothing_longer() {
    const DAY_MS: u64 = 86_400_000;
    let mut log = ReplicatedState::<DfsState>::default();
    let mut apply = |unix_ms, uptime_ms, command| {
        log.apply(Time { unix_ms, uptime_ms }, 0, None, command).unwrap().unwrap();
        log.machine().clone()
    };
    let change = |change| DfsCommand::Change { caller: "user".into(), change };
    for (date_ms, path) in [(100 * DAY_MS, "/before"), (140 * DAY_MS, "/during")] {
        apply(date_ms, 0, change(Change::MakeFolder { place: at(path), parents: false }));
        apply(date_ms, 0, change(Change::Remove { place: at(path), removal: Removal::default().recursive(true) }));
    }
    assert_eq!(apply(140 * DAY_MS, 1, DfsCommand::Sweep).namespace().trash(None).count(), 2);
    let mended = apply(100 * DAY_MS, DAY_MS - 1000, DfsCommand::Sweep);
    assert_eq!(
        Vec::from_iter(mended.namespace().trash(None).map(|entry| entry.expires.unix_ms())),
        [100 * DAY_MS + 1000; 2]
    );
    let expired = apply(100 * DAY_MS - 1000, DAY_MS, DfsCommand::Sweep);
    assert_eq!(expired.namespace().trash(None).count(), 0);
    assert_eq!(expired.namespace().now().unix_ms(), 100 * DAY_MS, "a small step back is not followed");
}
