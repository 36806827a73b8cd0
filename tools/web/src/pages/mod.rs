//! The pages, as functions from facts to HTML. maud escapes all that is spliced in, so users' text stays text.

mod cluster;
mod components;
mod failures;
mod file;
mod folder;
mod frame;
mod graph;
mod health;
mod job;
mod job_heading;
mod jobs;
pub mod notices;
mod queue;
mod quotas;
mod table;
mod task;
mod tasks;
#[cfg(test)]
mod tests;

pub use cluster::cluster;
pub use components::ROWS;
pub use file::file;
pub use folder::{FolderSearch, folder};
pub use frame::{HtmlPage, render_for};
pub use graph::graph;
pub use job::job;
pub use jobs::{JobSearch, jobs};
pub use queue::queue;
pub use quotas::quotas;
pub use task::task;
pub use tasks::tasks;

/// A page, or the notice that takes its place.
pub type PageResult = Result<HtmlPage, HtmlPage>;

/// The scheduler shares the server's thread, so pages are drawn on another.
pub async fn off_thread(draw: impl FnOnce() -> HtmlPage + Send + 'static) -> PageResult {
    tokio::task::spawn_blocking(draw).await.map_err(|_| notices::cannot_draw())
}
