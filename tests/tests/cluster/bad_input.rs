//! Bad input to `dfs` gets one message and changes nothing.

use std::os::unix::ffi::OsStrExt;

use chunkmill_tests::Cluster;

/// A shell command, its exit status, and what its message must hold.
const MISTAKES: &[(&str, i32, &str)] = &[
    ("dfs cat /missing", 1, "/missing: no such file"),
    ("dfs cat /file /missing", 1, "/missing: no such file"),
    ("dfs cat '/folder/*.csv'", 1, "/folder/*.csv matches no file"),
    ("dfs cat /folder", 1, "/folder is a folder; name a file in it, or all of them as '/folder/*'"),
    ("dfs -ls /", 2, "write \"dfs ls\", or \"chunkmill hadoop fs -ls\""),
    ("dfs ls hdfs:///folder", 2, "write the path alone, or use \"chunkmill hadoop\""),
    ("mapreduce run sort --input local --output /new", 1, "local is on this machine, and not in the DFS; add --local"),
    ("mapreduce run convert --input \"$PWD/corpus\" --output /new --output-format csv", 1, "with \"dfs put\""),
    ("mapreduce run sort --input corpus --output new", 1, "corpus is on this machine"),
    ("dfs ls folder", 2, "absolute"),
    ("dfs put local missing /new/", 1, "missing: no such file or folder on this machine"),
    ("dfs put local /file", 1, "/file already exists"),
    ("dfs put local /file/below", 1, "/file is a file"),
    ("dfs put local /file/", 1, "/file is a file"),
    ("dfs put corpus /new", 1, "use -r"),
    ("dfs put -r corpus /corpus", 1, "dfs sync corpus /corpus"),
    ("dfs put local corpus/local /new/", 1, "would both become /new/local"),
    ("dfs put - /folder", 2, "standard input has no name"),
    ("dfs put --replicas 17 local /new", 2, "1..=16"),
    ("dfs put -r dangling /new", 1, "symbolic link to nothing"),
    ("dfs put -r latin /new", 1, "not UTF-8"),
    ("dfs put -r corpus/. dangling/plain /new/", 1, "make /new first"),
    ("dfs get -f /file dangling/link", 1, "dangling/link is a symbolic link"),
    ("dfs sync local /new", 1, "local is a file"),
    ("dfs sync corpus /file", 1, "/file is a file"),
    ("dfs get /file local", 1, "local already exists"),
    ("dfs get /file /missing new/", 1, "/missing: no such file"),
    ("dfs get /folder new", 1, "use -r"),
    ("dfs get /file no/such/folder", 1, "there is no folder no/such"),
    ("dfs getmerge /folder local", 1, "local already exists"),
    ("dfs mkdir /folder", 1, "/folder already exists"),
    ("dfs mkdir /new/er", 1, "use -p"),
    ("dfs mv /file /folder/a", 1, "/folder/a already exists"),
    ("dfs mv -f /file /file", 1, "are the same"),
    ("dfs mv /folder /folder/inside", 1, "one lies in the other"),
    ("dfs cp -rf /folder /file", 1, "/file is a file"),
    ("dfs rm /file /folder", 1, "use -r"),
    ("dfs rm /file /missing", 1, "/missing: no such file"),
    ("dfs rm -r /", 1, "root folder"),
    ("dfs rm --older-than 3 /file", 2, "such as"),
    ("dfs setrep 0 /file", 2, "1..=16"),
    ("dfs cat /file >/dev/full", 1, "standard output"),
    ("dfs mkdir /$(printf %0256d 0)", 1, "longer than 255 bytes"),
    ("dfs mkdir -p $(printf '/%d' $(seq 129))", 1, "more than 128 folders deep"),
    ("dfs put local $(printf '/%0200d' $(seq 21))", 1, "longer than 4096 bytes"),
    ("chunkmill backup local", 1, "local already exists"),
    ("chunkmill backup no/backup", 1, "there is no folder no"),
    ("chunkmill local up --dir local", 1, "local is a file"),
    ("chunkmill local up --dir keys", 1, "holds member.key"),
    ("chunkmill restore local", 1, "cluster that is running"),
];

#[test]
fn each_mistake_gets_one_message_and_changes_nothing() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.write("local", "mine");
    cluster.write("corpus/local", "text");
    cluster.write(std::ffi::OsStr::from_bytes(b"latin/caf\xe9"), "");
    cluster.write("dangling/plain", "");
    cluster.write("keys/member.key", "mine");
    cluster.sh("ln -s nowhere dangling/link && dfs put -r corpus /corpus").succeeds();
    cluster.put("/file", "theirs");
    cluster.put("/folder/a", "a");
    let state = || cluster.sh("dfs ls -lR / && dfs trash ls && find . && cat local").succeeds().text();
    let before = state();
    for &(command, status, message) in MISTAKES {
        let outcome = cluster.sh(command).outcome().expect(status, message);
        assert!(outcome.stdout.is_empty() && outcome.stderr.matches("error:").count() == 1, "{outcome:?}");
    }
    assert_eq!(state(), before);
}

#[test]
fn paths_at_the_limits_work() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    for path in ["/d".repeat(128), format!("/{}", "n".repeat(255)).repeat(16)] {
        cluster.put(&path, "deep");
        assert_eq!(cluster.cat(&path), b"deep");
    }
}

#[test]
fn a_cluster_without_its_master_says_so() {
    let cluster = Cluster::start("--nodes 1");
    cluster.kill("master-1");
    cluster.dfs(["ls"]).fails("chunkmill local up");
}
