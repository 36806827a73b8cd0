//! What the daemons answer over HTTP, seen without a browser.

use std::net::TcpListener;

use chunkmill_tests::{Cluster, wait_for, wait_until};

use super::http::{Visitor, get, request, split};
use super::{run_hostile_job, start_waiting_job, web_address};

/// A daemon's TCP port has the number of its UDP port.
fn host_of(cluster: &Cluster, name: &str) -> String {
    let status = cluster.status();
    let mut members = ["masters", "nodes"].into_iter().flat_map(|kind| status[kind].as_array().unwrap());
    members.find(|member| member["name"] == name).unwrap()["address"].as_str().unwrap().to_owned()
}

fn only_a_token_opens_the_pages_and_nothing_changes_them(url: &str, visitor: &Visitor) {
    let (host, token) = (&visitor.host, url.split_once("token=").unwrap().1);
    let forged = format!("{}{}", if token.starts_with('0') { '1' } else { '0' }, &token[1..]);
    for path in
        ["/", "/jobs", "/jobs/1", "/jobs/1/tasks", "/jobs/1/tasks/map-0", "/files", "/queue", "/quotas", "/nothing"]
    {
        get(host, path).expect(401, &["chunkmill status"]);
        get(host, &format!("{path}?token={forged}")).expect(401, &[]);
        request("GET", host, path, &visitor.cookie.replace(token, &forged)).expect(401, &[]);
    }
    request("GET", host, "/jobs", &format!("Authorization: Bearer {token}")).expect(200, &[]);
    for method in ["POST", "PUT", "DELETE"] {
        for path in ["/", "/jobs/1", "/files?path=/out", "/metrics"] {
            request(method, host, path, &visitor.cookie).expect(405, &[]);
        }
    }
    for path in ["/jobs/9", "/jobs/%3Ci%3E", "/jobs/1/tasks/%3Ci%3E", "/files?path=/%3Ci%3E", "/files?path=x"] {
        assert!(!visitor.get(path).expect(404, &["Not found"]).body.contains("<i>"));
    }
}

fn links_lead_everywhere_and_text_stays_text(visitor: &Visitor) {
    let pages = visitor.crawl();
    for (path, page) in &pages {
        assert!(!page.contains("<img src=x") && !page.contains("</pre>\""), "{path}: {page}");
    }
    let one_has = |texts: &[&str]| {
        assert!(pages.values().any(|page| texts.iter().all(|text| page.contains(text))), "{texts:?}");
    };
    one_has(&["rack-1", "rack-2", "master-1", "Repair backlog"]);
    one_has(&["Placement", "&lt;img src=x", "2 of 2", "node-1", "node-2"]);
    one_has(&["Timeline", "map-00000: failed after", "partition 1: ", "Locality", "map_input_records"]);
    one_has(&["Attempt 1 on <bdi dir=\"ltr\">node-", "&lt;/pre&gt;&quot;'&gt;&lt;img src=x"]);
}

#[test]
fn the_pages_show_a_job_and_its_files_also_after_a_restart() {
    let cluster = Cluster::start("--nodes 2 --racks 2 --set replicas=2");
    run_hostile_job(&cluster);
    let url = web_address(&cluster);
    assert!(url.starts_with("http://127.0.0.1:") && cluster.chunkmill(["status"]).succeeds().text().contains(&url));
    let visitor = Visitor::arrive(&url);
    only_a_token_opens_the_pages_and_nothing_changes_them(&url, &visitor);
    links_lead_everywhere_and_text_stays_text(&visitor);

    let nodes = ["node-1", "node-2"].map(|node| host_of(&cluster, node));
    let figures = ["chunkmill_master_is_leader 1\n", "chunkmill_jobs{state=\"succeeded\"} 1\n", "# EOF\n"];
    get(&visitor.host, "/metrics").expect(200, &figures);
    let metrics: String = nodes.iter().map(|node| get(node, "/metrics").expect(200, &[]).body).collect();
    assert!(metrics.contains("chunkmill_node_attempts_ended_total{outcome=\"failed\"} 1\n"), "{metrics}");
    get(&nodes[0], "/").expect(404, &[]);
    for host in nodes.iter().chain([&visitor.host]) {
        get(host, "/health").expect(200, &["ok"]);
    }

    cluster.down();
    cluster.up();
    assert_eq!(web_address(&cluster), url);
    links_lead_everywhere_and_text_stays_text(&visitor);

    cluster.kill("master-1");
    let _squatter = TcpListener::bind(&visitor.host).unwrap();
    cluster.up();
    assert_ne!(Visitor::arrive(&web_address(&cluster)).host, visitor.host);
}

#[test]
fn the_pages_follow_the_leader_and_name_a_lost_worker() {
    let cluster = Cluster::start("--masters 3 --nodes 2 --set replicas=2 --set min-replicas=1 --set dead-after=2s");
    let (first, visitor) = (cluster.leader(), Visitor::arrive(&web_address(&cluster)));
    let job = start_waiting_job(&cluster);
    let victim = wait_for("a running attempt's output is shown", || {
        let page = visitor.get("/jobs/1/tasks/map-0").body;
        Some(page.split_once("waiting on ")?.1.split_once('.')?.0.to_owned())
    });
    let survivor = host_of(&cluster, if victim == "node-1" { "node-2" } else { "node-1" });
    cluster.kill(&victim);
    cluster.mapreduce(["wait", &job]).succeeds();
    let story = ["Failed workers", &victim, "map-00000: lost after"];
    visitor.get("/jobs/1").expect(200, &story);

    // Paused, the first leader keeps what it saw, and tells the next once it is back.
    cluster.pause(&first);
    wait_until("another master leads", || cluster.leader() != first);
    cluster.resume(&first);
    let leader = wait_for("the first leader links to the next", || {
        visitor.get("/jobs/1").links().find(|link| link.starts_with("http://"))
    });
    assert!(split(&leader).1.starts_with("/jobs/1?token="), "{leader}");
    get(&visitor.host, "/metrics").expect(200, &["chunkmill_master_is_leader 0\n"]);
    Visitor::arrive(&leader).get("/jobs/1").expect(200, &story);

    let others = ["master-1", "master-2", "master-3"].into_iter().filter(|&master| master != first);
    others.for_each(|master| cluster.kill(master));
    for host in [&visitor.host, &survivor] {
        wait_until("a daemon with no leader says so", || get(host, "/health").status == 503);
    }
}
