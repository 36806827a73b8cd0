//! Quotas: stories of each rule, and random changes that are compared with a namespace that has none.

use std::time::Duration;

use chunkmill_state::{Digest, codec};
use fastrand::Rng;

use super::{Driver, at};
use crate::{
    Change, ChangeOutcome, ChunkState, Commit, DfsCommand, DfsMachine, Grants, Hidden, IfExists, MAX_QUOTAS, Member,
    PackCommit, PackedFile, Place, Quota, QuotaUse, Refusal, Removal, STEP_BUDGET, WriteTarget, WrittenChunk,
};

fn target(place: Place, if_exists: IfExists) -> WriteTarget {
    WriteTarget { place, if_exists, replicas: None }
}

impl Driver {
    fn set_quota(&mut self, path: &str, space: Option<u64>, files: Option<u64>) {
        self.change(Change::SetQuota { path: at(path).path, quota: Quota { space, files } }).unwrap();
    }

    fn write(&mut self, place: Place, if_exists: IfExists, length: u32) -> Result<(), Refusal> {
        let target = target(place, if_exists);
        let write = self.open(&target)?;
        self.commit(write, target, &[length]).map(drop)
    }

    fn write_pack(&mut self, files: &[(Place, u32)]) -> Result<(), Refusal> {
        let target = target(files[0].0.clone(), IfExists::ReplaceFile);
        let length = files.iter().map(|(_, length)| length).sum();
        let chunks = vec![WrittenChunk { number: 0, length, crc: 0, nodes: Vec::new() }];
        let commit = Commit { write: self.open(&target)?, target, stamp: 0.into(), chunks };
        let packed = |(place, length): &(Place, u32)| PackedFile {
            path: place.path.clone(),
            stamp: 0.into(),
            parts: vec![(*length, 0)],
        };
        self.apply(DfsCommand::CommitPack(PackCommit { commit, files: files.iter().map(packed).collect() })).map(drop)
    }

    fn copy_whole(&mut self, from: Place, to: Place, if_exists: IfExists) -> Result<(), Refusal> {
        let mut outcome = self.change(Change::Copy { from: from.clone(), to: to.clone(), if_exists })?;
        while let ChangeOutcome::Copying(progress) = outcome {
            outcome = self.change(Change::CopyMore { from: from.clone(), to: to.clone(), if_exists, progress })?;
        }
        Ok(())
    }

    fn remove_tree(&mut self, path: &str) {
        self.change(Change::Remove { place: at(path), removal: Removal::default().recursive(true) }).unwrap();
    }

    fn trashed_paths(&self) -> Vec<String> {
        self.state.namespace.trash(None).map(|entry| entry.path.to_string()).collect()
    }

    /// Counts what is under a path by walking it, without the folders' totals.
    fn count(&self, path: &str) -> QuotaUse {
        let all = self.state.namespace.walk(&at("/"), Hidden::Include, None, usize::MAX).unwrap().items;
        let top = at(path).path;
        let within = all.iter().filter(|entry| entry.path.starts_with(&top));
        QuotaUse {
            space: within.clone().map(|entry| entry.size).sum(),
            files: within.filter(|entry| entry.path != top).count() as u64,
        }
    }
}

#[test]
fn of_two_writes_that_each_fit_the_second_to_commit_is_refused_and_its_chunks_die() {
    let mut driver = Driver::new();
    driver.set_quota("/q", Some(100), None);
    let targets = ["/q/a", "/q/b"].map(|path| target(at(path), IfExists::Refuse));
    let [(first, a), (second, b)] = targets.map(|target| (driver.open(&target).unwrap(), target));
    assert_eq!(driver.state.check_write_quota(&a, 60), Ok(Some(40)));
    driver.commit(second, b, &[60]).unwrap();
    let refusal = driver.commit(first, a, &[60]).unwrap_err();
    assert!(refusal.to_string().starts_with("the quota of /q would be exceeded: it uses 60 B of 100 B"), "{refusal}");
    assert_eq!(driver.state.namespace.chunk_state(first.first_chunk()), ChunkState::Dead);
    driver.write(at("/q/b"), IfExists::Append, 40).unwrap();
    let full = Refusal::SpaceQuota { path: at("/q").path, used: 100, limit: 100, needed: 1 };
    assert_eq!(driver.write(at("/q/b"), IfExists::Append, 1), Err(full));
}

#[test]
fn a_folder_over_its_quota_can_shrink_and_be_rearranged_and_keeps_the_quota_when_it_is_removed() {
    let mut driver = Driver::new();
    for path in ["/q/a", "/q/b", "/q/c"] {
        driver.put(at(path));
    }
    driver.set_quota("/q", Some(5), Some(1));
    driver.write(at("/q/a"), IfExists::ReplaceFile, 9).unwrap();
    driver.change(Change::Rename { from: at("/q/b"), to: at("/q/d"), if_exists: IfExists::Refuse }).unwrap();
    driver.remove_tree("/q/c");
    assert!(driver.change(Change::Undelete(at("/q/c").path)).unwrap_err().is_over_quota());
    driver.remove_tree("/q");
    assert!(driver.write(at("/q/a"), IfExists::Refuse, 6).unwrap_err().is_over_quota());
    assert!(driver.write(at("/q"), IfExists::Refuse, 6).unwrap_err().is_over_quota());
    driver.write(at("/q/a"), IfExists::Refuse, 5).unwrap();
}

#[test]
fn a_copy_in_steps_is_refused_at_its_end_if_the_quota_has_been_used_up_meanwhile() {
    let mut driver = Driver::new();
    for number in 0..2 * STEP_BUDGET - 1 {
        driver.put(at(&format!("/big/{number}")));
    }
    driver.set_quota("/q", None, Some(2 * STEP_BUDGET as u64));
    let (from, to, if_exists) = (at("/big"), at("/q/copy"), IfExists::Refuse);
    let first = driver.change(Change::Copy { from: from.clone(), to: to.clone(), if_exists });
    let Ok(ChangeOutcome::Copying(progress)) = first else { panic!("{first:?}") };
    driver.put(at("/q/late"));
    assert!(driver.change(Change::CopyMore { from, to, if_exists, progress }).unwrap_err().is_over_quota());
    assert_eq!((driver.count("/q").files, driver.state.namespace.space().scratch.files), (1, 0));
}

#[test]
fn a_folders_trash_holds_as_much_as_its_quota_and_the_oldest_goes_first() {
    let mut driver = Driver::new();
    for path in ["/q/before", "/other"] {
        driver.put(at(path));
        driver.remove_tree(path);
    }
    driver.set_quota("/q", Some(30), None);
    for path in ["/q/1", "/q/2", "/q/3", "/q/4", "/q/5"] {
        driver.put(at(path));
        driver.remove_tree(path);
        driver.sweep();
    }
    assert_eq!(driver.trashed_paths(), ["/other", "/q/3", "/q/4", "/q/5", "/q/before"]);

    driver.set_quota("/q", Some(20), None);
    assert_eq!(driver.sweep(), 0, "a lower quota empties no trash");
    driver.put(at("/q/d/a"));
    driver.put(at("/q/d/b"));
    driver.remove_tree("/q/d");
    driver.change(Change::Undelete(at("/q/d/a").path)).unwrap();
    driver.sweep();
    assert_eq!(driver.trashed_paths(), ["/other", "/q/4", "/q/5", "/q/before", "/q/d"]);
}

#[test]
fn a_folder_that_is_removed_whole_stays_in_the_trash_even_if_it_was_over_its_quota() {
    let mut driver = Driver::new();
    for path in ["/q/a", "/q/b", "/q/c"] {
        driver.put(at(path));
    }
    driver.set_quota("/q", Some(1), Some(1));
    driver.remove_tree("/q");
    driver.sweep();
    assert_eq!(driver.trashed_paths(), ["/q"]);
}

#[test]
fn safe_mode_empties_no_folders_trash() {
    let mut driver = Driver::new();
    driver.set_quota("/q", Some(10), None);
    (driver.context.era, driver.context.generation) = (2, 1);
    (0..4).for_each(|_| _ = driver.put(at("/q/a")));
    driver.sweep();
    assert_eq!(driver.trashed_paths().len(), 3);
    driver.change(Change::Release).unwrap();
    driver.sweep();
    assert_eq!(driver.trashed_paths().len(), 1);
}

#[test]
fn limits_are_set_and_cleared_one_by_one_and_leave_no_trace() {
    let mut driver = Driver::new();
    driver.put(at("/file"));
    // Every entry moves the log's position, so the digest is compared after as many entries that do nothing.
    let mut idle = driver.clone();
    let mut digest_without_quota = |driver: &Driver| {
        while idle.context.index < driver.context.index {
            idle.apply(DfsCommand::Sweep).unwrap();
        }
        idle.state.namespace.digest()
    };
    let quotas = |driver: &Driver| Vec::from_iter(driver.state.namespace.quotas().map(|status| status.quota));
    let clear = |space, files| Change::ClearQuota { path: at("/q").path, space, files };
    driver.set_quota("/q", Some(1), None);
    driver.set_quota("/q", None, Some(2));
    assert_eq!(quotas(&driver), [Quota { space: Some(1), files: Some(2) }]);
    assert_ne!(driver.state.namespace.digest(), digest_without_quota(&driver));
    driver.change(clear(true, false)).unwrap();
    assert_eq!(quotas(&driver), [Quota { space: None, files: Some(2) }]);
    driver.change(clear(false, true)).unwrap();
    assert_eq!(driver.change(clear(true, true)), Err(Refusal::NoQuota(at("/q").path)));
    assert_eq!(driver.state.namespace.digest(), digest_without_quota(&driver));

    let set = |path| Change::SetQuota { path: at(path).path, quota: Quota { space: Some(0), files: None } };
    assert_eq!(driver.change(set("/file")), Err(Refusal::NotAFolder(at("/file"))));
    (0..MAX_QUOTAS).for_each(|number| driver.set_quota(&format!("/{number}"), Some(1), None));
    assert_eq!(driver.change(set("/q")), Err(Refusal::TooManyQuotas(MAX_QUOTAS)));
    driver.change(set("/0")).unwrap();
}

#[test]
fn a_user_sees_the_quotas_that_they_may_read_or_are_bound_by() {
    let mut driver = Driver::new();
    for path in ["/data", "/data/open", "/home", "/home/ada", "/home/ada/big", "/home/adam"] {
        driver.set_quota(path, Some(1), None);
    }
    let grants = Grants { read: vec![at("/data/open").path], write: vec![at("/home/ada").path] };
    let ada = Member::new("ada", chunkmill_state::identity::Role::User, grants);
    let seen = Vec::from_iter(driver.state.namespace.quotas_for(&ada, None).map(|status| status.path.to_string()));
    assert_eq!(seen, ["/data/open", "/home", "/home/ada", "/home/ada/big"]);
}

/// Makes one random change, of any kind that can add to a folder.
fn random_change(rng: &mut Rng, driver: &mut Driver) -> Result<(), Refusal> {
    let [place, other, third] = [(); 3]
        .map(|()| at(&String::from_iter((0..rng.usize(1..4)).map(|_| rng.choice(["/a", "/a.", "/b"]).unwrap()))));
    let if_exists = rng.choice([IfExists::Refuse, IfExists::ReplaceFile, IfExists::ReplaceAnything]).unwrap();
    let lengths = [(); 3].map(|()| rng.u32(1..20));
    let change = match rng.u8(..10) {
        0 => return driver.write(place, if_exists, lengths[0]),
        1 => return driver.write(place, IfExists::Append, lengths[0]),
        2 => return driver.write_pack(&Vec::from_iter([place, other, third].into_iter().zip(lengths))),
        3 => return driver.copy_whole(place, other, if_exists),
        4 => Change::MakeFolder { place, parents: true },
        5 => Change::Rename { from: place, to: other, if_exists },
        6 => Change::Undelete(place.path),
        7 => {
            let created = driver.change(Change::CreateHold { lifetime: Duration::ZERO });
            let Ok(ChangeOutcome::Hold(hold)) = created else { panic!("{created:?}") };
            for (path, length) in [&place.path, &other.path, &third.path].into_iter().zip(lengths) {
                driver.write(Place::in_hold(hold, path.clone()), IfExists::Refuse, length)?;
            }
            Change::Publish { hold, paths: vec![place.path, other.path.parent().unwrap_or(other.path)], if_exists }
        }
        _ => Change::Remove { place, removal: Removal::default().recursive(true) },
    };
    driver.change(change).map(drop)
}

#[test]
fn a_change_is_refused_exactly_if_it_would_raise_a_use_beyond_its_limit() {
    const PATHS: [&str; 5] = ["/", "/a", "/a.", "/a/b", "/a/b/a"];
    let listing = |driver: &Driver| driver.state.namespace.walk(&at("/"), Hidden::Include, None, usize::MAX);
    let (mut refused, mut accepted) = (0, 0);
    for seed in 0..60 {
        let (mut rng, mut driver) = (Rng::with_seed(seed), Driver::new());
        for step in 0..150 {
            if step % 15 == 0 {
                let quota = Quota { space: Some(rng.u64(..90)), files: Some(rng.u64(..12)) };
                _ = driver.change(Change::SetQuota { path: at(rng.choice(PATHS).unwrap()).path, quota });
                driver.state = codec::decode(&codec::encode(&driver.state)).unwrap();
            }
            let (before, mut unlimited) = (driver.clone(), driver.clone());
            let quotas = Vec::from_iter(before.state.namespace.quotas());
            for status in &quotas {
                assert_eq!(status.used, before.count(status.path.as_str()), "seed {seed}, step {step}");
                unlimited.change(Change::ClearQuota { path: status.path.clone(), space: true, files: true }).unwrap();
            }
            let expected = random_change(&mut rng.clone(), &mut unlimited);
            let answer = random_change(&mut rng, &mut driver);
            let is_over = quotas.iter().any(|status| {
                let (after, used, quota) = (unlimited.count(status.path.as_str()), status.used, status.quota);
                after.space > used.space.max(quota.space.unwrap()) || after.files > used.files.max(quota.files.unwrap())
            });
            if is_over {
                assert!(answer.is_err_and(|refusal| refusal.is_over_quota()), "seed {seed}, step {step}");
                assert_eq!(listing(&driver), listing(&before), "seed {seed}, step {step}");
                refused += 1;
            } else {
                assert_eq!(answer.is_ok(), expected.is_ok(), "seed {seed}, step {step}: {answer:?}");
                assert_eq!(listing(&driver), listing(&unlimited), "seed {seed}, step {step}");
                accepted += u32::from(answer.is_ok());
            }
            driver.sweep();
        }
    }
    assert!(refused > 300 && accepted > 300, "{refused} refused, {accepted} accepted");
}
