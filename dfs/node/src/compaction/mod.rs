//! A node's part in compaction. The leader plans it, and a node moves the bytes.

pub(crate) mod origin_tables;
pub(crate) mod rewrite;
