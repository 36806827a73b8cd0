//! The manual's examples print what it says that they do.

use chunkmill_tests::{Cluster, Sandbox};

use crate::scripts::has_python;

/// Runs each `sh` block of a page, which is followed by a `text` block of what it prints.
#[track_caller]
pub fn run_examples(sandbox: &Sandbox, page: &str) {
    let examples: Vec<_> = page.split("```sh\n").skip(1).collect();
    assert!(!examples.is_empty());
    for example in examples {
        let (commands, rest) = example.split_once("```\n```text\n").expect(example);
        let printed = sandbox.sh(&format!("set -e\n{commands}")).succeeds().text();
        assert_eq!(steady(&printed), steady(rest.split("```").next().unwrap()), "{commands}");
    }
}

/// The text without what differs from run to run: the random part of job ids, and seconds.
fn steady(text: &str) -> String {
    let word = |word: &'_ str| {
        let bare = word.trim_end_matches([' ', '\n', ',', '"', '.']);
        let steady = match bare.rsplit_once('-') {
            Some((start, _)) if start == "local" || start.starts_with("job-") => start,
            _ if bare.strip_suffix('s').is_some_and(|number| number.parse::<f64>().is_ok()) => "TIME",
            _ => bare,
        };
        [steady, &word[bare.len()..]].concat()
    };
    text.split_inclusive([' ', '\n']).map(word).collect()
}

#[test]
fn of_the_tutorial() {
    let sandbox = Sandbox::new();
    if !has_python(&sandbox) {
        return;
    }
    let page = include_str!("../../../docs/tutorial.md");
    let (before, after) = page.split_once("```sh\ncargo install --path tools --locked\n```\n").unwrap();
    assert!(!before.contains("```"), "only the installation may go untested");
    let home = sandbox.sh("printf %s \"$HOME\"").succeeds().text();
    run_examples(&sandbox, &after.replace("/home/you", &home));
}

#[test]
fn of_the_readmes_commands_on_the_manual_itself() {
    let (_, from_install) = include_str!("../../../README.md").split_once("```sh\ncargo install --path tools").unwrap();
    let (commands, _) = from_install.split_once('\n').unwrap().1.split_once("```").unwrap();
    let sandbox = Sandbox::new();
    std::os::unix::fs::symlink(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs"), sandbox.path("docs")).unwrap();
    let printed = sandbox.sh(&format!("set -e\n{commands}")).succeeds().text();
    assert!(printed.lines().any(|line| line.split('\t').any(|field| field == "the")), "{printed}");
}

#[test]
fn of_the_mapreduce_command() {
    let page = include_str!("../../../docs/mapreduce.md");
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    run_examples(&cluster, page);
    let help = cluster.mapreduce(["run", "--help"]).succeeds().text();
    let options =
        help.split_whitespace().filter(|word| word.starts_with("--") && !["--help", "--cluster"].contains(word));
    for option in options.map(|word| word.trim_end_matches(',')) {
        assert!(page.contains(&format!("`{option}")), "{option} is not in the manual");
    }
}

#[test]
fn of_one_command_for_each_file() {
    run_examples(&Sandbox::new(), include_str!("../../../docs/each-file.md"));
}

#[test]
fn of_pipelines_and_incremental_runs() {
    run_examples(&Sandbox::new(), include_str!("../../../docs/pipelines.md"));
}
