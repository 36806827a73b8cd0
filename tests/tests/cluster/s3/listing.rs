//! Listings of a tree whose names sort around the slash, against a sorted set of its keys.

use std::collections::BTreeSet;

use fastrand::Rng;

use super::wire::Signer;

const NAMES: [&str; 5] = ["a", "a-", "a-.", "a.a", "a0"];

/// Each name is left out, or is a file, a marked folder, or a folder that only leads to keys.
fn grow(rng: &mut Rng, base: &str, depth: u8, keys: &mut BTreeSet<String>) {
    for name in NAMES {
        match rng.u8(..6) {
            0 => {}
            kind @ 3.. if depth > 0 => {
                let folder = format!("{base}{name}/");
                grow(rng, &folder, depth - 1, keys);
                keys.extend((kind == 3).then_some(folder));
            }
            _ => drop(keys.insert(format!("{base}{name}"))),
        }
    }
}

fn expected(keys: &BTreeSet<String>, prefix: &str, after: &str, delimiter: &str) -> Vec<String> {
    let shown = keys.iter().filter_map(|key| key.strip_prefix(prefix)).map(|rest| match rest.split_once(delimiter) {
        Some((name, _)) if !delimiter.is_empty() => format!("{prefix}{name}{delimiter}"),
        _ => format!("{prefix}{rest}"),
    });
    BTreeSet::from_iter(shown).into_iter().filter(|key| key.as_str() > after).collect()
}

pub fn pages_are_those_of_a_sorted_set(s3: &Signer) {
    let (mut rng, mut keys) = (Rng::with_seed(1), BTreeSet::new());
    grow(&mut rng, "", 2, &mut keys);
    assert!(keys.len() > 20, "{keys:?}");
    s3.bare("PUT /tree").is(200);
    keys.iter().for_each(|key| drop(s3.bare(&format!("PUT /tree/{key}")).is(200)));

    let starts = BTreeSet::from_iter(keys.iter().flat_map(|key| (0..=key.len()).map(|end| &key[..end])));
    for &start in &starts {
        let other = *rng.choice(&starts).unwrap();
        let shorter = &start[..rng.usize(..=start.len())];
        for (prefix, after) in [(start, ""), (shorter, start), (other, start)] {
            let (delimiter, limit) = (rng.choice(["", "/", "/", "-", ".", "/a"]).unwrap(), rng.usize(1..9));
            let query = format!("delimiter={delimiter}&marker={after}&max-keys={limit}&prefix={prefix}");
            let page = s3.bare(&format!("GET /tree?{}", query.replace('/', "%2F"))).is(200);
            let mut shown = [page.all("Key"), page.all("CommonPrefixes><Prefix")].concat();
            shown.sort();
            let all = expected(&keys, prefix, after, delimiter);
            assert_eq!(shown, all[..limit.min(all.len())], "{query}");
            assert!(page.all("Key").is_sorted(), "{query}");
            assert_eq!(page.all("NextMarker"), Vec::from_iter(shown.pop().filter(|_| all.len() > limit)), "{query}");
        }
    }
}
