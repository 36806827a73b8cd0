//! A task process from its start to its end: it greets its worker, runs the tasks that it is assigned, and reports.

mod orphans;
mod process;
mod record_preview;
mod run;
#[cfg(test)]
mod tests;

pub use orphans::spawn_child;
pub use process::{serve_if_task, serve_tasks};
pub(crate) use run::run;
