//! Reading files: a reader fetches each extent from a replica, and fails over to another.

pub(crate) mod chunk_fetch;
pub(crate) mod fingerprint;
pub(crate) mod reader;
mod small_extents;
