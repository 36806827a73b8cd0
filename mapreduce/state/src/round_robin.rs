//! Shares a bounded list between owners, so that one owner's flood pushes out only their own items.

use alloc::collections::BTreeMap;
use alloc::vec::Vec;

/// Every owner's first item, then every owner's second, and so on. Within a round the items keep their order.
pub fn round_robin<'a, T>(
    items: impl IntoIterator<Item = T>,
    owner: impl Fn(&T) -> &'a str,
) -> impl Iterator<Item = T> {
    let mut counts = BTreeMap::new();
    let with_round = |item| (*counts.entry(owner(&item)).and_modify(|round| *round += 1).or_insert(0_usize), item);
    let mut rounds = Vec::from_iter(items.into_iter().map(with_round));
    rounds.sort_by_key(|(round, _)| *round);
    rounds.into_iter().map(|(_, item)| item)
}

#[cfg(test)]
mod tests {
    #[test]
    fn owners_take_turns() {
        let ordered = super::round_robin(["a1", "a2", "a3", "c1", "b1", "c2"], |item| &item[..1]);
        assert_eq!(Vec::from_iter(ordered), ["a1", "c1", "b1", "a2", "c2", "a3"]);
    }
}
