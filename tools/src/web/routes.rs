//! Which address shows what. Each handler takes a bounded copy of what it needs, and leaves the drawing to `pages`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use chunkmill_dfs::{DfsPath, Place, Refusal};
use chunkmill_dfs_master::Host;
use chunkmill_mapreduce_server::AttemptRange;
use chunkmill_mapreduce_server::overview::JobView;
use chunkmill_mapreduce_state::ids::TaskId;
use maud::html;
use serde::Deserialize;

use super::pages::{self, Page, ROWS};
use super::{Site, gate};

const JOBS_ON_FRONT_PAGE: usize = 5;
const LAST_WORDS_BYTES: usize = 200;

type Shown = Result<Page, Page>;

pub fn router(site: Arc<Site>) -> Router {
    Router::new()
        .route("/", get(cluster))
        .route("/jobs", get(jobs))
        .route("/jobs/{job}", get(job))
        .route("/jobs/{job}/tasks", get(tasks))
        .route("/jobs/{job}/tasks/{task}", get(task))
        .route("/files", get(files))
        .fallback(async || absent("There is no such page"))
        .layer(middleware::from_fn_with_state(site.clone(), gate::admit))
        .route("/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/refresh.js", asset("text/javascript", include_str!("assets/refresh.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .with_state(site)
}

fn asset(media_type: &'static str, text: &'static str) -> MethodRouter<Arc<Site>> {
    get(move || std::future::ready(([(header::CONTENT_TYPE, media_type)], text)))
}

fn absent(what: impl ToString) -> Page {
    pages::notice(StatusCode::NOT_FOUND, "Not found", html! { (what.to_string()) })
}

/// Which part of a long list is wanted.
#[derive(Deserialize)]
struct Part<T> {
    from: Option<T>,
}

async fn cluster(State(site): State<Arc<Site>>) -> Shown {
    let status = site.status().await.ok_or_else(gate::no_leader)?;
    Ok(pages::cluster(&status, site.jobs.census(), &site.jobs.jobs(0, JOBS_ON_FRONT_PAGE)))
}

async fn jobs(State(site): State<Arc<Site>>, Query(Part { from }): Query<Part<usize>>) -> Page {
    let from = from.unwrap_or(0);
    pages::jobs(site.jobs.census(), from, &site.jobs.jobs(from, ROWS))
}

async fn find(site: &Site, name: &str) -> Result<JobView, Page> {
    let unknown = || absent(format!("There is no job {name}; only the latest finished jobs are remembered"));
    site.jobs.job(name).await.ok_or_else(|| if site.leads() { unknown() } else { gate::no_leader() })
}

/// The scheduler shares this thread, so the larger pages are drawn on another.
async fn aside(draw: impl FnOnce() -> Page + Send + 'static) -> Shown {
    let failed =
        |_| pages::notice(StatusCode::INTERNAL_SERVER_ERROR, "Cannot draw this", html! { "See the master's log." });
    tokio::task::spawn_blocking(draw).await.map_err(failed)
}

async fn job(State(site): State<Arc<Site>>, Path(name): Path<String>) -> Shown {
    let job = find(&site, &name).await?;
    aside(move || pages::job(&job)).await
}

async fn tasks(
    State(site): State<Arc<Site>>,
    Path(name): Path<String>,
    Query(Part { from }): Query<Part<String>>,
) -> Shown {
    let first = from.map_or(Ok(TaskId::map(0)), |task| task.parse()).map_err(absent)?;
    let job = find(&site, &name).await?;
    let attempts =
        site.jobs.attempts(&job, AttemptRange { first, tasks: ROWS as u32, text_bytes: LAST_WORDS_BYTES }).await;
    aside(move || pages::tasks(&job, first, &attempts)).await
}

async fn task(State(site): State<Arc<Site>>, Path((name, task)): Path<(String, String)>) -> Shown {
    let task = task.parse().map_err(absent)?;
    let job = find(&site, &name).await?;
    let attempts = site.jobs.attempts(&job, AttemptRange { first: task, tasks: 1, text_bytes: usize::MAX }).await;
    aside(move || pages::task(&job, task, &attempts)).await
}

#[derive(Deserialize)]
struct Browse {
    path: Option<String>,
    /// In a folder, the last name of the page before.
    after: Option<String>,
    /// In a file, the first chunk.
    #[serde(default)]
    from: usize,
}

async fn files(State(site): State<Arc<Site>>, Query(Browse { path, after, from }): Query<Browse>) -> Shown {
    let path = DfsPath::parse(path.as_deref().unwrap_or("/")).map_err(absent)?;
    let after = after.map(|name| path.join(&name)).transpose().map_err(absent)?;
    let (place, log) = (Place::from(path.clone()), site.master.log());
    if log.peek(|cluster| cluster.namespace().stat(&place)).map_err(absent)?.is_folder() {
        let listed = log.peek(|cluster| {
            let namespace = cluster.namespace();
            let page = namespace.list(&place, after.as_ref(), ROWS)?;
            let usages = page.items.iter().map(|entry| namespace.usage(&entry.path.clone().into()));
            Ok::<_, Refusal>((namespace.usage(&place)?, usages.collect::<Result<Vec<_>, _>>()?, page))
        });
        let (total, usages, page) = listed.map_err(absent)?;
        return Ok(pages::folder(&path, total, &page, &usages));
    }
    let file = log.peek(|cluster| cluster.namespace().describe(&place)).map_err(absent)?;
    let leading = site.master.leading().borrow().clone().ok_or_else(gate::no_leader)?;
    let chunks: Vec<_> = file.extents.iter().skip(from).take(ROWS).map(|extent| extent.chunk).collect();
    let holders = leading.holders(&chunks);
    aside(move || pages::file(&file, from, &holders)).await
}
