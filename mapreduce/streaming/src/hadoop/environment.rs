//! The variables that Hadoop gives a script: every setting, and facts about its task.

use std::collections::BTreeMap;

use chunkmill_task::protocol::{OUTPUT_VARIABLE, TaskSpec, Work};

use super::rules::StreamingConfig;

pub fn variables(config: &StreamingConfig, task: &TaskSpec) -> BTreeMap<String, String> {
    let uri = |path: &str| match path.starts_with('/') {
        true => format!("{}:{path}", if task.local { "file" } else { "dfs" }),
        false => path.to_owned(),
    };
    let map = match &task.work {
        Work::Map(map) => Some(map),
        _ => None,
    };
    // Scripts split these ids at the underscores, so the ids have as many parts as Hadoop's.
    let job = format!("{}_0001", task.job_id);
    let id = format!("{job}_{}_{:06}", if map.is_some() { 'm' } else { 'r' }, task.number);
    let attempt = format!("attempt_{id}_{}", task.attempt);
    let output = uri(&task.output_path);

    let mut facts = vec![
        ("mapreduce.job.id", "mapred.job.id", format!("job_{job}")),
        ("mapreduce.task.id", "mapred.tip.id", format!("task_{id}")),
        ("mapreduce.task.output.dir", "mapred.work.output.dir", std::env::var(OUTPUT_VARIABLE).unwrap_or_default()),
        ("mapreduce.task.attempt.id", "mapred.task.id", attempt),
        ("mapreduce.task.partition", "mapred.task.partition", task.number.to_string()),
        ("mapreduce.task.ismap", "mapred.task.is.map", map.is_some().to_string()),
    ];
    if let Some(split) = map.and_then(|map| map.file_splits.first()) {
        facts.push(("mapreduce.map.input.file", "map.input.file", uri(&split.path)));
        facts.push(("mapreduce.map.input.start", "map.input.start", split.start.to_string()));
        facts.push(("mapreduce.map.input.length", "map.input.length", (split.end - split.start).to_string()));
    }

    let mut settings = config.settings.clone();
    settings.set("mapreduce.job.maps", task.maps);
    settings.set("mapreduce.output.fileoutputformat.outputdir", output);
    for (name, old_name, value) in facts {
        settings.set(name, &value);
        settings.set(old_name, value);
    }
    let variable = |name: &str| name.replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    settings.expanded().map(|(name, value)| (variable(name), value)).chain(config.env.clone()).collect()
}
