//! A user's pages show what that user's commands would, and nothing more.

use chunkmill_tests::{Cluster, Signal, wait_until};

use super::http::{Visitor, get, scrape_as, split};
use super::{add_user_with_home, start_proxy, web_address};

/// Part of every name, value and output of ada's that bob may not see.
const SECRET: &str = "zebra";
const PIPELINE: &str = r#"
name = "zebra-pipeline"

[[stage]]
name = "tidy"
mapper = "echo reporter:counter:zebra,zebra,1 >&2; cat"
input = ["/home/ada/zebra.txt"]
output = "/home/ada/zebra-1"

[[stage]]
name = "crash"
mapper = "echo zebra >&2; ! grep -q stripes"
max-attempts = 1
input = ["/home/ada/zebra-1"]
output = "/home/ada/zebra-2"
"#;
const PRIVATE_PAGES: [&str; 7] = [
    "/jobs/2/tasks",
    "/jobs/2/tasks/map-0",
    "/jobs/2/graph",
    "/files?path=/home/ada",
    "/files?path=/home/ada/zebra.txt",
    "/files?path=/home/ada/missing",
    "/files?path=/home/bob/../ada",
];

fn everything(visitor: &Visitor) -> String {
    visitor.crawl().into_values().collect()
}

#[track_caller]
fn sees_only_what_bob_may(bob: &Visitor) {
    let seen = everything(bob);
    assert!(!seen.contains(SECRET) && !seen.contains("/home/ada"), "{seen}");
    for path in PRIVATE_PAGES {
        bob.get(path).expect(403, &["Not allowed"]);
    }
    bob.get("/jobs/2").expect(200, &["crash", "failed", "Only <bdi dir=\"ltr\">ada</bdi> or an administrator"]);
    bob.get("/jobs?q=CRASH+ada").expect(200, &["job-2-"]);
    // Neither a search nor a total gives away what is hidden.
    bob.get("/jobs?q=zebra").expect(200, &["No job matches"]);
    bob.get("/jobs?owner=me").expect(200, &["No job matches"]);
    bob.get("/quotas?q=ada").expect(200, &["No quota matches"]);
    bob.get("/files?path=/home&q=ada").expect(200, &["4 B in 1 file", "No name matches"]);
    bob.get("/files?path=/home&before=bob").expect(200, &["Nothing is here"]);
    bob.get("/quotas").expect(200, &["/home/bob", "4 B of 1000 B"]);
}

#[test]
fn users_see_what_their_commands_show_until_their_rights_change() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    let [ada_url, bob_url] = ["ada", "bob"].map(|name| add_user_with_home(&cluster, name));
    cluster.put("/home/ada/zebra.txt", "zebra stripes\n");
    cluster.put("/home/bob/own.txt", "bob\n");
    for folder in ["/home/ada", "/home/bob"] {
        cluster.dfs(["quota", "set", folder, "--space", "1000"]).succeeds();
    }
    cluster.write("pipeline.toml", PIPELINE);
    cluster.mapreduce(["pipeline", "pipeline.toml", "--cluster", "ada"]).fails("crash");
    let (_proxy, proxy_url) = start_proxy(&cluster, "bob");
    let admin_url = web_address(&cluster);
    let [admin, ada, bob, bob_by_proxy] = [&admin_url, &ada_url, &bob_url, &proxy_url].map(|url| Visitor::arrive(url));

    for visitor in [&admin, &ada] {
        let seen = everything(visitor);
        for text in ["zebra-pipeline", "zebra.txt", "zebra-2", "zebra stripes", "mapreduce replay job-2-"] {
            assert!(seen.contains(text), "{text}");
        }
        visitor.get("/jobs?q=zebra-2").expect(200, &["job-2-"]);
    }
    for (state, shown, hidden) in [("failed", "job-2-", "job-1-"), ("succeeded", "job-1-", "job-2-")] {
        assert!(!ada.get(&format!("/jobs?owner=me&state={state}")).expect(200, &[shown]).body.contains(hidden));
    }
    ada.get("/files?path=/home/bob").expect(403, &[]);
    sees_only_what_bob_may(&bob);
    sees_only_what_bob_may(&bob_by_proxy);
    // The proxy has a token of its own, and passes no other on.
    for path in ["/", split(&admin_url).1] {
        get(&bob_by_proxy.host, path).expect(401, &["chunkmill pages"]);
    }
    bob_by_proxy.get(&split(&admin_url).1.replace("/?", "/jobs/2/tasks?")).expect(403, &[]);
    cluster.chunkmill(["pages", "--port", bob_by_proxy.host.split_once(':').unwrap().1]).fails("choose another --port");
    cluster.chunkmill(["pages", "--cluster"]).args([cluster.member_folder("node-1")]).fails("the pages are for people");

    let quotas_in = |metrics: &str| ["/home/ada", "/home/bob"].map(|path| metrics.contains(path));
    assert_eq!(quotas_in(&get(&bob.host, "/metrics").expect(200, &["chunkmill_jobs"]).body), [false, false]);
    assert_eq!([&bob_url, &admin_url].map(|url| quotas_in(&scrape_as(url))), [[false, true], [true, true]]);

    cluster.chunkmill(["grant", "bob", "--read", "/home/ada"]).succeeds();
    for visitor in [&bob, &bob_by_proxy] {
        visitor.get("/files?path=/home/ada").expect(200, &["zebra.txt"]);
        visitor.get("/files?path=/home/bob/own.txt").expect(403, &[]);
        visitor.get("/jobs/2/tasks/map-0").expect(403, &["only its owner, ada, or an administrator may"]);
    }
    cluster.chunkmill(["revoke", "bob"]).succeeds();
    for visitor in [&bob, &bob_by_proxy] {
        for path in ["/", "/jobs", "/queue", "/files?path=/home/ada", "/quotas"] {
            visitor.get(path).expect(401, &["revoked"]);
        }
    }
    assert_eq!(quotas_in(&scrape_as(&bob_url)), [false, false]);
}

#[test]
fn a_tasks_page_shows_its_last_attempt_however_much_the_earlier_ones_printed() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.put("/in", "bad\n");
    let mapper = "yes noise | head -c 300000 >&2; ! grep -q bad";
    let job = ["run", "--mapper", mapper, "--max-attempts", "10", "--input", "/in", "--output", "/out"];
    cluster.mapreduce(job).fails("failed 10 times");
    let visitor = Visitor::arrive(&web_address(&cluster));
    visitor.get("/jobs/1/tasks/map-0").expect(200, &["Attempt 9 on", "<dt>Record"]);
    visitor.get("/jobs/1/tasks/map-1").expect(404, &["has no map-00001"]);
}

#[test]
fn the_command_and_the_page_show_what_a_task_printed_under_an_earlier_leader() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    cluster.put("/in", "x\n");
    cluster.mapreduce(["run", "--mapper", "echo noted >&2", "--input", "/in", "--output", "/out"]).succeeds();
    let first = cluster.leader();
    cluster.signal(&first, Signal::STOP);
    wait_until("another master leads", || cluster.leader() != first);
    cluster.signal(&first, Signal::CONT);
    wait_until("the command has it", || cluster.mapreduce(["logs", "1", "map-0"]).outcome().text().contains("noted"));
    let visitor = Visitor::arrive(&web_address(&cluster));
    wait_until("the page has it", || visitor.get("/jobs/1/tasks/map-0").body.contains("<samp>noted"));
}
