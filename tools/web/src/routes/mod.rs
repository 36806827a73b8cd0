//! Which address shows what. Each handler asks for a bounded copy of what it needs in the visitor's name, and leaves
//! the drawing to `pages`.

mod cluster;
mod files;
mod jobs;

use std::sync::Arc;

use axum::routing::get;
use axum::{Router, middleware};

use crate::pages::notices;
use crate::{MasterContext, authorization};

pub fn router(context: Arc<MasterContext>) -> Router {
    Router::new()
        .route("/", get(cluster::cluster))
        .route("/queue", get(cluster::queue))
        .route("/jobs", get(jobs::jobs))
        .route("/jobs/{job}", get(jobs::job))
        .route("/jobs/{job}/graph", get(jobs::graph))
        .route("/jobs/{job}/tasks", get(jobs::tasks))
        .route("/jobs/{job}/tasks/{task}", get(jobs::task))
        .route("/files", get(files::files))
        .route("/quotas", get(files::quotas))
        .fallback(async || notices::not_found("There is no such page."))
        .layer(middleware::from_fn_with_state(context.clone(), authorization::authorize))
        .with_state(context)
}
