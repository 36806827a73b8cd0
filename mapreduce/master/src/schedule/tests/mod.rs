//! Stories of what the scheduler does.

mod backups;
mod failures;
mod leaving;
mod losses;
mod placement;
mod room;
mod scenario;
mod winners;
