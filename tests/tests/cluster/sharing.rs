//! Several users on one cluster: shares, weights, priorities and preemption.

use chunkmill_tests::{Cluster, wait_for, wait_until};
use serde_json::{Value, json};

use crate::pages::http::Visitor;

/// One node with four slots, the users ada and bob, and an input of eight lines.
fn cluster(options: &str) -> Cluster {
    let cluster = Cluster::start(&format!("--nodes 1 --slots 4 --memory 8GiB --set replicas=1 {options}"));
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user));
    cluster.put("/in", "a\nb\n".repeat(4));
    cluster
}

/// Starts a job of eight maps that never end, and returns its id.
fn endless(cluster: &Cluster, user: &str, output: &str, options: &[&str]) -> String {
    let run =
        cluster.mapreduce(["run", "--cluster", user, "--mapper", "sleep 1000", "--max-attempts", "1", "--detach"]);
    let run = run.args(["--input", "/in", "--split-size", "2", "--reducers", "0", "--output", output]);
    run.args(options).succeeds().text().trim().to_owned()
}

#[track_caller]
fn wait_for_slots(cluster: &Cluster, wanted: Value) {
    wait_until(&format!("the users hold {wanted}"), || {
        let users = cluster.status()["users"].as_array().unwrap().clone();
        Value::from_iter(users.iter().map(|user| (user["name"].as_str().unwrap(), user["slots"].clone()))) == wanted
    });
}

#[test]
fn a_small_job_runs_behind_endless_maps_which_do_not_fail() {
    let cluster = cluster("");
    let hog = endless(&cluster, "ada", "/hog", &[]);
    wait_for_slots(&cluster, json!({ "ada": 4 }));
    cluster
        .mapreduce(["run", "sort", "--cluster", "bob", "--input", "/in", "--output", "/out", "--reducers", "2"])
        .succeeds();
    assert_eq!(cluster.cat("/out/part-*"), b"a\na\na\na\nb\nb\nb\nb\n");
    wait_for_slots(&cluster, json!({ "ada": 4 }));

    let report = cluster.mapreduce(["kill", &hog]).json();
    assert_eq!((&report["attempts"]["failed"], &report["attempts"]["lost"]), (&json!(0), &json!(0)));
    assert!(report["attempts"]["preempted"].as_u64() > Some(0), "{report}");
}

#[test]
fn a_small_job_runs_behind_endless_reduces_and_behind_tasks_that_hold_all_memory_or_all_gpus() {
    let cluster = Cluster::start("--nodes 2 --slots 2 --memory 1GiB --set replicas=1");
    cluster.write("gpu", "");
    cluster.down();
    cluster.configure("node-2", &format!("gpus = [{:?}]", cluster.path("gpu")));
    cluster.up();
    ["ada", "bob"].into_iter().for_each(|user| cluster.add_user(user));
    cluster.put("/in", "a\nb\n".repeat(4));
    let run = |user: &str, options: &str| {
        let command = format!("mapreduce run --cluster {user} --input /in --output /{user} --overwrite {options}");
        cluster.sh(&command).succeeds().text()
    };
    for (endless, slots, small) in [
        ("--mapper cat --reducer 'sleep 1000' --reducers 8", 4, ""),
        ("--mapper 'sleep 1000' --reducers 0 --memory 1GiB", 2, ""),
        ("--mapper 'sleep 1000' --reducers 0 --gpus 1", 1, "--gpus 1"),
    ] {
        let hog = run("ada", &format!("{endless} --split-size 2 --max-attempts 1 --detach"));
        wait_until("its maps that can end have ended", || {
            !endless.contains("--reducer ") || cluster.mapreduce(["status", hog.trim()]).json()["maps_done"] == 8
        });
        wait_for_slots(&cluster, json!({ "ada": slots }));
        run("bob", &format!("sort --reducers 1 {small}"));
        assert_eq!(cluster.cat("/bob/part-*"), b"a\na\na\na\nb\nb\nb\nb\n");
        let attempts = &cluster.mapreduce(["kill", hog.trim()]).json()["attempts"];
        assert!(attempts["failed"] == 0 && attempts["preempted"].as_u64() > Some(0), "{endless}: {attempts}");
    }
}

#[test]
fn shares_follow_the_weights_that_an_administrator_sets_and_outlive_the_master() {
    let cluster = cluster("--set preempt-after=200ms");
    for (user, output) in [("ada", "/a"), ("ada", "/b"), ("ada", "/c"), ("bob", "/d")] {
        endless(&cluster, user, output, &[]);
    }
    wait_for_slots(&cluster, json!({ "ada": 2, "bob": 2 }));

    cluster.chunkmill(["weight", "bob", "3", "--cluster", "bob"]).fails("administrator");
    cluster.chunkmill(["weight", "bob", "0"]).misused("1..=1000");
    cluster.chunkmill(["weight", "node-1", "3"]).fails("there is no user or administrator node-1");
    cluster.chunkmill(["weight", "bob", "3"]).succeeds();
    assert_eq!(cluster.chunkmill(["audit", "--action", "weight"]).json()[0]["weight"], 3);
    wait_for_slots(&cluster, json!({ "ada": 1, "bob": 3 }));

    cluster.kill("master-1");
    cluster.up();
    wait_for_slots(&cluster, json!({ "ada": 1, "bob": 3 }));
    let bob = json!({
        "name": "bob", "weight": 3, "jobs": 1, "share": 0.75, "used": 0.75,
        "slots": 3, "memory_bytes": 768 << 20, "gpus": 0, "waiting_tasks": 5,
    });
    assert_eq!(cluster.chunkmill(["status", "--cluster", "ada"]).json()["users"][1], bob);

    cluster.chunkmill(["revoke", "bob"]).succeeds();
    wait_for_slots(&cluster, json!({ "ada": 4 }));
    cluster.chunkmill(["weight", "bob", "3"]).fails("there is no user or administrator bob");
}

#[test]
fn a_job_says_why_it_waits_and_a_higher_priority_goes_first() {
    let cluster = cluster("--set preempt-after=1h");
    let low = endless(&cluster, "ada", "/low", &["--priority", "-1"]);
    wait_for_slots(&cluster, json!({ "ada": 4 }));
    let other = endless(&cluster, "bob", "/other", &[]);
    let reason = |job: &str| cluster.mapreduce(["status", job]).json()["waiting_for"].as_str().map(str::to_owned);
    let expected = "a slot, behind the tasks of ada";
    assert_eq!((wait_for("the job waits", || reason(&other)), reason(&low)), (expected.to_owned(), None));
    assert!(cluster.mapreduce(["status", &other]).succeeds().text().contains(&format!("waiting   for {expected}")));
    assert!(cluster.chunkmill(["status"]).succeeds().text().contains(expected));
    let waiting = json!([{ "job": other, "owner": "bob", "priority": 0, "waiting_for": expected }]);
    assert_eq!(cluster.status()["waiting"], waiting);
    let visitor = Visitor::arrive(cluster.status()["web"].as_str().unwrap());
    visitor.get(&format!("/jobs/{other}")).expect(200, &[&format!("Waiting for {expected}.")]);

    cluster.mapreduce(["kill", &other]).succeeds();
    cluster.chunkmill(["set", "preempt-after=0s"]).succeeds();
    let high = endless(&cluster, "ada", "/high", &[]);
    assert_eq!(wait_for("the lower job waits", || reason(&low)), format!("{high}, which has a higher priority"));
}
