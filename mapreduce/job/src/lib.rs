//! Write MapReduce jobs for Chunkmill in Rust.
//!
//! A job implements [`Job`], and a [`Program`] holds one or more of them. `mapreduce run --program EXECUTABLE` ships
//! it to the cluster, or runs it on this machine with `--local`. A [`Trial`] runs a job inside a unit test.
//!
//! ```
//! use chunkmill_job::{Combiner, Emitter, Job, Output, Record, Result, Setup, Trial, Values, words};
//!
//! struct WordCount;
//!
//! impl Job for WordCount {
//!     type Key<'a> = &'a [u8];
//!     type Value = u64;
//!     const COMBINE: Combiner<u64> = Some(|total, count| *total += count);
//!
//!     fn new(_: &mut Setup<Self>) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
//!         words(&line).for_each(|word| out.emit(word, 1));
//!         Ok(())
//!     }
//!
//!     fn reduce(&mut self, word: &[u8], counts: Values<u64>, out: &mut Output) -> Result {
//!         out.write(word, counts.sum::<u64>())
//!     }
//! }
//!
//! let results = Trial::of::<WordCount>().file("play.txt", "to be or\nnot to be\n").run()?;
//! assert_eq!(results.text(), "be\t2\nnot\t1\nor\t1\nto\t2\n");
//! # Ok::<(), chunkmill_job::Error>(())
//! ```
//!
//! The API on these pages is stable. The crate `chunkmill-task`, which holds the engine, is internal and may change.

#![warn(missing_docs)]

mod program;
mod trial;

pub use chunkmill_task::error::{Error, Result};
pub use chunkmill_task::formats::{Format, Frame, Reader, Writer};
pub use chunkmill_task::limits::MAX_RECORD_BYTES;
pub use chunkmill_task::output::Output;
pub use chunkmill_task::record::{Block, Record};
pub use chunkmill_task::task::{Counter, Task};
pub use chunkmill_task::typed::{Combiner, Emitter, Job, Setup, Values};
pub use chunkmill_task::{Grouped, IntoValue, Key, Value, words};
pub use program::Program;
pub use trial::{Results, Trial};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/jobs.md")]
struct Manual;
