//! The shuffle: each reducer fetches its partition's segment of every map output from the worker that holds it.

mod block;
mod fetcher;
pub mod pending_fetches;
mod reduce_input;
mod segment_checker;
mod server;
mod shuffle_file;
mod source;

pub(crate) use self::reduce_input::{ShuffledInput, gather};
pub(crate) use self::server::serve;
