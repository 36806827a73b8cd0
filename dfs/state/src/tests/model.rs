//! Random operations on the namespace and on a flat map of paths must agree.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_state::codec;
use fastrand::Rng;

use super::{Driver, at};
use crate::{
    Change, ChangeOutcome, ChunkId, ChunkState, DfsPath, Hidden, IfExists, Namespace, Page, Removal, WriteTarget,
    is_hidden,
};

const DAY_MS: u64 = 86_400_000;
const CHUNK_BYTES: u32 = 10;

/// A file's copies and chunks, or `None` for a folder.
type Item = Option<(u8, Vec<ChunkId>)>;
/// Items by what follows the path of their top.
type Subtree = BTreeMap<String, Item>;

#[derive(Default)]
struct Model {
    items: Subtree,
    /// Path, expiry and contents, from the oldest on.
    trash: Vec<(String, u64, Subtree)>,
    now_ms: u64,
}

fn below<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    path.strip_prefix(top).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn ancestors(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/').skip(1).map(|(end, _)| &path[..end])
}

fn subtree(items: &Subtree, top: &str) -> Subtree {
    items.iter().filter_map(|(path, item)| Some((below(path, top)?.to_owned(), item.clone()))).collect()
}

fn cut(items: &mut Subtree, top: &str) -> Subtree {
    let taken = subtree(items, top);
    items.retain(|path, _| below(path, top).is_none());
    taken
}

impl Model {
    fn remove(&mut self, path: &str, skip_trash: bool) {
        let removed = cut(&mut self.items, path);
        if !skip_trash && !removed.is_empty() {
            self.trash.push((path.to_owned(), self.now_ms + DAY_MS, removed));
        }
    }

    fn graft(&mut self, path: &str, tree: Subtree, if_exists: IfExists) -> bool {
        let blocked = ancestors(path).any(|ancestor| matches!(self.items.get(ancestor), Some(Some(_))));
        let allowed = tree.get("").is_some_and(|new| match (self.items.get(path), if_exists) {
            (None, _) | (_, IfExists::ReplaceAnything) => true,
            (Some(old), IfExists::ReplaceFile) => old.is_some() && new.is_some(),
            (Some(_), IfExists::Refuse | IfExists::Append) => false,
        });
        if allowed && !blocked {
            self.remove(path, false);
            self.items.extend(ancestors(path).map(|ancestor| (ancestor.to_owned(), None)));
            self.items.extend(tree.into_iter().map(|(rest, item)| (format!("{path}{rest}"), item)));
        }
        allowed && !blocked
    }

    fn copy(&mut self, from: &str, to: &str, if_exists: IfExists) -> bool {
        below(from, to).or(below(to, from)).is_none() && self.graft(to, subtree(&self.items, from), if_exists)
    }

    fn undelete(&mut self, path: &str) -> bool {
        let holds =
            |(top, _, tree): &(String, u64, Subtree)| below(path, top).is_some_and(|rest| tree.contains_key(rest));
        let Some(latest) = self.trash.iter().rposition(holds) else { return false };
        let rest = &path[self.trash[latest].0.len()..];
        let done = self.graft(path, subtree(&self.trash[latest].2, rest), IfExists::Refuse);
        if done {
            cut(&mut self.trash[latest].2, rest);
            self.trash.retain(|(.., tree)| !tree.is_empty());
        }
        done
    }
}

/// Its names sort on both sides of the slash.
fn random_path(rng: &mut Rng) -> String {
    (0..rng.usize(1..4)).map(|_| *rng.choice(&["/a", "/a.", "/a.-b", "/a0", "/_h"]).unwrap()).collect()
}

/// Does one random thing to both, and returns whether each accepted it.
fn step(rng: &mut Rng, driver: &mut Driver, model: &mut Model) -> (bool, bool) {
    let (path, other) = (random_path(rng), random_path(rng));
    let (place, to) = (at(&path), at(&other));
    let if_exists = rng.choice([IfExists::Refuse, IfExists::ReplaceFile, IfExists::ReplaceAnything]).unwrap();
    let replicas = rng.u8(1..4);
    let (change, expected) = match rng.u8(..16) {
        0..5 => {
            let target = WriteTarget { place, if_exists, replicas: Some(replicas) };
            let lengths = vec![CHUNK_BYTES; rng.usize(..3)];
            let chunks = driver.open(&target).and_then(|write| driver.commit(write, target, &lengths));
            let file = Some((replicas, chunks.clone().unwrap_or_default()));
            return (chunks.is_ok(), model.graft(&path, [(String::new(), file)].into(), if_exists));
        }
        5 => {
            let exists = model.items.get(&path) == Some(&None);
            let made = exists || model.graft(&path, [(String::new(), None)].into(), IfExists::Refuse);
            (Change::MakeFolder { place, parents: true }, made)
        }
        6 | 7 => {
            let moved = model.copy(&path, &other, if_exists);
            if moved {
                model.remove(&path, true);
            }
            (Change::Rename { from: place, to, if_exists }, moved)
        }
        8 | 9 => (Change::Copy { from: place, to, if_exists }, model.copy(&path, &other, if_exists)),
        10 | 11 => {
            let removal = Removal::default().recursive(rng.bool()).skip_trash(rng.u8(..4) == 0);
            let allowed = model.items.get(&path).is_some_and(|item| item.is_some() || removal.recursive);
            if allowed {
                model.remove(&path, removal.skip_trash);
            }
            (Change::Remove { place, removal }, allowed)
        }
        12 | 13 => (Change::Undelete(place.path), model.undelete(&path)),
        14 => {
            let files = model.items.iter_mut().filter(|(name, _)| below(name, &path).is_some());
            files.filter_map(|(_, item)| item.as_mut()).for_each(|file| file.0 = replicas);
            (Change::SetReplicas { place, replicas, after: None }, model.items.contains_key(&path))
        }
        _ => {
            model.now_ms += DAY_MS / 3;
            driver.context.time_ms = model.now_ms;
            model.trash.retain(|(_, expires, _)| *expires > model.now_ms);
            driver.state = codec::decode(&codec::encode(&driver.state)).unwrap();
            return (true, true);
        }
    };
    (run_to_the_end(driver, change), expected)
}

fn run_to_the_end(driver: &mut Driver, mut change: Change) -> bool {
    loop {
        change = match (driver.change(change.clone()), change) {
            (Ok(ChangeOutcome::MoreAfter(after)), Change::SetReplicas { place, replicas, .. }) => {
                Change::SetReplicas { place, replicas, after: Some(after) }
            }
            (
                Ok(ChangeOutcome::Copying(progress)),
                Change::Copy { from, to, if_exists } | Change::CopyMore { from, to, if_exists, .. },
            ) => Change::CopyMore { from, to, if_exists, progress },
            (answer, _) => return answer.is_ok(),
        };
    }
}

fn all_pages<T>(mut page_after: impl FnMut(Option<&DfsPath>) -> Page<T>) -> Vec<T> {
    let mut all = page_after(None);
    while let Some(cursor) = all.next {
        let page = page_after(Some(&cursor));
        all.items.extend(page.items);
        all.next = page.next;
    }
    all.items
}

fn compare(namespace: &Namespace, model: &Model, page_size: usize, seen: &mut BTreeSet<ChunkId>) {
    let walk = |hidden| all_pages(|after| namespace.walk(&at("/"), hidden, after, page_size).unwrap());
    let item = |path: &DfsPath| {
        let file = namespace.describe(&path.into()).ok();
        file.map(|file| (file.replicas, file.extents.iter().map(|extent| extent.chunk).collect()))
    };
    let found: Vec<_> = walk(Hidden::Include).iter().map(|entry| (entry.path.to_string(), item(&entry.path))).collect();
    assert_eq!(found, Vec::from_iter(model.items.clone()));
    let visible = model.items.keys().filter(|path| !path.split('/').any(is_hidden));
    assert!(walk(Hidden::Skip).iter().map(|entry| entry.path.as_str()).eq(visible));
    let listed = all_pages(|after| namespace.list(&at("/"), after, page_size).unwrap());
    let top = model.items.keys().filter(|path| ancestors(path).next().is_none());
    assert!(listed.iter().map(|entry| entry.path.as_str()).eq(top));

    let trashed = || model.trash.iter().flat_map(|(.., tree)| tree.values().flatten());
    let bytes = |file: &(u8, Vec<ChunkId>)| file.1.len() as u64 * u64::from(CHUNK_BYTES);
    assert_eq!(namespace.space().files.bytes, model.items.values().flatten().map(bytes).sum::<u64>());
    assert_eq!(namespace.space().trash.bytes, trashed().map(bytes).sum::<u64>());
    assert_eq!(namespace.space().scratch, crate::Usage::default());
    assert_eq!(namespace.trash(None).count(), model.trash.len());

    let mut targets = BTreeMap::new();
    for (replicas, chunks) in model.items.values().flatten().chain(trashed()) {
        for chunk in chunks {
            targets.insert(*chunk, *replicas.max(targets.get(chunk).unwrap_or(&0)));
        }
    }
    seen.extend(targets.keys());
    for chunk in seen.iter() {
        let fate =
            targets.get(chunk).map_or(ChunkState::Dead, |&target| ChunkState::Live { length: CHUNK_BYTES, target });
        assert_eq!(namespace.chunk_state(*chunk), fate);
    }
}

#[test]
fn the_namespace_agrees_with_a_flat_map() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let mut driver = Driver::new();
        let mut model = Model { now_ms: driver.context.time_ms, ..Model::default() };
        let mut seen = BTreeSet::new();
        for _ in 0..150 {
            let (accepted, expected) = step(&mut rng, &mut driver, &mut model);
            assert_eq!(accepted, expected);
            driver.sweep();
            compare(&driver.state.namespace, &model, rng.usize(1..6), &mut seen);
        }
        for entry in driver.state.namespace.list(&at("/"), None, usize::MAX).unwrap().items {
            driver
                .change(Change::Remove { place: entry.path.into(), removal: Removal::default().recursive(true) })
                .unwrap();
        }
        while driver.change(Change::EmptyTrash) == Ok(ChangeOutcome::More) {}
        driver.sweep();
        assert_eq!(
            (driver.state.namespace.tree().records(), driver.state.namespace.chunks().len()),
            (1, 0),
            "only the root remains"
        );
    }
}
