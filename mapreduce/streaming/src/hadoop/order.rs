//! KeyFieldBasedComparator, as an encoding of keys whose byte order is the comparator's order.

use super::key_fields::KeyFields;

// The first byte of a key range's encoding. No encoding is a prefix of another, so encodings can be concatenated, and
// inverted for a reverse sort.
const MISSING: u8 = 0;
const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
const TEXT: u8 = 4;

/// Appends the encoding of `key` that the shuffle sorts by.
pub fn encode(fields: &KeyFields, key: &[u8], sort: &mut Vec<u8>) {
    for range in &fields.ranges {
        let start = sort.len();
        match range.select(key, &fields.separator) {
            None => sort.push(MISSING),
            Some(number) if range.numeric => encode_number(number, sort),
            Some(text) => encode_text(text, sort),
        }
        if range.reverse {
            invert(&mut sort[start..]);
        }
    }
}

fn encode_text(mut text: &[u8], sort: &mut Vec<u8>) {
    sort.push(TEXT);
    while let Some(zero) = memchr::memchr(0, text) {
        sort.extend_from_slice(&text[..=zero]);
        sort.push(1);
        text = &text[zero + 1..];
    }
    sort.extend_from_slice(text);
    sort.extend_from_slice(&[0, 0]);
}

/// The number is the longest prefix of the form `-12.34`. Text that has none is zero.
fn encode_number(text: &[u8], sort: &mut Vec<u8>) {
    fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
        text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
    }
    let negative = text.starts_with(b"-");
    let (whole, rest) = split_digits(&text[usize::from(negative)..]);
    let (fraction, _) = split_digits(rest.strip_prefix(b".").unwrap_or_default());
    let whole = &whole[whole.iter().take_while(|&&digit| digit == b'0').count()..];
    let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
    if whole.is_empty() && fraction.is_empty() {
        return sort.push(ZERO);
    }

    sort.push(if negative { NEGATIVE } else { POSITIVE });
    let magnitude = sort.len();
    sort.push(whole.len().min(255) as u8);
    if whole.len() >= 255 {
        sort.extend_from_slice(&(whole.len() as u64).to_be_bytes());
    }
    sort.extend_from_slice(whole);
    sort.extend_from_slice(fraction);
    sort.push(0);
    if negative {
        invert(&mut sort[magnitude..]);
    }
}

fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn sort_bytes(options: &str, key: &str) -> Vec<u8> {
        let mut sort = Vec::new();
        encode(&KeyFields { separator: b",".into(), ..KeyFields::of(options) }, key.as_bytes(), &mut sort);
        sort
    }

    const NUMBER: &str = "-?[0129]{1,3}(\\.[019]{0,2})?";
    const WORD: &str = "[\\x00\\x01aé]{0,3}";

    proptest! {
        #[test]
        fn bytes_order_as_the_fields_do(a in (WORD, NUMBER, WORD), b in (WORD, NUMBER, WORD)) {
            let number = |text: &str| text.parse::<f64>().unwrap();
            let expected = b.0.cmp(&a.0).then(number(&b.1).partial_cmp(&number(&a.1)).unwrap()).then(a.2.cmp(&b.2));
            let [a, b] = [a, b].map(|key| sort_bytes("-k1,1r -k2,2nr -k3,3", &format!("{},{},{}", key.0, key.1, key.2)));
            prop_assert_eq!(a.cmp(&b), expected);
        }

        #[test]
        fn numbers_order_by_value(a in NUMBER, b in NUMBER) {
            let expected = a.parse::<f64>().unwrap().partial_cmp(&b.parse().unwrap()).unwrap();
            prop_assert_eq!(sort_bytes("-n", &a).cmp(&sort_bytes("-n", &b)), expected);
        }
    }

    #[test]
    fn numbers_may_have_any_length_and_end_at_other_text() {
        let (long, longer) = ("9".repeat(255), "1".repeat(300));
        let ascending =
            [&format!("-{longer}"), &format!("-{long}"), "-1", "+7", "1e3", "2", &long[1..], &long, &longer];
        assert!(ascending.map(|key| sort_bytes("-n", key)).is_sorted_by(|a, b| a < b));
    }

    #[test]
    fn a_missing_field_comes_first_and_in_reverse_last() {
        assert!(sort_bytes("-k2,2n", "z") < sort_bytes("-k2,2n", "a,-5"));
        assert!(sort_bytes("-k2,2r", "z") > sort_bytes("-k2,2r", "a,,"));
    }
}
