//! A Streaming job as it is stored, and what its settings say about lines, keys and values.

use std::collections::BTreeMap;

use chunkmill_task::error::Result;
use serde::{Deserialize, Serialize};

use super::command::Step;
use super::error::{Parsed, invalid};
use super::java_class::{choose_class, find_class};
use super::key_fields::KeyFields;
use super::partition::HadoopPartitioner;
use super::settings::HadoopSettings;
use crate::lines::{each_line_of_any_ending, nth_separator};
use crate::process::REPORTER_PREFIX;

pub const REDUCERS: &str = "mapreduce.job.reduces";
pub const PARTITIONER: &str = "mapreduce.job.partitioner.class";
const COMPARATOR: &str = "mapreduce.job.output.key.comparator.class";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StreamingConfig {
    pub mapper: Step,
    pub combiner: Step,
    pub reducer: Step,
    pub input_format: HadoopInputFormat,
    pub output_format: HadoopOutputFormat,
    pub settings: HadoopSettings,
    /// From `-cmdenv`.
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HadoopInputFormat {
    #[default]
    Text,
    KeyValue,
    NLine,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HadoopOutputFormat {
    #[default]
    Text,
    /// Creates no part file that would be empty.
    Lazy,
    Null,
}

/// How a line becomes a key and a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KeyValueSplit {
    /// Split at the `fields`th separator. A line with fewer separators is all key, with an empty value.
    At { separator: Vec<u8>, fields: usize },
    /// `keyonlytext`: there is no value, not even an empty one.
    Nowhere,
}

impl KeyValueSplit {
    #[inline]
    pub fn apply<'a>(&self, line: &'a [u8]) -> (&'a [u8], &'a [u8]) {
        if let Self::At { separator, fields } = self
            && let Some(at) = nth_separator(line, separator, *fields)
        {
            return (&line[..at], &line[at + separator.len()..]);
        }
        (line, &[])
    }

    /// Splits each line that a program printed into a key and a value.
    #[inline]
    pub fn each_pair(&self, lines: &[u8], mut visit: impl FnMut(&[u8], &[u8]) -> Result) -> Result {
        each_line_of_any_ending(lines, |line| {
            let (key, value) = self.apply(line);
            visit(key, value)
        })
    }
}

/// How a key and a value become a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Join {
    With(Vec<u8>),
    KeyOnly,
    ValueOnly,
}

impl Join {
    #[inline]
    pub fn push_line(&self, key: &[u8], value: &[u8], lines: &mut Vec<u8>) {
        match self {
            Self::With(separator) => {
                lines.extend_from_slice(key);
                match separator[..] {
                    [byte] => lines.push(byte),
                    _ => lines.extend_from_slice(separator),
                }
                lines.extend_from_slice(value);
            }
            Self::KeyOnly => lines.extend_from_slice(key),
            Self::ValueOnly => lines.extend_from_slice(value),
        }
        lines.push(b'\n');
    }
}

/// How a record is split, partitioned, sorted and joined. The fields are in the order in which they apply.
#[derive(Clone, Debug)]
pub struct Rules {
    /// Absent means that a record's key is its offset.
    pub input_cut: Option<KeyValueSplit>,
    pub map_input: Join,
    pub map_output: KeyValueSplit,
    /// With no mapper, whether the keys are the lines' offsets, sorted as numbers. If not, each input line is split as
    /// if a mapper had printed it.
    pub offset_keys: bool,
    pub partitioner: HadoopPartitioner,
    /// Absent means byte order.
    pub order: Option<KeyFields>,
    pub reduce_input: Join,
    pub reduce_output: KeyValueSplit,
    pub part: Join,
    pub reporter_prefix: String,
    pub ignore_exit_status: bool,
}

impl Rules {
    /// Options that have no effect are added to `ignored`.
    pub fn new(config: &StreamingConfig, ignored: &mut Vec<String>) -> Parsed<Self> {
        let settings = &config.settings;
        let (map_output, reduce_output) = (cut(settings, "map")?, cut(settings, "reduce")?);
        let shuffles = settings.number::<u32>(REDUCERS)? != Some(0);
        let order = order(settings, ignored)?;
        let input_cut = (config.input_format == HadoopInputFormat::KeyValue).then(|| key_value_cut(settings));
        let offset_keys = config.mapper == Step::Identity
            && input_cut.is_none()
            && (!shuffles || (order.is_none() && expects_offsets(config)));

        let map_gives_values = match config.mapper {
            Step::Identity if offset_keys || input_cut.is_some() => true,
            _ => map_output != KeyValueSplit::Nowhere,
        };
        let part_has_values = match config.reducer {
            Step::Program(_) => reduce_output != KeyValueSplit::Nowhere,
            Step::Aggregate => true,
            Step::Identity => map_gives_values,
        };
        let join = |has_values, name| {
            let separator = settings.separator(name);
            if has_values { Join::With(separator) } else { Join::KeyOnly }
        };
        let ignore_key = settings.flag("stream.map.input.ignoreKey")?;
        let map_input = match join(!is_key_only(settings, "map.input")?, "stream.map.input.field.separator") {
            Join::With(_) if ignore_key.unwrap_or(config.input_format == HadoopInputFormat::Text) => Join::ValueOnly,
            other => other,
        };
        let reduce_takes_values = !is_key_only(settings, "reduce.input")? && map_gives_values;
        Ok(Self {
            input_cut,
            map_input,
            map_output,
            offset_keys,
            partitioner: partitioner(settings, ignored)?,
            order,
            reduce_input: join(reduce_takes_values, "stream.reduce.input.field.separator"),
            reduce_output,
            part: join(part_has_values, "mapreduce.output.textoutputformat.separator"),
            reporter_prefix: settings.text("stream.stderr.reporter.prefix").unwrap_or(REPORTER_PREFIX.into()),
            ignore_exit_status: settings.flag("stream.non.zero.exit.is.failure")? == Some(false),
        })
    }
}

/// Whether Hadoop would shuffle the lines' offsets as keys when there is no mapper. Where Hadoop would fail on a
/// mismatch of key types, the mapper is taken to be `cat`.
fn expects_offsets(config: &StreamingConfig) -> bool {
    let settings = &config.settings;
    let declared = settings.text("mapreduce.map.output.key.class").or(settings.text("mapreduce.job.output.key.class"));
    match declared {
        Some(class) => find_class(&class, &[("LongWritable", ())]).is_some(),
        None => {
            config.reducer == Step::Identity
                && settings.text("stream.map.output").or(settings.text("stream.reduce.output")).is_none()
        }
    }
}

fn is_key_only(settings: &HadoopSettings, pipe: &str) -> Parsed<bool> {
    match settings.text(&format!("stream.{pipe}")).map(|name| name.to_ascii_lowercase()).as_deref() {
        None | Some("text") => Ok(false),
        Some("keyonlytext") => Ok(true),
        Some(other) => Err(invalid(format!(
            "-io or stream.{pipe} asks for {other}, which Chunkmill does not have; use text or keyonlytext"
        ))),
    }
}

fn cut(settings: &HadoopSettings, phase: &str) -> Parsed<KeyValueSplit> {
    if is_key_only(settings, &format!("{phase}.output"))? {
        return Ok(KeyValueSplit::Nowhere);
    }
    let fields = settings.number::<i32>(&format!("stream.num.{phase}.output.key.fields"))?.unwrap_or(1).max(1);
    let separator = settings.separator(&format!("stream.{phase}.output.field.separator"));
    Ok(KeyValueSplit::At { separator, fields: fields as usize })
}

/// Hadoop takes only the first character of this separator, and only the low byte of that.
fn key_value_cut(settings: &HadoopSettings) -> KeyValueSplit {
    let text = settings.text("mapreduce.input.keyvaluelinerecordreader.key.value.separator");
    let byte = text.and_then(|text| text.encode_utf16().next()).map_or(b'\t', |unit| unit as u8);
    KeyValueSplit::At { separator: vec![byte], fields: 1 }
}

fn partitioner(settings: &HadoopSettings, ignored: &mut Vec<String>) -> Parsed<HadoopPartitioner> {
    const OPTIONS: &str = "mapreduce.partition.keypartitioner.options";
    let Some(class) = settings.text(PARTITIONER) else { return Ok(HadoopPartitioner::Bytes) };
    if !choose_class("-partitioner", &class, &[("KeyFieldBasedPartitioner", true), ("HashPartitioner", false)])? {
        return Ok(HadoopPartitioner::Bytes);
    }
    let options = match settings.number::<u32>("num.key.fields.for.partition")? {
        Some(fields) => (fields > 0).then(|| format!("-k1,{fields}")),
        None => settings.text(OPTIONS),
    };
    Ok(key_fields(settings, OPTIONS, options, ignored)?.map_or(HadoopPartitioner::Utf16, HadoopPartitioner::Fields))
}

fn order(settings: &HadoopSettings, ignored: &mut Vec<String>) -> Parsed<Option<KeyFields>> {
    const OPTIONS: &str = "mapreduce.partition.keycomparator.options";
    let Some(class) = settings.text(COMPARATOR) else { return Ok(None) };
    let by_fields = choose_class(COMPARATOR, &class, &[("KeyFieldBasedComparator", true), ("Text$Comparator", false)])?;
    key_fields(settings, OPTIONS, by_fields.then(|| settings.text(OPTIONS)).flatten(), ignored)
}

fn key_fields(
    settings: &HadoopSettings,
    setting: &str,
    options: Option<String>,
    ignored: &mut Vec<String>,
) -> Parsed<Option<KeyFields>> {
    let separator = || settings.separator("mapreduce.map.output.key.field.separator");
    options.map(|options| KeyFields::parse(setting, &options, separator(), ignored)).transpose()
}
