//! The pages in a real browser.

use chunkmill_tests::{Cluster, skip};
use serde_json::json;

use super::chromium::Chromium;
use super::{HOSTILE, run_hostile_job, start_waiting_job, web_address};

/// Follows the first link outside the heading that holds the text. Nothing on the next page has run, or sticks out of the window.
#[track_caller]
fn click(browser: &mut Chromium, text: &str) {
    let links = "[...document.links].filter(link => !link.closest('h1'))";
    let link = format!("{links}.find(link => link.textContent.includes({}))", json!(text));
    browser.leave_by(&format!("{link}.click()"));
    assert_eq!(browser.evaluate("'broken' in window || document.querySelector('main img') != null"), false);
    assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true, "{text}");
}

#[track_caller]
fn wait_for_text(browser: &mut Chromium, selector: &str, text: &str) {
    browser.wait_until(&format!("document.querySelector('{selector}').textContent.includes({})", json!(text)));
}

/// Of the page's background and of its text, from 0 to 255.
fn brightness(browser: &mut Chromium, scheme: &str) -> [u64; 2] {
    browser
        .call("Emulation.setEmulatedMedia", json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}));
    ["backgroundColor", "color"].map(|property| {
        browser.evaluate(&format!("+getComputedStyle(document.body).{property}.match(/\\d+/g)[1]")).as_u64().unwrap()
    })
}

#[test]
fn chromium_shows_the_pages_and_keeps_them_fresh() {
    let profile = tempfile::tempdir().unwrap();
    let Some(mut browser) = Chromium::start(profile.path()) else { return skip("the pages' test needs chromium") };
    let browser = &mut browser;
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    run_hostile_job(&cluster);
    let phone = json!({"width": 400, "height": 800, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", phone);

    browser.leave_by(&format!("location = {}", json!(web_address(&cluster))));
    assert_eq!(browser.evaluate("location.search + document.cookie"), "", "the token is out of sight");
    assert!(matches!(brightness(browser, "light"), [200..=255, 0..60]));
    assert!(matches!(brightness(browser, "dark"), [0..60, 200..=255]));

    for link in ["Files", "in/", HOSTILE, HOSTILE] {
        click(browser, link);
    }
    wait_for_text(browser, "h1", &format!("in / {HOSTILE} / {HOSTILE}"));
    wait_for_text(browser, "table", "node-1");
    click(browser, "Jobs");
    click(browser, HOSTILE);
    wait_for_text(browser, "title", &format!("</title>{HOSTILE}"));
    assert_eq!(browser.evaluate("document.querySelector('.timeline a rect.failed').getBBox().width > 0"), true);
    click(browser, "All tasks");
    click(browser, "map-00000");
    wait_for_text(browser, "pre", &format!("</pre>{HOSTILE}"));

    click(browser, "Jobs");
    browser.evaluate("window.stayed = true");
    wait_for_text(browser, "main", &start_waiting_job(&cluster));
    assert_eq!(browser.evaluate("window.stayed"), true, "the page was refreshed in place");
    assert!(browser.complaints.is_empty(), "{:?}", browser.complaints);
    cluster.kill("master-1");
    wait_for_text(browser, "#pulse", "does not answer");
}
