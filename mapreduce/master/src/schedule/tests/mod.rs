//! Stories of what the scheduler does.

mod backup_tasks;
mod commits;
mod drains_and_restarts;
mod failures;
mod fair_share;
mod lost_workers;
mod placement;
mod preemption;
mod resource_fit;
mod scenario;
mod status;
