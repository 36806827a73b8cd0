//! Parsers for the values of a job's options.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::Duration;

use chunkmill_common::units;
use chunkmill_task::formats::{FORMATS, Format};
use clap::builder::{PossibleValuesParser, TypedValueParser};

/// One of `choices`, by its name. The option should ignore letter case.
pub fn one_of<T: Copy + Send + Sync>(choices: &'static [(&'static str, T)]) -> impl TypedValueParser<Value = T> {
    PossibleValuesParser::new(choices.iter().map(|(name, _)| name)).try_map(|typed| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&typed));
        choice.map(|&(_, value)| value).ok_or("it is none of the choices")
    })
}

/// A format by its name. The names come from the formats' own table.
pub fn format() -> impl TypedValueParser<Value = Format> {
    static NAMES: LazyLock<Vec<(&str, Format)>> =
        LazyLock::new(|| FORMATS.iter().map(|entry| (entry.name, entry.format)).collect());
    one_of(&NAMES)
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Gathers the assignments of `option`, which may not give one key two values.
pub fn assignments(option: &str, pairs: &[(String, String)]) -> Result<BTreeMap<String, String>, String> {
    let mut map = BTreeMap::new();
    for (key, value) in pairs {
        if let Some(earlier) = map.insert(key.clone(), value.clone()).filter(|earlier| earlier != value) {
            return Err(format!("{option} sets {key} to both {earlier:?} and {value:?}; give it once"));
        }
    }
    Ok(map)
}

pub fn archive(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.rsplit_once('#').filter(|(file, folder)| !file.is_empty() && !folder.is_empty());
    let (file, folder) = parts.ok_or("name the folder to unpack it into, as in env.tar.gz#env")?;
    Ok((file.to_owned(), folder.to_owned()))
}

pub fn time_limit(text: &str) -> Result<Duration, String> {
    let limit = Some(units::parse_duration(text)?).filter(|limit| !limit.is_zero());
    limit.ok_or_else(|| "nothing finishes in no time; for no limit, leave the option out".to_owned())
}

/// Text in which a backslash stands for what is hard to type.
pub fn escaped(text: &str) -> Result<Box<[u8]>, &'static str> {
    const ESCAPES: &str = r"a backslash starts one of \n, \r, \t, \0, \xNN and \\";
    let digit = |byte: u8| char::from(byte).to_digit(16).map(|digit| digit as u8).ok_or(ESCAPES);
    let (mut rest, mut bytes) = (text.as_bytes(), Vec::new());
    loop {
        let (byte, length) = match *rest {
            [] => return Ok(bytes.into()),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b'r', ..] => (b'\r', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'0', ..] => (0, 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            [b'\\', b'x', high, low, ..] => (digit(high)? << 4 | digit(low)?, 4),
            [b'\\', ..] => return Err(ESCAPES),
            [byte, ..] => (byte, 1),
        };
        bytes.push(byte);
        rest = &rest[length..];
    }
}

pub fn one_byte(text: &str) -> Result<u8, &'static str> {
    match *escaped(text)? {
        [byte] => Ok(byte),
        _ => Err(r"it must be one byte, such as ';' or '\t'"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_stand_for_bytes() {
        assert_eq!(*escaped(r"a\r\n\t\0\\n\x1Eé").unwrap(), *b"a\r\n\t\0\\n\x1e\xc3\xa9");
        for broken in [r"\", r"\q", r"\x1", r"\xg0"] {
            assert!(escaped(broken).is_err(), "{broken}");
        }
        assert_eq!((one_byte(r"\t"), one_byte("é").is_err()), (Ok(b'\t'), true));
    }

    #[test]
    fn a_value_may_hold_the_sign_that_ends_its_key() {
        assert_eq!(assignment("pattern=a=b"), Ok(("pattern".into(), "a=b".into())));
        assert_eq!(archive("no#1.zip#lib"), Ok(("no#1.zip".into(), "lib".into())));
    }
}
