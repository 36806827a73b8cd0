//! Which files a path or a pattern stands for, and that no job changes them.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;

use chunkmill_tests::Cluster;

use crate::target::{Target, on_both};

on_both!(a_job_reads_each_file_that_is_meant_once, a_uri_is_refused, no_job_changes_its_input);

/// Each file holds the first letter of its name.
fn put_logs(target: &Target) {
    for name in ["a.log", "old/b.log", "2026/01/c.log", "_day=1/d.log", "old/e.txt", "_temporary/x.log", ".git/y.log"] {
        target.put(&format!("@/logs/{name}"), format!("{}\n", &name.rsplit('/').next().unwrap()[..1]));
    }
}

#[track_caller]
fn letters_read(target: &Target, inputs: &str) -> String {
    target.command(&format!("run sort --output @/out --overwrite --input {inputs}")).succeeds();
    target.text("@/out").replace('\n', "")
}

fn a_job_reads_each_file_that_is_meant_once(target: &Target) {
    put_logs(target);
    for (inputs, expected) in [
        ("'@/logs/**/*.log'", "abcd"),
        ("'@/logs/**'", "abcde"),
        ("'@/logs/**/{*,_t*}'", "abcdex"),
        ("@/logs", "abcde"),
        ("'@/logs/*/*.log'", "bd"),
        ("@/logs/a.log @/logs/old/../a.log '@/logs/{a*,old}' @/logs//old/", "abe"),
    ] {
        assert_eq!(letters_read(target, inputs), expected, "{inputs}");
    }
    target.command("run sort --input '@/logs/{old,odl}' --output @/none").fails("/logs/odl matches no");

    let local = if target.nodes().is_none() { "--local" } else { "" };
    target.command(&format!("streaming {local} -input '@/logs/**' -output @/streamed -mapper cat")).succeeds();
    assert_eq!(target.text("@/streamed").replace(['\t', '\n'], ""), "abcde");

    let warnings = |inputs| target.command(&format!("run sort --output @/out --overwrite --input {inputs}")).json();
    assert_eq!(warnings("@/logs")["warnings"], serde_json::json!([]));
    target.put("@/logs/old/_z.log", "z\n");
    for inputs in ["@/logs", "'@/logs/old/*'", "'@/logs/**.log'"] {
        assert!(warnings(inputs)["warnings"].to_string().contains("/logs/old/_z.log is not read"), "{inputs}");
    }
    assert_eq!(warnings("@/logs @/logs/old/_z.log")["warnings"], serde_json::json!([]));
}

#[test]
fn a_local_file_is_read_once_through_any_links_and_never_passed_over() {
    let target = Target::local();
    put_logs(&target);
    target.put("@/elsewhere/f.log", "f\n");
    for (original, link) in
        [("old/b.log", "0.log"), ("2026/01", "latest"), ("..", "old/up"), (".", "here"), ("../elsewhere", "more")]
    {
        symlink(original, target.at(&format!("@/logs/{link}"))).unwrap();
    }
    // Two hard links are two files, as they are once they have been put into the DFS.
    std::fs::hard_link(target.at("@/logs/a.log"), target.at("@/logs/twin.log")).unwrap();
    assert_eq!(letters_read(&target, "@/logs"), "aabcdef");
    assert_eq!(letters_read(&target, "'@/logs/**/*.log' @/elsewhere"), "aabcdf");
    target
        .command("run --mapper 'cut -f1' --with-path --input @/logs/0.log @/logs/old/b.log --output @/named")
        .succeeds();
    assert_eq!(target.text("@/named"), target.at("@/logs/old/b.log\n"));

    target.write(OsStr::from_bytes(b"data/logs/caf\xe9.txt"), "g\n");
    assert_eq!(letters_read(&target, "'@/logs/**/c.log'"), "c");
    target.command("run sort --input '@/logs/*.txt' --output @/none").fails("not UTF-8");
    target.write(OsStr::from_bytes(b"data/logs/\xe9t\xe9/c.log"), "h\n");
    for pattern in ["*/c.log", "**/c.log"] {
        target.command(&format!("run sort --input '@/logs/{pattern}' --output @/none")).fails("not UTF-8");
    }
}

fn a_uri_is_refused(target: &Target) {
    target.put("@/in", "a\n");
    for options in [
        "sort --input gs://b/k --output @/out",
        "sort --input @/in --output gs://b/k",
        "sort --input @/in --output dfs:/out",
        "sort --input @/in --output @/out --file https://host/f",
        "sort --input @/in --output @/out --archive 'gs://b/a.tgz#a'",
        "--program s3://b/job --input @/in --output @/out",
    ] {
        target.command(&format!("run {options}")).misused("is not supported");
    }
    target.write("p.toml", target.at("[[stage]]\nname = 'a'\njob = 'sort'\ninput = '@/in'\noutput = 'gs://b/k'\n"));
    target.command("pipeline p.toml").outcome().expect(2, "the scheme gs:");
    for line in ["dfs get /in s3://b/", "dfs put s3://b/k /k", "dfs ls s3://b", "chunkmill local up --dir s3://b"] {
        target.sh(line).misused("the scheme s3:");
    }
    assert!(!target.path("s3:").exists() && !target.path("dfs:").exists() && !target.exists("@/out"));
}

fn no_job_changes_its_input(target: &Target) {
    target.put("@/in/a", "a\n");
    target.put("@/in/b", "b\n");
    let before = target.files("@/in");
    let spoil = r#"while read -r f; do cat "$f"; echo more >>"$f"; gzip "$f"; done"#;
    target.command("run --input @/in --output @/out --format whole-file --mapper").args([spoil]).succeeds();
    assert_eq!((target.text("@/out").as_str(), target.files("@/in")), ("a\nb\n", before));

    target.write("table", "1\n");
    target.write("lib/helper.py", "");
    let run = |mapper: &str| {
        target.command("run --input @/in --output @/out --overwrite --file table --file lib --mapper").args([mapper])
    };
    run("mkdir -p lib/__pycache__; chmod +x lib/helper.py; rm table; cat").succeeds();
    // Confinement may stop the change. Either way, the job must not succeed.
    for (change, name) in [
        ("chmod u+w table; echo 2 >>table", "table"),
        ("rm lib/helper.py", "lib/helper.py"),
        ("echo 2 >lib/new", "lib/new"),
    ] {
        run(change).fails(name);
    }
    assert_eq!(target.read("table"), b"1\n");
    assert_eq!(target.sh("ls lib").succeeds().text(), "helper.py\n");
}

#[test]
fn the_dfs_commands_follow_the_same_rules() {
    let target = Target::Cluster(Cluster::start("--nodes 1 --set replicas=1"));
    put_logs(&target);
    let printed = |line: &str| target.sh(line).succeeds().text().replace('\n', "");
    for (line, expected) in [
        ("dfs cat '/logs/**/*.log'", "cdab"),
        ("dfs cat '/logs/**'", "cdabe"),
        ("dfs cat '/logs/old/e*' '/logs/old/*' /logs/old/b.log", "eb"),
        ("dfs cat /logs/a.log /logs/a.log", "aa"),
        ("dfs getmerge /logs -", "cdabe"),
        ("dfs getmerge '/logs/**' -", "cdabe"),
        ("dfs get -r '/logs/2026/**' /logs/a.log '/logs/a*' got/ && find got -type f | sort", "got/01/c.loggot/a.log"),
        ("dfs test -e '/logs/{none,old}' && dfs rm -rf '/logs/{none,old}' && dfs cat '/logs/**'", "cda"),
    ] {
        assert_eq!(printed(line), expected, "{line}");
    }
    for command in ["cat", "ls", "rm"] {
        target.dfs([command, "/logs/{a,z}.log"]).fails("/logs/z.log matches no");
    }
    assert!(target.exists("/logs/a.log"));
}
