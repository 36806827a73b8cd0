//! What clients and nodes say to the master. The encoding does not describe itself: change these types only by
//! adding variants at the end, or by raising a protocol's version.

mod admission;
mod client;
mod lengths;
mod metadata_copy;
mod node;
mod reporter;
mod rewrites;
mod upkeep;

pub use admission::*;
pub use client::*;
pub use lengths::TooLong;
pub use metadata_copy::*;
pub use node::*;
pub use reporter::Reporter;
pub use rewrites::*;
pub use upkeep::*;

pub use chunkmill_dfs_state::{
    Applicant, BATCH_PATHS, Change, Commit, CopyProgress, Departure, Mark, NameWish, NotAdmitted, Operation, Outcome,
    PACK_FILES, PackCommit, PackedFile, Seal, Terms, WRITE_LEASE, WriteId, WriteTarget, WrittenChunk,
};

pub use crate::ticket::{Chain, Checker, Claim, Key, Sought, TICKET_LIFE, Ticket};
