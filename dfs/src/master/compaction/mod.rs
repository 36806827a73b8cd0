//! The leader's side of compaction. What the log does with its entries is in `chunkmill-dfs-state`.

mod plan;
#[cfg(test)]
mod tests;

pub use plan::{Plan, Rewrite, plan_compaction};
