//! Restoring a backup that is older than the trash, after compaction has moved the bytes of files that it names.

use std::collections::BTreeSet;

use chunkmill_tests::{Cluster, random_bytes, wait_until};

const SETTINGS: &str = "--set dead-after=1s --set trash-for=100ms";

fn chunks_of(cluster: &Cluster, path: &str) -> BTreeSet<String> {
    cluster.locate(path).into_iter().map(|extent| extent.chunk).collect()
}

fn stored_chunks(cluster: &Cluster) -> BTreeSet<String> {
    let replicas = cluster.members().into_iter().flat_map(|name| cluster.replica_files(&name));
    replicas.map(|file| file.file_name().unwrap().to_str().unwrap().to_owned()).collect()
}

/// Runs the script, and waits until no node has any of the chunks in which the files lay before it.
fn compact_after(cluster: &Cluster, script: &str, paths: &[&str]) {
    let old: BTreeSet<String> = paths.iter().flat_map(|path| chunks_of(cluster, path)).collect();
    cluster.sh(script).succeeds();
    wait_until("the old chunks are gone", || stored_chunks(cluster).is_disjoint(&old));
}

/// One pack of `/pack/00` to `/pack/39`.
fn put_pack(cluster: &Cluster) {
    (0..40).for_each(|number| drop(cluster.write(format!("pack/{number:02}"), random_bytes(number, 1000))));
    cluster.sh("dfs put -r pack /pack").succeeds();
}

#[test]
fn unchanged_files_come_back_from_any_backup_after_two_compactions() {
    let cluster = Cluster::start(&format!("--nodes 2 --set replicas=2 {SETTINGS}"));
    let append = |lines: &str| format!("for line in {lines}; do echo $line | dfs append - /log || exit; done");
    put_pack(&cluster);
    cluster.sh(&format!("{} && chunkmill backup first", append("a b c"))).succeeds();
    compact_after(&cluster, &format!("dfs rm '/pack/?[2-9]' && {}", append("d")), &["/pack/00", "/log"]);
    cluster.chunkmill(["backup", "second"]).succeeds();
    compact_after(&cluster, &format!("dfs rm '/pack/?1' && {}", append("e f g")), &["/pack/00", "/log"]);
    let untouched = [0, 10, 20, 30].map(|seed| random_bytes(seed, 1000)).concat();

    for (backup, log, damaged) in [("second", "a\nb\nc\nd\n", 4), ("first", "a\nb\nc\n", 36)] {
        cluster.sh(&format!("chunkmill local down && chunkmill restore {backup} && chunkmill local up")).succeeds();
        assert!(cluster.cat("/pack/?0") == untouched, "{backup}");
        assert_eq!(cluster.cat("/log"), log.as_bytes());
        let report = cluster.dfs(["fsck", "--json"]).outcome().json();
        assert_eq!(report["damaged_files"].as_array().unwrap().len(), damaged, "only those that were removed");
        assert_eq!(cluster.chunkmill(["kept"]).json(), serde_json::json!([]));
    }
    wait_until("doctor tells why chunks are missing", || {
        cluster.chunkmill(["doctor"]).outcome().text().contains("removed or replaced after the backup")
    });
    cluster.sh("chunkmill release && dfs rm '/pack/?[1-9]'").succeeds();
    cluster.sh("chunkmill local down && chunkmill local up && dfs fsck --verify").succeeds();
    assert!(cluster.cat("/pack/*") == untouched);
}

#[test]
fn a_release_spares_what_a_file_needs_from_a_node_that_is_down_and_nothing_else() {
    let cluster = Cluster::start(&format!("--nodes 2 --set replicas=1 {SETTINGS}"));
    put_pack(&cluster);
    cluster.chunkmill(["backup", "saved"]).succeeds();
    compact_after(&cluster, "dfs rm '/pack/?[1-9]'", &["/pack/00"]);
    cluster.sh("for line in a b c; do echo $line | dfs append - /later || exit; done").succeeds();
    compact_after(&cluster, "echo d | dfs append - /later", &["/later"]);
    let needed = cluster.locate("/pack/00").remove(0);

    cluster.sh("chunkmill local down && chunkmill restore saved").succeeds();
    let holder = &needed.nodes[0];
    cluster.members().iter().filter(|name| *name != holder).for_each(|name| cluster.restart(name));
    cluster.dfs(["cat", "/pack/00"]).fails("no live node has a replica");
    cluster.chunkmill(["release"]).succeeds();

    cluster.restart(holder);
    wait_until("the file is back", || cluster.dfs(["cat", "/pack/00"]).outcome().stdout == random_bytes(0, 1000));
    wait_until("only its chunk is left", || stored_chunks(&cluster) == BTreeSet::from([needed.chunk.clone()]));
    assert!(cluster.cat("/pack/30") == random_bytes(30, 1000));
}
