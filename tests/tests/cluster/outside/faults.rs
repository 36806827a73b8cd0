//! Jobs on S3 while it throttles, connections are cut, objects change and processes die.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use chunkmill_tests::{Signal, random_bytes, wait_until};

use super::proxy::Fate;
use super::store::Store;
use crate::target::{Target, on_both};

on_both!(
    throttling_and_cut_connections_change_nothing,
    a_job_that_does_not_succeed_leaves_nothing,
    other_programs_uploads_are_left_alone
);

const COPY: &str = "--reducers 0 --split-size 2 --input s3://b/in --output s3://b/out";

/// Lets uploads begin, and none get its bytes.
fn hold_parts(store: &Store) {
    store.proxy.follow(|request| if request.contains("partNumber=") { Fate::Wait } else { Fate::Pass });
}

fn is_completion(request: &str) -> bool {
    request.starts_with("POST") && request.contains("uploadId=")
}

fn throttling_and_cut_connections_change_nothing(target: &Target) {
    let (store, large, ranges) = (Store::start(), random_bytes(1, 9 << 20), Arc::new(AtomicUsize::new(0)));
    store.put("/b/in/large", &large);
    (0..6).for_each(|number| store.put(&format!("/b/in/{number}"), number.to_string()));
    let (mut count, counted) = (0, ranges.clone());
    store.proxy.follow(move |request| {
        count += 1;
        counted.fetch_add(request.contains("range: bytes").into(), SeqCst);
        match count % 5 {
            0 => Fate::Refuse("503 Slow Down", String::new(), "SlowDown"),
            2 => Fate::CutAfter(0),
            // No range of the large file ever arrives whole.
            _ => Fate::CutAfter(700_000),
        }
    });
    let report = store.command(target, "run --each-file cat --input s3://b/in --output s3://b/out").json();
    let mut files = store.files("/b/out");
    assert!(files.remove("_SUCCESS").is_some() && files == store.files("/b/in"));
    assert!(report["attempts"]["failed"] == 0 && ranges.load(SeqCst) > 13, "{report}");
    assert_eq!(store.open_uploads(), [""; 0]);
}

fn a_job_that_does_not_succeed_leaves_nothing(target: &Target) {
    let store = Store::start();
    store.put("/b/in", "a\nb\n");
    let check = || assert!(!store.exists("/b/out") && store.open_uploads().is_empty());
    store.command(target, &format!("run --mapper 'read -r line; echo $line; [ $line = a ]' {COPY}")).fails("map-00001");
    check();

    hold_parts(&store);
    let job = store.command(target, &format!("run --mapper cat {COPY}")).spawn();
    wait_until("a task has begun its file", || store.begun_files() > 0);
    store.command(target, &format!("run --mapper cat {COPY}")).fails("claims");
    job.signal(Signal::INT);
    assert_ne!(job.wait().status, Some(0));
    check();

    let reads = Arc::new(AtomicUsize::new(0));
    let counted = reads.clone();
    store.proxy.follow(move |request| {
        let is_read = request.contains("range: bytes");
        counted.fetch_add(is_read.into(), SeqCst);
        if is_read { Fate::Wait } else { Fate::Pass }
    });
    let job = store.command(target, &format!("run --mapper cat --format text --skip-bad-files 1 {COPY}")).spawn();
    wait_until("a task reads", || reads.load(SeqCst) > 0);
    store.put("/b/in", "c\nd\n");
    store.proxy.follow(|_| Fate::Pass);
    job.wait().expect(1, "cannot read s3://b/in: it has been changed");
    check();
}

fn other_programs_uploads_are_left_alone(target: &Target) {
    let (store, gate) = (Store::start(), target.gate("gate"));
    store.put("/b/in", "a\nb\n");
    store.begin_upload("out/earlier");
    let job = store.command(target, &format!("run --mapper {} {COPY}", gate.command())).spawn();
    wait_until("a task runs", || gate.waiting() > 0);
    store.begin_upload("out/d/part-00000");
    gate.open();
    job.wait().expect(0, "");
    assert_eq!(store.open_uploads(), ["out/d/part-00000", "out/earlier"]);
    let fail = r#"--mapper 'read -r line; echo >"$CHUNKMILL_OUTPUT/$line"; [ $line = a ]'"#;
    store.command(target, &format!("run --overwrite {fail} {COPY}")).fails("map-00001");
    assert_eq!(store.open_uploads(), ["out/d/part-00000", "out/earlier"]);
}

#[test]
fn only_the_winning_attempt_appears_and_a_dead_nodes_upload_is_aborted() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 2 --slots 1 --set dead-after=2s"));
    let (cluster, mapper) = (target.nodes().unwrap(), r#"'sed "s/^/$CHUNKMILL_NODE /"'"#);
    store.put("/b/in", "a\nb\n");
    hold_parts(&store);
    let job = store.command(&target, &format!("run --mapper {mapper} {COPY}")).spawn();
    wait_until("both tasks have begun their files", || store.begun_files() == 2);
    cluster.kill("node-1");
    assert!(!store.exists("/b/out"));
    store.proxy.follow(|_| Fate::Pass);
    job.wait().expect(0, "");
    assert_eq!((store.text("/b/out"), store.open_uploads().len()), ("node-2 a\nnode-2 b\n".to_owned(), 0));
}

#[test]
fn a_detached_job_outlives_its_leaders_even_halfway_through_publishing() {
    let (store, target) = (Store::start(), Target::cluster("--masters 3 --nodes 2"));
    let (cluster, gate) = (target.nodes().unwrap(), target.gate("gate"));
    store.put("/b/in", "a\nb\nc\n");
    store.put("/b/out/_SUCCESS", "");
    store.put("/b/out/part-00009", "old\n");
    let is_held = |request: &str| is_completion(request) && request.contains("part-00001");
    store.proxy.follow(move |request| if is_held(request) { Fate::Wait } else { Fate::Pass });
    store.command(&target, &format!("run --detach --overwrite --mapper {} {COPY}", gate.command())).succeeds();
    cluster.kill(&cluster.leader());
    gate.open();
    wait_until("two parts have appeared", || {
        ["0", "2"].iter().all(|it| store.exists(&format!("/b/out/part-0000{it}")))
    });
    assert!(!store.exists("/b/out/_SUCCESS"));
    cluster.up();
    cluster.kill(&cluster.leader());
    store.proxy.follow(|_| Fate::Pass);
    // This command has no credentials to give.
    target.command("wait 1").succeeds();
    assert_eq!((store.text("/b/out"), store.open_uploads().len()), ("a\nb\nc\n".to_owned(), 0));
}

#[test]
fn after_the_death_of_every_process_the_owner_gives_the_credentials_again() {
    let (store, target) = (Store::start(), Target::cluster("--nodes 1 --set replicas=1"));
    let cluster = target.nodes().unwrap();
    store.put("/b/in", "a\nb\n");
    hold_parts(&store);
    store.command(&target, &format!("run --detach --mapper cat {COPY}")).succeeds();
    wait_until("a task has begun its file", || store.begun_files() > 0);
    cluster.kill_all();
    store.proxy.follow(|_| Fate::Pass);
    cluster.up();
    wait_until("the job says what it lacks", || target.command("status 1").json()["needs_credentials"] == true);
    store.command(&target, "wait 1").succeeds();
    assert_eq!((store.text("/b/out"), store.open_uploads().len()), ("a\nb\n".to_owned(), 0));
}
