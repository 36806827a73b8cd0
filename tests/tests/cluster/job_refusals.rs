//! Bad input to `mapreduce` gets one clear message and changes nothing.

use chunkmill_tests::Sandbox;
use serde_json::json;

use crate::target::{Target, on_both};

on_both!(
    a_bad_job_is_refused_before_any_work,
    overwrite_replaces_only_a_jobs_output,
    long_names_are_refused_or_shown_safely
);

fn a_bad_job_is_refused_before_any_work(target: &Target) {
    target.put("@/d/in/a", "a\n");
    target.put("@/d/big", "x\n".repeat(600_000));
    let before = target.files("@/d");
    for (line, status, reason) in [
        ("wordcount --input @/d/missing --output @/d/out", 1, "/d/missing"),
        ("wordcount --input @/d/in '@/d/*.txt' --output @/d/out", 1, "/d/*.txt matches no"),
        ("wordcount --input @/d/big --output @/d/in", 1, "already exists"),
        ("wordcount --input @/d/in --output @/d/big --overwrite", 1, "is a file"),
        ("wordcount --input @/d/in --output @/d/big/out", 1, "/d/big is a file"),
        ("wordcount --input @/d/in --output @/d/out --file missing.py", 1, "missing.py"),
        ("--program /bin/true --input @/d/in --output @/d/out", 1, "cannot run /bin/true"),
        ("wordcuont --input @/d/in --output @/d/out", 2, "wordcount, top, sort, grep, distinct, index"),
        ("top --param m=3 --input @/d/in --output @/d/out", 2, "unknown parameter"),
        ("top --param n=many --input @/d/in --output @/d/out", 2, "many"),
        ("grep --input @/d/in --output @/d/out", 2, "pattern"),
        ("grep --param 'pattern=(' --input @/d/in --output @/d/out", 2, "unclosed group"),
        ("sort --reducers 0 --input @/d/in --output @/d/out", 2, "maps only"),
        ("sort --encoding klingon --input @/d/in --output @/d/out", 2, "klingon"),
        ("sort --csv-header --input @/d/in --output @/d/out", 2, "--format csv"),
        ("--mapper '' --input @/d/in --output @/d/out", 2, "--mapper is empty"),
        ("sort --input @/d/big --split-size 1 --output @/d/out", 1, "the limit is 1000000"),
        (&format!("sort --input @/d/in --output @/d/{}", "n".repeat(256)), 1, "name"),
    ] {
        let outcome = target.command(&format!("run {line}")).outcome().expect(status, reason);
        assert!(outcome.stdout.is_empty() && outcome.stderr.starts_with("error: "), "{outcome:?}");
    }
    assert_eq!(target.files("@/d"), before);
    assert_eq!(target.command("list").json(), json!([]));
    target.wait_until_tidy();
}

fn overwrite_replaces_only_a_jobs_output(target: &Target) {
    target.put("@/in/a", "b\na\n");
    target.put("@/mine/thesis", "the only copy\n");
    target.command("run sort --reducers 2 --input @/in --output @/out").succeeds();
    target.command("run sort --input @/in --output @/out").fails("--overwrite");
    target.command("run sort --input @/in --output @/mine --overwrite").fails("_SUCCESS");
    for input in ["@/out", "@/out/part-00000", "'@/o*'"] {
        target.command(&format!("run sort --input @/in {input} --output @/out --overwrite")).fails("the job reads");
    }
    target.command("run --mapper false --input @/in --output @/out --overwrite").fails("status 1");
    assert_eq!((target.text("@/out"), target.files("@/mine").len()), ("a\nb\n".into(), 1));

    target.command("run wordcount --input @/in --output @/out --overwrite").succeeds();
    assert_eq!(Vec::from_iter(target.files("@/out").keys()), ["_SUCCESS", "part-00000"]);
    assert_eq!(target.text("@/out"), "a\t1\nb\t1\n");
    target.remove("@/mine/thesis");
    target.command("run sort --input @/in --output @/mine --overwrite").succeeds();
}

fn long_names_are_refused_or_shown_safely(target: &Target) {
    target.put("@/in", "a\n");
    let named = |name: &str| target.command("run sort --input @/in --output @/out --name").args([name]);
    named(&"n".repeat(70_000)).misused("the job's name has 70000 bytes, and the limit is 1024");
    let longest = format!("two\nlines{}", "n".repeat(1015));
    named(&longest).succeeds();
    assert_eq!(target.command("list").json()[0]["name"], longest);
    let listing = target.command("list").succeeds().text();
    assert!(listing.lines().count() == 2 && listing.len() < 1000, "{listing}");

    let counting = |bytes| {
        let mapper = format!("echo reporter:counter:group,{},1 >&2", "c".repeat(bytes));
        target.command("run --input @/in --output @/counted --mapper").args([mapper])
    };
    counting(1025).fails("a counter's name has 1025 bytes, and the limit is 1024");
    counting(1024).succeeds();
}

#[test]
fn options_that_contradict_each_other_or_pass_a_limit_need_no_cluster_to_be_refused() {
    let sandbox = Sandbox::new();
    for (options, reason) in [
        ("", "nothing says what to run"),
        ("sort --mapper cat", "--mapper makes a job of its own"),
        ("--file a.py b.py --mapper cat", "to ship b.py, give it a --file of its own"),
        ("--program p --reducer cat", "--reducer makes a job of its own"),
        ("sort --key-fields 2", "only for scripts"),
        ("--mapper cat --reducer cat --reducers 0", "maps only"),
        ("sort --local --detach", "--detach"),
        ("sort --lines-per-task 5 --split-size 1MiB", "--split-size"),
        ("sort --memory 64MiB --task-memory 1GiB", "does not fit"),
        ("top --param n=1 --param n=2", "both"),
        ("top --param n", "KEY=VALUE"),
        ("sort --archive env.zip", "env.tar.gz#env"),
        ("sort --format xml", "whole-file"),
        ("sort --timeout 0s", "leave the option out"),
        ("sort --reducers 20001", "the limit is 20000"),
        ("sort --replicas 0", "0 copies"),
        ("sort --split-size 0", "--split-size"),
    ] {
        sandbox.sh(&format!("mapreduce run {options} --input /in --output /out")).misused(reason);
    }
    sandbox.sh("mapreduce run sort --input /in --output /out").fails("chunkmill local up");
}

#[test]
fn a_cluster_refuses_relative_paths_unknown_jobs_and_work_while_it_is_down() {
    let target = Target::cluster("--nodes 1 --set replicas=1");
    target.put("/in", "a\n");
    target.command("run sort --input in --output /out").fails("absolute");
    target.command("run sort --input /in --output out").fails("absolute");
    for verb in ["status", "wait", "kill", "logs", "replay"] {
        target.command(&format!("{verb} 7")).fails("there is no job 7");
        target.command(&format!("{verb} local-00000000")).fails("there is no job local-00000000");
    }
    target.nodes().unwrap().down();
    target.command("run sort --input /in --output /out").fails("is not running");
}
