//! The everyday `dfs` commands, held against their namesakes in the shell where there are any.

use std::io::Write;

use chunkmill_dfs::{Client, DfsPath, Error, Refusal, Removal};
use chunkmill_tests::{Cluster, random_bytes};
use serde_json::json;

fn small_cluster() -> Cluster {
    Cluster::start("--nodes 1 --set replicas=1")
}

#[test]
fn a_tree_with_awkward_names_and_sizes_comes_back_the_same() {
    let cluster = Cluster::start("");
    let names = ["empty", "größe/日本語 😀.txt", "a b/[x]*?{y}", "_hidden/.dot", "line\nend", "-f", "Case", "case"];
    let sizes = [0, 1, 65_535, 65_536, 65_537, 700_000, 10, 11];
    for (name, size) in names.into_iter().zip(sizes) {
        cluster.write(format!("tree/{name}"), random_bytes(size as u64, size));
    }
    cluster.sh("mkdir tree/hollow && dfs put -r tree /deep/er && dfs get -r /deep/er back").succeeds();
    cluster.sh("diff -r tree back && test \"$(ls -A)\" = \"$(printf 'back\\ntree')\"").succeeds();
    assert_eq!(cluster.cat("/deep/er/a b/[x]*?{y}"), random_bytes(65_535, 65_535));

    let listed = cluster.dfs(["stat", "/deep/er/größe/日本語 😀.txt"]).json();
    assert_eq!(json!([listed["type"], listed["size"], listed["replicas"]]), json!(["file", 1, 3]));
    assert_eq!(cluster.dfs(["ls", "-R", "/deep/er"]).json().as_array().unwrap().len(), names.len() + 4);
    let total: usize = sizes.iter().sum();
    assert_eq!(cluster.dfs(["du", "-s", "/deep"]).succeeds().text(), format!("{total}\t/deep\n"));
    assert_eq!(cluster.dfs(["df"]).json()["file_bytes"], total);
    assert_eq!(cluster.dfs(["fsck", "--verify"]).json()["files"], names.len());
}

#[test]
fn chunks_lie_on_three_nodes_in_two_racks() {
    let cluster = Cluster::start("--nodes 6 --racks 2");
    let bytes = random_bytes(1, 20 * 65_536 + 5);
    cluster.put("/a", &bytes);
    let chunks = cluster.locate("/a");
    assert_eq!(chunks.len(), 21);
    for (chunk, offset) in chunks.iter().zip((0..).step_by(65_536)) {
        assert_eq!((chunk.offset, chunk.length), (offset, 65_536.min(bytes.len() as u64 - offset)));
        let holders = (1..=6).filter(|number| cluster.replica_file(&format!("node-{number}"), &chunk.chunk).exists());
        let racks: Vec<_> = holders.map(|number| number % 2).collect();
        assert!(racks.len() == 3 && racks.contains(&0) && racks.contains(&1), "{chunk:?}");
        assert!(chunk.nodes.len() == 3 && chunk.nodes.iter().all(|n| cluster.replica_file(n, &chunk.chunk).exists()));
    }
    assert_eq!(cluster.dfs(["checksum", "/a"]).succeeds().text(), format!("{:08x}\n", crc32fast::hash(&bytes)));
}

#[test]
fn head_and_tail_agree_with_the_shell() {
    let cluster = small_cluster();
    let long_lines = format!("first\r\n{}\n\n{}\nno line end", "x".repeat(300_000), "y".repeat(70_000));
    let numbers: String = (0..30_000).map(|number| format!("{number}\n")).collect();
    for (name, text) in [("empty", ""), ("long", &long_lines), ("numbers", &numbers)] {
        cluster.write(name, text);
        cluster.dfs(["put", name, "/"]).succeeds();
        for command in ["head", "head -n 2", "head -c 65537", "tail", "tail -n 4", "tail -n +3", "tail -c 70000"] {
            cluster.sh(&format!("dfs {command} /{name} >ours && {command} {name} | cmp - ours")).succeeds();
        }
    }
    let closed = cluster.sh("{ dfs cat /long; echo status $? >&2; } | head -c 1").succeeds();
    assert_eq!(closed.stderr, "status 0\n");
}

#[test]
fn patterns_and_getmerge_go_in_byte_order_and_pass_over_hidden_names() {
    let cluster = small_cluster();
    for name in ["part-10", "part-2", "Part-3", "_SUCCESS", ".crc", "sub/part-0"] {
        cluster.write(format!("out/{name}"), format!("{name};"));
    }
    cluster.dfs(["put", "-r", "out", "/out"]).succeeds();
    assert_eq!(cluster.cat("/out/?art-*"), b"Part-3;part-10;part-2;");
    assert_eq!(cluster.cat("/out/{part-[2-9],_*}"), b"_SUCCESS;part-2;");
    cluster.dfs(["getmerge", "/out", "merged"]).succeeds();
    assert_eq!(cluster.read("merged"), b"Part-3;part-10;part-2;sub/part-0;");
    cluster.dfs(["get", "/out/part-*", "parts/"]).succeeds();
    assert_eq!(cluster.sh("ls -A parts").succeeds().text(), "part-10\npart-2\n");
    cluster.dfs(["rm", "-r", "/out/*/"]).succeeds();
    assert_eq!(cluster.ls("/out/*"), ["/out/Part-3", "/out/part-10", "/out/part-2"]);
}

#[test]
fn cat_unpacks_only_when_asked() {
    let cluster = small_cluster();
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packer.write_all(b"one\ntwo\n").unwrap();
    let packed = packer.finish().unwrap();
    cluster.put("/a.GZ", packed.repeat(2));
    cluster.put("/b", "three\n");
    cluster.put("/cut.gz", &packed[..packed.len() - 3]);
    assert_eq!(cluster.dfs(["cat", "--text", "/a.GZ", "/b"]).succeeds().text(), "one\ntwo\none\ntwo\nthree\n");
    assert_eq!(cluster.cat("/a.GZ"), packed.repeat(2));
    cluster.dfs(["cat", "--text", "/cut.gz"]).fails("/cut.gz");
    cluster.put("/pairs", b"CMILLKV\x01\x04\0\0\0\x92\xa1a\x07");
    assert_eq!(cluster.dfs(["cat", "--text", "/pairs"]).succeeds().text(), "a\t7\n");
}

#[test]
fn copies_and_moves_name_their_targets_as_cp_does() {
    let cluster = small_cluster();
    cluster.put("/d/a", "A");
    cluster.put("/d/b", "B");
    cluster.sh("dfs mkdir -p /e/f && dfs cp -r /d /e && dfs cp /d/a /new/ && dfs mv '/d/*' /e/f").succeeds();
    let listing = "/d\n/e\n/e/d\n/e/d/a\n/e/d/b\n/e/f\n/e/f/a\n/e/f/b\n/new\n/new/a\n";
    assert_eq!(cluster.dfs(["ls", "-R", "/"]).succeeds().text(), listing);
    assert_eq!(cluster.replica_count(), 2, "a copy takes no space");
    cluster.sh("dfs mv -f /e/f/b /new/a && dfs cp -f /new/a /e/d/a").succeeds();
    assert_eq!(cluster.cat("/{new,e/d,e/f}/*"), b"BBAB");
    let answers = "for ask in '-e /d' '-d /d' '-d /new/a' '-e /new/a/x' '-e /no'; do dfs test $ask; echo $?; done";
    assert_eq!(cluster.sh(answers).succeeds().text(), "0\n0\n1\n1\n1\n");
}

#[test]
fn sync_sends_only_what_differs() {
    let cluster = small_cluster();
    let sync = || cluster.dfs(["sync", "local", "/remote"]).json();
    cluster.write("local/same", random_bytes(1, 100_000));
    cluster.write("local/sub/edited", "old");
    assert_eq!(sync(), json!({ "sent": 2, "sent_bytes": 100_003, "unchanged": 0 }));
    cluster.write("local/sub/edited", "new");
    cluster.write("local/added", "");
    assert_eq!(sync(), json!({ "sent": 2, "sent_bytes": 3, "unchanged": 1 }));
    cluster.sh("dfs get -r /remote back && diff -r local back").succeeds();
}

/// All of these that have one length have one CRC-32.
fn ending_in_its_crc(text: &str) -> Vec<u8> {
    [text.as_bytes(), &crc32fast::hash(text.as_bytes()).to_le_bytes()].concat()
}

#[test]
fn sync_tells_files_of_equal_size_and_crc_apart_however_they_were_written() {
    let cluster = small_cluster();
    let sync = || cluster.dfs(["sync", "local", "/remote"]).json();
    let (old, new) = (ending_in_its_crc("pay 100"), ending_in_its_crc("pay 999"));
    assert_eq!(crc32fast::hash(&old), crc32fast::hash(&new));
    for name in ["appended-1", "appended-2", "appended-3", "put"] {
        cluster.write(format!("local/{name}"), &old);
        let (path, cut) = (format!("/remote/{name}"), if name == "put" { old.len() } else { 3 });
        cluster.put(&path, &old[..cut]);
        cluster.dfs(["append", "-", &path]).stdin(&old[cut..]).succeeds();
    }
    cluster.write("local/packed-1", &old);
    cluster.write("local/packed-2", &old);
    cluster.write("local/empty", "");
    cluster.put("/remote/empty", "");
    assert_eq!(sync(), json!({ "sent": 2, "sent_bytes": 22, "unchanged": 5 }));

    for name in ["appended-2", "packed-1", "put"] {
        cluster.write(format!("local/{name}"), &new);
    }
    assert_eq!(sync(), json!({ "sent": 3, "sent_bytes": 33, "unchanged": 4 }));
    assert_eq!(sync(), json!({ "sent": 0, "sent_bytes": 0, "unchanged": 7 }));
    cluster.sh("dfs get -r /remote back && diff -r local back").succeeds();
}

#[test]
fn what_is_removed_or_overwritten_can_be_brought_back() {
    let cluster = small_cluster();
    cluster.put("/d/a", "first");
    cluster.dfs(["put", "-f", "-", "/d/a"]).stdin("second").succeeds();
    cluster.dfs(["undelete", "/d/a"]).fails("already exists");
    cluster.sh("dfs mv /d/a /d/b && dfs undelete /d/a").succeeds();
    assert_eq!(cluster.cat("/d/*"), b"firstsecond");

    assert_eq!(cluster.dfs(["rm", "-r", "--dry-run", "/d", "/d/a"]).succeeds().text(), "/d\n");
    cluster.dfs(["rm", "-r", "--older-than", "1h", "/d"]).succeeds();
    assert_eq!(cluster.ls("/d"), ["/d/a", "/d/b"]);
    cluster.dfs(["rm", "-rf", "/d", "/never"]).succeeds();
    assert_eq!(cluster.dfs(["trash", "ls"]).json()[0]["path"], "/d");
    assert_eq!(cluster.dfs(["df"]).json()["trash_bytes"], 11);
    cluster.dfs(["undelete", "/d/b"]).succeeds();
    assert_eq!(cluster.cat("/d/*"), b"second");

    cluster.sh("dfs trash empty && dfs rm --skip-trash /d/b").succeeds();
    for path in ["/d/a", "/d/b"] {
        cluster.dfs(["undelete", path]).fails("not in the trash");
    }
}

#[test]
fn a_folder_that_is_swapped_while_it_is_read_is_read_as_it_was() {
    let cluster = small_cluster();
    let first = random_bytes(1, 1 << 20);
    for (name, bytes) in [("old/1", &first[..]), ("old/2", b"old"), ("new/1", b"new"), ("new/2", b"new")] {
        cluster.write(name, bytes);
    }
    // The first file is larger than a pipe, so the reader is still in it when the swap comes.
    let swap = "{ dd bs=1 count=1 status=none; dfs rm -r /out; dfs put -r new /out; cat; }";
    for reader in ["cat '/out/*'", "getmerge /out -"] {
        let read = cluster.sh(&format!("dfs rm -rf /out; dfs put -r old /out; dfs {reader} | {swap}")).succeeds();
        assert!(read.stdout == [&first[..], b"old"].concat(), "{reader}: {}", read.stderr);
    }
}

#[test]
fn get_keeps_the_mode_of_what_it_replaces_and_adds_to_a_descriptor() {
    let cluster = small_cluster();
    cluster.put("/a", "new");
    let script = "echo old >private; chmod 600 private; dfs get -f /a private; dfs get /a /dev/fd/3 3>>private";
    let shown = cluster.sh(&format!("set -e; {script}; stat -c %a private; cat private")).succeeds();
    assert_eq!(shown.text(), "600\nnewnew");
}

#[tokio::test]
async fn the_master_refuses_to_remove_as_old_what_has_been_written_since() {
    let cluster = small_cluster();
    cluster.put("/old/deep/a", "old");
    cluster.put("/used/deep/a", "old");
    let client = Client::connect(cluster.folder()).unwrap();
    let path = |text| DfsPath::parse(text).unwrap();
    cluster.dfs(["put", "-f", "-", "/used/deep/a"]).stdin("new").succeeds();
    let limit = client.stat(path("/used/deep/a")).await.unwrap().modified;
    let removal = Removal::default().recursive(true).unchanged_since(limit);
    for used in ["/used", "/used/deep/a"] {
        assert!(matches!(client.remove(path(used), removal).await, Err(Error::Refused(Refusal::Changed(_)))));
    }
    client.remove(path("/old"), removal).await.unwrap();
    assert_eq!(cluster.ls("/"), ["/used"]);
    cluster.dfs(["rm", "-r", "--older-than", "0s", "/"]).succeeds();
    assert!(cluster.ls("/").is_empty());
}
