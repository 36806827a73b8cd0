//! Parses `-mapper`, `-combiner` and `-reducer`. Each is a Java class, or a command split into words without a shell.

use std::path::absolute;

use serde::{Deserialize, Serialize};

use super::error::{ArgumentError, Parsed, invalid};
use super::java_class::find_class;
use super::location::{Shipped, Store};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    #[default]
    Identity,
    Aggregate,
    Program(Vec<String>),
}

impl Step {
    pub fn parse(flag: &str, command: &str, shipped: &[Shipped]) -> Parsed<Self> {
        let classes: &[_] = match flag {
            "-mapper" => &[("IdentityMapper", Self::Identity)],
            _ if command.eq_ignore_ascii_case("aggregate") => return Ok(Self::Aggregate),
            "-combiner" => &[("IdentityReducer", Self::Identity), ("ValueAggregatorCombiner", Self::Aggregate)],
            _ => &[("IdentityReducer", Self::Identity), ("ValueAggregatorReducer", Self::Aggregate)],
        };
        if let Some(step) = find_class(command, classes) {
            return Ok(step);
        }
        if looks_like_class(command) && !shipped.iter().any(|file| file.name == command) {
            let known = format!("a command or {}", classes[0].0);
            return Err(ArgumentError::JavaClass { setting: flag.into(), class: command.into(), known });
        }
        let mut words = split_words(command);
        let program = words.first_mut().ok_or_else(|| invalid(format!("{flag} is empty; give it a command")))?;
        // `-mapper bin/map.py -file bin/map.py` means the shipped copy.
        let is_program = |file: &&Shipped| {
            file.store == Store::Local && absolute(&file.path).is_ok_and(|path| Some(path) == absolute(&program).ok())
        };
        if let Some(file) = shipped.iter().find(is_program) {
            program.clone_from(&file.name);
        }
        Ok(Self::Program(words))
    }
}

/// `com.example.Count`, but not `count.py` or `count.R`.
fn looks_like_class(word: &str) -> bool {
    let is_identifier = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_$".contains(c));
    let class = word.rsplit_once('.').map_or("", |(_, class)| class);
    word.split('.').all(is_identifier) && class.starts_with(char::is_uppercase) && class.len() > 2
}

/// Words end at spaces and at every quote that opens or closes. Nothing else is special.
fn split_words(command: &str) -> Vec<String> {
    let mut quote = None;
    let words = command.split(|character| match quote {
        Some(open) => quote.take_if(|_| character == open).is_some(),
        None => {
            quote = Some(character).filter(|c| matches!(c, '\'' | '"'));
            quote.is_some() || character == ' '
        }
    });
    words.filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_end_words_and_nothing_escapes() {
        assert_eq!(split_words(r#" e"f g"h '' "c 'd'" i\ $j|*"#), ["e", "f g", "h", "c 'd'", "i\\", "$j|*"]);
        assert_eq!(split_words("cut -d\t 'open end"), ["cut", "-d\t", "open end"]);
    }

    #[test]
    fn classes_are_told_from_programs() {
        let parse = |command| Step::parse("-mapper", command, &[Shipped::parse("lib/x.Main", Store::Local).unwrap()]);
        assert_eq!(parse("org.apache.hadoop.mapred.lib.IdentityMapper").unwrap(), Step::Identity);
        for class in ["com.example.Count$Map", "com.example.IdentityMapper", "org.apache.hadoop.mapred.lib.RegexMapper"]
        {
            assert!(parse(class).unwrap_err().to_string().contains(class));
        }
        for program in ["count.py", "count.R", "x.Main", "aggregate"] {
            assert_eq!(parse(program).unwrap(), Step::Program(vec![program.into()]));
        }
        assert_eq!(parse("./lib/x.Main -v").unwrap(), Step::Program(vec!["x.Main".into(), "-v".into()]));
    }
}
