//! A [`Stage`](crate::stage::Stage) as a job of the engine, which runs inside a Python interpreter.
//!
//! The sink pulls elements through the steps from the source, one at a time. So whatever fails, fails on the record
//! that the source gave last, which is how the worker can name and skip it.

mod aggregate;
mod batches;
mod buckets;
mod combine;
pub mod context;
mod element;
mod flow;
mod groups;
mod job;
mod join;
mod lent;
pub mod position;
mod records;
mod schemas;
mod shuffle_out;
mod sinks;
pub mod sources;
mod spool;
mod steps;
mod table_sink;
mod user_iterator;

pub use job::registry;
