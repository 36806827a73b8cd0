//! Stories of what the scheduler does.

mod backups;
mod failures;
mod losses;
mod placement;
mod scenario;
mod winners;
