//! Reads a pipeline file. Each stage's keys become the flags of `run`, so the two cannot drift apart.

use std::collections::{BTreeMap, BTreeSet};

use clap::error::ContextKind;
use clap::{Arg, ArgAction, CommandFactory, Parser};
use serde::Deserialize;
use toml::{Spanned, Value};

use crate::mapreduce::options::JobOptions;

pub const MAX_STAGES: usize = 1000;

type Keys = BTreeMap<Spanned<String>, Value>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Document {
    name: Option<String>,
    #[serde(default)]
    stage: Vec<Spanned<Keys>>,
}

#[derive(Parser)]
#[command(no_binary_name = true, disable_help_flag = true)]
struct StageFlags {
    #[command(flatten)]
    options: JobOptions,
}

#[derive(Debug)]
pub struct PipelineFile {
    pub name: Option<String>,
    pub stages: Vec<StageEntry>,
}

#[derive(Debug)]
pub struct StageEntry {
    pub name: String,
    pub options: JobOptions,
}

/// The values of `${KEY}`.
pub struct Params {
    values: BTreeMap<String, String>,
    used: BTreeSet<String>,
}

impl Params {
    pub fn new(values: BTreeMap<String, String>) -> Self {
        Self { values, used: BTreeSet::new() }
    }

    pub fn unused(&self) -> impl Iterator<Item = &String> {
        self.values.keys().filter(|key| !self.used.contains(*key))
    }

    /// `$${` stands for `${`. What cannot be a key, such as the shell's `${1%.gz}`, is left alone.
    fn fill(&mut self, mut text: &str) -> Result<String, String> {
        let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-.".contains(c));
        let mut filled = String::new();
        while let Some((before, after)) = text.split_once("${") {
            match (before.strip_suffix('$'), after.split_once('}')) {
                (None, Some((key, rest))) if is_key(key) => {
                    let value = self.values.get(key).ok_or_else(|| {
                        format!(
                            "${{{key}}} is not set; give --param {key}=VALUE, or write $${{{key}}} to mean it literally"
                        )
                    })?;
                    filled.extend([before, value]);
                    self.used.insert(key.to_owned());
                    text = rest;
                }
                (unescaped, _) => {
                    filled.extend([unescaped.unwrap_or(before), "${"]);
                    text = after;
                }
            }
        }
        Ok(filled + text)
    }
}

pub fn parse(text: &str, params: &mut Params) -> Result<PipelineFile, String> {
    let document: Document = toml::from_str(text).map_err(|error| error.to_string().trim_end().to_owned())?;
    match document.stage.len() {
        0 => return Err("it has no stages; start each with a line [[stage]]".to_owned()),
        1..=MAX_STAGES => {}
        stages => return Err(format!("it has {stages} stages, and the limit is {MAX_STAGES}; divide it")),
    }
    let stage = |keys: &Spanned<Keys>| {
        read_stage(keys, params).map_err(|(offset, problem)| {
            let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
            match keys.get_ref().get("name") {
                Some(name) => format!("line {line}, stage {name}: {problem}"),
                None => format!("line {line}: {problem}"),
            }
        })
    };
    let stages = document.stage.iter().map(stage).collect::<Result<_, _>>()?;
    Ok(PipelineFile { name: document.name.map(|name| params.fill(&name)).transpose()?, stages })
}

/// An error comes with its offset in the file.
fn read_stage(keys: &Spanned<Keys>, params: &mut Params) -> Result<StageEntry, (usize, String)> {
    let command = StageFlags::command();
    let (mut flags, mut positional) = (Vec::new(), vec!["--".to_owned()]);
    for (key, value) in keys.get_ref() {
        let here = |problem| (key.span().start, problem);
        let option = find_option(&command, key.get_ref()).map_err(here)?;
        let values = values_of(option, value).map_err(|expected| here(format!("{key} must be {expected}")))?;
        for value in values {
            let value = params.fill(&value).map_err(here)?;
            match (option.get_long(), option.get_action(), value.as_str()) {
                (None, ..) => positional.push(value),
                (Some(flag), ArgAction::SetTrue, "true") => flags.push(format!("--{flag}")),
                (_, ArgAction::SetTrue, "false") => {}
                (_, ArgAction::SetTrue, _) => return Err(here(format!("{key} must be true or false"))),
                (Some(flag), ..) => flags.push(format!("--{flag}={value}")),
            }
        }
    }
    let here = |problem| (keys.span().start, problem);
    if let Some(key) = ["name", "input", "output"].into_iter().find(|key| !keys.get_ref().contains_key(*key)) {
        return Err(here(format!("the stage has no {key}; add {key} = \"...\"")));
    }
    let StageFlags { options } =
        StageFlags::try_parse_from([flags, positional].concat()).map_err(|error| here(clap_message(&error)))?;
    options.to_job().map(drop).map_err(here)?;
    let name = options.name.clone().filter(|name| !name.trim().is_empty());
    Ok(StageEntry { name: name.ok_or_else(|| here("the stage's name is empty".to_owned()))?, options })
}

fn find_option<'a>(command: &'a clap::Command, key: &str) -> Result<&'a Arg, String> {
    let id = if key == "params" { "param".to_owned() } else { key.replace('-', "_") };
    command.get_arguments().find(|option| *option.get_id() == *id).ok_or_else(|| {
        let attempt = StageFlags::try_parse_from([format!("--{}", key.to_lowercase().replace('_', "-"))]).err();
        let similar = attempt.and_then(|error| Some(error.get(ContextKind::SuggestedArg)?.to_string()));
        let lower_case = command.get_arguments().any(|option| *option.get_id() == *id.to_lowercase());
        let remedy = match similar {
            _ if lower_case => "keys are in lower case".to_owned(),
            _ if ["local", "detach", "json", "quiet"].contains(&key) => "it is no option of one stage".to_owned(),
            Some(flag) => format!("did you mean {:?}?", flag.trim_start_matches('-')),
            None => "a stage takes name, job and the options of \"mapreduce run\"".to_owned(),
        };
        format!("unknown key {key:?}; {remedy}")
    })
}

/// One text for each use of the flag, or else what the value should have been.
fn values_of(option: &Arg, value: &Value) -> Result<Vec<String>, &'static str> {
    let named =
        |names: &[&str]| option.get_value_names().into_iter().flatten().any(|name| names.contains(&name.as_str()));
    let (repeats, assigns) = (matches!(option.get_action(), ArgAction::Append), named(&["KEY=VALUE"]));
    let plain = |value: &Value| match value {
        Value::String(text) => Some(text.clone()),
        Value::Datetime(time) => Some(time.to_string()),
        Value::Array(_) | Value::Table(_) => None,
        other => Some(other.to_string()),
    };
    let (values, expected) = match (value, option.get_action()) {
        (Value::String(text), _) => return Ok(vec![text.clone()]),
        (Value::Array(items), _) if repeats => {
            (items.iter().map(|item| item.as_str().map(String::from)).collect(), "a list of strings")
        }
        (_, _) if assigns => {
            let assignment = |(key, value)| Some(format!("{key}={}", plain(value)?));
            (value.as_table().and_then(|table| table.iter().map(assignment).collect()), "a table such as { n = 10 }")
        }
        (_, ArgAction::SetTrue) => (value.as_bool().map(|set| vec![set.to_string()]), "true or false"),
        _ if named(&["N", "MAX", "SIZE"]) => (value.as_integer().map(|n| vec![n.to_string()]), "a whole number"),
        _ => (None, if repeats { "a string or a list of strings" } else { "a string in quotes" }),
    };
    values.ok_or(expected)
}

/// The message, without the advice that only fits a command line.
fn clap_message(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines: Vec<_> = text.lines().take_while(|line| !line.is_empty()).map(str::trim).collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAGE: &str = "[[stage]]\nname = 'a'\ninput = '/in'\noutput = '/out'\n";

    fn params() -> Params {
        Params::new([("day", "01"), ("r", "3"), ("odd", "${day}")].map(|(k, v)| (k.into(), v.into())).into())
    }

    #[test]
    fn keys_mean_what_the_flags_do_however_the_file_was_saved() {
        let keys = "job = 'top'\nreducers = '${r}'\nsplit_size = 1000\ntask-timeout = '5s'\noverwrite = false\n\
                    incremental = true\nparams = { n = 5, on = 2026-01-31, s = '-${day}' }\nfile = ['x', 'y']\n";
        let flags = "top --name a --input /in --output /out --reducers 3 --split-size 1000 --task-timeout 5s \
                     --incremental --param n=5 --param on=2026-01-31 --param s=-01 --file x --file y";
        let expected = format!("{:?}", StageFlags::parse_from(flags.split(' ')).options);
        let text = format!("{STAGE}{keys}");
        for text in [format!("\u{feff}\r\n{}", text.replace('\n', "\r\n")), text] {
            let mut params = params();
            assert_eq!(format!("{:?}", parse(&text, &mut params).unwrap().stages[0].options), expected);
            assert_eq!(params.unused().collect::<Vec<_>>(), ["odd"]);
        }
    }

    #[test]
    fn only_keys_are_filled_in_and_only_once() {
        let filled = params().fill("${day}${odd} $day $${day} ${1%.gz} ${} ${day");
        assert_eq!(filled.unwrap(), "01${day} $day ${day} ${1%.gz} ${} ${day");
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (keys, expected) in [
            ("job = 'sort'\nreducres = 2", r#"line 6, stage "a": unknown key "reducres"; did you mean "reducers"?"#),
            ("Job = 'sort'", "keys are in lower case"),
            ("mapper = 'cat'\nreducer = 2", "line 6, stage \"a\": reducer must be a string"),
            ("job = 'sort'\noverwrite = 'yes'", "overwrite must be true or false"),
            ("job = 'sort'\nparams = { n = [1] }", "params must be a table"),
            ("job = 'sort'\nsplit-size = 'big'", "write a size such as"),
            ("job = 'sort'\nmapper = 'cat'", "--mapper makes a job of its own"),
            ("mapper = 'echo ${HOME}'", "line 5, stage \"a\": ${HOME} is not set"),
            ("job = 'sort'\n[[stage]]\njob = 'top'", "line 6: the stage has no name"),
            ("job = 'sort'\n[[stages]]", "unknown field `stages`"),
        ] {
            let message = parse(&format!("{STAGE}{keys}"), &mut params()).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
