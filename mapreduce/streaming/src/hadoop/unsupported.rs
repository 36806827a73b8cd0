//! Hadoop's settings that would change a job's output and that Chunkmill does not have.

use super::error::{Parsed, invalid};
use super::settings::HadoopSettings;

/// Each entry has a setting's old and new names, the value that has no effect, and the advice for any other value.
const SETTINGS: &[(&[&str], &str, &str)] = &[
    (
        &["mapreduce.input.pathFilter.class", "mapred.input.pathFilter.class"],
        "",
        "choose the files with patterns in -input",
    ),
    (&["mapreduce.input.fileinputformat.inputdir", "mapred.input.dir"], "", "name every input with -input"),
    (
        &["mapreduce.input.multipleinputs.dir.formats", "mapreduce.input.multipleinputs.dir.mappers"],
        "",
        "name every input with -input, and tell them apart by mapreduce_map_input_file",
    ),
    (
        &["mapreduce.input.linerecordreader.line.maxlength", "mapred.linerecordreader.maxlength"],
        "2147483647",
        "leave out long lines in the mapper",
    ),
    (
        &["mapreduce.input.fileinputformat.input.dir.nonrecursive.ignore.subdirs"],
        "false",
        "name the files with a pattern",
    ),
    (
        &[
            "mapreduce.map.skip.maxrecords",
            "mapreduce.reduce.skip.maxgroups",
            "mapreduce.map.failures.maxpercent",
            "mapreduce.reduce.failures.maxpercent",
            "mapred.skip.map.max.skip.records",
            "mapred.skip.reduce.max.skip.groups",
            "mapred.max.map.failures.percent",
            "mapred.max.reduce.failures.percent",
        ],
        "0",
        "use \"mapreduce run\" with --skip-bad-records",
    ),
    (&["mapreduce.output.basename"], "part", "rename the part files afterwards"),
    (&["mapreduce.fileoutputcommitter.marksuccessfuljobs"], "true", "remove _SUCCESS afterwards"),
    (&["mapreduce.output.lazyoutputformat.outputformat"], "", "use -lazyOutput"),
    (&["mapred.mapper.new-api", "mapred.reducer.new-api"], "false", "leave it out"),
    (
        &["stream.map.streamprocessor", "stream.combine.streamprocessor", "stream.reduce.streamprocessor"],
        "",
        "use -mapper, -combiner and -reducer",
    ),
    (&["stream.addenvironment"], "", "use -cmdenv"),
    (&["tmpfiles", "tmparchives"], "", "use -files and -archives"),
    (&["aggregate.max.num.unique.values"], "9223372036854775807", "leave it out, and every value is counted"),
];

/// Settings for the tasks' environment. The value is `NAME=VALUE,...`, or the setting's name is followed by `.NAME`.
const ENVIRONMENTS: [&str; 5] = [
    "mapreduce.map.env",
    "mapreduce.reduce.env",
    "mapred.child.env",
    "mapred.map.child.env",
    "mapred.reduce.child.env",
];

/// Class settings that do not affect the output. Any other job setting that names a class is assumed to
/// run Java code on the records.
const HARMLESS_CLASSES: [&str; 6] = [
    ".key.class",
    ".value.class",
    ".collector.class",
    ".plugin.class",
    ".process-tree.class",
    "outputcommitter.factory.class",
];
const DEFAULT_CLASSES: [&str; 5] =
    [".TextInputFormat", ".TextOutputFormat", ".FileOutputCommitter", ".PipeMapper", ".PipeReducer"];

/// Refuses the unsupported settings. Call it only after all supported settings have been read.
pub fn refuse(settings: &HadoopSettings) -> Parsed {
    for (name, value) in settings.expanded().filter(|(name, _)| !settings.was_asked_for(name)) {
        if let Some(remedy) = remedy(name, value.trim()) {
            let problem = "would change the output under Hadoop, and Chunkmill does not have that setting";
            return Err(invalid(format!("{name}={value} {problem}; {remedy}")));
        }
    }
    Ok(())
}

/// The advice for an unsupported setting, or `None` if the output is the same without the setting.
fn remedy(name: &str, value: &str) -> Option<&'static str> {
    if value.is_empty() {
        return None;
    }
    if let Some((_, default, remedy)) = SETTINGS.iter().find(|(names, ..)| names.contains(&name)) {
        return (!value.eq_ignore_ascii_case(default)).then_some(remedy);
    }
    if let Some(rest) = ENVIRONMENTS.iter().find_map(|environment| name.strip_prefix(environment)) {
        let is_hadoops =
            |variable: &str| ["HADOOP_", "YARN_", "JAVA_"].iter().any(|own| variable.trim().starts_with(own));
        return (!rest.strip_prefix('.').unwrap_or(value).split(',').all(is_hadoops)).then_some("use -cmdenv");
    }
    let is_of_job = ["mapreduce.", "mapred.", "stream."].iter().any(|prefix| name.starts_with(prefix));
    let is_harmless = HARMLESS_CLASSES.iter().any(|end| name.ends_with(end))
        || value.starts_with("org.apache.hadoop.") && DEFAULT_CLASSES.iter().any(|class| value.ends_with(class));
    (is_of_job && name.ends_with(".class") && !is_harmless)
        .then_some("no Java class can run here, so do its work in the mapper or the reducer")
}
