//! Runs a graph of jobs that read each other's output.
//!
//! A [`Pipeline`] is a set of named stages, each of them an ordinary job. A stage waits for the stages whose output it
//! reads, and independent stages run together. A failure holds back only the stages that depend on it. A stage is
//! skipped if nothing has changed since it last succeeded: the master decides that, in the step that admits the job.
//!
//! ```standalone_crate
//! use chunkmill_mapreduce::{Client, Job};
//! use chunkmill_mapreduce_client::ClientExt;
//! use chunkmill_pipeline::{Pipeline, StageOutcome};
//!
//! fn main() -> Result<(), Box<dyn std::error::Error>> {
//!     // The tasks of local jobs run this same executable.
//!     chunkmill_task::runtime::serve_if_task(&chunkmill_builtin::program());
//!     let folder = tempfile::tempdir()?;
//! #   // SAFETY: no other thread has started.
//! #   unsafe { std::env::set_var("XDG_CACHE_HOME", folder.path().join("cache")) };
//!     let path = |name: &str| folder.path().join(name).display().to_string();
//!     std::fs::write(path("text"), "to be or not to be that is to say\n")?;
//!
//!     let pipeline = Pipeline::new("commonest word")
//!         .stage("top", Job::built_in("top").param("n", 1).input(path("counts")).output(path("top")))
//!         .stage("count", Job::built_in("wordcount").input(path("text")).output(path("counts")));
//!
//!     tokio::runtime::Runtime::new()?.block_on(async {
//!         let client = Client::local_with(chunkmill_builtin::program);
//!         assert!(pipeline.clone().run(&client).await?.succeeded());
//!         assert_eq!(std::fs::read_to_string(path("top/part-00000"))?, "to\t3\n");
//!
//!         let again = pipeline.run(&client).await?;
//!         assert!(again.stages.iter().all(|stage| matches!(stage.outcome, StageOutcome::Unchanged)));
//!         Ok(())
//!     })
//! }
//! ```
//!
//! [`Pipeline::run`] takes three steps. A caller takes them one by one to see the graph, follow progress or cancel:
//!
//! 1. [`Pipeline::plan`] works out the graph from the stages' paths. It needs no cluster.
//! 2. [`PipelinePlan::prepare`] checks each job's name and parameters, so that a mistake is found before any work.
//!    It also adds to the graph what only a cluster can tell, such as where links in shared folders lead.
//! 3. [`Execution::run`] or [`Execution::dry_run`] goes through the stages, and reports each [`PipelineEvent`].
//!
//! This crate is internal to Chunkmill, and its API may change with any release.

mod aliases;
mod error;
mod execution;
pub mod follow;
mod graph;
mod pipeline;
mod report;
mod schedule;
mod stage_paths;
mod workflow;

pub use error::{GraphError, PipelineError, StageError};
pub use execution::Execution;
pub use pipeline::{Pipeline, PipelinePlan};
pub use report::{PipelineEvent, PipelineReport, StageOutcome, StageReport};
pub use stage_paths::Storage;
