//! The status pages, the metrics and the health checks.

mod access;
mod browser;
mod chromium;
pub mod http;
mod monitoring;
mod refresh;
mod served;

use chunkmill_tests::{Cluster, Running, wait_for};

/// It would leave an attribute, an element, a title or a query, and mark the page if it ran.
const HOSTILE: &str = r#""'><img src=x onerror=window.broken=1>&after=#?%41+é"#;

fn web_address(cluster: &Cluster) -> String {
    cluster.status()["web"].as_str().unwrap().to_owned()
}

/// Adds a user who may write under `/home/NAME` and nothing else, and returns their address of the pages.
fn add_user_with_home(cluster: &Cluster, name: &str) -> String {
    let invite = cluster.chunkmill(["invite", "--role", "user", "--name", name, "--write", &format!("/home/{name}")]);
    cluster.chunkmill(["join", invite.succeeds().text().trim(), "--dir", name]).succeeds();
    cluster.chunkmill(["status", "--cluster", name]).json()["web"].as_str().unwrap().to_owned()
}

/// Starts `chunkmill pages` as a user, and returns it with the address that it prints.
fn start_proxy(cluster: &Cluster, user: &str) -> (Running, String) {
    let proxy = cluster.chunkmill(["pages", "--cluster", user]).spawn();
    let url = wait_for("the address is printed", || {
        proxy
            .printed()
            .split_inclusive('\n')
            .find(|line| line.starts_with("http://") && line.ends_with('\n'))
            .map(str::to_owned)
    });
    (proxy, url.trim().to_owned())
}

/// Job 1 reads a file with a hostile name, has one itself, and fails once on each map after printing and counting one.
fn run_hostile_job(cluster: &Cluster) {
    let folder = format!("/in/{HOSTILE}");
    cluster.put(&format!("{folder}/{HOSTILE}"), "a\nb\n");
    let mapper = r#"printf '</pre>%s\nreporter:counter:%s,%s,1\n' "$TEXT" "$TEXT" "$TEXT" >&2; [ $CHUNKMILL_ATTEMPT != 0 ] && cat"#;
    let run = cluster.mapreduce(["run", "--mapper", mapper, "--reducers", "2", "--input", "/in", "--output", "/out"]);
    let (name, variable) = (format!("</title>{HOSTILE}"), format!("TEXT={HOSTILE}"));
    run.args(["--name", &name, "--env", &variable, "--param", &variable]).succeeds();
}

/// Returns the id of a job whose only map waits in its first attempt, and passes its input on in any other.
fn start_waiting_job(cluster: &Cluster) -> String {
    cluster.put("/one", "a\n");
    let mapper = "[ $CHUNKMILL_ATTEMPT != 0 ] || { echo waiting on $CHUNKMILL_NODE. >&2; sleep 600; }; cat";
    let run = cluster.mapreduce(["run", "--mapper", mapper, "--input", "/one", "--output", "/waited"]);
    run.args(["--no-backup-tasks", "--detach"]).json()["job"].as_str().unwrap().to_owned()
}
