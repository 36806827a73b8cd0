//! What planning sees of storage outside the cluster. All I/O goes through an `OutsideStorage`, whose calls block.

mod listing;
mod memory;
mod tree;

pub use listing::OutsideListing;
pub use memory::ListingMemory;
pub use tree::MixedTree;
