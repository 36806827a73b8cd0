//! Objects, uploads and access keys, through the commands of the log.

use std::collections::BTreeSet;

use chunkmill_state::identity::Role;

use super::{Driver, at};
use crate::s3::{
    EntityTag, ListPage, ListQuery, MultipartUpload, Object, ObjectAnswer, ObjectChange, ObjectKey, ObjectRead,
    Precondition, PutOptions, SecretAccessKey, UPLOAD_LIFETIME, UploadMetadata,
};
use crate::{
    Change, ChangeOutcome, ChunkId, ChunkState, Commit, DfsAnswer, DfsCommand, DfsPath, Grants, IfExists, Member,
    ObjectRefusal, Place, Refusal, WriteTarget, WrittenChunk,
};

/// The name under which the driver itself acts.
const ADMIN: &str = "user";

/// Asks a question, and takes the content of its answer.
macro_rules! look {
    ($driver:expr, $caller:expr, $read:expr, $variant:ident) => {
        $driver.state.read_object($caller, &$read).map(|answer| match answer {
            ObjectAnswer::$variant(content) => content,
            other => panic!("the answer is {other:?}"),
        })
    };
}

fn path(text: &str) -> DfsPath {
    text.parse().unwrap()
}

fn key(text: &str) -> ObjectKey {
    ObjectKey { path: path(text), is_folder: text.ends_with('/') }
}

fn tag(byte: u8) -> EntityTag {
    EntityTag { digest: [byte; 16], parts: 0 }
}

fn query(prefix: &str, after: &str, delimiter: &str, limit: usize) -> ListQuery {
    ListQuery { bucket: path("/b"), prefix: prefix.into(), after: after.into(), delimiter: delimiter.into(), limit }
}

impl Driver {
    /// With the bucket `b`, an administrator, and `ada`, who may write `a/a` in it and read `a-/a` and `a0`.
    fn with_bucket() -> Self {
        let mut driver = Self::new();
        let grants = Grants { read: vec![path("/b/a-/a"), path("/b/a0")], write: vec![path("/b/a/a")] };
        driver.state.members.enroll(Member::new(ADMIN, Role::Admin, Grants::default())).unwrap();
        driver.state.members.enroll(Member::new("ada", Role::User, grants)).unwrap();
        driver.ask(ADMIN, ObjectChange::MakeBucket(path("/b"))).unwrap();
        driver
    }

    fn ask(&mut self, caller: &str, change: ObjectChange) -> DfsAnswer {
        self.apply(DfsCommand::Change { caller: caller.into(), change: Change::Object(change) })
    }

    /// Applies a change as an entry of a version 1 log.
    fn replay(&mut self, change: Change) -> DfsAnswer {
        let command = DfsCommand::Change { caller: ADMIN.into(), change };
        self.state.replay_v1(self.context, &chunkmill_state::codec::encode(&command)).unwrap()
    }

    fn put_object(&mut self, place: Place, byte: u8, condition: Precondition) -> Result<ChunkId, Refusal> {
        let target = WriteTarget { place, if_exists: IfExists::ReplaceFile, replicas: None };
        let write = self.open(&target)?;
        let chunks = vec![WrittenChunk { number: 0, length: byte.into(), crc: 0, nodes: Vec::new() }];
        let commit = Commit { write, target, stamp: u128::from(byte).into(), chunks };
        self.apply(DfsCommand::CommitObject(commit, PutOptions { condition, tag: tag(byte), headers: vec![byte] }))?;
        Ok(write.chunk(0).unwrap())
    }

    fn mark(&mut self, caller: &str, folder: &str) -> DfsAnswer {
        self.ask(caller, ObjectChange::Mark { path: path(folder), condition: Precondition::None })
    }

    fn delete(&mut self, caller: &str, text: &str) -> DfsAnswer {
        self.ask(caller, ObjectChange::Remove { key: key(text), condition: Precondition::None })
    }

    fn head(&self, caller: &str, text: &str) -> Result<Object, Refusal> {
        look!(self, caller, ObjectRead::Object(key(text)), Object)
    }

    fn page(&self, caller: &str, query: &ListQuery) -> Result<ListPage<String>, Refusal> {
        let ListPage { items, has_more } = look!(self, caller, ObjectRead::Objects(query.clone()), Objects)?;
        Ok(ListPage { items: items.into_iter().map(|(key, _)| key).collect(), has_more })
    }

    fn keys(&self) -> Vec<String> {
        self.page(ADMIN, &query("", "", "", 1000)).unwrap().items
    }

    fn begin(&mut self, caller: &str, target: &str) -> MultipartUpload {
        match self.ask(caller, ObjectChange::BeginUpload { path: path(target), headers: vec![42] }) {
            Ok(ChangeOutcome::Hold(hold)) => MultipartUpload { path: path(target), hold },
            other => panic!("beginning an upload gave {other:?}"),
        }
    }

    fn uploads(&self, caller: &str, query: ListQuery, after: Option<&MultipartUpload>) -> Vec<MultipartUpload> {
        let after_hold = after.map(|upload| upload.hold);
        let page = look!(self, caller, ObjectRead::Uploads { query, after_hold }, Uploads).unwrap();
        page.items.into_iter().map(|(upload, _)| upload).collect()
    }
}

#[test]
fn listings_agree_with_a_sorted_set_of_keys() {
    let names = ["a", "a-", "a-.", "a.t", "a0", "a b", "é", "a\u{10ffff}", "\u{d7ff}a"];
    let delimiters = ["", "/", "/", "-", ".", "a", "a/", "/a", "-.", "é", "\u{10ffff}", "\u{d7ff}"];
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let random_key = |rng: &mut fastrand::Rng| {
            let names: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.choice(names).unwrap()).collect();
            names.join("/") + if rng.u8(..4) == 0 { "/" } else { "" }
        };
        let (mut driver, mut keys) = (Driver::with_bucket(), BTreeSet::new());
        for _ in 0..60 {
            let key = random_key(&mut rng);
            let whole = format!("/b/{key}");
            let made = match key.ends_with('/') {
                true => driver.mark(ADMIN, &whole).is_ok(),
                false => driver.put_object(at(&whole), 1, Precondition::None).is_ok(),
            };
            keys.extend(made.then_some(key));
            if let Some(gone) = rng.choice(&keys).filter(|_| rng.u8(..4) == 0).cloned() {
                driver.delete(ADMIN, &format!("/b/{gone}")).unwrap();
                keys.remove(&gone);
            }
        }
        let grants = driver.state.members.get("ada").unwrap().grants.clone();
        for _ in 0..200 {
            let [prefix, after] =
                [(); 2].map(|()| String::from_iter(random_key(&mut rng).chars().take(rng.usize(..7))));
            let delimiter = rng.choice(delimiters).unwrap();
            let query = query(&prefix, &after, delimiter, rng.usize(..12));
            let common_prefix = |key: &str| {
                let (head, _) = key.strip_prefix(&prefix)?.split_once(delimiter).filter(|_| !delimiter.is_empty())?;
                Some(format!("{prefix}{head}{delimiter}"))
            };
            let page_of = |keys: Vec<&str>| {
                let wanted = keys.into_iter().filter(|key| key.starts_with(&prefix));
                let all = BTreeSet::from_iter(wanted.map(|key| common_prefix(key).unwrap_or(key.to_owned())));
                ListPage::first(query.limit, all.into_iter().filter(|key| *key > after))
            };
            let expected = page_of(keys.iter().map(String::as_str).collect());
            assert_eq!(driver.page(ADMIN, &query).unwrap(), expected, "seed {seed}, {query:?}");

            // She sees what she may read, and the common prefixes of the folders that lead to her grants.
            let place = |key: &str| path(&format!("/b/{key}"));
            let readable = keys.iter().map(String::as_str).filter(|key| grants.may_read(&place(key)));
            let folders = keys.iter().flat_map(|key| key.match_indices('/').map(|(slash, _)| &key[..=slash]));
            let ways = folders.filter(|key| {
                common_prefix(key).is_some() && grants.prefixes().any(|granted| granted.starts_with(&place(key)))
            });
            if let Ok(page) = driver.page("ada", &query) {
                let expected = page_of(readable.chain(ways).collect());
                assert_eq!(page, expected, "seed {seed}, {query:?}");
            }
        }
    }
}

#[test]
fn a_folder_goes_with_its_last_key_unless_somebody_made_it() {
    let mut driver = Driver::with_bucket();
    driver.change(Change::MakeFolder { place: at("/b/made"), parents: true }).unwrap();
    driver.mark(ADMIN, "/b/marked").unwrap();
    let files = ["/b/implied/deep/x", "/b/made/x", "/b/marked/x"];
    for file in files {
        driver.put(at(file));
    }
    assert_eq!(driver.keys(), ["implied/deep/x", "made/x", "marked/", "marked/x"]);
    assert_eq!(driver.head(ADMIN, "/b/implied/").unwrap().tag, EntityTag::EMPTY);
    assert_eq!(driver.head(ADMIN, "/b/implied"), Err(ObjectRefusal::NoSuchKey(path("/b/implied")).into()));

    for spared in ["/b/implied/", "/b/implied", "/b/made/x/", "/b/missing"] {
        driver.delete(ADMIN, spared).unwrap();
    }
    assert_eq!(driver.keys().len(), 4);
    files.iter().for_each(|file| drop(driver.delete(ADMIN, file).unwrap()));
    assert_eq!(driver.keys(), ["made/", "marked/"]);
    assert_eq!(driver.state.namespace.trash(None).count(), 3);

    let remove_bucket = ObjectChange::RemoveBucket(path("/b"));
    assert_eq!(driver.ask(ADMIN, remove_bucket.clone()), Err(ObjectRefusal::BucketNotEmpty(path("/b")).into()));
    driver.delete(ADMIN, "/b/made/").and(driver.delete(ADMIN, "/b/marked/")).unwrap();
    driver.ask(ADMIN, remove_bucket).unwrap();
    assert_eq!(
        driver.put_object(at("/b/x"), 1, Precondition::None),
        Err(ObjectRefusal::NoSuchBucket(path("/b")).into())
    );
}

#[test]
fn conditions_are_judged_at_the_commit_and_a_tag_follows_the_content() {
    let mut driver = Driver::with_bucket();
    let failed = Err(ObjectRefusal::ConditionFailed(path("/b/x")).into());
    assert!(driver.put_object(at("/b/x"), 1, Precondition::Present).is_err());
    driver.put_object(at("/b/x"), 1, Precondition::Absent).unwrap();
    assert_eq!(driver.put_object(at("/b/x"), 2, Precondition::Absent), failed);
    assert_eq!(driver.put_object(at("/b/x"), 2, Precondition::Tagged(tag(9))), failed);
    let chunk = driver.put_object(at("/b/x"), 2, Precondition::Tagged(tag(1))).unwrap();

    let copy = |byte, to, headers| ObjectChange::Copy {
        from: path("/b/x"),
        tag: tag(byte),
        to: path(to),
        condition: Precondition::None,
        headers,
    };
    assert_eq!(driver.ask(ADMIN, copy(1, "/b/y", None)), Err(ObjectRefusal::SourceChanged(path("/b/x")).into()));
    driver.ask(ADMIN, copy(2, "/b/y", None)).and(driver.ask(ADMIN, copy(2, "/b/x", Some(vec![7])))).unwrap();
    assert_eq!(driver.state.namespace.describe(&at("/b/y")).unwrap().extents[0].chunk, chunk);
    let labels =
        ["/b/x", "/b/y"].map(|key| driver.head(ADMIN, key).map(|object| (object.tag, object.headers)).unwrap());
    assert_eq!(labels, [(tag(2), vec![7]), (tag(2), vec![2])]);

    // The label of other content, as an append leaves it.
    let stale = driver.state.namespace.attribute(&at("/b/x"), "s3").unwrap();
    driver.put(at("/b/native"));
    driver.state.namespace.set_attribute(&at("/b/native"), "s3", stale).unwrap();
    let native = driver.head(ADMIN, "/b/native").unwrap();
    assert_eq!((native.tag.to_string(), native.headers), (format!("{:032x}-1", 7), Vec::new()));
    assert_eq!(EntityTag::parse(&native.tag.to_string()), Some(native.tag));
}

#[test]
fn an_upload_joins_the_listed_parts_and_frees_the_rest() {
    let mut driver = Driver::with_bucket();
    let upload = driver.begin(ADMIN, "/b/x");
    assert_eq!(MultipartUpload::with_id(path("/b/x"), &upload.id()), Some(upload.clone()));
    let [tenth, replaced, second, unlisted] = [(10, 1), (2, 2), (2, 3), (5, 4)]
        .map(|(number, byte)| driver.put_object(upload.part(number), byte, Precondition::None).unwrap());
    assert_eq!(driver.keys(), [""; 0]);
    let parts = look!(driver, ADMIN, ObjectRead::Parts { upload: upload.clone(), after: 2, limit: 1 }, Parts).unwrap();
    assert_eq!((parts.items[0].0, parts.has_more), (5, true));

    let complete = |parts: &[(u16, u8)]| ObjectChange::CompleteUpload {
        upload: upload.clone(),
        parts: parts.iter().map(|&(number, byte)| (number, tag(byte))).collect(),
        tag: tag(9),
        condition: Precondition::None,
    };
    assert_eq!(driver.ask(ADMIN, complete(&[(10, 1), (2, 3)])), Err(ObjectRefusal::PartsOutOfOrder.into()));
    assert_eq!(driver.ask(ADMIN, complete(&[(2, 2), (10, 1)])), Err(ObjectRefusal::NoSuchPart(2).into()));
    driver.ask(ADMIN, complete(&[(2, 3), (10, 1)])).unwrap();
    driver.sweep();
    let extents = driver.state.namespace.describe(&at("/b/x")).unwrap().extents;
    assert_eq!(Vec::from_iter(extents.iter().map(|extent| extent.chunk)), [second, tenth]);
    assert_eq!([replaced, unlisted].map(|chunk| driver.state.namespace.chunk_state(chunk)), [ChunkState::Dead; 2]);
    let object = driver.head(ADMIN, "/b/x").unwrap();
    assert_eq!((object.size, object.tag, object.headers), (4, tag(9), vec![42]));
    assert_eq!(driver.ask(ADMIN, complete(&[(2, 3)])), Err(ObjectRefusal::NoSuchUpload(path("/b/x")).into()));
}

#[test]
fn an_object_knows_its_parts_until_its_content_changes() {
    let mut driver = Driver::with_bucket();
    let upload = driver.begin(ADMIN, "/b/x");
    let parts = Vec::from_iter((1..=300).map(|index| (2 * index, tag(5))));
    parts.iter().for_each(|(number, _)| drop(driver.put_object(upload.part(*number), 5, Precondition::None)));
    let join = |part_checksums| ObjectChange::JoinParts {
        upload: upload.clone(),
        parts: parts.clone(),
        tag: tag(9),
        condition: Precondition::None,
        metadata: UploadMetadata { headers: vec![7], algorithm: "sum".into(), part_checksums },
    };
    assert!(matches!(driver.ask(ADMIN, join(vec![0; 301])), Err(Refusal::Invalid(_))));
    let triggers = driver.state.namespace.trigger_count();
    driver.ask(ADMIN, join((0..300).flat_map(|index| [index as u8; 32]).collect())).unwrap();
    assert!(driver.state.namespace.trigger_count() > triggers);

    let read = |driver: &Driver, text, after| {
        look!(driver, ADMIN, ObjectRead::ObjectParts { key: key(text), after, limit: 1 }, ObjectParts).unwrap()
    };
    let (object, Some(found)) = read(&driver, "/b/x", 2) else { panic!("there is no table") };
    assert_eq!((object.headers, found.total, &*found.algorithm, found.page.has_more), (vec![7], 300, "sum", true));
    assert_eq!(found.page.items, [crate::s3::ObjectPart { number: 3, range: 10..15, checksum: vec![2; 32] }]);
    assert_eq!([300, u16::MAX].map(|after| read(&driver, "/b/x", after).1.unwrap().page.items), [[], []]);

    // The table is larger than the limit on attributes, and leaves all of that to others.
    driver.state.namespace.set_attribute(&at("/b/x"), "note", Some(vec![0; 8000])).unwrap();
    let name = crate::namespace::PART_TABLE_ATTRIBUTE;
    let table = driver.state.namespace.attribute(&at("/b/x"), name).unwrap().unwrap();
    driver.put(at("/b/other"));
    assert!(driver.state.namespace.set_attribute(&at("/b/other"), name, Some(table.clone())).is_err());
    driver.state.namespace.set_attribute(&at("/b/other"), name, Some(table[..200].to_vec())).unwrap();
    assert_eq!(read(&driver, "/b/other", 0).1, None);
    let garbled = [&table[..21], &[0xff; 90]].concat();
    driver.state.namespace.set_attribute(&at("/b/x"), name, Some(garbled)).unwrap();
    assert_eq!(read(&driver, "/b/x", 1).1.unwrap().page.items[0].range, 1500..1500);
}

#[test]
fn headers_are_replaced_only_as_they_were_read_and_the_time_stays() {
    let mut driver = Driver::with_bucket();
    driver.put_object(at("/b/a0"), 1, Precondition::None).unwrap();
    let before = driver.head(ADMIN, "/b/a0").unwrap();
    driver.context.time_ms += 5000;
    let set =
        |byte, old| ObjectChange::SetHeaders { path: path("/b/a0"), tag: tag(byte), old: vec![old], new: vec![8] };
    for stale in [set(2, 1), set(1, 2)] {
        assert_eq!(driver.ask(ADMIN, stale), Err(ObjectRefusal::SourceChanged(path("/b/a0")).into()));
    }
    assert!(matches!(driver.ask("ada", set(1, 1)), Err(Refusal::MayNotWrite { .. })));
    driver.ask(ADMIN, set(1, 1)).unwrap();
    assert_eq!(driver.head(ADMIN, "/b/a0").unwrap(), Object { headers: vec![8], ..before });
}

#[test]
fn version_1_keeps_its_limit_on_headers() {
    let mut driver = Driver::with_bucket();
    let begin = |bytes| ObjectChange::BeginUpload { path: path("/b/x"), headers: vec![0; bytes] };
    for (bytes, was_allowed) in [(7168, true), (7169, false)] {
        assert_eq!(driver.replay(Change::Object(begin(bytes))).is_ok(), was_allowed, "{bytes}");
        driver.ask(ADMIN, begin(bytes)).unwrap();
    }
}

#[test]
fn version_1_counts_every_attribute_towards_the_limit() {
    let mut driver = Driver::with_bucket();
    driver.put(at("/b/x"));
    let set = |path, key: &str| Change::SetAttribute { place: at(path), key: key.into(), value: Some(vec![0; 5000]) };
    for path in ["/b/x", "/b"] {
        driver.replay(set(path, crate::namespace::PART_TABLE_ATTRIBUTE)).unwrap();
        assert_eq!(driver.replay(set(path, "note")), Err(Refusal::AttributesTooLarge(at(path))));
        assert_eq!(driver.state.namespace.attribute(&at(path), "note"), Ok(None));
    }
    // Jobs of every version mark folders by today's rule, so that rule must stay as it was for them.
    assert_eq!(driver.change(set("/b", "note")), Err(Refusal::AttributesTooLarge(at("/b"))));
    driver.change(set("/b/x", "note")).unwrap();
}

#[test]
fn only_the_tags_outlive_an_append() {
    let mut driver = Driver::with_bucket();
    driver.put_object(at("/b/x"), 1, Precondition::None).unwrap();
    let new = b"x-amz-meta-a:x-amz-tagging:no\nx-amz-tagging:a=b\nx-amz-checksum-crc32:AAAAAA==\n".to_vec();
    driver.ask(ADMIN, ObjectChange::SetHeaders { path: path("/b/x"), tag: tag(1), old: vec![1], new }).unwrap();
    let target = WriteTarget { place: at("/b/x"), if_exists: IfExists::Append, replicas: None };
    let write = driver.open(&target).unwrap();
    driver.commit(write, target, &[10]).unwrap();
    let Object { tag, headers, .. } = driver.head(ADMIN, "/b/x").unwrap();
    assert_eq!((tag.parts, &headers[..]), (1, &b"x-amz-tagging:a=b\n"[..]));

    // In version 1 the copy of such a file got no headers at all.
    let (from, to) = (path("/b/x"), path("/b/y"));
    let copy = ObjectChange::Copy { from, tag, to, condition: Precondition::None, headers: None };
    driver.replay(Change::Object(copy)).unwrap();
    assert_eq!(driver.head(ADMIN, "/b/y").unwrap().headers, []);
}

#[test]
fn a_copy_onto_itself_does_not_undo_a_change_of_tags() {
    let mut driver = Driver::with_bucket();
    driver.put_object(at("/b/x"), 1, Precondition::None).unwrap();
    let copy = |old| ObjectChange::CopyIfUnchanged {
        from: path("/b/x"),
        tag: tag(1),
        old: vec![old],
        to: path("/b/x"),
        condition: Precondition::None,
        new: vec![old, 9],
    };
    driver
        .ask(ADMIN, ObjectChange::SetHeaders { path: path("/b/x"), tag: tag(1), old: vec![1], new: vec![2] })
        .unwrap();
    assert_eq!(driver.ask(ADMIN, copy(1)), Err(ObjectRefusal::SourceChanged(path("/b/x")).into()));
    assert!(matches!(driver.ask("ada", copy(2)), Err(Refusal::MayNotRead { .. })));
    driver.ask(ADMIN, copy(2)).unwrap();
    assert_eq!(driver.head(ADMIN, "/b/x").unwrap().headers, [2, 9]);
}

#[test]
fn uploads_are_their_owners_and_expire() {
    let mut driver = Driver::with_bucket();
    let all =
        [(ADMIN, "/b/a/a/x"), ("ada", "/b/a/a/x"), (ADMIN, "/b/z")].map(|(who, target)| driver.begin(who, target));
    let chunk = driver.put_object(all[0].part(1), 1, Precondition::None).unwrap();
    assert_eq!(driver.uploads(ADMIN, query("", "", "", 9), None), all);
    assert_eq!(driver.uploads(ADMIN, query("a/a/x", "", "", 9), None), all[..2]);
    assert_eq!(driver.uploads(ADMIN, query("", "a/a/x", "", 9), Some(&all[0])), all[1..]);
    assert_eq!(driver.uploads(ADMIN, query("", "a/a/x", "", 9), None), all[2..]);
    assert_eq!(driver.uploads("ada", query("", "", "", 9), None), all[1..2]);
    assert!(driver.ask("ada", ObjectChange::AbortUpload(all[0].clone())).is_err());
    driver.ask("ada", ObjectChange::AbortUpload(all[1].clone())).unwrap();

    driver.context.time_ms += UPLOAD_LIFETIME.as_millis() as u64;
    driver.sweep();
    assert_eq!(driver.uploads(ADMIN, query("", "", "", 9), None), []);
    assert_eq!(driver.state.namespace.chunk_state(chunk), ChunkState::Dead);
}

#[test]
fn a_user_changes_and_sees_only_what_is_granted() {
    let mut driver = Driver::with_bucket();
    driver.ask(ADMIN, ObjectChange::MakeBucket(path("/other"))).unwrap();
    for file in ["/b/a0/x", "/b/secret", "/b/a/a/x"] {
        driver.put_object(at(file), 1, Precondition::None).unwrap();
    }
    let copy = |from, to| ObjectChange::Copy {
        from: path(from),
        tag: tag(1),
        to: path(to),
        condition: Precondition::None,
        headers: None,
    };
    let denied = |refusal| matches!(refusal, Refusal::MayNotRead { .. } | Refusal::MayNotWrite { .. });
    for change in [
        copy("/b/secret", "/b/a/a/y"),
        copy("/b/a/a/x", "/b/a0/y"),
        ObjectChange::Remove { key: key("/b/a0/x"), condition: Precondition::None },
        ObjectChange::Mark { path: path("/b/a0/d"), condition: Precondition::None },
        ObjectChange::BeginUpload { path: path("/b/a0/y"), headers: Vec::new() },
        ObjectChange::MakeBucket(path("/new")),
        ObjectChange::RemoveBucket(path("/other")),
    ] {
        assert!(driver.ask("ada", change.clone()).is_err_and(denied), "{change:?}");
    }
    for read in [
        ObjectRead::Object(key("/b/secret")),
        ObjectRead::Object(key("/b/missing")),
        ObjectRead::Content(path("/b/secret")),
        ObjectRead::ObjectParts { key: key("/b/secret"), after: 0, limit: 1 },
        ObjectRead::Bucket(path("/other")),
        ObjectRead::Objects(query("sec", "", "", 9)),
        ObjectRead::MayPut { path: path("/b/a0/y"), condition: Precondition::None },
    ] {
        assert!(driver.state.read_object("ada", &read).is_err_and(denied), "{read:?}");
    }
    let buckets = look!(driver, "ada", ObjectRead::Buckets { after: String::new() }, Buckets).unwrap();
    assert_eq!(Vec::from_iter(buckets.items.into_iter().map(|(name, _)| name)), ["b"]);

    // A folder above her grant is not hers to mark or to remove.
    driver.mark("ada", "/b/a").unwrap();
    assert_eq!(driver.keys(), ["a/a/x", "a0/x", "secret"]);
    driver.delete("ada", "/b/a/a/x").unwrap();
    assert_eq!(driver.keys(), ["a/", "a0/x", "secret"]);
}

#[test]
fn an_access_key_is_its_owners_and_dies_with_them() {
    let mut driver = Driver::with_bucket();
    let add = |id: &str, owner: Option<&str>| ObjectChange::AddAccessKey {
        id: id.into(),
        secret: SecretAccessKey("hush".into()),
        owner: owner.map(String::from),
    };
    let listed = |driver: &Driver, caller| {
        let page = look!(driver, caller, ObjectRead::AccessKeys { after: None }, AccessKeys).unwrap();
        Vec::from_iter(page.items.into_iter().map(|key| key.id))
    };
    let secret = |driver: &Driver, caller, id: &str| driver.state.read_object(caller, &ObjectRead::Secret(id.into()));
    driver.state.members.enroll(Member::new("node-1", Role::Node, Grants::default())).unwrap();
    for (caller, id, owner) in [(ADMIN, "A", None), (ADMIN, "B", Some("ada")), ("ada", "C", None)] {
        driver.ask(caller, add(id, owner)).unwrap();
    }
    for (caller, id, owner) in
        [("ada", "D", Some(ADMIN)), ("ada", "A", None), (ADMIN, "D", Some("node-1")), ("node-1", "D", None)]
    {
        assert!(driver.ask(caller, add(id, owner)).is_err());
    }
    assert_eq!(listed(&driver, ADMIN), ["B", "C", "A"]);
    assert_eq!(listed(&driver, "ada"), ["B", "C"]);
    assert!(matches!(secret(&driver, ADMIN, "C"), Ok(ObjectAnswer::Secret((key, _))) if key.owner == "ada"));
    assert!(secret(&driver, "ada", "A").is_err() && secret(&driver, "node-1", "A").is_err());
    assert!(driver.ask("ada", ObjectChange::RemoveAccessKey("A".into())).is_err());

    driver.ask("ada", ObjectChange::RemoveAccessKey("B".into())).unwrap();
    assert_eq!(listed(&driver, "ada"), ["C"]);
    driver.change(Change::Revoke("ada".into())).unwrap();
    assert_eq!(listed(&driver, ADMIN), ["A"]);
    assert!(secret(&driver, ADMIN, "C").is_err());
}
