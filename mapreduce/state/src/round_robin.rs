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

/// What [`round_robin`] would put after its first `kept` items. It sorts nothing, so it is quick if those are few.
pub(crate) fn after_turns<'a, T>(
    kept: usize,
    items: impl IntoIterator<Item = T>,
    owner: impl Fn(&T) -> &'a str,
) -> Vec<T> {
    let (mut by_owner, mut count) = (BTreeMap::<_, Vec<_>>::new(), 0);
    for item in items {
        by_owner.entry(owner(&item)).or_default().push((count, item));
        count += 1;
    }
    let take_last = |_| {
        let longest =
            by_owner.values_mut().max_by_key(|items| (items.len(), items.last().map(|(position, _)| *position)));
        longest?.pop().map(|(_, item)| item)
    };
    let mut rest = Vec::from_iter((kept..count).filter_map(take_last));
    rest.reverse();
    rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_comes_after_some_turns_is_the_end_of_the_whole_order() {
        for owners in 0..3_usize.pow(6) {
            let owner = |item: &u32| ["a", "b", "c"][owners / 3_usize.pow(*item) % 3];
            for kept in 0..8 {
                assert_eq!(after_turns(kept, 0..6, owner), Vec::from_iter(round_robin(0..6, owner).skip(kept)));
            }
        }
    }

    #[test]
    fn owners_take_turns() {
        let ordered = round_robin(["a1", "a2", "a3", "c1", "b1", "c2"], |item| &item[..1]);
        assert_eq!(Vec::from_iter(ordered), ["a1", "c1", "b1", "a2", "c2", "a3"]);
    }
}
