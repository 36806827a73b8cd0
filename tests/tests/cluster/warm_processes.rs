//! Task processes that serve one run after another. tests/examples/warm.rs checks what each run finds.

use std::collections::BTreeSet;
use std::fs;

use chunkmill_tests::{Run, example, wait_until};

use crate::target::{Target, on_both};

on_both!(a_process_serves_many_tasks_of_one_job_and_ends_with_it, failures_and_timeouts_end_only_their_own_process);

/// Each line of four letters is a map task.
fn run(target: &Target, lines: &[&str], options: &str) -> Run {
    target.put("@/in", lines.iter().map(|line| format!("{line}\n")).collect::<String>());
    target.write("shipped", "text");
    let common = "--input @/in --output @/out --overwrite --split-size 5 --file shipped --no-backup-tasks";
    target.command(&format!("run --program {} {common} {options}", example("warm").display()))
}

fn many_lines() -> Vec<String> {
    let slots = std::thread::available_parallelism().unwrap().get().max(4);
    (0..4 * slots).map(|number| format!("{number:04}")).collect()
}

fn a_process_serves_many_tasks_of_one_job_and_ends_with_it(target: &Target) {
    let lines = many_lines();
    let lines = Vec::from_iter(lines.iter().map(String::as_str));
    for reducers in [2, 0] {
        let report = run(target, &lines, &format!("--reducers {reducers}")).json();
        assert_eq!(report["attempts"]["failed"], 0, "{report}");
        let text = target.text("@/out");
        let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace())));
        assert_eq!(BTreeSet::from_iter(rows.iter().map(|row| &row[0])), BTreeSet::from_iter(&lines));
        // Each process counts its maps from one, also in the second job.
        let (first_maps, helpers) = (rows.iter().filter(|row| row[1] == "1").count(), rows.iter().map(|row| row[2]));
        let helpers = BTreeSet::from_iter(helpers);
        assert!(first_maps == helpers.len() && helpers.len() <= lines.len() / 4, "{text}");

        let files = target.files("@/out");
        assert!(lines.iter().all(|line| files[*line] == b"0"));
        let logs = target.command(&format!("logs {}", report["job"].as_str().unwrap())).json();
        for (number, line) in lines.iter().enumerate() {
            let log = logs.as_array().unwrap().iter().find(|log| log["task"] == format!("map-{number:05}")).unwrap();
            assert_eq!(log["text"], format!("printed {line}\n"));
        }
        let has_ended = |pid: &&str| fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default().is_empty();
        wait_until("the helpers have ended", || helpers.iter().all(has_ended));
        target.wait_until_tidy();
    }
}

fn failures_and_timeouts_end_only_their_own_process(target: &Target) {
    let good = many_lines();
    let with = |bad: &[&'static str]| Vec::from_iter(good.iter().map(String::as_str).chain(bad.iter().copied()));
    assert_eq!(run(target, &with(&["once"]), "").json()["attempts"]["failed"], 1);
    assert_eq!(target.files("@/out")["once"], b"1");

    let report = run(target, &with(&["fail", "hang"]), "--skip-bad-records 2 --task-timeout 2s").json();
    assert_eq!(report["skipped"].as_array().unwrap().len(), 2, "{report}");
    assert_eq!(target.text("@/out").lines().count(), good.len());
    assert!(!target.files("@/out").contains_key("fail"));

    let report = run(target, &with(&["fail"]), "--max-attempts 1 --json").fails("told to fail").json();
    target.command(&format!("replay {} map-0", report["job"].as_str().unwrap())).succeeds();
    target.wait_until_tidy();
}
