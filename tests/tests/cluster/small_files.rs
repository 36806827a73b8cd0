//! Many small files, appended records and their compaction, as the commands and jobs see them.

use std::fs;

use chunkmill_tests::wait_until;

use crate::target::{Target, count_lines, prose, word_counts};

const FILES: u64 = 300;

#[test]
fn small_files_share_chunks_and_give_their_space_back_without_seeming_changed() {
    let target = Target::cluster("--slots 1 --set dead-after=2s");
    let cluster = target.nodes().unwrap();
    let text = |number: u64| prose(number, number as usize % 50 * 80);
    let all: String = (0..FILES).map(text).collect();
    (0..FILES).for_each(|number| drop(target.write(format!("tree/{}/{number:03}", number / 100), text(number))));
    target
        .sh("mkdir -p tree/empty/within && dfs put -r tree /tree && dfs get -r /tree back && diff -r tree back")
        .succeeds();
    assert_eq!(cluster.replica_count(), 3 * all.len().div_ceil(64 << 10));
    assert!(cluster.cat("/tree/?/*") == all.as_bytes());
    assert!(target.dfs(["getmerge", "/tree", "-"]).succeeds().stdout == all.as_bytes());
    target.command("run wordcount --input /tree --output /counts").succeeds();
    assert!(target.bytes("/counts") == count_lines(word_counts(all.as_bytes())));

    target.sh("dfs cp -r /tree /snapshot && dfs rm '/tree/?/??[1-9]'").succeeds();
    assert!(cluster.cat("/snapshot/?/*") == all.as_bytes());
    target.write(
        "count.toml",
        "[[stage]]\nname = 'c'\njob = 'grep'\nparams = { pattern = 'none' }\ninput = '/tree'\noutput = '/c'\n",
    );
    let state = || target.command("pipeline count.toml").json()["stages"][0]["state"].clone();
    assert_eq!(state(), "succeeded");
    let listing = || target.dfs(["ls", "-R", "/tree"]).json();
    let (before, live) = (listing(), (0..FILES).step_by(10).map(text).collect::<String>());
    target.sh("dfs rm -r /snapshot /counts && dfs trash empty").succeeds();
    wait_until("disk use is within twice the live bytes", || {
        let replicas = (1..=3).flat_map(|node| cluster.replica_files(&format!("node-{node}")));
        let used: u64 = replicas.filter_map(|file| Some(fs::metadata(file).ok()?.len())).sum();
        used <= 2 * 3 * live.len() as u64
    });
    assert!(cluster.cat("/tree/?/*") == live.as_bytes());
    assert_eq!((listing(), state()), (before, "unchanged".into()));

    target.write("tree/0/010", text(10).to_uppercase());
    let synced = target.dfs(["sync", "tree", "/tree"]).json();
    assert_eq!((&synced["sent"], &synced["unchanged"]), (&271.into(), &29.into()));
    target.sh("dfs put -r -f tree/. /tree && dfs get -r /tree again && diff -r tree again && dfs fsck").succeeds();
}

#[test]
fn a_job_sees_a_file_as_it_was_though_it_grows_and_is_merged() {
    let target = Target::cluster("--nodes 1 --slots 1 --set replicas=1 --set dead-after=2s");
    let cluster = target.nodes().unwrap();
    let append = |line: &str| drop(target.dfs(["append", "-", "/logs/a"]).stdin(line).succeeds());
    ["1\n", "", "2\n", "3\n"].into_iter().for_each(append);
    let gate = target.gate("gate");
    let line = format!("run --mapper {} --reducers 0 --split-size 2 --input /logs --output /out", gate.command());
    let job = target.command(&line).spawn();
    gate.wait_for(1);
    append("4\n");
    wait_until("the records are merged", || cluster.locate("/logs/a").len() == 1);
    gate.open();
    job.wait().expect(0, "");
    assert_eq!((target.text("/out"), cluster.cat("/logs/a")), ("1\n2\n3\n".into(), b"1\n2\n3\n4\n".into()));

    target.dfs(["append", "-", "/logs"]).fails("is a folder");
    target.dfs(["append", "-", "/new/"]).fails("names a folder");
    target.dfs(["append", ".", "/logs/a"]).fails("is a folder");
    target.dfs(["append", "missing", "/logs/a"]).fails("no such file");
}
