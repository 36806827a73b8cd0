//! The handlers of the front page and of the queue.

use std::sync::Arc;

use axum::Extension;
use axum::extract::{Query, State};
use chunkmill_common::identity::Identity;
use chunkmill_mapreduce_server::overview::JobFilter;
use serde::Deserialize;

use crate::MasterContext;
use crate::pages::{self, PageResult, notices};

const JOBS_ON_FRONT_PAGE: usize = 5;

pub async fn cluster(State(context): State<Arc<MasterContext>>, Extension(visitor): Extension<Identity>) -> PageResult {
    // Every member is told the same status.
    let status = context.status().await.ok_or_else(notices::no_leader)?;
    let scheduler = context.jobs.scheduler_status(&visitor).await?;
    let (_, latest) = context.jobs.jobs(&visitor, JobFilter::default(), 0..JOBS_ON_FRONT_PAGE).await?;
    let counts = context.jobs.job_counts();
    pages::off_thread(move || pages::cluster(&status, &scheduler, counts, &latest)).await
}

#[derive(Deserialize)]
pub struct QueueQuery {
    /// The first of the users.
    #[serde(default)]
    from: usize,
}

pub async fn queue(
    State(context): State<Arc<MasterContext>>,
    Extension(visitor): Extension<Identity>,
    Query(QueueQuery { from }): Query<QueueQuery>,
) -> PageResult {
    let scheduler = context.jobs.scheduler_status(&visitor).await?;
    let ids = Some(scheduler.waiting.iter().map(|waiting| waiting.job.clone()).collect());
    let filter = JobFilter { ids, ..JobFilter::default() };
    let (_, waiting) = context.jobs.jobs(&visitor, filter, 0..scheduler.waiting.len()).await?;
    pages::off_thread(move || pages::queue(&visitor.name, &scheduler, &waiting, from)).await
}
