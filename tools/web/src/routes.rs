//! Which address shows what. Each handler takes a bounded copy of what it needs, and leaves the drawing to `pages`.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::routing::{MethodRouter, get};
use axum::{Router, middleware};
use chunkmill_dfs::{DfsPath, Place, Refusal};
use chunkmill_mapreduce_server::AttemptRange;
use chunkmill_mapreduce_server::overview::JobView;
use chunkmill_mapreduce_state::ids::TaskId;
use maud::html;
use serde::Deserialize;

use crate::pages::{self, HtmlPage, ROWS};
use crate::{MasterContext, authorization};

const JOBS_ON_FRONT_PAGE: usize = 5;
const LOG_TAIL_BYTES: usize = 200;

type PageResult = Result<HtmlPage, HtmlPage>;

pub fn router(context: Arc<MasterContext>) -> Router {
    Router::new()
        .route("/", get(cluster))
        .route("/jobs", get(jobs))
        .route("/jobs/{job}", get(job))
        .route("/jobs/{job}/tasks", get(tasks))
        .route("/jobs/{job}/tasks/{task}", get(task))
        .route("/files", get(files))
        .fallback(async || not_found("There is no such page"))
        .layer(middleware::from_fn_with_state(context.clone(), authorization::authorize))
        .route("/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/refresh.js", asset("text/javascript", include_str!("assets/refresh.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .with_state(context)
}

fn asset(media_type: &'static str, text: &'static str) -> MethodRouter<Arc<MasterContext>> {
    get(move || std::future::ready(([(header::CONTENT_TYPE, media_type)], text)))
}

fn not_found(what: impl ToString) -> HtmlPage {
    pages::notice(StatusCode::NOT_FOUND, "Not found", html! { (what.to_string()) })
}

/// Which part of a long list is wanted.
#[derive(Deserialize)]
struct Paging<T> {
    from: Option<T>,
}

async fn cluster(State(context): State<Arc<MasterContext>>) -> PageResult {
    let status = context.status().await.ok_or_else(authorization::no_leader)?;
    Ok(pages::cluster(&status, context.jobs.census(), &context.jobs.jobs(0, JOBS_ON_FRONT_PAGE)))
}

async fn jobs(State(context): State<Arc<MasterContext>>, Query(Paging { from }): Query<Paging<usize>>) -> HtmlPage {
    let from = from.unwrap_or(0);
    pages::jobs(context.jobs.census(), from, &context.jobs.jobs(from, ROWS))
}

async fn find(context: &MasterContext, name: &str) -> Result<JobView, HtmlPage> {
    let unknown = || not_found(format!("There is no job {name}; only the latest finished jobs are remembered"));
    context.jobs.job(name).await.ok_or_else(|| if context.leads() { unknown() } else { authorization::no_leader() })
}

/// The scheduler shares this thread, so the larger pages are drawn on another.
async fn draw_off_thread(draw: impl FnOnce() -> HtmlPage + Send + 'static) -> PageResult {
    let failed =
        |_| pages::notice(StatusCode::INTERNAL_SERVER_ERROR, "Cannot draw this", html! { "See the master's log." });
    tokio::task::spawn_blocking(draw).await.map_err(failed)
}

async fn job(State(context): State<Arc<MasterContext>>, Path(name): Path<String>) -> PageResult {
    let job = find(&context, &name).await?;
    draw_off_thread(move || pages::job(&job)).await
}

async fn tasks(
    State(context): State<Arc<MasterContext>>,
    Path(name): Path<String>,
    Query(Paging { from }): Query<Paging<String>>,
) -> PageResult {
    let first = from.map_or(Ok(TaskId::map(0)), |task| task.parse()).map_err(not_found)?;
    let job = find(&context, &name).await?;
    let attempts =
        context.jobs.attempts(&job, AttemptRange { first, tasks: ROWS as u32, text_bytes: LOG_TAIL_BYTES }).await;
    draw_off_thread(move || pages::tasks(&job, first, &attempts)).await
}

async fn task(State(context): State<Arc<MasterContext>>, Path((name, task)): Path<(String, String)>) -> PageResult {
    let task = task.parse().map_err(not_found)?;
    let job = find(&context, &name).await?;
    let attempts = context.jobs.attempts(&job, AttemptRange { first: task, tasks: 1, text_bytes: usize::MAX }).await;
    draw_off_thread(move || pages::task(&job, task, &attempts)).await
}

#[derive(Deserialize)]
struct BrowseQuery {
    path: Option<String>,
    /// In a folder, the last name of the page before.
    after: Option<String>,
    /// In a file, the first chunk.
    #[serde(default)]
    from: usize,
}

async fn files(
    State(context): State<Arc<MasterContext>>,
    Query(BrowseQuery { path, after, from }): Query<BrowseQuery>,
) -> PageResult {
    let path = DfsPath::parse(path.as_deref().unwrap_or("/")).map_err(not_found)?;
    let after = after.map(|name| path.join(&name)).transpose().map_err(not_found)?;
    let (place, log) = (Place::from(path.clone()), context.master.log());
    if log.peek(|cluster| cluster.dfs.namespace().stat(&place)).map_err(not_found)?.is_folder() {
        let listed = log.peek(|cluster| {
            let namespace = cluster.dfs.namespace();
            let page = namespace.list(&place, after.as_ref(), ROWS)?;
            let usages = page.items.iter().map(|entry| namespace.usage(&entry.path.clone().into()));
            Ok::<_, Refusal>((namespace.usage(&place)?, usages.collect::<Result<Vec<_>, _>>()?, page))
        });
        let (total, usages, page) = listed.map_err(not_found)?;
        return Ok(pages::folder(&path, total, &page, &usages));
    }
    let file = log.peek(|cluster| cluster.dfs.namespace().describe(&place)).map_err(not_found)?;
    let leading = context.master.leading().borrow().clone().ok_or_else(authorization::no_leader)?;
    let chunks: Vec<_> = file.extents.iter().skip(from).take(ROWS).map(|extent| extent.chunk).collect();
    let holders = leading.holders(&chunks);
    draw_off_thread(move || pages::file(&file, from, &holders)).await
}
