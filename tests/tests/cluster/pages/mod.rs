//! The status pages, the metrics and the health checks.

mod browser;
mod chromium;
pub mod http;
mod monitoring;
mod served;

use chunkmill_tests::Cluster;

/// It would leave an attribute, an element, a title or a query, and mark the page if it ran.
const HOSTILE: &str = r#""'><img src=x onerror=window.broken=1>&after=#?%41+é"#;

fn web_address(cluster: &Cluster) -> String {
    cluster.status()["web"].as_str().unwrap().to_owned()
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
