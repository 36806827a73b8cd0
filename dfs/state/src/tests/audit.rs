//! What the audit log records, how it is searched, and what it drops.

use std::time::Duration;

use chunkmill_state::{Digest, Machine, codec};

use super::{Driver, at};
use crate::{
    AuditAction as Action, AuditEvent, AuditFilter, AuditRecord, Change, ChangeOutcome, DfsCommand, IfExists, Place,
    Removal, STEP_BUDGET, Settings, Timestamp,
};

impl Driver {
    fn audit(&self, filter: &AuditFilter) -> Vec<AuditRecord> {
        let mut all: Vec<AuditRecord> = Vec::new();
        loop {
            let page = self.state.audit().page(filter, all.last().map_or(0, |last| last.id));
            all.extend(page.records);
            if !page.has_more {
                return all;
            }
        }
    }

    fn events(&self) -> Vec<AuditEvent> {
        self.audit(&AuditFilter::default()).into_iter().map(|record| record.event).collect()
    }

    fn change_as(&mut self, user: &str, change: Change) {
        self.apply(DfsCommand::Change { caller: user.into(), change }).unwrap();
    }
}

fn mkdir(path: &str) -> Change {
    Change::MakeFolder { place: at(path), parents: true }
}

fn remove(path: &str) -> Change {
    Change::Remove { place: at(path), removal: Removal::default().recursive(true) }
}

#[test]
fn only_what_changes_the_main_tree_is_recorded_and_only_once() {
    let mut driver = Driver::new();
    let Ok(ChangeOutcome::Hold(hold)) = driver.change(Change::CreateHold { lifetime: Duration::ZERO }) else {
        panic!()
    };
    let paths = Vec::from_iter((0..3 * STEP_BUDGET).map(|number| at(&format!("/d/{}/{number}", number % 2)).path));
    paths.iter().for_each(|path| _ = driver.put(Place::in_hold(hold, path.clone())));
    driver.change(remove("/missing")).unwrap_err();
    driver.change(mkdir("/")).unwrap();
    assert_eq!(driver.events(), []);

    for paths in [&paths[..1], &paths[1..]] {
        driver.change(Change::Publish { hold, paths: paths.to_vec(), if_exists: IfExists::Refuse }).unwrap();
    }
    let (from, to, if_exists) = (at("/d"), at("/e"), IfExists::Refuse);
    let mut step = Change::Copy { from: from.clone(), to: to.clone(), if_exists };
    while let Ok(ChangeOutcome::Copying(progress)) = driver.change(step) {
        step = Change::CopyMore { from: from.clone(), to: to.clone(), if_exists, progress };
    }
    driver.change_as("bob", remove("/d"));
    driver.sweep();
    let expected = [
        AuditEvent::new("user", Action::Write).at("/d/0/0").number("bytes", 10),
        AuditEvent::new("user", Action::Write).at("/d").number("files", 23).number("bytes", 230),
        AuditEvent { from: Some("/d".into()), ..AuditEvent::new("user", Action::Copy).at("/e") },
        AuditEvent::new("bob", Action::Remove).at("/d").number("files", 24).number("bytes", 240),
    ];
    assert_eq!(driver.events(), expected);
}

#[test]
fn filters_choose_the_same_records_as_a_plain_search() {
    let (mut driver, mut rng) = (Driver::new(), fastrand::Rng::with_seed(1));
    let (users, mut all) = (["ada", "bob", "cy"], Vec::new());
    for id in 1..=900 {
        driver.context.time_ms += rng.u64(..3);
        let (user, path) = (rng.choice(users).unwrap(), rng.choice(["/a", "/a/b", "/ab"]).unwrap());
        let exists = driver.state.namespace.stat(&at(path)).is_ok();
        driver.change_as(user, if exists { remove(path) } else { mkdir(path) });
        all.push((id, driver.context.time_ms, user, if exists { Action::Remove } else { Action::MakeFolder }, path));
    }
    driver.state = codec::decode(&codec::encode(&driver.state)).unwrap();
    let check = |filter: AuditFilter, expected: &dyn Fn(u64, &str, Action, &str) -> bool| {
        let chosen = all.iter().filter(|(_, time_ms, user, action, path)| expected(*time_ms, user, *action, path));
        let found = Vec::from_iter(driver.audit(&filter).iter().map(|record| record.id));
        assert!(!found.is_empty() && found == Vec::from_iter(chosen.map(|record| record.0)), "{filter:?}");
    };
    let (any, time) = (AuditFilter::default, |ms| Some(Timestamp::from_unix_ms(ms)));
    check(any(), &|_, _, _, _| true);
    check(AuditFilter { users: vec!["ada".into(), "cy".into()], ..any() }, &|_, user, _, _| user != "bob");
    check(AuditFilter { actions: vec![Action::Remove], ..any() }, &|_, _, action, _| action == Action::Remove);
    check(AuditFilter { path: Some(at("/a").path), ..any() }, &|_, _, _, path| path != "/ab");
    check(AuditFilter { path: Some(at("/a/c").path), ..any() }, &|_, _, _, path| path == "/a");
    check(AuditFilter { since: time(1500), until: time(1700), ..any() }, &|ms, _, _, _| (1500..1700).contains(&ms));
}

#[test]
fn a_flood_pushes_out_only_its_own_records_and_the_gap_is_reported() {
    let mut driver = Driver::new();
    driver.change_as("boss", Change::SetSettings(Settings::parse(["audit-space=64KiB"]).unwrap()));
    driver.change_as("bob", mkdir("/precious"));
    driver.change_as("ada", remove("/precious"));
    for number in 0..2000 {
        driver.change_as("ada", mkdir(&format!("/{number:0100}")));
        assert!(driver.state.audit().bytes() <= 64 << 10);
    }
    assert!(codec::encode(driver.state.audit()).len() < 65 << 10);
    let records = driver.audit(&AuditFilter::default());
    let first = Vec::from_iter(records[..3].iter().map(|record| (&record.event.user[..], record.event.action)));
    assert_eq!(first, [("boss", Action::Set), ("bob", Action::MakeFolder), ("ada", Action::Remove)]);
    assert!(records.len() > 500 && records[3..].iter().rev().zip((0..=2003).rev()).all(|(record, id)| record.id == id));

    let has_gap = |filter| driver.state.audit().page(&filter, 0).dropped_until.is_some();
    assert!(has_gap(AuditFilter::default()));
    assert!(!has_gap(AuditFilter { users: vec!["bob".into()], ..AuditFilter::default() }));
    assert!(!has_gap(AuditFilter { since: Some(Timestamp::from_unix_ms(1001)), ..AuditFilter::default() }));
    let has_gap_after = |id| driver.state.audit().page(&AuditFilter::default(), id).dropped_until.is_some();
    assert_eq!([records[3].id - 2, records[3].id - 1].map(has_gap_after), [true, false]);
}

#[test]
fn a_long_list_is_cut() {
    let event = AuditEvent::new("ada", Action::Grant).list("read", vec!["/".repeat(4096); 256]);
    assert!(codec::encode(&event).len() < 17 << 10 && codec::encode(&event).ends_with(b"..."));
}

#[test]
fn a_migration_starts_it_afresh_with_the_same_digest_and_a_restore_is_recorded() {
    let mut driver = Driver::new();
    driver.put(at("/a"));
    let digest = driver.state.digest();
    driver.state.finish_migration();
    assert_eq!((driver.events(), driver.state.digest()), (Vec::new(), digest));
    driver.context.era = 2;
    driver.state.begin_era(driver.context);
    (driver.context.era, driver.context.generation) = (3, 1);
    driver.state.begin_era(driver.context);
    assert_eq!(driver.events(), [AuditEvent::new("", Action::Restore)]);
}
