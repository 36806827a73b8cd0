//! `/health` and `/metrics`, and who may read them.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use chunkmill_dfs::DiskState;
use chunkmill_dfs_node::Node;
use chunkmill_dfs_state::{Member, Namespace, QuotaStatus};
use chunkmill_mapreduce_worker::load::WorkerLoad;

use crate::listener::RemoteAddress;
use crate::{MasterContext, metrics, tokens};

/// Well within a scraper's usual timeout of ten seconds.
const STATUS_WAIT: Duration = Duration::from_secs(3);

/// What a scraper has shown.
struct Scraper {
    has_metrics_token: bool,
    /// The current member whose token for the pages it is.
    member: Option<Arc<Member>>,
}

pub fn of_master(context: Arc<MasterContext>, token: Option<String>) -> Router {
    let own = context.clone();
    let problem =
        move || (!own.leads() && !own.master.log().hears_leader()).then_some("this master knows of no leader");
    let own = context.clone();
    let member_with = move |token: &str| own.identify(&own.key.holder(token)?).ok();
    let measure = move |scraper: Scraper| {
        let context = context.clone();
        async move {
            let status = tokio::time::timeout(STATUS_WAIT, context.status()).await.ok().flatten();
            let applied = *context.master.log().applied().borrow();
            let quotas = || context.master.log().peek(|cluster| quotas_for(&scraper, cluster.dfs.namespace()));
            metrics::of_master(
                context.name(),
                context.leads(),
                applied,
                status.map(|status| (status, context.jobs.job_counts(), quotas())),
            )
        }
    };
    router(problem, member_with, measure, token)
}

/// Quotas name folders, and any user's task can reach a loopback port. All other figures are open to every member.
fn quotas_for(scraper: &Scraper, namespace: &Namespace) -> Vec<QuotaStatus> {
    match &scraper.member {
        _ if scraper.has_metrics_token => namespace.quotas().collect(),
        Some(member) => namespace.quotas_for(member, None).collect(),
        None => Vec::new(),
    }
}

pub fn of_node(node: Node, load: impl Fn() -> WorkerLoad + Send + Sync + 'static, token: Option<String>) -> Router {
    let (own, load) = (node.clone(), Arc::new(load));
    let problem = move || {
        if own.node_info().resources.disks.iter().all(|disk| disk.state == DiskState::Failed) {
            return Some("every data disk of this node has failed");
        }
        (!own.is_heard()).then_some("no leader has answered this node for dead-after")
    };
    router(problem, |_| None, move |_| std::future::ready(metrics::of_node(&node, &load())), token)
}

fn router<Text: Future<Output = String> + Send>(
    problem: impl Fn() -> Option<&'static str> + Clone + Send + Sync + 'static,
    member_with: impl Fn(&str) -> Option<Arc<Member>> + Clone + Send + Sync + 'static,
    measure: impl Fn(Scraper) -> Text + Clone + Send + Sync + 'static,
    token: Option<String>,
) -> Router {
    let health = move || {
        let (status, text) = problem().map_or((StatusCode::OK, "ok"), |why| (StatusCode::SERVICE_UNAVAILABLE, why));
        std::future::ready((status, format!("{text}\n")))
    };
    let metrics = move |Extension(peer): Extension<RemoteAddress>, headers: HeaderMap| async move {
        let scraper = Scraper {
            has_metrics_token: shows(&headers, token.as_deref()),
            member: tokens::bearer(&headers).and_then(member_with),
        };
        if !may_scrape(peer, &scraper) {
            return refusal();
        }
        ([(header::CONTENT_TYPE, metrics::MEDIA_TYPE)], measure(scraper).await).into_response()
    };
    Router::new().route("/health", get(health)).route("/metrics", get(metrics))
}

fn shows(headers: &HeaderMap, token: Option<&str>) -> bool {
    tokens::bearer(headers).zip(token).is_some_and(|(shown, token)| tokens::are_equal(shown, token))
}

fn may_scrape(RemoteAddress(peer): RemoteAddress, scraper: &Scraper) -> bool {
    peer.ip().to_canonical().is_loopback() || scraper.has_metrics_token || scraper.member.is_some()
}

fn refusal() -> Response {
    let text = "from another machine, send metrics-token, set under [web] in daemon.toml, as a bearer token\n";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], text).into_response()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_loopback_scrapes_without_the_token() {
        let may = |peer: &str, shown: &str, token| {
            let headers = HeaderMap::from_iter([(header::AUTHORIZATION, shown.parse().unwrap())]);
            let scraper = Scraper { has_metrics_token: shows(&headers, token), member: None };
            may_scrape(RemoteAddress(peer.parse().unwrap()), &scraper)
        };
        for peer in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(may(peer, "", Some("secret")), "{peer}");
        }
        assert!(may("192.0.2.1:1", "Bearer secret", Some("secret")));
        for (shown, token) in [("", None), ("Bearer ", None), ("", Some("secret")), ("Bearer secre", Some("secret"))] {
            assert!(!may("192.0.2.1:1", shown, token), "{shown}");
        }
    }
}
