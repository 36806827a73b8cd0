//! The building blocks of Chunkmill's replicated state. It makes no promise of stability as a library.
//!
//! Every master, in every later release, must reach the same state from the same log. So this crate and those that hold
//! the state are built without `std`: they have no clock, environment, file or random hash order to depend on.
#![cfg_attr(not(test), no_std)]

extern crate alloc;

mod answers;
pub mod codec;
mod digest;
pub mod identity;
mod list;
mod machine;
mod migrate;
mod paged;
mod state;
mod table;
mod v1;

pub use answers::{LONGEST_REQUEST, RETRY_FOR, RequestId, TooOld};
pub use codec::ValueSource;
pub use digest::{Digest, DigestHasher, Digested};
pub use list::PagedList;
pub use machine::{Context, LeaderEpoch, MAX_COMMAND_BYTES, Machine, Message, Observer, Time, TooLarge};
pub use migrate::{Migrate, NoPrevious};
pub use paged::{PagedMap, WARMED_KEYS};
pub use state::ReplicatedState;
pub use table::DigestedMap;
