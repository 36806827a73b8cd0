//! A job that fails says where and why, and can be looked into.

use crate::site::{Site, on_both};

on_both!(
    a_failure_explains_itself_and_can_be_replayed,
    a_failed_reduce_is_replayed_on_its_partition,
    a_script_that_cannot_start_stops_the_job_at_once,
    the_summary_names_skew_and_what_was_skipped,
);

/// The command that a message suggests in quotes, less the program's name.
fn suggested<'a>(message: &'a str, verb: &str) -> &'a str {
    let mut commands = message.split('"').filter_map(|quoted| quoted.strip_prefix("mapreduce "));
    commands.find(|command| command.starts_with(verb)).unwrap_or_else(|| panic!("no {verb} in {message}"))
}

fn a_failure_explains_itself_and_can_be_replayed(site: &Site) {
    site.put("@/in/a.txt", "good\nfine\npoison\n");
    site.write("map.sh", "while read -r x; do [ $x != poison ] || { echo cannot digest $x >&2; exit 3; }; done");
    let run = "run --mapper 'sh map.sh' --file map.sh --split-size 10 --input @/in --output @/out --json";
    let outcome = site.command(run).fails("map-00001 failed");
    let node = if site.nodes().is_some() { "on node-" } else { "on local" };
    for fact in [node, "status 3", "/in/a.txt", "byte 10", "cannot digest poison"] {
        assert!(
            outcome.stderr.contains(fact) && outcome.json()["error"].as_str().unwrap().contains(fact),
            "{fact}: {outcome:?}"
        );
    }
    assert!(outcome.json()["state"] == "failed" && !site.exists("@/out"));
    site.wait_until_tidy();

    let logs = site.command(suggested(&outcome.stderr, "logs")).succeeds().text();
    assert!(logs.starts_with("== map-00001, attempt 0, on ") && logs.contains("\ncannot digest poison\n"), "{logs}");
    let replay = suggested(&outcome.stderr, "replay");
    let job = replay.strip_prefix("replay ").unwrap();
    site.command(&format!("logs {job} map-9")).fails("no attempt of map-9");
    site.command(&format!("logs {job} nine")).misused("no task");
    site.command(&format!("wait {job}")).fails("cannot digest poison");

    if site.nodes().is_some() {
        site.remove("@/in");
    }
    site.command(replay).fails("cannot digest poison").expect(1, "map-00001 failed here");
    site.command(&format!("{replay} map-0")).outcome().expect(0, "map-00000 succeeded here");
    site.write("debug.sh", "echo debugging >&2; exec \"$@\"");
    site.command(&format!("{replay} -- sh \"$PWD\"/debug.sh")).fails("debugging").expect(1, "status 3");
    site.command(&format!("{replay} -- no-such-debugger")).fails("cannot start no-such-debugger");
    site.wait_until_tidy();
}

fn a_failed_reduce_is_replayed_on_its_partition(site: &Site) {
    site.put("@/in", "b\nc\na\n");
    let mended = site.path("mended");
    let reducer = format!("'[ -e {} ] && cat || kill -SEGV $$'", mended.display());
    let run = format!("run --mapper cat --reducer {reducer} --split-size 2 --input @/in --output @/out");
    let outcome = site.command(&run).fails("reduce-00000 failed").expect(1, "SIGSEGV");
    site.write(mended, "");
    site.command(&format!("{} --output kept", suggested(&outcome.stderr, "replay"))).succeeds();
    assert_eq!((site.read("kept/part-00000"), site.exists("@/out")), (b"a\nb\nc\n".to_vec(), false));
}

fn a_script_that_cannot_start_stops_the_job_at_once(site: &Site) {
    site.put("@/in", "x\n".repeat(2000));
    site.write("dos.sh", "#!/bin/sh\r\ncat\r\n");
    site.write("old.py", "#!/usr/bin/python0\n");
    for (script, cause) in [("dos.sh", "CRLF"), ("old.py", "/usr/bin/python0")] {
        let run = format!("run --mapper ./{script} --file {script} --split-size 2 --input @/in --output @/out --json");
        let report = site.command(&run).fails(cause).json();
        assert!(report["maps"] == 2000 && report["attempts"]["failed"].as_u64() < Some(50), "{report}");
    }
}

fn the_summary_names_skew_and_what_was_skipped(site: &Site) {
    let light: String = (0..100).map(|key| format!("{key}\t1\n")).collect();
    site.put("@/in/a", format!("poison\n{light}{}", "whale\t1\n".repeat(5000)));
    site.put("@/in/b.gz", b"\x1f\x8b\x08 cut");
    let mapper = "'awk \"/poison/ { exit 1 } { print }\"'";
    let skips = "--skip-bad-records 1 --skip-bad-files 1";
    let run = format!("run --mapper {mapper} --reducer 'wc -l' --reducers 4 {skips} --input @/in --output @/out");
    let summary = site.command(&run).succeeds().text();
    let parts = site.files("@/out");
    let is_heavy = |part: &u32| String::from_utf8_lossy(&parts[&format!("part-0000{part}")]).trim().len() == 4;
    let heaviest = format!("the heaviest partition is {}", (0..4).find(is_heavy).unwrap());
    for fact in [&heaviest, "\"whale\" 5,000", "the record at byte 0 of @/in/a", "all of @/in/b.gz"] {
        assert!(summary.contains(&site.at(fact)), "{fact}: {summary}");
    }
}
