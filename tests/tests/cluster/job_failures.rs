//! A job that fails says where and why, and can be looked into.

use chunkmill_tests::{example, wait_for};

use crate::target::{Target, on_both};

on_both!(
    a_failure_explains_itself_and_can_be_replayed,
    a_failed_reduce_is_replayed_on_its_partition,
    a_job_that_succeeded_is_replayed_while_its_input_is_there,
    a_failure_names_its_file_line_and_record_or_its_key,
    a_failure_in_a_pipeline_fails_the_job_and_no_match_does_not,
    a_counter_that_overflows_fails_the_job,
    a_script_that_cannot_start_stops_the_job_at_once,
    the_summary_names_skew_and_what_was_skipped,
);

/// The command that a message suggests in quotes, less the program's name.
fn suggested<'a>(message: &'a str, verb: &str) -> &'a str {
    let mut commands = message.split('"').filter_map(|quoted| quoted.strip_prefix("mapreduce "));
    commands.find(|command| command.starts_with(verb)).unwrap_or_else(|| panic!("no {verb} in {message}"))
}

fn a_failure_explains_itself_and_can_be_replayed(target: &Target) {
    target.put("@/in/a.txt", "good\nfine\npoison\n");
    target.write("map.sh", "while read -r x; do [ $x != poison ] || { echo cannot digest $x >&2; exit 3; }; done");
    let run = "run --mapper 'sh map.sh' --file map.sh --split-size 10 --input @/in --output @/out --json";
    let outcome = target.command(run).fails("map-00001 failed");
    let node = if target.nodes().is_some() { "on node-" } else { "on local" };
    for fact in [node, "status 3", "/in/a.txt", "byte 10", "cannot digest poison"] {
        assert!(
            outcome.stderr.contains(fact) && outcome.json()["error"].as_str().unwrap().contains(fact),
            "{fact}: {outcome:?}"
        );
    }
    assert!(outcome.json()["state"] == "failed" && !target.exists("@/out"));
    target.wait_until_tidy();

    let logs = target.command(suggested(&outcome.stderr, "logs")).succeeds().text();
    assert!(logs.starts_with("== map-00001, attempt 0, on ") && logs.contains("\ncannot digest poison\n"), "{logs}");
    let replay = suggested(&outcome.stderr, "replay");
    let job = replay.strip_prefix("replay ").unwrap();
    target.command(&format!("logs {job} map-9")).fails("no attempt of map-9");
    target.command(&format!("logs {job} nine")).misused("no task");
    target.command(&format!("wait {job}")).fails("cannot digest poison");

    if target.nodes().is_some() {
        target.remove("@/in");
    }
    target.command(replay).fails("cannot digest poison").expect(1, "map-00001 failed here");
    target.command(&format!("{replay} map-0")).outcome().expect(0, "map-00000 succeeded here");
    target.write("debug.sh", "echo debugging >&2; exec \"$@\"");
    target.command(&format!("{replay} -- sh \"$PWD\"/debug.sh")).fails("debugging").expect(1, "status 3");
    target.command(&format!("{replay} -- no-such-debugger")).fails("cannot start no-such-debugger");
    target.wait_until_tidy();
}

fn a_failed_reduce_is_replayed_on_its_partition(target: &Target) {
    target.put("@/in", "b\nc\na\n");
    let mended = target.path("mended");
    let reducer = format!("'[ -e {} ] && cat || kill -SEGV $$'", mended.display());
    let run = format!("run --mapper cat --reducer {reducer} --split-size 2 --input @/in --output @/out");
    let outcome = target.command(&run).fails("reduce-00000 failed").expect(1, "SIGSEGV");
    target.write(mended, "");
    target.command(&format!("{} --output kept", suggested(&outcome.stderr, "replay"))).succeeds();
    assert_eq!((target.read("kept/part-00000"), target.exists("@/out")), (b"a\nb\nc\n".to_vec(), false));
}

fn a_job_that_succeeded_is_replayed_while_its_input_is_there(target: &Target) {
    target.put("@/in/a", "b\na\n");
    target.write("map.sh", "tr a-z A-Z");
    let report = target.command("run --mapper 'sh map.sh' --file map.sh --input @/in --output @/out").json();
    let replay = format!("replay {}", report["job"].as_str().unwrap());
    target.command(&replay).fails("name one, such as map-0");
    target.command(&format!("{replay} reduce-0 --output kept")).outcome().expect(0, "reduce-00000 succeeded here");
    assert_eq!(target.read("kept/part-00000"), b"A\nB\n");

    match target.nodes() {
        Some(cluster) => drop(cluster.dfs(["rm", "-r", "--skip-trash", "/in"]).succeeds()),
        None => target.remove("@/in"),
    }
    for task in ["map-0", "reduce-0"] {
        // A removed folder is freed a moment later, and until then the task still runs.
        let attempt = || target.command(&format!("{replay} {task}")).outcome();
        let refusal = wait_for("the input is freed", || Some(attempt()).filter(|replay| replay.status != Some(0)));
        assert!(refusal.stderr.contains(&target.at("its input @/in/a has been removed")), "{refusal:?}");
        assert!(!refusal.stderr.contains("failed here"), "{refusal:?}");
    }
}

fn a_failure_names_its_file_line_and_record_or_its_key(target: &Target) {
    let long = "x".repeat(5000);
    target.put("@/in/a", "head\t1\nreduce error\t2\n");
    target.put("@/in/b", format!("b\t1\r\n\nmap error\nmap crash\n{long}\n"));
    target.put("@/in/c", "c\t1\n");
    let fragile = format!("--program {}", example("fragile").display());
    let failure = |job: &str, input: &str| {
        let run = format!("run {job} --max-attempts 1 --input {input} --output @/out");
        target.command(&run).fails("Input: ").stderr
    };
    let third = target.at(r#"@/in/b, the record at byte 6, on line 3: "map error""#);
    for (job, named) in [
        ("top", third.clone()),
        (&fragile, third.clone()),
        ("--mapper 'awk \"/map e/ { exit 1 }\" | sort' --format jsonl", third.clone()),
        ("--mapper 'read -r first && [ \"${first%?1}\" = head ] && ! grep -q \"map e\"'", third.clone()),
        ("--mapper '! grep -q xxx'", format!(r#"on line 5: "{}...""#, &long[..200])),
        ("--mapper 'cat; exit 1'", target.at("one of 3 files, which it was fed together: @/in/a, @/in/b, @/in/c")),
        ("--reducer '! grep -q crash'", r#"Input: the key "map crash""#.to_owned()),
    ] {
        let message = failure(job, "@/in");
        assert!(message.contains(&named), "{job}: {message}");
    }
    target.put("@/late", format!("{}map crash\n", "fine\n".repeat(3000)));
    let message = failure(&format!("{fragile} --split-size 6000"), "@/late");
    assert!(message.contains(r#"at byte 15000, on line 3001: "map crash""#), "{message}");
}

fn a_failure_in_a_pipeline_fails_the_job_and_no_match_does_not(target: &Target) {
    target.put("@/in", "a\n");
    let run = |commands: &str| target.command(&format!("run {commands} --input @/in --output @/out --max-attempts 1"));
    for role in ["mapper", "combiner", "reducer"] {
        run(&format!("--{role} '(cat; exit 3) | sort'")).fails("because `(cat; exit 3)` exited with status 3");
    }
    run("--mapper 'grep b | sort' --reducer 'grep c; yes | head -n 1'").succeeds();
    assert_eq!(target.text("@/out"), "y\n");
}

fn a_counter_that_overflows_fails_the_job(target: &Target) {
    target.put("@/in", "9223372036854775807\n1\n");
    let run = |options: &str| target.command(&format!("run {options} --input @/in --output @/out"));
    let count = "--mapper 'sed s/^/reporter:counter:my,sum,/ >&2'";
    for options in [count, &format!("{count} --split-size 20"), &count.replace("sum,", "sum,9")] {
        run(options).fails("the counter my.sum overflows");
    }
    target.put("@/in", "9223372036854775807\n0000000000000000001\n-1\n");
    assert_eq!(run(&format!("{count} --split-size 20")).json()["counters"]["my"]["sum"], i64::MAX);
}

fn a_script_that_cannot_start_stops_the_job_at_once(target: &Target) {
    target.put("@/in", "x\n".repeat(2000));
    target.write("dos.sh", "#!/bin/sh\r\ncat\r\n");
    target.write("old.py", "#!/usr/bin/python0\n");
    for (script, cause) in [("dos.sh", "CRLF"), ("old.py", "/usr/bin/python0")] {
        let run = format!("run --mapper ./{script} --file {script} --split-size 2 --input @/in --output @/out --json");
        let report = target.command(&run).fails(cause).json();
        assert!(report["maps"] == 2000 && report["attempts"]["failed"].as_u64() < Some(50), "{report}");
    }
}

fn the_summary_names_skew_and_what_was_skipped(target: &Target) {
    let light: String = (0..100).map(|key| format!("{key}\t1\n")).collect();
    target.put("@/in/a", format!("poison\n{light}{}", "whale\t1\n".repeat(5000)));
    target.put("@/in/b.gz", b"\x1f\x8b\x08 cut");
    let mapper = "'awk \"/poison/ { exit 1 } { print }\"'";
    let skips = "--skip-bad-records 1 --skip-bad-files 1";
    let run = format!("run --mapper {mapper} --reducer 'wc -l' --reducers 4 {skips} --input @/in --output @/out");
    let summary = target.command(&run).succeeds().text();
    let parts = target.files("@/out");
    let is_heavy = |part: &u32| String::from_utf8_lossy(&parts[&format!("part-0000{part}")]).trim().len() == 4;
    let heaviest = format!("the heaviest partition is {}", (0..4).find(is_heavy).unwrap());
    for fact in [&heaviest, "\"whale\" 5,000", "the record at byte 0 of @/in/a", "all of @/in/b.gz"] {
        assert!(summary.contains(&target.at(fact)), "{fact}: {summary}");
    }
}
