//! `mapreduce pipeline`: reads a pipeline file, has `chunkmill-pipeline` run it, and prints what happens.

mod display;
mod file;
#[cfg(feature = "fuzz")]
pub mod fuzz;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use chunkmill_mapreduce_client::JobExt;
use chunkmill_pipeline::{Execution, Pipeline, PipelineError, PipelinePlan, PipelineReport, StageOutcome, Storage};
use tokio::sync::Notify;

use self::display::LiveDisplay;
use self::file::{Params, PipelineFile, StageEntry};
use super::runner::{self, Runner};
use super::values;
use crate::cli::{ClusterOption, Interrupts, Stop};

/// Run the stages of a pipeline file in order, but for those in which nothing changed
#[derive(clap::Args)]
pub struct PipelineArgs {
    /// [[stage]] tables, each with a name and the options of "run"
    #[arg(value_name = "FILE.toml")]
    file: PathBuf,
    /// What ${KEY} stands for in the file
    #[arg(long, value_name = "KEY=VALUE", value_parser = values::assignment)]
    param: Vec<(String, String)>,
    /// Run over local paths on this machine, with no cluster
    #[arg(long)]
    local: bool,
    /// Run this stage even if nothing changed
    #[arg(long, value_name = "STAGE")]
    force: Vec<String>,
    /// Say which stages would run, and run none
    #[arg(long)]
    dry_run: bool,
    /// Print the stages' states as JSON
    #[arg(long)]
    json: bool,
}

impl PipelineArgs {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let plan = self.load()?;
        let stages = plan.stages().len();
        let runner = Runner::new(cluster, self.local)?;
        let execution = plan.prepare(&runner.client).await.map_err(|error| match error {
            PipelineError::Stage { stage, source } => {
                anyhow::Error::from(source).context(format!("{}: stage {stage:?}", self.file.display()))
            }
            PipelineError::Graph(error) => Stop::Usage(format!("{}: {error}", self.file.display())).into(),
            other => other.into(),
        })?;
        let report = self.execute(execution, &runner, stages).await?;
        let printed = display::print_report(&runner, &report, self.json);
        ensure!(!report.cancelled, "interrupted; run the pipeline again to resume it");
        ensure!(!report.stages.iter().any(|stage| matches!(stage.outcome, StageOutcome::Failed(_))), Stop::Quietly);
        printed
    }

    fn load(&self) -> anyhow::Result<PipelinePlan> {
        let unreadable = || format!("cannot read {}", self.file.display());
        let refuse = |problem: String| Stop::Usage(format!("{}: {problem}", self.file.display()));
        let text = String::from_utf8(fs::read(&self.file).with_context(unreadable)?);
        let text = text.map_err(|_| refuse("it is not UTF-8 text, as TOML must be; save it as UTF-8".to_owned()))?;
        let folder = std::path::absolute(&self.file).and_then(|file| file.with_file_name("").canonicalize());
        let folder = folder.with_context(unreadable)?;

        let mut params = Params::new(values::assignments("--param", &self.param).map_err(Stop::Usage)?);
        let PipelineFile { name, stages } = file::parse(&text, &mut params).map_err(refuse)?;
        // The whole path, since two projects that both have a `pipeline.toml` must not replace each other's output.
        let name = name.unwrap_or_else(|| folder.join(self.file.file_name().unwrap_or_default()).display().to_string());
        for key in params.unused() {
            runner::warn(format_args!("--param {key} has no effect: {} has no ${{{key}}}", self.file.display()));
        }
        let mut pipeline = self.force.iter().fold(Pipeline::new(name), Pipeline::force);
        for StageEntry { name, options } in stages {
            pipeline = pipeline.stage(name, options.to_job().map_err(refuse)?.relative_to(&folder));
        }
        let storage = if self.local { Storage::Local } else { Storage::Cluster };
        Ok(pipeline.plan(storage).map_err(|error| refuse(error.to_string()))?)
    }

    /// The first interrupt cancels the pipeline, which kills its jobs. The second stops the wait for that.
    async fn execute(&self, execution: Execution, runner: &Runner, stages: usize) -> anyhow::Result<PipelineReport> {
        let (mut interrupts, cancel) = (Interrupts::catch()?, Notify::new());
        let mut display = LiveDisplay::new(runner, stages);
        let run = async {
            match self.dry_run {
                true => execution.dry_run(cancel.notified(), |event| display.show(event)).await,
                false => execution.run(cancel.notified(), |event| display.show(event)).await,
            }
        };
        let interrupted_twice = async {
            interrupts.next().await;
            cancel.notify_one();
            interrupts.next().await;
        };
        tokio::select! {
            report = run => Ok(report),
            () = interrupted_twice => bail!("interrupted twice; jobs may still be running: see \"mapreduce list\""),
        }
    }
}
