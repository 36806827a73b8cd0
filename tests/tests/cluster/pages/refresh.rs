//! An open page keeps up without disturbing its reader, and says when it cannot.

use chunkmill_tests::{Cluster, Signal, skip};
use serde_json::json;

use super::chromium::Chromium;
use super::{add_user_with_home, start_proxy, web_address};

/// Prints forty counters and, in its second attempt, numbered lines at length, so that its log moves at both ends.
const CHATTY: &str = "seq -f reporter:counter:g,c%g,1 40 >&2; [ $CHUNKMILL_ATTEMPT != 0 ] || exit 1; \
                      for n in $(seq 9999); do echo line $n >&2; [ $n -lt 9000 ] || sleep 1; done";

/// Waits until the page has changed by itself.
fn wait_for_update(browser: &mut Chromium) {
    browser.evaluate("window.before = document.querySelector('main').textContent");
    browser.wait_until("window.before && before != document.querySelector('main').textContent");
}

#[test]
fn updates_keep_the_focus_the_scroll_position_and_what_is_typed_selected_or_opened() {
    let Some(browser) = &mut Chromium::start() else { return skip("the pages' test needs chromium") };
    let cluster = Cluster::start("--nodes 1 --slots 4 --set replicas=1");
    cluster.put("/in", "a\n");
    let start = |name: &str, mapper: &str| {
        let run = cluster.mapreduce(["run", "--mapper", mapper, "--name", name, "--reducers", "0", "--detach"]);
        run.args(["--no-backup-tasks", "--input", "/in", "--output", &format!("/{name}")]).succeeds();
    };
    start("chatty", CHATTY);
    start("second", "sleep 600");
    browser.set_width(400);
    browser.open(&web_address(&cluster));
    browser.follow("header a", "Jobs");

    browser.tab_to("[type=search]", "");
    browser.type_text("half a wo");
    start("third", "sleep 600");
    browser.wait_for_text("table", "third");
    browser.type_text("rd");
    assert_eq!(browser.evaluate("document.activeElement.value"), "half a word");

    // The row with the focus moves down when its job ends.
    browser.tab_to("td a", "third");
    browser.evaluate("getSelection().selectAllChildren(document.activeElement.querySelector('bdi'))");
    cluster.mapreduce(["kill", "3"]).succeeds();
    browser.wait_for_text("tbody tr:last-child", "third");
    let kept = "[document.activeElement.querySelector('b').textContent, getSelection().toString()]";
    assert_eq!(browser.evaluate(kept), json!(["third", "third"]));

    browser.follow("td a", "chatty");
    browser.wait_for_text(".scrolls", "c40");
    browser.tab_to(".scrolls", "");
    browser.evaluate("document.activeElement.scrollTop = 150");
    let place = "[scrollY > 500, Math.round(document.activeElement.getBoundingClientRect().top), document.activeElement.scrollTop]";
    wait_for_update(browser);
    let before = browser.evaluate(place);
    wait_for_update(browser);
    assert_eq!((&before[0], &before[2], &browser.evaluate(place)), (&json!(true), &json!(150), &before));

    browser.follow(".tabs a", "Tasks");
    browser.follow("td a", "map-00000");
    browser.wait_until("/line 9\\d{3}\\s*$/.test(document.querySelector('.log').textContent)");
    browser.tab_to("summary", "Attempt 0");
    browser.press("Enter");
    let select_last_line =
        "{ const text = document.querySelector('.log samp').firstChild, at = text.data.lastIndexOf('line');
                              getSelection().setBaseAndExtent(text, at, text, at + 9); getSelection().toString() }";
    let selected = browser.evaluate(select_last_line);
    browser.evaluate("window.log = document.querySelector('.log').textContent");
    browser.wait_until("log != document.querySelector('.log').textContent");
    assert!(
        selected.as_str().unwrap().starts_with("line ") && browser.evaluate("getSelection().toString()") == selected
    );
    assert_eq!(browser.evaluate("[...document.querySelectorAll('details')].map(it => it.open)"), json!([true, false]));
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
}

#[track_caller]
fn wait_for_outage(browser: &mut Chromium) {
    browser.wait_for_text("#outage", "What you see is from");
    assert_eq!(browser.texts("#pulse, #health"), ["Not updating", "unknown"]);
    assert_eq!(browser.evaluate("getComputedStyle(document.querySelector('main')).filter"), "grayscale(1)");
    assert!(browser.evaluate("document.title").as_str().unwrap().starts_with("Not updating"));
}

#[test]
fn a_dead_master_and_a_cluster_out_of_reach_are_obvious() {
    let Some(browser) = &mut Chromium::start() else { return skip("the pages' test needs chromium") };
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    add_user_with_home(&cluster, "ada");
    let (proxy, url) = start_proxy(&cluster, "ada");
    browser.set_width(1200);
    browser.open(&url);
    browser.wait_for_text("#health", "healthy");

    // A stopped process takes connections and never answers.
    proxy.signal(Signal::STOP);
    wait_for_outage(browser);
    proxy.signal(Signal::CONT);
    browser.wait_for_text("#health", "healthy");
    assert_eq!(browser.texts("#pulse, #outage"), ["Live", ""]);

    // The proxy finds the next leader.
    let first = cluster.leader();
    cluster.kill(&first);
    browser.wait_for_text("#health.bad", "a master is down");
    browser.wait_for_text(".alert.bad", &format!("{first} is down"));
    assert!(cluster.chunkmill(["status"]).succeeds().text().contains("1 master DOWN"));

    browser.open(&web_address(&cluster));
    browser.wait_for_text("#health.bad", "a master is down");
    let leader = cluster.leader();
    let follower = ["master-1", "master-2", "master-3"].into_iter().find(|it| *it != first && *it != leader).unwrap();
    cluster.kill(follower);
    browser.wait_for_text("#outage", "No leader answers");
    wait_for_outage(browser);
    cluster.kill(&leader);
    browser.wait_for_text("#outage", "Cannot reach the cluster");
}
