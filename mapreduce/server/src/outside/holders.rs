//! The nodes that have been given some credentials. A request that carries them goes to one of these, if it can.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use chunkmill_common::task::lock;
use chunkmill_dfs::NodeAddress;

/// Clones share it.
#[derive(Clone, Default)]
pub struct KeyHolders(Arc<Mutex<BTreeSet<String>>>);

impl KeyHolders {
    pub fn add(&self, nodes: impl IntoIterator<Item = String>) {
        lock(&self.0).extend(nodes);
    }

    pub fn names(&self) -> BTreeSet<String> {
        lock(&self.0).clone()
    }

    /// The first of these nodes that is a holder. If none is, the first becomes one.
    pub fn choose<'a>(&self, nodes: &'a [NodeAddress]) -> Option<&'a NodeAddress> {
        let mut holders = lock(&self.0);
        let chosen = nodes.iter().find(|node| holders.contains(&node.name)).or(nodes.first())?;
        holders.insert(chosen.name.clone());
        Some(chosen)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_node_gets_the_keys_only_if_no_holder_is_up() {
        let holders = KeyHolders::default();
        let choose = |live: &str| {
            let nodes = live.split(' ').map(|name| NodeAddress::new(name, "", ([127, 0, 0, 1], 0).into()));
            holders.choose(&Vec::from_iter(nodes)).unwrap().name.clone()
        };
        assert_eq!(["a b c", "b c a", "c a b", "c b", "b c"].map(choose), ["a", "a", "a", "c", "c"]);
    }
}
