//! `logs` and `replay`: what a job's tasks printed, and one of them run again on this machine.

use std::io::Write;
use std::path::PathBuf;

use anyhow::bail;
use chunkmill_mapreduce::AttemptLog;
use chunkmill_mapreduce_client::ReplayExt;

use super::runner::Runner;
use super::summary;
use crate::cli::{ClusterOption, Interrupts, Stdout, note, print_json};

/// Show how a job's tasks ended and what they printed
#[derive(clap::Args)]
pub struct LogsArgs {
    /// The job's id, or its number alone
    job: String,
    /// One task, such as map-3 [default: all that printed something or did not succeed]
    task: Option<String>,
    /// Print every attempt as JSON
    #[arg(long)]
    json: bool,
}

impl LogsArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let (_, job) = Runner::of_job(cluster, &self.job)?;
        let mut logs = job.logs(self.task.as_deref()).await?;
        if let Some(task) = &self.task {
            logs.sort_by_key(|log| log.started_ms);
            if logs.is_empty() {
                let tasks = summary::tasks(&job.report().await?);
                bail!("no attempt of {task} is on record; {} has run {tasks}, numbered from 0", self.job);
            }
        }
        if self.json {
            return print_json(&logs);
        }
        if logs.is_empty() {
            note(format_args!("no attempt of {} is on record; if an earlier leader ran it, name a task", self.job));
            return Ok(());
        }
        logs.retain(|log| self.task.is_some() || !log.text.is_empty() || log.outcome != "succeeded");
        if logs.is_empty() {
            note(format_args!("no task of {} has failed or printed anything", self.job));
        }
        let mut out = Stdout::default();
        for AttemptLog { task, attempt, node, outcome, seconds, text, .. } in &logs {
            // The rest of a failure's message repeats the text.
            let outcome = outcome.lines().next().unwrap_or_default();
            writeln!(out, "== {task}, attempt {attempt}, on {node}, {}: {outcome}", summary::elapsed(*seconds))?;
            text.lines().try_for_each(|line| writeln!(out, "{line}"))?;
        }
        Ok(out.flush()?)
    }
}

/// Run a task again on this machine, on the same input; nothing is published
#[derive(clap::Args)]
pub struct ReplayArgs {
    /// The id or number of a job that has failed, has succeeded or is running
    job: String,
    /// The task, such as map-3 [default: the one that made the job fail]
    task: Option<String>,
    /// Keep the files that the task writes in this local folder
    #[arg(long, value_name = "DIR", value_parser = crate::cli::local_path())]
    output: Option<PathBuf>,
    /// Run another member's task with your own rights; it can then read your files and keys
    #[arg(long)]
    unconfined: bool,
    /// A command to start the task's process with, such as: gdb --args
    #[arg(last = true, value_name = "DEBUGGER")]
    under: Vec<String>,
}

impl ReplayArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let Self { job, task, output, unconfined, under } = self;
        let (_, job) = Runner::of_job(cluster, &job)?;
        let (mut interrupts, debugged) = (Interrupts::catch()?, !under.is_empty());
        // Ctrl-C belongs to a debugger, which it reaches through the terminal.
        let stop = async move { if debugged { interrupts.terminated().await } else { interrupts.next().await } };
        let secrets = cluster
            .choose()
            .map(|chosen| chosen.folder)
            .into_iter()
            .chain(chunkmill_daemon::folders::data_folder())
            .collect();
        let replayed = job
            .replay(chunkmill_mapreduce_client::ReplayOptions { task, under, output, unconfined, secrets }, stop)
            .await?;
        if let Some(error) = replayed.error {
            bail!("{} failed here: {error}", replayed.task);
        }
        note(format_args!("{} succeeded here", replayed.task));
        Ok(())
    }
}
