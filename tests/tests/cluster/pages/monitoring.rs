//! The alert rules and the dashboard use only the metrics and labels that the daemons export.

use chunkmill_tests::{Cluster, wait_for};
use serde_json::Value;

use super::http::{get, scrape_as};

const ALERTS: &str = include_str!("../../../../tools/monitoring/alerts.yml");
const DASHBOARD: &str = include_str!("../../../../tools/monitoring/dashboard.json");

fn is_word(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || letter == '_'
}

/// The texts that stand between `open` and the next `close`.
fn between<'a>(text: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

/// The metrics and labels in a query for which the scrape has no sample. Prometheus itself adds the label `job`.
fn unknown_in<'a>(query: &'a str, scrape: &str) -> Vec<&'a str> {
    let metrics = Vec::from_iter(query.split(|letter| !is_word(letter)).filter(|word| word.starts_with("chunkmill_")));
    assert!(!metrics.is_empty(), "{query} names no metric");
    let samples =
        |metric: &str| Vec::from_iter(scrape.lines().filter(|line| line.split(['{', ' ']).next() == Some(metric)));
    let has_label = |label: &str| {
        let texts = ['{', ','].map(|before| format!("{before}{label}{}", if label.contains('=') { "" } else { "=" }));
        metrics.iter().all(|metric| samples(metric).iter().any(|line| texts.iter().any(|text| line.contains(text))))
    };
    let lists = between(query, "by (", ")").chain(between(query, "{", "}"));
    let labels = lists.flat_map(|list| list.split(", ")).filter(|label| label.split('=').next() != Some("job"));
    let unknown_metrics = metrics.iter().copied().filter(|metric| samples(metric).is_empty());
    unknown_metrics.chain(labels.filter(|label| !has_label(label))).collect()
}

#[test]
fn the_alerts_and_the_dashboard_name_only_metrics_that_exist() {
    let cluster = Cluster::start("--nodes 1 --set replicas=1");
    cluster.dfs(["quota", "set", "/q", "--space", "100", "--files", "7"]).succeeds();
    cluster.put("/q/a", "abc");
    let status = cluster.status();
    let (pages, node) = (status["web"].as_str().unwrap(), status["nodes"][0]["address"].as_str().unwrap());
    let scrape = wait_for("the node has a copy of the metadata", || {
        let scrape = scrape_as(pages) + &get(node, "/metrics").expect(200, &[]).body;
        scrape.contains("chunkmill_metadata_copy_lag_seconds{").then_some(scrape)
    });
    for (name, value) in [("used_bytes", 3), ("limit_bytes", 100), ("used_files", 1), ("limit_files", 7)] {
        assert!(scrape.contains(&format!("chunkmill_quota_{name}{{path=\"/q\"}} {value}\n")), "{scrape}");
    }

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    let targets = panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap());
    let variables = dashboard["templating"]["list"].as_array().unwrap().iter().filter(|it| it["type"] == "query");
    let shown = targets.map(|it| &it["expr"]).chain(variables.map(|it| &it["query"])).map(|it| it.as_str().unwrap());
    let alerts = Vec::from_iter(between(ALERTS, " expr: ", "\n"));
    assert!(!panels.is_empty() && alerts.len() == ALERTS.matches("- alert: ").count());
    for query in shown.chain(alerts) {
        assert_eq!(unknown_in(query, &scrape), [""; 0], "{query}");
    }

    assert_eq!(unknown_in("chunkmill_chunk", &scrape), ["chunkmill_chunk"]);
    assert_eq!(unknown_in("max by (job, kind) (chunkmill_jobs{state=\"up\"})", &scrape), ["kind", "state=\"up\""]);
}
