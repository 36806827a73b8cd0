//! `dfs sync` between the DFS and S3.

use chunkmill_tests::random_bytes;
use serde_json::json;

use super::proxy::Fate;
use super::store::Store;
use crate::target::Target;

#[test]
fn only_what_differs_is_copied_in_either_direction() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 2"));
    let sync = |line: &str| {
        let report = store.reach(target.dfs(["sync"]).args(line.split(' '))).json();
        json!([report["sent"], report["unchanged"], report["deleted"]])
    };
    target.put("/data/large", random_bytes(1, 9 << 20));
    for (name, text) in [("a b+é", "a"), ("_SUCCESS", ""), (".hidden", "h"), ("d/e/f", "f")] {
        target.put(&format!("/data/{name}"), text);
    }
    let mut count = 0;
    store.proxy.follow(move |_| {
        count += 1;
        if count % 4 == 0 { Fate::Refuse("503 Slow Down", String::new(), "SlowDown") } else { Fate::Pass }
    });
    assert!(sync("--dry-run /data s3://b/copy") == json!([5, 0, null]) && !store.exists("/b/copy"));
    assert_eq!([sync("/data s3://b/copy"), sync("/data s3://b/copy")], [json!([5, 0, null]), json!([0, 5, null])]);
    assert!(store.files("/b/copy") == target.files("/data"));
    assert!(sync("--dry-run s3://b/copy /back") == json!([5, 0, null]) && !target.exists("/back"));
    assert_eq!([sync("s3://b/copy /back"), sync("s3://b/copy /back")], [json!([5, 0, null]), json!([0, 5, null])]);
    assert!(target.files("/back") == target.files("/data"));

    target.put("/back/large", random_bytes(3, 9 << 20));
    assert_eq!(sync("s3://b/copy /back"), json!([1, 4, null]));

    // The changes keep each file's length.
    target.put("/data/large", random_bytes(2, 9 << 20));
    target.put("/data/.hidden", "i");
    target.remove("/data/d");
    assert!(sync("--delete --dry-run /data s3://b/copy") == json!([2, 2, 1]) && store.exists("/b/copy/d/e/f"));
    assert_eq!(sync("--delete /data s3://b/copy"), json!([2, 2, 1]));
    assert!(sync("--delete --dry-run s3://b/copy /back") == json!([2, 2, 1]) && target.exists("/back/d/e/f"));
    assert_eq!(sync("--delete s3://b/copy /back"), json!([2, 2, 1]));
    assert!(target.files("/back") == target.files("/data") && !target.exists("/back/d"));

    store.reach(target.sh("dfs sync --delete s3://b/cop /back")).fails("there is no object");
    store.reach(target.sh("dfs sync --delete /dat s3://b/copy")).fails("/dat");
    store.reach(target.sh("dfs mkdir /empty && dfs sync --delete /empty s3://b/copy")).fails("has no trash");
    store.reach(target.sh("dfs sync local s3://b/copy")).misused("S3 is synced with the DFS");
    assert!(store.files("/b/copy") == target.files("/back") && store.open_uploads().is_empty());
}

#[test]
fn with_delete_a_file_replaces_a_folder_and_a_folder_a_file() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 1 --set replicas=1"));
    let sync = |line: &str| store.reach(target.dfs(["sync"]).args(line.split(' ')));
    let shapes = [("/one", ["a", "b/c/d", "b/e", "same"]), ("/two", ["a/x/y", "a/z", "b", "same"])];
    for (folder, names) in shapes {
        names.iter().for_each(|name| target.put(&format!("{folder}/{name}"), name));
    }
    sync("/one s3://b/copy").succeeds();
    sync("s3://b/copy /back").succeeds();
    for (old, new) in [("/one", "/two"), ("/two", "/one")] {
        let (old, upload, new) = (target.files(old), format!("{new} s3://b/copy"), target.files(new));
        for (line, side, folder) in [(&upload[..], &*store, "/b/copy"), ("s3://b/copy /back", &target, "/back")] {
            sync(line).fails("is in the way; remove it, or pass --delete");
            let planned = sync(&format!("--delete --dry-run {line}")).json();
            assert_eq!(side.files(folder), old);
            let done = sync(&format!("--delete {line}")).json();
            assert_eq!(side.files(folder), new);
            assert!(done["sent"] == 3 && planned["sent"] == 3 && done["deleted"] == planned["deleted"], "{done}");
        }
    }
}

#[test]
fn an_upload_whose_answer_was_lost_is_not_left_open() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 2"));
    target.put("/data/large", random_bytes(1, 9 << 20));
    ["copy/large", "copy/larger"].into_iter().for_each(|key| store.begin_upload(key));
    store.reach(target.dfs(["sync", "/data", "s3://b/copy"])).succeeds();
    assert_eq!(store.open_uploads(), ["copy/larger"]);
}
