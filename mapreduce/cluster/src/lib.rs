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
//! What these pages show keeps working in later releases, except the conversions from internal types into [`Error`].

#[doc(inline)]
pub use chunkmill_mapreduce_client::{Client, Job, JobHandle};
#[doc(inline)]
pub use chunkmill_mapreduce_protocol::Error;
#[doc(inline)]
pub use chunkmill_mapreduce_protocol::report::{AttemptLog, FailedInput, JobReport, JobState};
#[doc(inline)]
pub use chunkmill_mapreduce_state::{Attempts, Locality, Skew, Skipped};
#[doc(inline)]
pub use chunkmill_task::protocol::{Codec, Format};
