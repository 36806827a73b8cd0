//! A tree is copied in many steps while it changes.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::{Driver, at};
use crate::{Change, Extent, Hidden, IfExists, Refusal, Removal, WriteTarget};

/// Does one thing that a user might to the tree `/t`. Some of it is refused.
fn meddle(driver: &mut Driver, rng: &mut Rng) {
    let mut path =
        || format!("/t/{}/{}", ["a", "a.", "a0", "b"][rng.usize(..4)], ["a", "a.", "a0", "b"][rng.usize(..4)]);
    let (path, other) = (path(), path());
    let (from, to, if_exists) = (at(&path), at(&other), IfExists::ReplaceFile);
    let removal = Removal::default().recursive(true);
    let change = match rng.u8(..12) {
        0..4 => {
            let target = WriteTarget { place: from, if_exists: IfExists::Append, replicas: None };
            let write = driver.open(&target).unwrap();
            return drop(driver.commit(write, target, &[3]).unwrap());
        }
        4..8 => {
            driver.put(from);
            return;
        }
        8 => Change::Copy { from, to, if_exists },
        9 => Change::Rename { from, to, if_exists },
        10 => Change::Remove { place: from, removal },
        _ => Change::Remove { place: at(path.rsplit_once('/').unwrap().0), removal },
    };
    let _may_be_missing = driver.change(change);
}

/// Each name under `top`, with a file's extents.
fn contents(driver: &Driver, top: &str) -> Vec<(String, Option<Vec<Extent>>)> {
    let entries = driver.state.namespace.walk(&at(top), Hidden::Include, None, usize::MAX).unwrap().items;
    let extents = |path| driver.state.namespace.describe(&at(path)).ok().map(|file| file.extents);
    entries.iter().map(|entry| entry.path.as_str()).map(|path| (path[top.len()..].to_owned(), extents(path))).collect()
}

#[test]
fn a_copy_in_many_steps_is_the_tree_at_its_first() {
    let mut outcomes = BTreeSet::new();
    for seed in 0..60 {
        let (mut driver, mut rng) = (Driver::new(), Rng::with_seed(seed));
        (0..60).for_each(|_| meddle(&mut driver, &mut rng));
        // More than one step can copy, and not among the first to be copied.
        for number in 0..seed % 2 * 9 {
            driver.put(at(&format!("/t/b/large/{number}")));
        }
        let (expected, mut progress, mut steps) = (contents(&driver, "/t"), None, 0);
        let outcome = loop {
            steps += 1;
            match driver.state.namespace.copy("user", &at("/t"), &at("/u"), IfExists::Refuse, progress) {
                Ok(Some(more)) => progress = Some(more),
                end => break end,
            }
            (0..3).for_each(|_| meddle(&mut driver, &mut rng));
        };
        match &outcome {
            Ok(_) => assert_eq!(contents(&driver, "/u"), expected, "seed {seed}"),
            Err(refusal) => assert_eq!(*refusal, Refusal::Rearranged(at("/t")), "seed {seed}"),
        }
        assert!(!driver.state.namespace.is_copying());
        outcomes.insert((outcome.is_ok(), steps > 2));
    }
    assert!(outcomes.contains(&(true, true)) && outcomes.iter().any(|(is_copied, _)| !is_copied));
}
