//! Joins: against a small side that every map holds, or of both sides in the reduces.
//!
//! Tables, whose columns' types are known, are joined as Arrow's batches. Any other elements are joined one at a time.

pub mod elements;
mod hash_join;
pub mod small_side;
pub mod tables;

use super::position;

/// Follows the key or the bucket in a shuffled record's sort bytes. The right side comes first.
pub const RIGHT: u8 = 0;
pub const LEFT: u8 = 1;

/// The position of what a join makes of an element of each side, of which one may be absent.
#[inline]
fn joined_position(left: Option<u64>, right: Option<u64>) -> u64 {
    position::child(left.unwrap_or(0), right.unwrap_or(0))
}
