//! Jobs give exact results whatever befalls their nodes, their masters, their data and their code.

mod bad_records;
mod limits;
mod masters;
mod merged_outputs;
mod nodes;
mod pausing_job;
mod restarts;
mod runaway_tasks;
mod shuffle;
mod space;
