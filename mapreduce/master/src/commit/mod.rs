//! Turns the work of attempts into a job's output, in two steps. One attempt is committed for each task, and its files
//! are collected in the job's hold. Once all tasks are committed, one log entry publishes that folder.

pub(crate) mod acceptance;
pub(crate) mod kept_parts;
pub(crate) mod output_rules;
pub(crate) mod outside;
mod publication;
mod table_schema;

pub use publication::plan_publication;
pub use table_schema::plan_table;
