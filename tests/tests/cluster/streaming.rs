//! `mapreduce streaming` against the results of real Hadoop in `tests/streaming`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use chunkmill_tests::{Cluster, Sandbox};
use serde::Deserialize;

use crate::scripts::has_python;

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/streaming");

/// Hadoop's record says only that these fail. Each must do so for the right reason.
const REASONS: [(&str, &str); 7] = [
    ("fail-command-not-found", "no-such-program-here was not found"),
    ("fail-glob-no-match", "*.csv"),
    ("fail-mapper-exit", "exited with status 3"),
    ("fail-missing-input", "absent.txt"),
    ("fail-nested-folder", "input.dir.recursive"),
    ("fail-output-exists", "already exists"),
    ("fail-truncated-gzip", "cut.gz"),
];

#[derive(Deserialize)]
struct Expected {
    succeeds: bool,
    compare: Compare,
    #[serde(default)]
    counters: BTreeMap<String, serde_json::Value>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Compare {
    Exact,
    Parts,
    Lines,
}

/// The names of a folder's parts, and its lines grouped and ordered so that only what is compared can differ.
fn parts(folder: &Path, compare: Compare) -> (Vec<String>, Vec<Vec<String>>) {
    let mut parts = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap).filter(|entry| entry.file_name() != "_SUCCESS") {
        let (name, mut bytes) = (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
        if name.ends_with(".gz") {
            flate2::read::MultiGzDecoder::new(&std::mem::take(&mut bytes)[..]).read_to_end(&mut bytes).unwrap();
        }
        let lines = bytes.split_inclusive(|&byte| byte == b'\n').map(|line| line.escape_ascii().to_string());
        parts.insert(name.trim_end_matches(".gz").to_owned(), lines.collect::<Vec<_>>());
    }
    let (names, mut groups): (Vec<_>, Vec<_>) = parts.into_iter().unzip();
    if let Compare::Lines = compare {
        groups = vec![groups.concat()];
    }
    if let Compare::Lines | Compare::Parts = compare {
        groups.iter_mut().for_each(|lines| lines.sort());
    }
    (names, groups)
}

/// Runs a case of the sandbox's `cases` folder. `root` holds that folder where the job reads and writes.
fn check(sandbox: &Sandbox, cluster: Option<&Cluster>, root: &str, name: &str) {
    let case = sandbox.path("cases").join(name);
    let expected: Expected = serde_json::from_slice(&fs::read(case.join("expected.json")).unwrap()).unwrap();
    let words: Vec<String> = serde_json::from_slice(&fs::read(case.join("args.json")).unwrap()).unwrap();
    let (input, output) = (format!("{root}/cases/{name}/input"), format!("{root}/cases/{name}/output"));
    let run = sandbox.sh(r#"cd "$0" && exec mapreduce streaming --json "$@""#).args([&case]);
    let run = run.args(cluster.is_none().then_some("--local"));
    let run = run.args(words.iter().map(|word| word.replace("{IN}", &input).replace("{OUT}", &output)));

    if !expected.succeeds {
        let (_, reason) = REASONS.iter().find(|(case, _)| *case == name).expect("a failing case needs a reason");
        assert!(run.fails(reason).stderr.ends_with("Streaming Command Failed!\n"), "{name}");
        assert!(!cluster.map_or(case.join("output").exists(), |cluster| cluster.exists(&output)), "{name}");
        return;
    }
    let report = run.succeeds().json();
    for (group, counters) in &expected.counters {
        assert_eq!(&report["counters"][group], counters, "{name}");
    }
    if let Some(cluster) = cluster {
        cluster.dfs(["get", "-r", &output]).args([&case]).succeeds();
    }
    assert!(case.join("output/_SUCCESS").exists(), "{name}");
    let [ours, hadoops] = ["output", "expected"].map(|folder| parts(&case.join(folder), expected.compare));
    assert_eq!(ours, hadoops, "{name}");
}

fn copy_cases(sandbox: &Sandbox) -> Vec<String> {
    sandbox.run("cp").args(["-R", CASES, "cases"]).succeeds();
    let is_case = |entry: &fs::DirEntry| entry.path().is_dir() && !entry.file_name().to_string_lossy().starts_with('.');
    let folders = fs::read_dir(CASES).unwrap().map(Result::unwrap).filter(is_case);
    let python = has_python(sandbox);
    let runnable =
        folders.filter(|case| python || !fs::read_to_string(case.path().join("args.json")).unwrap().contains(".py"));
    let names: Vec<_> = runnable.map(|case| case.file_name().into_string().unwrap()).collect();
    assert!(names.len() > 40);
    names
}

#[test]
fn local_jobs_give_hadoops_results() {
    let sandbox = Sandbox::new();
    for name in copy_cases(&sandbox) {
        check(&sandbox, None, sandbox.path("").to_str().unwrap().trim_end_matches('/'), &name);
    }
}

#[test]
fn cluster_jobs_give_hadoops_results() {
    let cluster = Cluster::start("--nodes 3");
    let names = copy_cases(&cluster);
    cluster.dfs(["put", "-r", "cases", "/cases"]).succeeds();
    for name in names {
        check(&cluster, Some(&cluster), "", &name);
    }
}

#[test]
fn hadoops_paths_lead_into_the_dfs() {
    let cluster = Cluster::start("--nodes 2");
    cluster.put("/user/ada/in/a", "b\na\n");
    cluster.put("/lib/up.sh", "tr a-z A-Z; echo \"$map_input_file\"\n");
    let streaming = |words: &str| cluster.mapreduce(["streaming"]).args(words.split(' ')).env("USER", "ada");
    streaming("-files hdfs://namenode:8020/lib/up.sh#up -input in -output hdfs:///out -mapper up").succeeds();
    assert_eq!(cluster.cat("/out/part-00000"), b"A\t\nB\t\ndfs:/user/ada/in/a\t\n");

    let login = String::from_utf8(std::process::Command::new("id").arg("-un").output().unwrap().stdout).unwrap();
    let unnamed = streaming("-input /lib -output rel -mapper cat").env("USER", "").env("LOGNAME", "");
    unnamed.env("HADOOP_USER_NAME", "").succeeds();
    assert_eq!(cluster.ls(&format!("/user/{}", login.trim())).len(), 1);

    let job = streaming("--json -background -input in -output later -mapper cat").succeeds().json();
    cluster.mapreduce(["wait", job["job"].as_str().unwrap()]).succeeds();
    assert_eq!(cluster.cat("/user/ada/later/part-00000"), b"a\t\nb\t\n");
}

#[test]
fn arguments_are_explained_refused_or_noted() {
    let sandbox = Sandbox::new();
    sandbox.write("in/_hidden", "a\n");
    let streaming = |words: &str| sandbox.mapreduce(["streaming", "--local"]).args(words.split(' '));
    for help in ["-help", "--help", "-info"] {
        assert!(streaming(help).succeeds().text().contains("-numReduceTasks"));
    }
    streaming("-input in -output out -mapper com.acme.Tokens").misused("com.acme.Tokens");
    streaming("-input in -output out -mapper cat -files lost.txt").fails("lost.txt");

    let tuned =
        streaming("-input in/_hidden -output out -mapper cat -Dmapreduce.map.memory.mb=9 -Dyarn.x=1").succeeds();
    assert_eq!(tuned.stderr.matches("no effect on this job: mapreduce.map.memory.mb, yarn.x").count(), 1);
    assert_eq!(sandbox.read("out/part-00000"), b"a\t\n");

    streaming("-input in -output none -mapper cat -numReduceTasks 2").succeeds();
    assert_eq!(sandbox.read("none/part-00001"), b"");
}
