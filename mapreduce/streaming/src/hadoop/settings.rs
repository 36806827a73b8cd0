//! Hadoop's settings: their old names, `${references}`, types, and XML files.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::error::{Parsed, invalid};

const RENAMED: &[(&str, &str)] = &[
    ("key.value.separator.in.input.line", "mapreduce.input.keyvaluelinerecordreader.key.value.separator"),
    ("map.output.key.field.separator", "mapreduce.map.output.key.field.separator"),
    ("mapred.cache.archives", "mapreduce.job.cache.archives"),
    ("mapred.cache.files", "mapreduce.job.cache.files"),
    ("mapred.input.dir.recursive", "mapreduce.input.fileinputformat.input.dir.recursive"),
    ("mapred.job.name", "mapreduce.job.name"),
    ("mapred.job.queue.name", "mapreduce.job.queuename"),
    ("mapred.line.input.format.linespermap", "mapreduce.input.lineinputformat.linespermap"),
    ("mapred.map.max.attempts", "mapreduce.map.maxattempts"),
    ("mapred.map.tasks", "mapreduce.job.maps"),
    ("mapred.map.tasks.speculative.execution", "mapreduce.map.speculative"),
    ("mapred.mapoutput.key.class", "mapreduce.map.output.key.class"),
    ("mapred.min.split.size", "mapreduce.input.fileinputformat.split.minsize"),
    ("mapred.output.compress", "mapreduce.output.fileoutputformat.compress"),
    ("mapred.output.compression.codec", "mapreduce.output.fileoutputformat.compress.codec"),
    ("mapred.output.key.class", "mapreduce.job.output.key.class"),
    ("mapred.output.key.comparator.class", "mapreduce.job.output.key.comparator.class"),
    ("mapred.partitioner.class", "mapreduce.job.partitioner.class"),
    ("mapred.reduce.max.attempts", "mapreduce.reduce.maxattempts"),
    ("mapred.reduce.tasks", "mapreduce.job.reduces"),
    ("mapred.reduce.tasks.speculative.execution", "mapreduce.reduce.speculative"),
    ("mapred.task.timeout", "mapreduce.task.timeout"),
    ("mapred.text.key.comparator.options", "mapreduce.partition.keycomparator.options"),
    ("mapred.text.key.partitioner.options", "mapreduce.partition.keypartitioner.options"),
    ("mapred.textoutputformat.separator", "mapreduce.output.textoutputformat.separator"),
    ("fs.default.name", "fs.defaultFS"),
];

/// A setting with none of these prefixes is the user's own, meant for the scripts.
const HADOOP_PREFIXES: [&str; 10] =
    ["mapreduce.", "mapred.", "stream.", "yarn.", "hadoop.", "dfs.", "fs.", "io.", "ipc.", "textinputformat."];

/// Hadoop's own limit, which also ends a setting that refers to itself.
const MAX_SUBSTITUTIONS: usize = 20;

/// Values by their settings' current names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HadoopSettings {
    values: BTreeMap<String, String>,
    #[serde(skip)]
    asked_for: RefCell<BTreeSet<String>>,
}

impl HadoopSettings {
    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.values.insert(current_name(name.trim()).into(), value.to_string());
    }

    pub fn set_default(&mut self, name: &str, value: impl ToString) {
        self.values.entry(name.into()).or_insert_with(|| value.to_string());
    }

    /// Loads the `<property>` elements of a Hadoop XML configuration file.
    pub fn load(&mut self, xml: &str) -> Result<(), String> {
        let document = roxmltree::Document::parse(xml).map_err(|error| error.to_string())?;
        for property in document.descendants().filter(|node| node.has_tag_name("property")) {
            let part = |tag| {
                let element = property.children().find(|node| node.has_tag_name(tag));
                element.and_then(|node| node.text()).or(property.attribute(tag))
            };
            self.set(part("name").ok_or("a <property> has no <name>")?, part("value").unwrap_or_default());
        }
        Ok(())
    }

    /// An empty value counts as none, as it does in a Hadoop task.
    pub fn text(&self, name: &str) -> Option<String> {
        self.asked_for.borrow_mut().insert(name.into());
        self.values.get(name).map(|value| self.expand(value)).filter(|value| !value.is_empty())
    }

    pub fn separator(&self, name: &str) -> Vec<u8> {
        self.text(name).map_or_else(|| b"\t".into(), String::into_bytes)
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Parsed<Option<T>> {
        let wrong = |text: &str| invalid(format!("{name} is {text:?}; it must be a whole number within its range"));
        self.text(name).map(|text| text.trim().parse().map_err(|_| wrong(&text))).transpose()
    }

    pub fn flag(&self, name: &str) -> Parsed<Option<bool>> {
        let wrong = |text: &str| invalid(format!("{name} is {text:?}; it must be true or false"));
        self.text(name).map(|text| text.trim().to_ascii_lowercase().parse().map_err(|_| wrong(&text))).transpose()
    }

    pub fn expanded(&self) -> impl Iterator<Item = (&str, String)> {
        self.values.iter().map(|(name, value)| (name.as_str(), self.expand(value)))
    }

    pub fn was_asked_for(&self, name: &str) -> bool {
        self.asked_for.borrow().contains(name)
    }

    /// The Hadoop settings that were given but never read.
    pub fn unused(&self) -> Vec<String> {
        let asked_for = self.asked_for.borrow();
        let for_hadoop = |name: &&String| HADOOP_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
        self.values.keys().filter(for_hadoop).filter(|name| !asked_for.contains(*name)).cloned().collect()
    }

    /// Expands `${other.setting}`. A reference to an unknown setting stays as it is.
    fn expand(&self, value: &str) -> String {
        let mut text = value.to_owned();
        for _ in 0..MAX_SUBSTITUTIONS {
            let reference = text.match_indices("${").find_map(|(start, _)| {
                let (name, _) = text[start + 2..].split_once('}')?;
                Some((start..start + name.len() + 3, self.values.get(current_name(name))?))
            });
            match reference {
                Some((place, value)) if !value.contains(&text[place.clone()]) => text.replace_range(place, value),
                _ => break,
            }
        }
        text
    }
}

fn current_name(name: &str) -> &str {
    RENAMED.iter().find(|(old, _)| *old == name).map_or(name, |(_, new)| new)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_filled_in_and_circles_end() {
        let mut settings = HadoopSettings::default();
        let pairs = [("a", "<${b}|${none}|${mapred.job.name}>"), ("b", "${c${d}}"), ("c1", "deep"), ("d", "1")];
        pairs.into_iter().for_each(|(name, value)| settings.set(name, value));
        settings.set("mapreduce.job.name", "n");
        assert_eq!(settings.text("a").unwrap(), "<deep|${none}|n>");

        [("own", "x${own}"), ("p", "${q}"), ("q", "${p}")].into_iter().for_each(|(k, v)| settings.set(k, v));
        assert_eq!(settings.text("own").unwrap(), "x${own}");
        assert_eq!(settings.text("p").unwrap(), "${q}");
    }

    #[test]
    fn a_file_sets_old_and_new_names() {
        let mut settings = HadoopSettings::default();
        let xml = "\u{feff}<?xml version=\"1.0\"?>\r\n<configuration><!-- note -->\
                   <property><name> mapred.reduce.tasks </name><value> 3 </value></property>\
                   <property name=\"my.text\" value=\"a &amp; b\"/></configuration>";
        settings.load(xml).unwrap();
        assert_eq!(settings.number("mapreduce.job.reduces").unwrap(), Some(3));
        assert_eq!(settings.text("my.text").unwrap(), "a & b");
        assert!(settings.load("<configuration>").is_err());
    }
}
