//! What clients and nodes say to the master. The encoding does not describe itself: change these types only by
//! adding variants at the end, or by raising a protocol's version.

mod admission;
mod client;
mod node;
mod packs;
mod reporter;
mod rewrites;
mod upkeep;

pub use admission::*;
pub use client::*;
pub use node::*;
pub use packs::*;
pub use reporter::Reporter;
pub use rewrites::*;
pub use upkeep::*;

pub use crate::id::{Mark, WriteId};
pub use crate::ticket::{Chain, Checker, Claim, Key, Seal, Sought, TICKET_LIFE, Ticket};
