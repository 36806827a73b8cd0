//! Requests about files and folders that move no data, and so go to the master alone.

pub(crate) mod batches;
mod changes;
mod listing;
pub(crate) mod quotas;
