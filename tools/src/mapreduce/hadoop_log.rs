//! Logs a job's progress in the lines that Hadoop's client logs, which mrjob and other drivers read.

use std::fmt::{Display, Write};
use std::time::SystemTime;

use chunkmill_common::units;
use chunkmill_mapreduce::{JobReport, JobState};
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};

use crate::cli::note;

fn log(level: &str, message: impl Display) {
    note(format_args!("{:.19} {level} mapreduce.Job: {message}", units::time(SystemTime::now()).replace('T', " ")));
}

/// Hadoop's ids are all digits, so only the job's number goes into them.
fn digits(job: &str) -> String {
    format!("{}_0001", job.strip_prefix("job-").and_then(|rest| rest.split('-').next()).unwrap_or("0"))
}

pub fn started(job: &str) {
    log("INFO", format_args!("Submitted application application_{}", digits(job)));
    log("INFO", format_args!("Chunkmill knows it as {job}"));
    log("INFO", format_args!("Running job: job_{}", digits(job)));
}

pub fn warn(warning: &str) {
    log("WARN", warning);
}

/// Logs the percentages whenever they change.
pub fn progress() -> impl FnMut(&JobReport) {
    let mut last = None;
    move |report| {
        let percent = |done: u32, all: u32| (u64::from(done) * 100).checked_div(all.into()).unwrap_or(0);
        let now = (percent(report.maps_done, report.maps), percent(report.reduces_done, report.reduces));
        if last.replace(now) != Some(now) {
            log("INFO", format_args!(" map {}% reduce {}%", now.0, now.1));
        }
    }
}

pub fn ended(report: &JobReport) {
    let job = digits(&report.job);
    if let (Some(Ok(task)), Some(error)) = (report.failed_task.as_deref().map(str::parse::<TaskId>), &report.error) {
        let kind = if task.kind == TaskKind::Reduce { 'r' } else { 'm' };
        log("INFO", format_args!("Task Id : attempt_{job}_{kind}_{:06}_0, Status : FAILED\n{error}", task.number));
    }
    let succeeded = report.state == JobState::Succeeded;
    if succeeded {
        progress()(report);
        log("INFO", format_args!("Job job_{job} completed successfully"));
    }
    log("INFO", counters(report));
    if succeeded {
        let scheme = if report.job.starts_with("local-") { "file" } else { "hdfs" };
        log("INFO", format_args!("Output directory: {scheme}://{}", report.output));
    } else {
        log("ERROR", "Job not successful!");
    }
}

fn counters(report: &JobReport) -> String {
    let mut text = format!("Counters: {}", report.counters.values().map(|group| group.len()).sum::<usize>());
    for (group, counters) in &report.counters {
        let mut counters: Vec<_> = counters.iter().collect();
        // mrjob takes a negative counter for the heading of a group, and would put those after it there.
        counters.sort_by_key(|(_, value)| value.is_negative());
        let _infallible = write!(text, "\n\t{group}");
        text.extend(counters.iter().map(|(name, value)| format!("\n\t\t{name}={value}")));
    }
    text
}
