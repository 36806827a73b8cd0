//! Puts the scheduler's reason for failing a job into words.

use bytesize::ByteSize;
use chunkmill_mapreduce_protocol::failure::FailureCause;
use chunkmill_mapreduce_protocol::resources::Resources;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_mapreduce_state::JobOutcome;
use humantime::format_duration;

use super::worker_ids::WorkerIds;
use crate::schedule::{JobFailureCause, NO_WORKERS_FOR};

pub fn explain(
    fatal_error: JobFailureCause,
    options: &SubmitOptions,
    worker_ids: &WorkerIds,
    trash_bytes: Option<u64>,
) -> JobOutcome {
    let (task, error) = match fatal_error {
        JobFailureCause::Task { task, worker, failures, failure } => {
            let times = if failures > 1 { format!(" {failures} times, last") } else { String::new() };
            let mut error = format!("{task} failed{times} on {}: {}", worker_ids.name(worker), failure.message);
            if let (FailureCause::Space, Some(bytes)) = (failure.cause, trash_bytes) {
                error += &format!(
                    "\nNo node had room for it. The trash holds {}: free space with \"dfs trash empty\", or add nodes.",
                    ByteSize(bytes)
                );
            }
            (Some(task), error)
        }
        JobFailureCause::LostTooOften(task) => (
            Some(task),
            format!("{task} or its output was lost again and again; see \"chunkmill status\" and the nodes' logs"),
        ),
        JobFailureCause::Nondeterministic(task) => (
            Some(task),
            format!(
                "{task} gives different output each time, and its output keeps being lost; make the map deterministic"
            ),
        ),
        JobFailureCause::TimedOut => {
            let limit = format_duration(options.timeout.unwrap_or_default());
            (None, format!("the job timed out after {limit}; raise --timeout"))
        }
        JobFailureCause::NoWorkers => {
            (None, format!("no node has been up for {}; see \"chunkmill status\"", format_duration(NO_WORKERS_FOR)))
        }
        JobFailureCause::Unconfined(worker) => {
            let error = format!(
                "no node that is up will run it: {} cannot confine tasks, and so runs only administrators' jobs; \
                 \"chunkmill doctor\" says what it lacks, and an administrator can do without that by setting \
                 allow-unconfined = true under [node] in its daemon.toml",
                worker_ids.name(worker)
            );
            (None, error)
        }
        JobFailureCause::NoFit { closest: None } => {
            (None, "every node that is up has been drained; add one, or see \"chunkmill drain --cancel\"".to_owned())
        }
        JobFailureCause::NoLabels => {
            let error = format!(
                "no node that is up has {}; change --require, or set labels under [node] in a node's daemon.toml",
                options.require
            );
            (None, error)
        }
        JobFailureCause::NoFit { closest: Some((worker, capacity)) } => {
            (None, explain_misfit(options, trash_bytes.map(|_| worker_ids.name(worker)), capacity))
        }
    };
    JobOutcome::Failed { error, task }
}

/// `closest` is the node that has this capacity. It is absent under `--local`.
fn explain_misfit(options: &SubmitOptions, closest: Option<&str>, capacity: Resources) -> String {
    let cores = options.cores.map(|cores| format!("--cores {cores}"));
    let memory = options.memory_limit_bytes.map(|bytes| format!("--memory {}", ByteSize(bytes)));
    let gpus = options.gpus.filter(|&gpus| gpus > 0).map(|gpus| format!("--gpus {gpus}"));
    let own_gpus = gpus.as_ref().map_or(String::new(), |_| format!("{}, ", count(capacity.gpus, "GPU")));
    let asked = Vec::from_iter([cores, memory, gpus].into_iter().flatten()).join(" and ");
    let has = format!("{own_gpus}{} and {} for tasks", count(capacity.cores, "slot"), ByteSize(capacity.memory_bytes));
    let remedy = match (closest, options.gpus > Some(capacity.gpus)) {
        (None, false) => "",
        (None, true) => ", or name its GPUs in CUDA_VISIBLE_DEVICES",
        (Some(_), false) => {
            ", or give a node more slots or memory (in its daemon.toml, or with \"chunkmill local up\")"
        }
        (Some(_), true) => ", or list a node's devices as gpus under [node] in its daemon.toml",
    };
    let labels = if options.require.is_empty() { String::new() } else { format!(" and has {}", options.require) };
    let problem = match closest {
        None => format!("does not fit on this machine, which has {has}"),
        Some(node) => format!("fits on no node that is up{labels}: the closest, {node}, has {has}"),
    };
    format!("a task with {asked} {problem}; ask for less{remedy}")
}

fn count(number: u32, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
