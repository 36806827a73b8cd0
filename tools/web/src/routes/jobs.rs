//! The handlers of the pages about jobs and their tasks.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Path, Query, State};
use chunkmill_common::identity::Identity;
use chunkmill_mapreduce_server::AttemptRange;
use chunkmill_mapreduce_server::overview::{JobFilter, JobView, OverviewError};
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use serde::Deserialize;

use crate::MasterContext;
use crate::pages::{self, JobSearch, PageResult, ROWS, notices};

const LOG_TAIL_BYTES: usize = 200;
const MAX_SEARCH_WORDS: usize = 32;

/// Which part of a long list is wanted.
#[derive(Deserialize)]
pub struct Paging<T> {
    from: Option<T>,
}

pub async fn jobs(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Query(search): Query<JobSearch>,
) -> PageResult {
    let filter = JobFilter {
        words: search.q.split_whitespace().take(MAX_SEARCH_WORDS).map(str::to_owned).collect(),
        state: search.state(),
        owner: search.is_own_only().then(|| visitor.name.clone()),
        ids: None,
    };
    let (total, jobs) = context.jobs.jobs(&visitor, filter, search.from..search.from.saturating_add(ROWS)).await?;
    let (scheduler, counts) = (context.jobs.scheduler_status(&visitor).await?, context.jobs.job_counts());
    pages::off_thread(move || pages::jobs(counts, &search, total, &jobs, &scheduler)).await
}

pub async fn job(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Path(name): Path<String>,
) -> PageResult {
    let job = context.jobs.job(&visitor, &name).await?;
    pages::off_thread(move || pages::job(&job)).await
}

pub async fn graph(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Path(name): Path<String>,
    Query(Paging { from }): Query<Paging<usize>>,
) -> PageResult {
    let jobs = context.jobs.workflow(&visitor, &name).await?;
    let JobView { report, details } = context.jobs.job(&visitor, &name).await?;
    let details = details.map_err(OverviewError::from)?;
    if jobs.is_empty() {
        return Err(notices::not_found(format!("{} is not part of a pipeline or a Python program.", report.job)));
    }
    let scheduler = context.jobs.scheduler_status(&visitor).await?;
    pages::off_thread(move || pages::graph(&report, &details, &jobs, &scheduler, from)).await
}

pub async fn tasks(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Path(name): Path<String>,
    Query(Paging { from }): Query<Paging<String>>,
) -> PageResult {
    let first = from.map_or(Ok(TaskId::map(0)), |task| task.parse()).map_err(notices::not_found)?;
    let JobView { report, details } = context.jobs.job(&visitor, &name).await?;
    let details = details.map_err(OverviewError::from)?;
    let range = AttemptRange { first, tasks: ROWS as u32, text_bytes: LOG_TAIL_BYTES };
    let attempts = context.jobs.attempts(&details, range).await;
    pages::off_thread(move || pages::tasks(&report, &details, first, &attempts)).await
}

pub async fn task(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Path((name, task)): Path<(String, String)>,
) -> PageResult {
    let task: TaskId = task.parse().map_err(notices::not_found)?;
    let JobView { report, details } = context.jobs.job(&visitor, &name).await?;
    let details = details.map_err(OverviewError::from)?;
    let attempts =
        context.jobs.attempts(&details, AttemptRange { first: task, tasks: 1, text_bytes: usize::MAX }).await;
    let tasks = if task.kind == TaskKind::Reduce { report.reduces } else { report.maps };
    if attempts.is_empty() && task.number >= tasks {
        return Err(notices::not_found(format!("{} has no {task}.", report.job)));
    }
    pages::off_thread(move || pages::task(&report, &details, task, &attempts)).await
}
