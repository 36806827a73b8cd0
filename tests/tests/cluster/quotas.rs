//! Quotas hold for every way of adding to a folder.

use chunkmill_tests::{Cluster, Run, random_bytes, wait_until};
use serde_json::json;

const OVER: &str = "the quota of /q would be exceeded";

fn start(limits: &str) -> Cluster {
    let cluster = Cluster::start("--nodes 1 --slots 2 --set replicas=1");
    cluster.dfs(["quota", "set", "/q"]).args(limits.split(' ')).succeeds();
    cluster
}

/// The space and the files that `/q` uses.
fn used(cluster: &Cluster) -> (u64, u64) {
    let listed = &cluster.dfs(["quota", "ls", "/q"]).json()[0];
    (listed["space_used"].as_u64().unwrap(), listed["files_used"].as_u64().unwrap())
}

#[test]
fn a_user_at_the_limit_can_add_nothing_and_can_always_remove() {
    let cluster = start("--space 100KiB --files 4");
    cluster.dfs(["quota", "set", "/other", "--files", "1"]).outcome().expect(0, "does not exist yet");
    let token = cluster.chunkmill(["invite", "--role", "user", "--write", "/q", "--write", "/free"]).succeeds().text();
    cluster.chunkmill(["join", token.trim(), "--name", "ada", "--dir", "ada"]).succeeds();
    let ada = |script: &str| cluster.sh(script).env("CHUNKMILL_CLUSTER", "ada");
    cluster.write("large", random_bytes(1, 60 << 10));
    cluster.write("tree/x", "a");
    cluster.write("tree/b", random_bytes(2, 50 << 10));
    ada("dfs put large /q/a && dfs put large /free/large && dfs put -r tree /free/tree").succeeds();

    ada("dfs put large /q/b")
        .fails(&format!("{OVER}: it uses 60.0 KiB of 100.0 KiB, and this needs at least 60.0 KiB"));
    for command in [
        "yes | dfs put - /q/b",
        "dfs append large /q/a",
        "dfs put -r tree /q/tree",
        "dfs cp /q/a /q/b",
        "dfs cp /free/tree/x /free/tree/b /q/",
        "dfs cp -r /free/tree /q/tree",
        "dfs mv /free/large /q/b",
        "dfs sync tree /q",
        "dfs mkdir -p /q/1/2/3/4",
    ] {
        ada(command).fails(OVER);
        assert_eq!(cluster.ls("/q"), ["/q/a"], "{command}");
    }
    ada("dfs quota set /q --space 1GiB").fails("only an administrator");
    ada("dfs quota clear /q").fails("only an administrator");
    let listed = json!([{ "path": "/q", "space": 102_400, "space_used": 61_440, "files": 4, "files_used": 1 }]);
    assert_eq!(ada("dfs quota ls --json").succeeds().json(), listed);

    ada("dfs put -f large /q/a && dfs mv /q/a /q/b && dfs mkdir /q/1 /q/2 /q/3").succeeds();
    ada("dfs put - /q/empty").fails("it uses 4 of 4 files and folders");
    cluster.dfs(["quota", "set", "/q", "--space", "1KiB"]).outcome().expect(0, "over this quota already");
    ada("dfs rm -r /q").succeeds();
    ada("dfs undelete /q").fails(OVER);
    ada("dfs put tree/x /q/a").succeeds();

    cluster.down();
    cluster.up();
    ada("dfs put large /q/b").fails(OVER);
    cluster.dfs(["quota", "clear", "/q", "--space"]).succeeds();
    ada("dfs undelete /q/b").succeeds();
    assert_eq!(
        ada("dfs quota ls").succeeds().text(),
        "   SPACE  LIMIT  FILES  LIMIT  PATH\n60.0 KiB      -      2      4  /q\n"
    );
    cluster.dfs(["quota", "clear", "/q"]).succeeds();
    cluster.dfs(["quota", "clear", "/q"]).fails("/q has no quota");
    cluster.dfs(["quota", "set", "/q"]).misused("--space");
}

#[test]
fn of_writers_that_race_exactly_as_many_succeed_as_fit() {
    let cluster = start("--space 700KiB");
    let bytes = random_bytes(1, 200 << 10);
    let start_one = |number: usize| {
        let mut writer = cluster.dfs([["put", "append"][number % 2], "-", &format!("/q/{number}")]).spawn();
        writer.feed(&bytes);
        writer
    };
    // All have sent their bytes while the folder was empty.
    let writers = Vec::from_iter((0..8).map(start_one));
    let outcomes = std::thread::scope(|scope| {
        let waits = Vec::from_iter(writers.into_iter().map(|writer| scope.spawn(|| writer.wait())));
        Vec::from_iter(waits.into_iter().map(|wait| wait.join().unwrap()))
    });
    assert_eq!(outcomes.iter().filter(|outcome| outcome.status == Some(0)).count(), 3, "{outcomes:?}");
    assert_eq!(outcomes.iter().filter(|outcome| outcome.stderr.contains(OVER)).count(), 5);
    assert_eq!(used(&cluster), (600 << 10, 3));
    wait_until("the refused writes' chunks are deleted", || cluster.replica_count() == 3 * 4);
}

#[test]
fn writing_and_removing_in_turn_does_not_fill_the_disks() {
    let cluster = start("--space 128KiB");
    for round in 0..6 {
        cluster.dfs(["put", "-f", "-", "/q/a"]).stdin(random_bytes(round, 64 << 10)).succeeds();
    }
    wait_until("only the file and a quota's worth of trash are stored", || cluster.replica_count() == 3);
    cluster.sh("dfs mv /q/a /a && dfs undelete /q/a").succeeds();
    assert!(cluster.cat("/q/a") == random_bytes(4, 64 << 10));
}

fn job(cluster: &Cluster, mapper: &str, output: &str) -> Run {
    cluster.mapreduce(["run", "--mapper", mapper, "--reducers", "0", "--input", "/in", "--output", output])
}

#[test]
fn a_job_fails_as_soon_as_its_output_cannot_fit_and_leaves_nothing() {
    let cluster = start("--space 100KiB --files 10");
    cluster.put("/in", "line\n");
    job(&cluster, "yes", "/q/endless").fails(OVER);
    job(&cluster, "cd $CHUNKMILL_OUTPUT && touch $(seq 20)", "/q/many").fails("of 10 files and folders");
    assert_eq!(used(&cluster), (0, 0));

    let large = "yes 123456789 | head -n 7000";
    job(&cluster, large, "/q/out").succeeds();
    let first = used(&cluster);
    job(&cluster, large, "/q/out").args(["--overwrite"]).succeeds();
    job(&cluster, large, "/q/second").fails(OVER);
    assert_eq!((used(&cluster), cluster.ls("/q")), (first, vec!["/q/out".to_owned()]));

    cluster.dfs(["quota", "set", "/q", "--space", &first.0.to_string()]).succeeds();
    let jobs = cluster.mapreduce(["list"]).json().as_array().unwrap().len();
    job(&cluster, "cat", "/q/third").fails(OVER);
    assert_eq!(cluster.mapreduce(["list"]).json().as_array().unwrap().len(), jobs, "it is not even started");
}

#[test]
fn a_merge_into_an_output_is_checked_as_a_whole() {
    let cluster = start("--space 10KiB");
    cluster.put("/in", "line\n");
    let partitions = |sizes: &[(&str, usize)]| {
        let each = sizes.iter().map(|(key, lines)| format!("seq {lines} | sed 's/.*/{key}\\t123456789/';"));
        job(&cluster, &String::from_iter(each), "/q").args(["--folders-by-key", "--overwrite"])
    };
    partitions(&[("a", 100), ("b", 800)]).succeeds();
    // Once `a` has been replaced, and until `b` has, the folder is over its quota.
    partitions(&[("a", 800), ("b", 100)]).succeeds();
    let before = cluster.dfs(["ls", "-R", "/q"]).json();
    partitions(&[("b", 10), ("c", 500)]).fails(OVER);
    assert_eq!(cluster.dfs(["ls", "-R", "/q"]).json(), before);
    assert_eq!(used(&cluster).0, 9000);
}

#[test]
fn the_manuals_example_prints_what_it_says() {
    let page = include_str!("../../../docs/quotas.md");
    crate::manual::run_examples(&Cluster::start("--nodes 1 --set replicas=1"), page);
}
