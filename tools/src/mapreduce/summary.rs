//! A job's report in words.

use chunkmill_common::units::{count, size};
use chunkmill_mapreduce::{Attempts, JobReport, JobState, Locality, Skew, Skipped};
use indicatif::HumanCount;

use crate::cli::{printable, table};

const MAX_SKIPPED_SHOWN: usize = 10;
const MAX_NAME_CHARS: usize = 120;

/// The job's name, made safe to print, since any member may have chosen it. `--json` has it in full.
pub fn name(report: &JobReport) -> String {
    printable(&report.name, MAX_NAME_CHARS)
}

/// One line on how far a running job is.
pub fn progress(report: &JobReport) -> String {
    if let Some(what) = &report.waiting_for {
        return format!("waiting for {what}");
    } else if report.maps == 0 {
        return "planning".to_owned();
    }
    let mut line = format!("maps {}/{}", report.maps_done, report.maps);
    if report.reduces > 0 {
        line += &format!(", reduces {}/{}", report.reduces_done, report.reduces);
    }
    line += &format!(", {} read", size(report.counter("task", "map_input_bytes").unsigned_abs()));
    attempts(report.attempts).map_or(line.clone(), |attempts| format!("{line}, attempts: {attempts}"))
}

/// All but the error and the warnings, with no final line end.
pub fn summary(report: &JobReport) -> String {
    let JobReport { job, state, output, .. } = report;
    let (name, time) = (name(report), elapsed(report.seconds));
    // Another user's output may be hidden.
    let with_output = |words: &str| if output.is_empty() { String::new() } else { format!("{words} {output}") };
    let headline = match state {
        JobState::Running => format!("{job} ({name}) has been running for {time}{}", with_output(", to write")),
        JobState::Succeeded => format!("{job} ({name}) succeeded in {time}{}", with_output(" and wrote")),
        JobState::Killed => format!("{job} ({name}) was killed after {time}"),
        _ => format!("{job} ({name}) {state} after {time}"),
    };
    let facts = [
        ("tasks", Some(tasks(report))),
        ("waiting", report.waiting_for.as_ref().map(|what| format!("for {what}"))),
        ("ran", rerun_reasons(report)),
        ("locality", locality(report.locality).filter(|_| !job.starts_with("local-"))),
        ("attempts", attempts(report.attempts)),
        ("skew", report.skew.as_ref().and_then(|heaviest| skew(heaviest, report.reduces))),
        ("skipped", skipped(report)),
        ("counters", counters(report)),
    ];
    let mut lines = vec![headline];
    for (label, text) in facts {
        let labels = std::iter::once(label).chain(std::iter::repeat(""));
        lines.extend(labels.zip(text.iter().flat_map(|text| text.lines())).map(|(a, b)| format!("  {a:10}{b}")));
    }
    lines.join("\n")
}

pub fn elapsed(seconds: f64) -> String {
    let whole = seconds as u64;
    match whole {
        ..10 => format!("{seconds:.2}s"),
        10..60 => format!("{seconds:.1}s"),
        60..3600 => format!("{}m {:02}s", whole / 60, whole % 60),
        _ => format!("{}h {:02}m", whole / 3600, whole / 60 % 60),
    }
}

pub fn tasks(report: &JobReport) -> String {
    let share = |done: u32, all: u32, noun| match count(all.into(), noun) {
        text if done == all => text,
        text => format!("{done} of {text}"),
    };
    let reused = match (report.maps_reused, report.files_reused) {
        (0, 0) => String::new(),
        (maps, 0) => format!(" ({maps} reused)"),
        (_, files) => format!(" ({} reused)", count(files.into(), "file")),
    };
    let maps = share(report.maps_done, report.maps, "map");
    format!("{maps}{reused}, {}", share(report.reduces_done, report.reduces, "reduce"))
}

/// The reasons quote files' names, which may hold anything.
pub fn rerun_reasons(report: &JobReport) -> Option<String> {
    let lines = Vec::from_iter(report.rerun_reasons.iter().map(|reason| printable(reason, usize::MAX)));
    (!lines.is_empty()).then(|| lines.join("\n"))
}

/// The counts that are not zero, each before its words.
fn some_of<const N: usize>(counts: [(u32, &str); N]) -> Option<String> {
    let parts: Vec<_> = counts.iter().filter(|(n, _)| *n > 0).map(|(n, words)| format!("{n} {words}")).collect();
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn locality(Locality { node, rack, remote, .. }: Locality) -> Option<String> {
    some_of([(node, "on a replica's node"), (rack, "in its rack"), (remote, "elsewhere")])
}

fn attempts(Attempts { failed, lost, backup, preempted, .. }: Attempts) -> Option<String> {
    some_of([(failed, "failed"), (lost, "lost"), (backup, "backup"), (preempted, "preempted")])
}

fn skew(skew: &Skew, reduces: u32) -> Option<String> {
    let (partition, bytes) = (skew.partition, size(skew.bytes));
    let ratio = skew.bytes as f64 / skew.mean_bytes.max(1) as f64;
    let heaviest = match reduces {
        1 if skew.keys.is_empty() => return None,
        1 => format!("the only partition has {bytes}"),
        _ => format!("the heaviest partition is {partition}, with {bytes}, {ratio:.1} times the mean"),
    };
    let keys: Vec<_> = skew.keys.iter().map(|(key, records)| format!("{key:?} {}", HumanCount(*records))).collect();
    Some(match keys.as_slice() {
        [] => heaviest,
        keys => format!("{heaviest}\nits heaviest keys, in shuffled records: {}", keys.join(", ")),
    })
}

fn skipped(report: &JobReport) -> Option<String> {
    let describe = |Skipped { file, offset, key, bad_file, .. }: &Skipped| match (key, bad_file) {
        (_, Some(why)) => format!("all of {file}: {why}"),
        (Some(key), _) => format!("the key {key:?} of {file}"),
        _ => format!("the record at byte {offset} of {file}"),
    };
    let mut lines: Vec<_> = report.skipped.iter().take(MAX_SKIPPED_SHOWN).map(describe).collect();
    if report.skipped.len() > lines.len() {
        lines.push(format!("and {} more, which --json lists", report.skipped.len() - lines.len()));
    }
    if report.state == JobState::Succeeded && report.skipped.iter().any(|skipped| skipped.bad_file.is_none()) {
        lines.push(format!("the records are saved in {}/_skipped", report.output));
    }
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn counters(report: &JobReport) -> Option<String> {
    let rows = report.counters.iter().flat_map(|(group, counters)| {
        counters.iter().map(move |(name, value)| {
            let sign = if *value < 0 { "-" } else { "" };
            [format!("{group}.{name}"), format!("{sign}{}", HumanCount(value.unsigned_abs()))]
        })
    });
    Some(table(b"<>", rows)).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_progress_says_why_a_job_waits() {
        let report = serde_json::from_value(json!({ "maps": 4, "waiting_for": "a GPU" })).unwrap();
        assert_eq!(progress(&report), "waiting for a GPU");
    }

    #[test]
    fn the_summary_has_every_fact_of_the_report() {
        let report = json!({
            "job": "job-7-00000001", "name": "tally", "output": "/out", "state": "succeeded", "seconds": 75.2,
            "maps": 40, "maps_done": 40, "maps_reused": 3, "reduces": 2, "reduces_done": 2,
            "attempts": {"failed": 2, "lost": 0, "backup": 1}, "locality": {"node": 36, "rack": 0, "remote": 1},
            "counters": {"mine": {"drift": -1200}, "task": {"output_records": 7}},
            "skipped": [{"file": "/in/a", "offset": 12}, {"file": "/in/b.gz", "bad_file": "it is cut"}],
            "skew": {"partition": 1, "bytes": 3072, "mean_bytes": 2048, "keys": [["a\tb", 1500]]},
        });
        let expected = r#"job-7-00000001 (tally) succeeded in 1m 15s and wrote /out
  tasks     40 maps (3 reused), 2 reduces
  locality  36 on a replica's node, 1 elsewhere
  attempts  2 failed, 1 backup
  skew      the heaviest partition is 1, with 3.0 KiB, 1.5 times the mean
            its heaviest keys, in shuffled records: "a\tb" 1,500
  skipped   the record at byte 12 of /in/a
            all of /in/b.gz: it is cut
            the records are saved in /out/_skipped
  counters  mine.drift           -1,200
            task.output_records       7"#;
        assert_eq!(summary(&serde_json::from_value(report).unwrap()), expected);
    }
}
