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
//! What these pages show is promised. Hidden items serve Chunkmill's own programs and tests, and may change.

#![warn(missing_docs)]

mod codec;
mod cpu;
mod error;
#[cfg(feature = "fuzz")]
#[doc(hidden)]
pub mod fuzz;
mod input;
mod key;
mod kv;
mod limits;
mod output;
mod program;
#[doc(hidden)]
pub mod protocol;
#[doc(hidden)]
pub mod raw;
mod shuffle;
mod task;
mod trial;
mod typed;
mod value;
mod words;

pub use error::{Error, Result};
pub use input::{Block, Frame, Reader, Record};
pub use key::{Grouped, Key};
pub use limits::MAX_RECORD_BYTES;
pub use output::{Output, Writer};
pub use program::Program;
pub use protocol::Format;
pub use task::{Counter, Task};
pub use trial::{Results, Trial};
pub use typed::{Combiner, Emitter, Job, Setup, Values};
pub use value::{IntoValue, Value};
pub use words::words;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/jobs.md")]
struct Manual;
