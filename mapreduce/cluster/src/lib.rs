//! Chunkmill's MapReduce. Programs use it to submit jobs and follow them; the jobs themselves are written against
//! `chunkmill-job`.
//!
//! ```no_run
//! use chunkmill_mapreduce::{Client, Job, JobState};
//!
//! # async fn example() -> Result<(), chunkmill_mapreduce::Error> {
//! let client = Client::connect("my-cluster")?;
//! let report = client.run(Job::built_in("wordcount").input("/books").output("/counts")).await?;
//! assert_eq!(report.state, JobState::Succeeded, "{:?}", report.error);
//! # Ok(()) }
//! ```
//!
//! What these pages show is promised. Hidden items serve Chunkmill's own programs and tests, and may change.

mod client;
mod clock;
mod error;
mod lengths;
#[doc(hidden)]
pub mod link;
mod local;
#[doc(hidden)]
pub mod master;
#[doc(hidden)]
pub mod places;
#[doc(hidden)]
pub mod protocol;
mod report;
mod resources;
#[doc(hidden)]
pub mod spec;
#[doc(hidden)]
pub mod worker;

pub use chunkmill_job::protocol::{Codec, Format};
#[doc(inline)]
pub use chunkmill_mapreduce_state::{Attempts, Locality, Skew, Skipped};
#[doc(hidden)]
pub use chunkmill_mapreduce_state::{hold, ids, portable};
pub use client::{Client, Job, JobHandle};
#[doc(hidden)]
pub use client::{Invocation, Replay, Replayed};
pub use error::Error;
#[doc(hidden)]
pub use local::resolve_links;
pub use report::{AttemptLog, JobReport, JobState};
#[doc(hidden)]
pub use resources::Resources;
