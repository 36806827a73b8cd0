//! An administrator and a user find their way through the pages in a real browser, by keyboard and at 400 pixels.

use chunkmill_tests::{Cluster, skip};
use serde_json::json;

use super::chromium::Chromium;
use super::{HOSTILE, add_user_with_home, run_hostile_job, web_address};

const PIPELINE: &str = r#"
name = "nightly"
stage = [
    { name = "source", mapper = "cat", input = ["/home/ada/it's"], output = "/home/ada/source" },
    { name = "left", mapper = "cat", input = ["/home/ada/source"], output = "/home/ada/left" },
    { name = "right", mapper = "grep good", input = ["/home/ada/source"], output = "/home/ada/right" },
    { name = "join", mapper = "${JOIN}", input = ["/home/ada/left", "/home/ada/right"], output = "/home/ada/join", max-attempts = 1 },
    { name = "report", mapper = "cat", input = ["/home/ada/join"], output = "/home/ada/report" },
]
"#;

/// Of the page's background and of its text, from 0 to 255.
fn brightness(browser: &mut Chromium, scheme: &str) -> [u64; 2] {
    browser
        .call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}));
    ["backgroundColor", "color"].map(|property| {
        browser.evaluate(&format!("+getComputedStyle(document.body).{property}.match(/\\d+/g)[1]")).as_u64().unwrap()
    })
}

fn hostile_text_stays_text(browser: &mut Chromium) {
    browser.follow("header a", "Files");
    for link in ["in/", HOSTILE, HOSTILE] {
        browser.follow("td a", link);
    }
    browser.wait_for_text("h1", &format!("in / {HOSTILE} / {HOSTILE}"));
    browser.wait_for_text("table", "node-1");
    browser.follow("header a", "Jobs");
    browser.search("no such job");
    browser.wait_for_text(".empty", "No job matches");
    browser.search(HOSTILE);
    browser.follow("td a", HOSTILE);
    browser.wait_for_text("title", &format!("</title>{HOSTILE}"));
    assert_eq!(browser.evaluate("document.querySelector('.timeline a rect.failed').getBBox().width > 0"), true);
    browser.follow(".tabs a", "Tasks");
    browser.follow("td a", "map-00000");
    browser.wait_for_text(".log", &format!("</pre>{HOSTILE}"));
}

fn similar_names_look_different(cluster: &Cluster, browser: &mut Chromium) {
    let names = [" a b", "a  b", "a b", "a b ", "a\u{a0}b", "a\u{200b} b", "a\u{202e}b ", "cafe\u{301}", "caf\u{e9}"];
    let long = "w".repeat(255);
    names.into_iter().chain([&*long]).for_each(|name| drop(cluster.write(format!("odd/{name}"), "")));
    cluster.dfs(["put", "-r", "odd", "/odd"]).succeeds();
    browser.follow("header a", "Files");
    browser.follow("td a", "odd/");
    let shown =
        ["␣a b", "a␣␣b", "a b", "a b␣", "aU+00A0b", "aU+200B b", "aU+202Eb␣", "cafe\u{301}U+0301", "café", &long];
    assert_eq!(browser.texts("td.name"), shown);
    browser.follow("td a", "U+00A0");
    cluster.sh(&format!("bash -c \"dfs stat \\{}\"", browser.texts(".command")[0])).succeeds();
}

fn a_large_folder_is_paged_both_ways_and_searched(cluster: &Cluster, browser: &mut Chromium) {
    (0..250).for_each(|number| drop(cluster.write(format!("many/f{number:03}"), "")));
    cluster.dfs(["put", "-r", "many", "/many"]).succeeds();
    browser.follow("header a", "Files");
    browser.follow("td a", "many/");
    let files = |numbers: std::ops::Range<u32>| Vec::from_iter(numbers.map(|number| format!("f{number:03}")));
    for (link, numbers) in
        [("Next", 100..200), ("Next", 200..250), ("Previous", 100..200), ("Last", 150..250), ("First", 0..100)]
    {
        browser.follow(".pager a", link);
        assert_eq!(browser.texts("td.name"), files(numbers));
    }
    assert_eq!(browser.texts(".head .pager a[href]"), ["Next", "Last"]);
    browser.search("F24");
    assert_eq!(browser.texts("td.name"), files(240..250));
    browser.evaluate("document.querySelector('select').value = 'start'");
    browser.search("f1");
    assert_eq!((browser.texts("td.name"), browser.texts(".pager")), (files(100..200), vec![]));
}

#[test]
fn an_administrator_browses_files_and_jobs() {
    let Some(browser) = &mut Chromium::start() else { return skip("the pages' test needs chromium") };
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    run_hostile_job(&cluster);
    browser.set_width(400);
    browser.open(&web_address(&cluster));
    assert_eq!(browser.evaluate("location.search + document.cookie"), "", "the token is out of sight");
    assert_eq!(browser.texts("#visitor"), ["admin administrator"]);
    assert!(matches!(brightness(browser, "light"), [200..=255, 0..60]));
    assert!(matches!(brightness(browser, "dark"), [0..60, 200..=255]));
    hostile_text_stays_text(browser);
    similar_names_look_different(&cluster, browser);
    a_large_folder_is_paged_both_ways_and_searched(&cluster, browser);
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

fn the_graph_leads_to_the_record_that_failed(cluster: &Cluster, browser: &mut Chromium) {
    cluster.put("/home/ada/it's", "good\nbad  <one>\ngood\n");
    cluster.write("nightly.toml", PIPELINE);
    let pipeline = |join: &str| cluster.mapreduce(["pipeline", "nightly.toml", "--cluster", "ada", "--param", join]);
    pipeline("JOIN=false").fails("join");
    pipeline("JOIN=echo no luck >&2; ! grep -q bad").fails("join");
    browser.follow("header a", "Jobs");
    browser.search("source");
    browser.follow("td a", "source");
    browser.follow(".tabs a", "Graph");
    assert_eq!(browser.texts(".outcome"), ["succeeded", "succeeded", "succeeded", "failed", "not run"]);
    let reads = browser.texts(".reads");
    assert!(reads[..2] == ["reads source"; 2] && reads[2].contains("left") && reads[2].contains("right"), "{reads:?}");
    assert_eq!(browser.texts(".lanes path").len(), 5);
    browser.follow(".graph a", "job-4-");

    // The second run has a graph of its own, with one job.
    browser.follow("header a", "Jobs");
    browser.follow("td a", "job-5-");
    browser.follow(".tabs a", "Graph");
    assert_eq!(browser.texts(".outcome"), ["unchanged", "unchanged", "unchanged", "failed", "not run"]);
    browser.follow(".graph a", "join");
    browser.follow(".alert a", "map-");
    let [file, line, record] = ["#file", "#line", "#record"].map(|selector| browser.texts(selector).concat());
    assert!(file.starts_with("/home/ada/left/part-"), "{file}");
    let lines = String::from_utf8(cluster.cat(&file)).unwrap();
    assert_eq!(lines.lines().nth(line.parse::<usize>().unwrap() - 1), Some("bad  <one>"));
    assert_eq!(record, "bad␣␣<one>");
    assert!(browser.texts(".log")[0].contains("no luck"));
    cluster.sh(&format!("{} --cluster ada", browser.texts("#replay")[0])).fails("failed here");
    browser.follow("#file a", "");
    browser.wait_for_text("h1", "left / part-");
}

fn the_queue_says_who_holds_the_slots(cluster: &Cluster, browser: &mut Chromium) {
    let endless = |output: &str| {
        let run = cluster.mapreduce(["run", "--mapper", "sleep 600", "--cores", "2", "--detach"]);
        run.args(["--input", "/home/ada/it's", "--reducers", "0", "--output", output])
    };
    cluster.chunkmill(["weight", "ada", "3"]).succeeds();
    endless("/hog").succeeds();
    browser.follow("header a", "Queue");
    browser.wait_for_text(".subtitle", "2 slots in use");
    endless("/home/ada/later").args(["--cluster", "ada", "--name", "later"]).succeeds();
    let reason = "Waiting for 2 slots, behind the tasks of admin.";
    browser.wait_for_text("[data-key='Waiting jobs']", reason);
    assert_eq!(browser.texts("td[data-label=Used]"), ["0%", "100%"]);
    assert_eq!(browser.texts("td[data-label=Share]"), ["75%", "25%"]);
    browser.follow("td a", "later");
    browser.wait_for_text(".alert", reason);
    browser.follow(".alert a", "queue");
}

#[test]
fn a_user_follows_a_pipeline_to_its_failure_and_looks_at_the_queue_and_the_quotas() {
    let Some(browser) = &mut Chromium::start() else { return skip("the pages' test needs chromium") };
    let cluster = Cluster::start("--nodes 1 --slots 2 --set replicas=1 --set preempt-after=1h");
    browser.set_width(400);
    browser.open(&add_user_with_home(&cluster, "ada"));
    assert_eq!(browser.texts("#visitor"), ["ada user"]);
    the_graph_leads_to_the_record_that_failed(&cluster, browser);
    the_queue_says_who_holds_the_slots(&cluster, browser);

    for folder in ["/home/ada", "/home/bob"] {
        cluster.dfs(["quota", "set", folder, "--files", "2"]).succeeds();
    }
    browser.follow("header a", "Quotas");
    assert_eq!(browser.texts("td.name, td.state"), ["/home/ada", "exceeded"]);
    browser.follow("td a", "/home/ada");
    browser.wait_for_text("[data-key=Quotas]", "of 2");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);

    cluster.chunkmill(["revoke", "ada"]).succeeds();
    browser.wait_for_text("h1", "You have no access");
    assert!(!browser.texts("body")[0].contains("source"));
}
