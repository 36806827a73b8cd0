//! Quotas hold for every way of adding to a folder.

use std::time::Duration;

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

/// A node that stores 8 MiB, and the user ada, who may write only 1 MiB in `/q`.
fn with_bound_user() -> Cluster {
    let cluster = Cluster::start("--nodes 1 --slots 2 --capacity 8MiB --set replicas=1");
    cluster.dfs(["quota", "set", "/q", "--space", "1MiB"]).succeeds();
    let token = cluster.chunkmill(["invite", "--role", "user", "--read", "/in", "--write", "/q"]).succeeds().text();
    cluster.chunkmill(["join", token.trim(), "--name", "ada", "--dir", "ada"]).succeeds();
    cluster
}

#[test]
fn a_user_under_a_quota_cannot_multiply_it_by_replicas() {
    let cluster = with_bound_user();
    cluster.put("/in", "line\n");
    let ada = |script: &str| cluster.sh(script).env("CHUNKMILL_CLUSTER", "ada");
    ada("echo a | dfs put --replicas 1 - /q/a && dfs setrep 1 /q/a").succeeds();
    for command in [
        "echo b | dfs put --replicas 2 - /q/b",
        "echo b | dfs append --replicas 2 - /q/b",
        "dfs setrep 2 /q",
        "mapreduce run sort --input /in --output /q/out --replicas 2",
    ] {
        ada(command).fails("ada is bound by quotas, and so may not exceed the setting replicas, which is 1");
    }
    cluster.dfs(["setrep", "2", "/q/a"]).succeeds();
}

#[test]
fn scratch_space_may_exceed_the_quota_and_cannot_fill_the_disks() {
    const FULL: &str = "the scratch space of ada would be exceeded";
    let cluster = with_bound_user();
    cluster.put("/in/line", "line\n");
    let run = |mapper: &str, output: &str| {
        let run = cluster.mapreduce(["run", "--cluster", "ada", "--reducers", "0", "--input", "/in/line"]);
        run.args(["--mapper", mapper, "--output", output])
    };
    let await_deletions =
        || wait_until("the space is free again", || cluster.status()["nodes"][0]["used_bytes"].as_u64() < Some(10_000));
    cluster.write("huge", random_bytes(2, 6 << 20));
    run("cat", "/q/out").args(["--file", "huge"]).fails(FULL);
    await_deletions();

    // This is where a Python program keeps its intermediate results.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let hold = runtime.block_on(async {
        chunkmill_dfs::Client::connect(cluster.path("ada"))
            .unwrap()
            .create_hold(Duration::from_secs(600))
            .await
            .unwrap()
    });
    run("yes", &format!("hold:{hold}/endless")).fails(FULL);
    await_deletions();
    run("yes | head -c 2000000", &format!("hold:{hold}/result")).succeeds();
    // Input takes no space of its own.
    cluster.put("/in/large", "line\n".repeat(600_000));
    run("head -n 1", "/q/out").args(["--input", "/in/large", "--file", "dfs:/in/large"]).succeeds();
}

#[test]
fn unfinished_uploads_leave_room_for_others() {
    let cluster = with_bound_user();
    let bytes = random_bytes(1, 900 << 10);
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let (_unfinished, refusal) = runtime.block_on(async {
        let (ada, mut writers) = (chunkmill_dfs::Client::connect(cluster.path("ada")).unwrap(), Vec::new());
        loop {
            let path = chunkmill_dfs::DfsPath::parse(&format!("/q/{}", writers.len())).unwrap();
            let mut writer = ada.create(&path, Default::default()).await.unwrap();
            match writer.write(&bytes).await {
                Ok(()) => writers.push(writer),
                Err(refusal) => return (writers, refusal.to_string()),
            }
        }
    });
    assert!(refusal.contains("the scratch space of ada would be exceeded"), "{refusal}");
    cluster.put("/other", random_bytes(2, 3 << 20));
}

#[test]
fn the_manuals_example_prints_what_it_says() {
    let page = include_str!("../../../docs/quotas.md");
    crate::manual::run_examples(&Cluster::start("--nodes 1 --set replicas=1"), page);
}
