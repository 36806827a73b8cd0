//! `--each-file` gives one result for each file, and any script may leave files in `$CHUNKMILL_OUTPUT`.

use std::collections::BTreeMap;

use chunkmill_tests::Run;
use serde_json::{Value, json};

use crate::target::{Target, on_both};

on_both!(
    each_file_has_a_result_under_its_own_name,
    names_stay_text,
    a_file_on_which_the_command_fails_is_named_or_skipped,
    only_new_and_changed_files_are_run,
    a_stage_runs_only_its_new_files,
    side_files_come_from_the_winning_attempt,
    a_name_is_written_only_once,
    a_side_file_removes_nothing_else_from_a_partitioned_output,
);

const ODD_NAMES: [&str; 9] =
    ["a b", "it's", "\"q\"", "$(exit 7)", "`exit 7`;x", "-n", "{out}", "d ir/{in}\n*\\", "plain.txt"];

/// Puts many files at once. Each holds its own name.
fn put_named(target: &Target, names: impl IntoIterator<Item = impl AsRef<str>>) {
    let top = if target.nodes().is_some() { "in".to_owned() } else { target.at("@/in") };
    names.into_iter().for_each(|name| drop(target.write(format!("{top}/{}", name.as_ref()), name.as_ref())));
    target.nodes().iter().for_each(|cluster| drop(cluster.dfs(["put", "-r", "in", "/in"]).succeeds()));
}

fn each_file(target: &Target, command: &str, options: &str) -> Run {
    target.command(&format!("run {options} --each-file")).args([command])
}

/// The text of each file of a finished output.
#[track_caller]
pub fn results(target: &Target, folder: &str) -> BTreeMap<String, String> {
    let mut files = target.files(folder);
    assert_eq!(files.remove("_SUCCESS"), Some(Vec::new()));
    files.remove(".pipeline-stage");
    files.into_iter().map(|(name, bytes)| (name, String::from_utf8(bytes).unwrap())).collect()
}

pub fn texts<const N: usize>(files: [(&str, &str); N]) -> BTreeMap<String, String> {
    files.map(|(name, text)| (name.to_owned(), text.to_owned())).into()
}

fn each_file_has_a_result_under_its_own_name(target: &Target) {
    let large = "large ".repeat(400_000);
    for (name, text) in [("a.txt", "one"), ("sub/b.tar.x", "two"), ("sub/empty", ""), ("z", &large)] {
        target.put(&format!("@/in/{name}"), text);
    }
    let report = each_file(target, "gzip {in} && gzip -dc {in}.gz > {out}", "--input @/in --output @/out").json();
    assert!(
        results(target, "@/out") == texts([("a.txt", "one"), ("sub/b.tar.x", "two"), ("sub/empty", ""), ("z", &large)])
    );
    assert_eq!((&report["maps"], &report["warnings"]), (&json!(4), &json!([])));
    assert_eq!(target.files("@/in").len(), 4);

    let options = "--input '@/in/*/b*' @/in/a.txt --output @/upper --output-extension up --files-per-task 5";
    assert_eq!(each_file(target, "tr a-z A-Z", options).json()["maps"], 1);
    assert_eq!(results(target, "@/upper"), texts([("a.up", "ONE"), ("sub/b.tar.up", "TWO")]));

    let command = "mkdir {out} && cp {in} {out}/copy && printf %s $CHUNKMILL_INPUT_NAME > {out}.name";
    each_file(target, command, "--input @/in/a.txt --output @/trees --output-suffix .d").succeeds();
    assert_eq!(results(target, "@/trees"), texts([("a.txt.d/copy", "one"), ("a.txt.d.name", "a.txt")]));

    target.put("@/in/a.md", "");
    each_file(target, "cat", "--input @/in --output @/no --output-extension x").fails("would both take the name a.x");
    each_file(target, "cat", "--input @/in --output @/no --reducers 2").misused("cannot be used with");
    target.command("run wordcount --input @/in --output @/no --files-per-task 2").misused("only for --each-file");
    target.wait_until_tidy();
}

fn names_stay_text(target: &Target) {
    put_named(target, ODD_NAMES);
    let expected = |suffix: &str| BTreeMap::from(ODD_NAMES.map(|name| (format!("{name}{suffix}"), name.to_owned())));
    let commands = [
        ("cat {in} > {out}", ""),
        (r#"cp "{in}" '{out}'"#, ""),
        ("sh -c 'cat {in} > {out}.x'", ".x"),
        ("eval cp {in} {out}", ""),
        ("echo cp {in} {out} | sh", ""),
        (r#"printf %s "$CHUNKMILL_INPUT_NAME""#, ""),
    ];
    // Under `--local`, the tasks' own folders lie in the one with spaces too, from the second run on.
    for (command, suffix) in commands {
        each_file(target, command, "--input @/in --output '@/o u t/put' --overwrite --files-per-task 4").succeeds();
        assert_eq!(results(target, "@/o u t/put"), expected(suffix), "{command}");
    }
    each_file(target, r#"printf %s "$(basename {in})""#, "--input @/in --output @/names").succeeds();
    assert_eq!(results(target, "@/names")["$(exit 7)"], "$(exit 7)");
}

fn a_file_on_which_the_command_fails_is_named_or_skipped(target: &Target) {
    put_named(target, ["bad", "flaky", "good", "mute", "stuck"]);
    let command = r#"echo reporter:counter:my,runs,1 >&2
        case $(cat {in}) in
        bad) echo half > {out}; echo half > "$CHUNKMILL_OUTPUT/side"; echo it is bad >&2; exit 3;;
        flaky) [ -e tried ] || { touch tried; exit 1; };;
        mute) exit;;
        stuck) sleep 1000;;
        esac; cp {in} {out}"#;
    let run = |options: &str| each_file(target, command, &format!("--output @/out --files-per-task 9 {options}"));
    let failed = run("--input @/in/good @/in/bad --max-attempts 1").fails("exited with status 3: it is bad");
    failed.expect(1, &target.at("Input: @/in/bad\nTo leave such files out, use --skip-bad-files"));
    run("--input @/in/bad @/in/mute --max-attempts 1 --skip-bad-files 1").fails("raise --skip-bad-files");
    let missing = each_file(target, "no-such-program {in}", "--input @/in --output @/out --skip-bad-files 9");
    missing.fails("the command no-such-program was not found");
    assert!(!target.exists("@/out"));

    let report = run("--input @/in --skip-bad-files 3 --task-timeout 2s").json();
    assert_eq!(results(target, "@/out"), texts([("flaky", "flaky"), ("good", "good")]));
    assert_eq!(report["counters"]["my"]["runs"], 2);
    let skipped = report["skipped"].as_array().unwrap();
    assert_eq!(skipped.len(), 3);
    for (name, cause) in [("bad", "it is bad"), ("mute", "wrote nothing"), ("stuck", "--task-timeout")] {
        let entry = skipped.iter().find(|entry| entry["file"] == target.at(&format!("@/in/{name}"))).unwrap();
        assert!(entry["bad_file"].as_str().unwrap().contains(cause), "{entry}");
    }
}

fn only_new_and_changed_files_are_run(target: &Target) {
    // More results than one log entry holds.
    put_named(target, (0..600).map(|number| format!("d{}/{number}", number % 3)));
    let run = |command: &str, output: &str| {
        let options = format!("--input @/in --output {output} --overwrite --incremental --skip-bad-files 1");
        let report = each_file(target, &format!("{command} {{in}} > {{out}} && [ -s {{out}} ]"), &options).json();
        let mut expected = target.files("@/in");
        expected.retain(|_, bytes| !bytes.is_empty());
        expected.insert("_SUCCESS".into(), Vec::new());
        assert!(target.files(output) == expected);
        let reasons = report["rerun_reasons"].to_string().replace(&target.at("@/in/"), "");
        (report["counters"]["task"]["map_input_records"].clone(), report["files_reused"].clone(), reasons)
    };
    let outcome = |ran: u32, reused: u32, reasons: Value| (json!(ran), json!(reused), reasons.to_string());
    assert_eq!(run("cat", "@/out"), outcome(600, 0, json!(["600 files: there is no earlier incremental run"])));
    assert_eq!(run("cat", "@/out"), outcome(0, 600, json!([])));

    target.put("@/in/new", "new");
    target.put("@/in/empty", "");
    target.put("@/in/d0/3", "d0/X");
    target.remove("@/in/d0/6");
    target.put("@/out/d1/1", "d1/X");
    target.remove("@/out/d1/4");
    let reasons = json!([
        "2 files: new input (first empty)",
        "1 file: changed input (d0/3)",
        "2 files: the earlier result is gone or was edited (first d1/1)"
    ]);
    assert_eq!(run("cat", "@/out"), outcome(5, 596, reasons));
    assert_eq!(run("cat", "@/other"), outcome(1, 600, json!(["1 file: the earlier run gave no result (empty)"])));
    target.put("@/other/new", "edited");
    assert_eq!(target.files("@/out")["new"], b"new");

    let (ran, _, reasons) = run("cat -u", "@/out");
    assert!(ran == 601 && reasons.contains("601 files: the job or its command changed since"), "{reasons}");
}

fn a_stage_runs_only_its_new_files(target: &Target) {
    let stage = "[[stage]]\nname = 'up'\ninput = '@/in'\noutput = '@/out'\neach-file = 'tr a-z A-Z < {in} > {out}'\n\
                 files-per-task = 2\nincremental = true\noutput-suffix = '${end}'\n";
    target.write("p.toml", target.at(stage));
    let run = |end: &str| target.command(&format!("pipeline p.toml --param end={end}")).succeeds().text();
    target.put("@/in/a", "a");
    run(".1");
    assert!(run(".1").contains("unchanged"));
    target.put("@/in/b", "b");
    assert!(run(".1").contains("1 map (1 file reused), 0 reduces; ran 1 file: new input"));
    assert_eq!(results(target, "@/out"), texts([("a.1", "A"), ("b.1", "B")]));
    run(".2");
    assert_eq!(results(target, "@/out"), texts([("a.2", "A"), ("b.2", "B")]));
}

fn side_files_come_from_the_winning_attempt(target: &Target) {
    target.put("@/in", "line\n");
    let mapper = r#"cat; mkdir "$CHUNKMILL_OUTPUT/m"; printf map > "$CHUNKMILL_OUTPUT/m/$CHUNKMILL_ATTEMPT"
        [ $CHUNKMILL_ATTEMPT = 1 ]"#;
    let reducer = r#"cat; cd "$CHUNKMILL_OUTPUT"; mkdir many; cd many; seq 5000 | xargs touch; chmod a-w ."#;
    target.command("run --input @/in --output @/out").args(["--mapper", mapper, "--reducer", reducer]).succeeds();
    let mut expected = texts([("m/1", "map"), ("part-00000", "line\n")]);
    expected.extend((1..=5000).map(|number| (format!("many/{number}"), String::new())));
    assert!(results(target, "@/out") == expected);

    target.write(
        "side.sh",
        r#"cat > "$mapreduce_task_output_dir/copy"; [ "$mapreduce_task_output_dir" = "$CHUNKMILL_OUTPUT" ]"#,
    );
    let local = if target.nodes().is_none() { "--local" } else { "" };
    let streaming =
        format!("streaming {local} -files side.sh -input @/in -output @/hadoop -mapper 'sh side.sh' -reducer NONE");
    target.command(&streaming).succeeds();
    assert_eq!(results(target, "@/hadoop"), texts([("copy", "line\n"), ("part-00000", "")]));
    target.write("side.sh", r#"to=$mapreduce_output_fileoutputformat_outputdir; mkdir -p "$to"; cat > "$to/copy""#);
    target.command(&streaming.replace("@/hadoop", "@/lost")).fails("used a URI as a folder");
    target.wait_until_tidy();
}

fn a_side_file_removes_nothing_else_from_a_partitioned_output(target: &Target) {
    let run = |day: &str, side: &str| {
        target.put("@/in", format!("{day}\tline\n"));
        let mapper = format!(r#"cat; cd "$CHUNKMILL_OUTPUT"; mkdir stats; {side}"#);
        target.command("run --input @/in --output @/out --overwrite --folders-by-key --mapper").args([mapper])
    };
    run("mon", "touch stats/mon; mkdir mon; touch mon/old").succeeds();
    run("tue", "touch stats/tue; mkdir mon; touch mon/note").succeeds();
    let names = || Vec::from_iter(results(target, "@/out").into_keys());
    let all = ["mon/note", "mon/old", "mon/part-00000", "stats/mon", "stats/tue", "tue/part-00000"];
    assert_eq!(names(), all);
    run("wed", "touch mon").fails("a side file would replace the folder");
    assert_eq!(names(), all);
    run("mon", "true").succeeds();
    assert_eq!(names(), all[2..]);
}

fn a_name_is_written_only_once(target: &Target) {
    target.put("@/in/a", "a\n");
    target.put("@/in/b", "b\n");
    for (command, error) in [
        ("echo > same", "took that name too"),
        ("read x; if [ $x = a ]; then echo > d; else mkdir d; echo > d/e; fi", "took that name too"),
        ("echo > _SUCCESS", "keeps that name for itself"),
        ("read x; [ $x = b ] || echo > part-00000", "a part file takes that name"),
        ("ln -s ../task link", "\"link\" is a link"),
        ("mkfifo pipe", "\"pipe\" is a link, a pipe"),
    ] {
        let job =
            target.command("run --input @/in --output @/out --reducers 0 --split-size 2 --max-attempts 1 --mapper");
        job.args([format!("cd \"$CHUNKMILL_OUTPUT\"; {command}")]).fails(error);
    }
    let both = r#"cp {in} "$CHUNKMILL_OUTPUT/same""#;
    each_file(target, both, "--input @/in --output @/out --files-per-task 2").fails("both wrote \"same\"");
    assert!(!target.exists("@/out"));

    each_file(target, both, "--input @/in/a --output @/out --incremental").succeeds();
    each_file(target, both, "--input @/in --output @/out --incremental --overwrite").fails("result is reused");
    assert_eq!(results(target, "@/out"), texts([("a", ""), ("same", "a\n")]));
}
