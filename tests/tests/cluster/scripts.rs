//! Scripts under `mapreduce run`, on the real programs.

use std::collections::{BTreeMap, BTreeSet};

use chunkmill_tests::{Cluster, Run, Sandbox, skip};

use crate::manual::run_examples;

const SUM: &str = r#"awk -F '\t' '{ n[$1] += $2 } END { for (key in n) print key "\t" n[key] }' | sort"#;

pub fn has_python(sandbox: &Sandbox) -> bool {
    let found = sandbox.sh("python3 -c pass").outcome().status == Some(0);
    if !found {
        skip("needs python3");
    }
    found
}

/// `options` is cut at spaces.
fn run(sandbox: &Sandbox, options: &str, mapper: &str) -> Run {
    sandbox.mapreduce(["run", "--mapper", mapper]).args(options.split(' '))
}

fn local(sandbox: &Sandbox, mapper: &str) -> Run {
    run(sandbox, "--local --input in --output out --overwrite", mapper)
}

fn local_output(sandbox: &Sandbox) -> String {
    sandbox.sh("cat out/part-*").succeeds().text()
}

fn text(cluster: &Cluster, pattern: &str) -> String {
    String::from_utf8(cluster.cat(pattern)).unwrap()
}

#[test]
fn scripts_sort_combine_and_count_on_a_cluster() {
    let cluster = Cluster::start("--nodes 3");
    let visits: String = (0..9000).rev().map(|n| format!("user{:02}\t{n:04}\tpage\n", n % 30)).collect();
    cluster.put("/visits", visits);

    let options = "--input /visits --output /first --key-fields 2 --partition-fields 1 --reducers 3";
    run(&cluster, options, "cat").args(["--reducer", "awk '$1 != user { user = $1; print }'"]).succeeds();
    let mut firsts: Vec<_> = text(&cluster, "/first/part-*").lines().map(String::from).collect();
    firsts.sort();
    assert_eq!(firsts, (0..30).map(|n| format!("user{n:02}\t{n:04}\tpage")).collect::<Vec<_>>());

    let count =
        r#"awk -F '\t' '{ print $1 ":" $4 "\t1" } END { print "reporter:counter:my,lines," NR > "/dev/stderr" }'"#;
    let job = run(&cluster, "--input /visits --output /sums --with-path", count);
    let report = job.args(["--combiner", SUM, "--reducer", SUM]).json();
    assert_eq!(text(&cluster, "/sums/part-*"), "/visits:page\t9000\n");
    assert_eq!(report["counters"]["my"]["lines"], 9000);
    assert_eq!(report["maps"], 3);
    assert_eq!(report["counters"]["task"]["reduce_input_records"], 3);
}

#[test]
fn files_folders_and_archives_are_shipped_once_to_each_node() {
    let cluster = Cluster::start("--nodes 2 --slots 1");
    cluster.put("/in", "x\n".repeat(8));
    cluster.put("/lib/stored.txt", "stored");
    cluster.write("tables/deep/local.txt", "folder");
    cluster.write("kit/bin/tool", "#!/bin/sh\necho archive\n");
    cluster.sh("chmod +x kit/bin/tool && ln -s tool kit/bin/link && tar -czf kit.tgz -C kit .").succeeds();
    cluster.write(
        "map.sh",
        "#!/bin/sh\necho $CHUNKMILL_NODE $(cat stored.txt) $(cat tables/deep/local.txt) $(env/bin/link) \
         $(stat -L -c %i.%z map.sh stored.txt tables/deep/local.txt env/bin/tool)\n",
    );
    let shipped = "--file map.sh --file dfs:/lib/stored.txt --file tables --archive kit.tgz#env";
    run(&cluster, &format!("--input /in --output /out --split-size 2 {shipped}"), "map.sh").succeeds();

    let output = text(&cluster, "/out/part-*");
    let mut copies = BTreeMap::<_, BTreeSet<_>>::new();
    for (node, seen) in output.lines().map(|line| line.split_once(" stored folder archive ").expect(line)) {
        copies.entry(node).or_default().insert(seen);
    }
    assert_eq!(output.lines().count(), 8);
    assert!(copies.iter().all(|(node, seen)| node.starts_with("node-") && seen.len() == 1), "{copies:?}");
}

#[test]
fn whole_files_come_as_local_paths() {
    let cluster = Cluster::start("--nodes 2");
    let large = chunkmill_tests::random_bytes(1, 200_000);
    cluster.put("/in/a b.gz", &large);
    cluster.put("/in/empty", "");
    let sums = r#"while IFS='	' read -r name file; do echo "$name $(cksum < "$file")"; done"#;
    run(&cluster, "--input /in --output /out --format whole-file --with-path", sums).succeeds();
    let sum = |bytes: &[u8]| cluster.sh("cksum").stdin(bytes).succeeds().text();
    assert_eq!(text(&cluster, "/out/part-*"), format!("/in/a b.gz {}/in/empty {}", sum(&large), sum(b"")));
}

#[test]
fn the_environment_is_the_tasks_own() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let show = r#"[ "$CHUNKMILL_ATTEMPT" = 1 ] || { touch left "$HOME/left" "$TMPDIR/left"; exit 1; }
        echo "$CHUNKMILL_PARAM_DAY|$COLOUR|${SECRET-unset}|$(find . "$HOME" "$TMPDIR" -name left)""#;
    let job = local(&sandbox, show).args(["--param", "day=a b", "--env", "COLOUR=x=y"]);
    assert_eq!(job.env("SECRET", "1").json()["attempts"]["failed"], 1);
    assert_eq!(local_output(&sandbox), "a b|x=y|unset|\n");
}

#[test]
fn huge_and_unread_pipes_do_not_deadlock() {
    let sandbox = Sandbox::new();
    let line = format!("{}\n", "x".repeat(3 << 20));
    sandbox.write("in", line.repeat(2));
    let noisy = "head -c 3000000 /dev/zero >&2; cat";
    local(&sandbox, noisy).args(["--combiner", noisy, "--reducer", "head -n 1"]).succeeds();
    assert!(local_output(&sandbox) == line);
}

#[test]
fn the_output_of_a_background_process_is_waited_for_or_the_job_fails() {
    let sandbox = Sandbox::new();
    let lines = "line\n".repeat(200_000);
    sandbox.write("in", &lines);
    let stuck = run(&sandbox, "--local --input in --output stuck", "sleep 600 & cat").spawn();
    for mapper in ["exec 3<&0; (sleep 3; cat <&3) &", "sleep 600 >/dev/null & cat"] {
        local(&sandbox, mapper).args(["--reducers", "0"]).succeeds();
        assert!(local_output(&sandbox) == lines, "{mapper}");
    }
    stuck.wait().expect(1, "a background process still holds its output");
}

#[test]
fn python_fails_a_pipeline_when_it_crashes_but_not_when_its_reader_has_had_enough() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    if has_python(&sandbox) {
        for reader in ["sort", "head -n 1", "grep absent | sort; echo done"] {
            local(&sandbox, &format!("python3 -c 'for x in open(0): print(x); 1 / 0' | {reader}"))
                .fails("ZeroDivision");
        }
        local(&sandbox, "python3 -c 'while 1: print(1)' 2>/dev/null | head -n 1").succeeds();
        assert_eq!(local_output(&sandbox), "1\n");
    }
}

#[test]
fn a_script_sees_an_orphan_vanish_and_one_at_work_is_waited_for() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    let orphan = "(sleep 600 >/dev/null & echo $! >pid); kill $(cat pid); while kill -0 $(cat pid); do sleep .1; done";
    let busy = "(timeout 3 sh -c 'while :; do :; done'; echo late) &";
    local(&sandbox, &format!("{orphan}; {busy}")).args(["--reducers", "0"]).succeeds();
    assert_eq!(local_output(&sandbox), "late\n");
}

#[test]
fn a_script_that_cannot_run_is_told_why() {
    let sandbox = Sandbox::new();
    sandbox.write("in", "a\n");
    for (script, command, reason) in [
        ("#!/no/such/python\n", "./job", "the interpreter /no/such/python"),
        ("#!/usr/bin/env python9\n", "job", "the interpreter python9"),
        ("#!/bin/sh\r\ncat\r\n", "./job", "CRLF"),
        ("#!/usr/bin/env sh\r\ncat\r\n", "cat | ./job", "CRLF"),
        ("\u{feff}#!/usr/bin/awk -f\n{ print }\n", "./job", "byte-order mark"),
        ("", "python9 job", "the command python9 was not found"),
        ("", "sh other.sh", "ship it with --file other.sh"),
    ] {
        sandbox.write("job", script);
        local(&sandbox, command).args(["--file", "job", "--skip-bad-records", "5"]).fails(reason);
        assert!(!sandbox.path("out").exists());
    }
    sandbox.write("job.py", "from sys import stdin\nprint(stdin.read())\n");
    for command in ["job.py", "./job.py"] {
        local(&sandbox, command).args(["--file", "job.py"]).fails(&format!("write \"python3 {command}\""));
    }
}

#[test]
fn a_mappers_bad_record_is_named_or_skipped() {
    let sandbox = Sandbox::new();
    let good = "good\n".repeat(300);
    sandbox.write("in", format!("{good}exit\n{good}kill\n"));
    let mapper = r#"while read -r line; do
        case $line in exit) echo "cannot take it" >&2; exit 7;; kill) kill -9 $$;; esac; echo "$line"
    done"#;
    let failure = local(&sandbox, mapper).fails("exited with status 7").stderr;
    assert!(failure.contains("/in, the record at byte 1500") && failure.contains("cannot take it"), "{failure}");

    let report = local(&sandbox, mapper).args(["--skip-bad-records", "2"]).json();
    let offsets: Vec<_> = report["skipped"].as_array().unwrap().iter().map(|record| &record["offset"]).collect();
    assert_eq!(offsets, [1500, 3005]);
    assert_eq!(local_output(&sandbox), good.repeat(2));
    assert_eq!(sandbox.read("out/_skipped/map-00000"), b"exit\nkill\n");
}

#[test]
fn the_manuals_examples_print_what_it_says() {
    let sandbox = Sandbox::new();
    run_examples(&sandbox, include_str!("../../../docs/streaming.md"));
    run_examples(&Sandbox::new(), include_str!("../../../docs/input.md"));
    if has_python(&sandbox) {
        run_examples(&sandbox, include_str!("../../../docs/scripts.md"));
        run_examples(&sandbox, include_str!("../../../README.md").split_once("## Write a job").unwrap().1);
    }
}
