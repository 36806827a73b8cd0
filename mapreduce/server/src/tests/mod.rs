//! The job table and the coordinator, over a real namespace.

mod coordinator;
mod floods;
mod harness;
mod publication;
mod replay_and_reuse;
mod submission;
mod workflows;
