//! `-reducer aggregate`: folds the values of each `Function:name` key, as combiner and as reducer.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::Write;

use chunkmill_task::error::Result;

const FUNCTIONS: [(&str, State); 8] = [
    ("LongValueSum", State::Long(0, i128::saturating_add)),
    ("LongValueMax", State::Long(i64::MIN as i128, i128::max)),
    ("LongValueMin", State::Long(i64::MAX as i128, i128::min)),
    ("DoubleValueSum", State::Double(0.0)),
    ("StringValueMax", State::Text(None, Ordering::Greater)),
    ("StringValueMin", State::Text(None, Ordering::Less)),
    ("UniqValueCount", State::Distinct(BTreeMap::new())),
    ("ValueHistogram", State::Histogram(BTreeMap::new())),
];

#[derive(Clone)]
enum State {
    /// The sum is wider than the 64-bit result, so a partial sum may exceed 64 bits as long as the final one fits.
    Long(i128, fn(i128, i128) -> i128),
    Double(f64),
    /// The minimum or maximum so far, and how a value that replaces it compares with it.
    Text(Option<String>, Ordering),
    Distinct(BTreeMap<String, i64>),
    Histogram(BTreeMap<String, i64>),
}

/// The running result for one key.
pub struct Aggregate {
    key: Vec<u8>,
    name_start: usize,
    state: State,
}

impl Aggregate {
    pub fn new(key: &[u8]) -> Result<Self> {
        let found = memchr::memchr(b':', key).and_then(|colon| {
            let (_, state) =
                FUNCTIONS.into_iter().find(|(name, _)| key[..colon].eq_ignore_ascii_case(name.as_bytes()))?;
            Some(Self { key: key.into(), name_start: colon + 1, state })
        });
        found.ok_or_else(|| {
            let functions = FUNCTIONS.map(|(name, _)| name).join(", ");
            format!("aggregate got the key {}; a key is FUNCTION:name, with one of {functions}", shown(key)).into()
        })
    }

    pub fn key(&self) -> &[u8] {
        &self.key
    }

    pub fn add(&mut self, value: &[u8]) -> Result {
        let text = String::from_utf8_lossy(value);
        let wrong =
            |kind| format!("aggregate got {} for the key {}, which needs {kind}", shown(value), shown(&self.key));
        match &mut self.state {
            State::Long(total, fold) => *total = fold(*total, text.parse().map_err(|_| wrong("a 64-bit integer"))?),
            State::Double(total) => *total += parse_double(&text).ok_or_else(|| wrong("a number"))?,
            State::Text(best, better) => {
                if best.as_ref().is_none_or(|best| text.encode_utf16().cmp(best.encode_utf16()) == *better) {
                    *best = Some(text.into_owned());
                }
            }
            State::Distinct(counts) => drop(counts.insert(text.into_owned(), 0)),
            State::Histogram(counts) => {
                let (item, count) = text.rsplit_once('\t').unwrap_or((&text, "1"));
                let count = count.parse().map_err(|_| wrong("an integer after the last TAB"))?;
                let total = counts.entry(item.into()).or_default();
                *total = total.checked_add(count).ok_or_else(|| overflow(&self.key))?;
            }
        }
        Ok(())
    }

    /// The combiner's output: emits the key with partial results that replace all the values added so far.
    pub fn combine(&self, mut emit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
        let mut emit = |value: &str| emit(&self.key, value.as_bytes());
        match &self.state {
            State::Distinct(counts) => counts.keys().try_for_each(|item| emit(item)),
            State::Histogram(counts) => counts.iter().try_for_each(|(item, count)| emit(&format!("{item}\t{count}"))),
            _ => emit(&self.result()),
        }
    }

    /// The reducer's output: emits the key's name, without its function, and the final result.
    pub fn report(&self, emit: impl FnOnce(&[u8], &[u8]) -> Result) -> Result {
        if matches!(self.state, State::Long(total, _) if i64::try_from(total).is_err()) {
            return Err(overflow(&self.key).into());
        }
        emit(String::from_utf8_lossy(&self.key[self.name_start..]).as_bytes(), self.result().as_bytes())
    }

    fn result(&self) -> String {
        match &self.state {
            State::Long(total, _) => total.to_string(),
            State::Double(total) => format_double(*total),
            State::Text(best, _) => best.clone().unwrap_or_default(),
            State::Distinct(counts) => counts.len().to_string(),
            State::Histogram(counts) => describe(counts.values().copied().collect()),
        }
    }
}

fn overflow(key: &[u8]) -> String {
    format!(
        "the result for the key {} overflows a 64-bit integer; use DoubleValueSum, or a reducer of your own",
        shown(key)
    )
}

/// The number of counts, then their minimum, median, maximum, mean and standard deviation.
fn describe(mut counts: Vec<i64>) -> String {
    counts.sort_unstable();
    let mut report = counts.len().to_string();
    if let (Some(least), Some(most)) = (counts.first(), counts.last()) {
        let size = counts.len() as f64;
        let mean = counts.iter().copied().map(i128::from).sum::<i128>() as f64 / size;
        let squares: f64 = counts.iter().map(|&count| count as f64 - mean).map(|gap| gap * gap).sum();
        let [mean, deviation] = [mean, (squares / size).sqrt()].map(format_double);
        let _ = write!(report, "\t{least}\t{}\t{most}\t{mean}\t{deviation}", counts[counts.len() / 2]);
    }
    report
}

/// Java allows blanks around a number and a type letter after it.
fn parse_double(text: &str) -> Option<f64> {
    let text = text.trim_ascii();
    text.parse().ok().or_else(|| text.strip_suffix(['d', 'D', 'f', 'F'])?.parse().ok())
}

/// As Java's `Double.toString`.
fn format_double(number: f64) -> String {
    if !number.is_finite() {
        return number.to_string().replace("inf", "Infinity");
    }
    let plain = number == 0.0 || (1e-3..1e7).contains(&number.abs());
    let mut text = if plain { number.to_string() } else { format!("{number:E}") };
    if !text.contains('.') {
        text.insert_str(text.find('E').unwrap_or(text.len()), ".0");
    }
    text
}

fn shown(bytes: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(&bytes[..bytes.len().min(100)]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Combines the first half of the values, as a map would, and then reduces.
    fn aggregate(function: &str, values: &[&str]) -> Result<String> {
        let key = format!("{function}:x");
        let (mut combiner, mut reducer) = (Aggregate::new(key.as_bytes())?, Aggregate::new(key.as_bytes())?);
        let (early, late) = values.split_at(values.len().div_ceil(2));
        early.iter().try_for_each(|value| combiner.add(value.as_bytes()))?;
        combiner.combine(|_, value| reducer.add(value))?;
        late.iter().try_for_each(|value| reducer.add(value.as_bytes()))?;
        reducer.report(|_, _| Ok(())).map(|()| reducer.result())
    }

    #[test]
    fn functions_give_javas_results_through_a_combiner() {
        for (function, values, expected) in [
            ("LongValueSum", &["9223372036854775807", "+1", "-2"][..], "9223372036854775806"),
            ("longvaluemax", &["-7", "-3", "-5"], "-3"),
            ("DoubleValueSum", &[" 1.5 ", "1e1", "2d"], "13.5"),
            ("StringValueMax", &["\u{1f600}", "\u{ff5e}"], "\u{ff5e}"),
            ("StringValueMin", &["b", "", "a"], ""),
            ("UniqValueCount", &["a", "b\t1", "a", "b\t2"], "3"),
            ("ValueHistogram", &["a\tb\t2", "c", "a\tb\t1"], "2\t1\t3\t3\t2.0\t1.0"),
        ] {
            assert_eq!(aggregate(function, values).unwrap(), expected, "{function}");
        }
    }

    #[test]
    fn doubles_are_written_as_java_writes_them() {
        let numbers = [0.0, -4.0, 0.001, 0.00099, 9_999_999.5, 1e7, -1.25e300, f64::NEG_INFINITY, f64::NAN];
        let texts = ["0.0", "-4.0", "0.001", "9.9E-4", "9999999.5", "1.0E7", "-1.25E300", "-Infinity", "NaN"];
        assert_eq!(numbers.map(format_double), texts);
    }

    #[test]
    fn a_sum_that_overflows_is_an_error() {
        for (function, most) in [("LongValueSum", "9223372036854775807"), ("ValueHistogram", "a\t9223372036854775807")]
        {
            assert!(aggregate(function, &[most, most]).unwrap_err().to_string().contains("overflows"), "{function}");
        }
    }

    #[test]
    fn wrong_keys_and_values_are_quoted() {
        assert!(aggregate("Sum", &["1"]).unwrap_err().to_string().contains("\"Sum:x\""));
        assert!(aggregate("LongValueSum", &["1.5"]).unwrap_err().to_string().contains("\"1.5\""));
    }
}
