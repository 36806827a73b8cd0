//! Splits Hadoop Streaming's command line into flags and their values, without interpreting them.

use std::collections::BTreeMap;

use super::error::{Parsed, invalid};

/// Flags that take one value. If such a flag is repeated, the first value counts.
const SINGLE: [&str; 13] = [
    "output",
    "mapper",
    "combiner",
    "reducer",
    "numReduceTasks",
    "partitioner",
    "inputformat",
    "outputformat",
    "inputreader",
    "io",
    "fs",
    "mapdebug",
    "reducedebug",
];
/// Flags that take one value and may be repeated.
const REPEATED: [&str; 9] = ["D", "cmdenv", "conf", "files", "archives", "libjars", "jt", "cacheFile", "cacheArchive"];
/// Flags that take every word up to the next flag.
const GREEDY: [&str; 2] = ["input", "file"];
const SWITCHES: [&str; 5] = ["lazyOutput", "background", "verbose", "help", "info"];

/// The values of each flag, in the order given.
#[derive(Debug, Default)]
pub struct Arguments(BTreeMap<&'static str, Vec<String>>);

impl Arguments {
    pub fn parse(words: &[String]) -> Parsed<Self> {
        let mut arguments = Self::default();
        let mut words = words.iter().peekable();
        while let Some(word) = words.next() {
            let (flag, joined) = recognise(word)?;
            let values = arguments.0.entry(flag).or_default();
            if SWITCHES.contains(&flag) {
                continue;
            }
            let value = joined.or_else(|| words.next_if(|next| recognise(next).is_err()).map(String::as_str));
            values.push(value.ok_or_else(|| invalid(format!("{word} needs a value")))?.into());
            while let Some(more) = words.next_if(|next| GREEDY.contains(&flag) && !next.starts_with('-')) {
                values.push(more.clone());
            }
        }
        Ok(arguments)
    }

    pub fn has(&self, flag: &str) -> bool {
        self.0.contains_key(flag)
    }

    pub fn all(&self, flag: &str) -> impl Iterator<Item = &str> {
        self.0.get(flag).into_iter().flatten().map(String::as_str)
    }

    pub fn first(&self, flag: &str) -> Option<&str> {
        self.all(flag).next()
    }

    /// The values of a flag that takes `NAME=VALUE`.
    pub fn pairs(&self, flag: &str) -> Parsed<Vec<(&str, &str)>> {
        let wrong = |text| invalid(format!("-{flag} takes NAME=VALUE, and was given {text:?}"));
        let named = |(name, _): &(&str, &str)| !name.trim().is_empty();
        self.all(flag).map(|text| text.split_once('=').filter(named).ok_or_else(|| wrong(text))).collect()
    }

    /// The single-value flags that were repeated with different values.
    pub fn contradicted(&self) -> impl Iterator<Item = &'static str> {
        SINGLE.into_iter().filter(|flag| self.all(flag).any(|value| Some(value) != self.first(flag)))
    }
}

/// Parses one word as a flag. Also returns the value attached to it, as in `-Dname=value` or `--input=path`.
fn recognise(word: &str) -> Parsed<(&'static str, Option<&str>)> {
    let Some(name) = word.strip_prefix("--").or(word.strip_prefix('-')) else {
        return Err(invalid(format!("{word:?} follows no flag; put quotes around a command that has several words")));
    };
    if let Some(setting) = name.strip_prefix('D').filter(|setting| !setting.is_empty()) {
        return Ok(("D", Some(setting)));
    }
    let (name, joined) = name.split_once('=').map_or((name, None), |(name, value)| (name, Some(value)));
    let name = match name {
        "jobconf" => "D",
        "h" => "help",
        other => other,
    };
    let mut flags = SINGLE.iter().chain(&REPEATED).chain(&GREEDY).chain(&SWITCHES);
    let unknown = || invalid(format!("Hadoop Streaming has no flag {word}; see \"mapreduce streaming -help\""));
    Ok((flags.find(|flag| flag.eq_ignore_ascii_case(name)).ok_or_else(unknown)?, joined))
}
