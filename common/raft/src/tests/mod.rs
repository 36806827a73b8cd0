//! Tests of the log under a machine that keeps a list of numbers.

mod change_feed;
mod divergence;
mod fuzz;
mod group;
mod storage;

use chunkmill_common::codec::Format;
use chunkmill_state::{Context, Machine};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
struct List(Vec<u64>);

chunkmill_state::first_version!(List);

impl chunkmill_state::Digest for List {}

impl Machine for List {
    const FORMAT: Format = Format::new("list", *b"LIST", 2);
    /// A number to append, and padding.
    type Command = (u64, bytes::Bytes);
    /// The new length.
    type Answer = usize;

    fn apply(&mut self, _: Context, (number, _): Self::Command) -> usize {
        self.0.push(number);
        self.0.len()
    }
}

fn push(number: u64) -> (u64, bytes::Bytes) {
    (number, bytes::Bytes::new())
}
