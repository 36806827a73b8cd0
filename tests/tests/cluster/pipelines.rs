//! Pipelines run what changed, in order, and nothing else.

use chunkmill_tests::{Outcome, Signal};
use serde_json::json;

use crate::target::{Target, on_both};

on_both!(
    only_what_changed_runs_again,
    a_second_run_resumes_after_a_failure,
    independent_stages_run_together_until_ctrl_c,
    a_stage_replaces_no_folder_that_it_did_not_write,
    mistakes_are_refused_before_any_work,
    a_script_that_is_named_by_its_path_is_never_stale,
);

/// Out of order, in a folder other than the working one, with a script beside it.
const CHAIN: &str = r#"
[[stage]]
name = "top"
job = "top"
input = ["@/counts/part-*"]
output = "@/top"
params = { n = "${n}" }

[[stage]]
name = "count"
job = "wordcount"
input = ["@/clean"]
output = "@/counts"

[[stage]]
name = "clean"
mapper = "sh clean.sh"
file = ["clean.sh"]
input = ["@/in"]
output = "@/clean"
"#;

fn stage(name: &str, what: &str, input: &str) -> String {
    format!("[[stage]]\nname = '{name}'\n{what}\ninput = '@/{input}'\noutput = '@/{name}'\n")
}

fn run(target: &Target, pipeline: &str, options: &str) -> Outcome {
    target.write("flow/flow.toml", target.at(pipeline));
    target.command(&format!("pipeline flow/flow.toml --json {options}")).outcome()
}

fn states(outcome: Outcome) -> String {
    let report = outcome.json();
    let states = report["stages"].as_array().unwrap().iter().map(|stage| stage["state"].as_str().unwrap());
    states.collect::<Vec<_>>().join(" ")
}

fn only_what_changed_runs_again(target: &Target) {
    target.put("@/in/a", "B a b\n");
    target.write("flow/clean.sh", "tr A-Z a-z");
    let again = |options: &str| states(run(target, CHAIN, &format!("--param n={options}")).expect(0, ""));
    assert_eq!((again("1 --dry-run"), target.exists("@/clean")), ("not-run not-run not-run".into(), false));
    assert_eq!((again("1"), target.text("@/top")), ("succeeded succeeded succeeded".into(), "b\t2\n".into()));
    target.put("@/in/a", "B a b\n");
    assert_eq!(again("1"), "unchanged unchanged unchanged", "the same content was written again");
    assert_eq!(again("2 --dry-run"), "unchanged unchanged not-run");
    assert_eq!(again("2"), "unchanged unchanged succeeded", "a parameter changed");
    assert_eq!(again("2 --force count"), "unchanged succeeded unchanged");
    target.write("flow/clean.sh", "tr A-Z a-z # gives the same");
    assert_eq!(again("2"), "succeeded unchanged unchanged", "a shipped file changed");
    target.put("@/counts/part-00000", "forged\t9\n");
    assert_eq!(again("2"), "unchanged succeeded unchanged", "an output was edited");
    target.remove("@/clean");
    assert_eq!(again("2"), "succeeded unchanged unchanged", "an output was removed");
    target.put("@/in/a", "A a b\n");
    assert_eq!((again("2"), target.text("@/top")), ("succeeded succeeded succeeded".into(), "a\t2\nb\t1\n".into()));
}

fn a_second_run_resumes_after_a_failure(target: &Target) {
    target.put("@/in", "b\na\n");
    let pipeline = |command: &str| {
        let (sort, middle) = ("job = 'sort'", format!("mapper = '{command}'"));
        [stage("a", sort, "in"), stage("b", &middle, "a"), stage("c", sort, "b"), stage("d", sort, "a")].concat()
    };
    let failed = run(target, &pipeline("echo broken >&2; exit 7"), "").expect(1, "mapreduce replay");
    let stages = &failed.json()["stages"];
    assert!(stages[1]["error"].as_str().unwrap().contains("broken") && stages[1]["job"].is_string(), "{failed:?}");
    assert_eq!(stages[2], json!({"name": "c", "state": "not-run", "job": null, "error": null}));
    assert_eq!(states(failed), "succeeded failed not-run succeeded");
    assert_eq!(states(run(target, &pipeline("cat"), "").expect(0, "")), "unchanged succeeded succeeded unchanged");
    assert_eq!(target.text("@/c"), "a\nb\n");
}

fn independent_stages_run_together_until_ctrl_c(target: &Target) {
    target.put("@/in", "a\n");
    let gate = target.gate("gate");
    let held = format!("mapper = {}", gate.command());
    target.write(
        "flow.toml",
        target.at(&[stage("a", &held, "in"), stage("b", &held, "in"), stage("c", &held, "a")].concat()),
    );
    let pipeline = target.command("pipeline flow.toml --json").spawn();
    gate.wait_for(2);
    pipeline.signal(Signal::INT);
    assert_eq!(states(pipeline.wait().expect(1, "interrupted")), "failed failed not-run");
    gate.wait_for(0);
    target.wait_until_tidy();
}

fn a_stage_replaces_no_folder_that_it_did_not_write(target: &Target) {
    target.put("@/in", "a\n");
    target.command("run wordcount --input @/in --output @/a").succeeds();
    let pipeline = stage("a", "job = 'sort'", "in");
    assert_eq!(states(run(target, &pipeline, "--force a").expect(1, "did not write it")), "failed");
    target.remove("@/a");
    run(target, &pipeline, "").expect(0, "");
    let other = |text: String| {
        target.write("other/flow.toml", target.at(&text));
        target.command("pipeline other/flow.toml --json")
    };
    assert_eq!(states(other(pipeline.clone()).succeeds()), "unchanged");
    let changed = stage("a", "job = 'distinct'", "in");
    let refusal = other(changed.clone()).fails(r#"/flow/flow.toml" did"#).stderr;
    let remedy = refusal.split_once("or put ").and_then(|(_, rest)| rest.split_once(" above")).unwrap().0;
    assert_eq!(states(other(format!("{remedy}\n{changed}")).succeeds()), "succeeded");
    target.command("run wordcount --input @/in --output @/a --overwrite").succeeds();
    run(target, &pipeline, "").expect(1, "did not write it");
    assert_eq!(target.text("@/a"), "a\t1\n");
}

fn mistakes_are_refused_before_any_work(target: &Target) {
    target.put("@/in", "a\n");
    let sort = "job = 'sort'";
    for (rest, options, reason) in [
        (stage("b", sort, "c") + &stage("c", sort, "b"), "", "cycle"),
        (stage("b", "job = 'sort'\nreducres = 2", "a"), "", "line 9, stage \"b\": unknown key \"reducres\""),
        (stage("b", "job = 'srot'", "a"), "", "unknown job"),
        (stage("b", "job = 'top'\nparams = { m = 1 }", "a"), "", "unknown parameter"),
        (stage("b", sort, "${day}"), "", "--param day="),
        (stage("a", sort, "in"), "", "two stages"),
        (String::new(), "--force z", "no stage \"z\""),
    ] {
        run(target, &(stage("a", sort, "in") + &rest), options).expect(2, reason);
    }
    target.command("pipeline missing.toml").fails("missing.toml");
    assert_eq!(target.command("list").json(), json!([]));
}

#[test]
fn local_paths_start_at_the_file_and_a_stage_waits_for_what_it_ships() {
    let target = Target::local();
    target.write("flow [1]/in/a.txt", "b\na\nc\n");
    let pipeline = r#"stage = [
        { name = "use", mapper = "grep -vf part-00000", file = "stop/part-00000", input = "in/*.txt", output = "out" },
        { name = "list", mapper = "head -n 1", input = "in", output = "./stop" },
    ]"#;
    target.write("flow [1]/flow.toml", pipeline);
    target.command("pipeline 'flow [1]/flow.toml' --param spare=1").outcome().expect(0, "--param spare has no effect");
    assert_eq!(target.read("flow [1]/out/part-00000"), b"a\nc\n");
    let again = target.sh("cd 'flow [1]' && mapreduce pipeline --local flow.toml").succeeds();
    assert_eq!(again.text(), "list  unchanged\nuse   unchanged\n");
}

#[test]
fn a_stage_waits_for_an_output_that_it_reads_through_a_link() {
    let target = Target::local();
    target.put("@/in", "a\n");
    std::os::unix::fs::symlink(".", target.at("@/link")).unwrap();
    target.put("@/links/plain", "b\n");
    std::os::unix::fs::symlink("../a/part-00000", target.at("@/links/latest")).unwrap();
    for input in ["links", "link/a/part-*"] {
        let pipeline = stage("b", "job = 'sort'", input) + &stage("a", "job = 'sort'", "in");
        assert_eq!(run(&target, &pipeline, "").expect(0, "").json()["stages"][0]["name"], "a");
    }
}

fn a_script_that_is_named_by_its_path_is_never_stale(target: &Target) {
    target.put("@/in", "a\n");
    let script = target.write("kit/map.sh", ". \"${0%/*}/step.sh\"");
    let mapper = format!("'/bin/sh {} 2> /dev/null'", script.display());
    let pipeline = stage("a", &format!("mapper = {mapper}"), "in");
    let is_local = target.nodes().is_none();
    for (step, is_new, printed) in [("cat", true, "a\n"), ("cat", false, "a\n"), ("tr a b", true, "b\n")] {
        target.write("kit/step.sh", step);
        let may_reuse = is_local && !is_new;
        let outcome = run(target, &pipeline, "").expect(0, if is_local { "" } else { "map.sh is the nodes' own" });
        assert_eq!(states(outcome), if may_reuse { "unchanged" } else { "succeeded" });
        let job = format!("run --incremental --overwrite --mapper {mapper} --input @/in --output @/b");
        assert_eq!(target.command(&job).json()["maps_reused"], u8::from(may_reuse));
        assert_eq!([target.text("@/a"), target.text("@/b")], [printed; 2]);
    }
}

#[test]
fn a_stage_waits_for_an_output_that_its_command_names() {
    let target = Target::local();
    target.put("@/in", "a\n");
    let pipeline = |first: &str| stage("b", "mapper = 'cat @/a/part-00000'", "in") + &stage("a", first, "in");
    for (first, printed) in [("job = 'sort'", "a\n"), ("job = 'wordcount'", "a\t1\n")] {
        run(&target, &pipeline(first), "").expect(0, "");
        assert_eq!(target.text("@/b"), printed);
    }
}
