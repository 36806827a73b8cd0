//! Stories of what the scheduler does.

mod backup_tasks;
mod commits;
mod drains_and_restarts;
mod failures;
mod lost_workers;
mod placement;
mod resource_fit;
mod scenario;
