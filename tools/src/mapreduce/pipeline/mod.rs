//! `mapreduce pipeline`: jobs that read each other's output, of which only the changed ones run.
//!
//! Whether a stage is unchanged, and what it may replace, is for the master to say, in the step that admits the job.

mod board;
mod drive;
mod file;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod plan;

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_mapreduce::{Error, Job};
use chunkmill_mapreduce_client::ClientExt;
use chunkmill_mapreduce_client::JobExt;
use chunkmill_mapreduce_local::resolve_links;
use chunkmill_mapreduce_protocol::spec::PipelineStage;

use super::follow::{self, Runner};
use super::values;
use crate::cli::{ClusterOption, Stdout, Stop, print_json, table};
use board::{Board, Outcome, State};
use file::{Params, PipelineFile, Stage};
use plan::{Footprint, Plan};

/// Each local job starts a task on every core, so more at once would only take more memory.
const MOST_LOCAL_JOBS: usize = 4;
const MOST_CLUSTER_JOBS: usize = 32;

/// Run the stages of a pipeline file in order, but for those in which nothing changed
#[derive(clap::Args)]
pub struct Pipeline {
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

impl Pipeline {
    pub async fn run(self, cluster: &ClusterOption) -> anyhow::Result<()> {
        let (plan, jobs) = self.load()?;
        let runner = Runner::new(cluster, self.local)?;
        for (name, job) in &jobs {
            check_usage(&runner, job.clone())
                .await
                .with_context(|| format!("{}: stage {name:?}", self.file.display()))?;
        }
        let most_at_once = if self.local { MOST_LOCAL_JOBS } else { MOST_CLUSTER_JOBS };
        let mut board = Board::new(plan, jobs.iter().map(|(name, _)| name.clone()), most_at_once);
        let interrupted = drive::drive(&runner, &jobs, &mut board, self.dry_run).await?;

        let outcomes = board.outcomes();
        let printed = self.print(&outcomes);
        ensure!(!interrupted, "interrupted; run the pipeline again to resume it");
        ensure!(outcomes.iter().all(|outcome| outcome.state != State::Failed), Stop::Quietly);
        printed
    }

    fn load(&self) -> anyhow::Result<(Plan, Vec<(String, Job)>)> {
        let unreadable = || format!("cannot read {}", self.file.display());
        let refuse = |problem: String| Stop::Usage(format!("{}: {problem}", self.file.display()));
        let text = String::from_utf8(fs::read(&self.file).with_context(unreadable)?);
        let text = text.map_err(|_| refuse("it is not UTF-8 text, as TOML must be; save it as UTF-8".to_owned()))?;
        let folder = std::path::absolute(&self.file).and_then(|file| file.with_file_name("").canonicalize());
        let folder = folder.with_context(unreadable)?;

        let mut params = Params::new(values::assignments("--param", &self.param).map_err(Stop::Usage)?);
        let PipelineFile { name, stages } = file::parse(&text, &mut params).map_err(refuse)?;
        // The whole path, since two projects that both have a `pipeline.toml` must not replace each other's output.
        let pipeline =
            name.unwrap_or_else(|| folder.join(self.file.file_name().unwrap_or_default()).display().to_string());
        for key in params.unused() {
            follow::warn(format_args!("--param {key} has no effect: {} has no ${{{key}}}", self.file.display()));
        }
        if let Some(unknown) = self.force.iter().find(|name| stages.iter().all(|stage| stage.name != **name)) {
            let names = stages.iter().map(|stage| stage.name.as_str()).collect::<Vec<_>>().join(", ");
            return Err(refuse(format!("there is no stage {unknown:?} to force; the stages are: {names}")).into());
        }
        let named: Vec<_> = stages.iter().map(|stage| self.named_paths(stage, &folder)).collect();
        let footprints: Vec<_> = stages.iter().zip(&named).map(|(stage, named)| self.footprint(stage, named)).collect();
        let resolve =
            |path: &Path| if self.local { resolve_links(&folder.join(path)) } else { Path::new("/").join(path) };
        let plan = Plan::new(&footprints, &resolve).map_err(refuse)?;
        let jobs = stages.into_iter().map(|Stage { name, options }| {
            let mut job = options.to_job().map_err(refuse)?.relative_to(&folder);
            let force = self.force.contains(&name);
            job.options_mut().stage = Some(PipelineStage { pipeline: pipeline.clone(), name: name.clone(), force });
            Ok((name, job))
        });
        Ok((plan, jobs.collect::<anyhow::Result<_>>()?))
    }

    /// The paths in a stage's commands, and the targets of the links among its input. Only under `--local` can they
    /// lead into another stage's output.
    fn named_paths(&self, Stage { options, .. }: &Stage, folder: &Path) -> Vec<String> {
        let Some(job) = options.to_job().ok().filter(|_| self.local) else { return Vec::new() };
        let entries = options.input.iter().flat_map(|input| walkdir::WalkDir::new(folder.join(input))).flatten();
        let target = |link: walkdir::DirEntry| Some(link.path().parent()?.join(fs::read_link(link.path()).ok()?));
        let targets = entries.filter(walkdir::DirEntry::path_is_symlink).filter_map(target);
        targets.map(|target| target.display().to_string()).chain(job.named_paths()).collect()
    }

    /// A stage also reads what it ships, where that lies in the same file system as the outputs.
    fn footprint<'a>(&self, Stage { name, options }: &'a Stage, named: &'a [String]) -> Footprint<'a> {
        let shipped = options.shipping.file.iter().chain(options.shipping.archive.iter().map(|(file, _)| file));
        let shipped = shipped.filter_map(|source| source.strip_prefix("dfs:").or(self.local.then_some(source)));
        let reads = options.input.iter().map(String::as_str).chain(shipped).collect();
        Footprint { name, reads, named, writes: &options.output }
    }

    fn print(&self, outcomes: &[Outcome]) -> anyhow::Result<()> {
        if self.json {
            return print_json(&serde_json::json!({ "stages": outcomes }));
        }
        let row = |Outcome { name, state, job, remark, .. }: &Outcome| {
            let state = match state {
                State::Succeeded => "succeeded",
                State::Unchanged => "unchanged",
                State::Failed => "failed",
                State::NotRun => "not run",
            };
            let details: Vec<_> = job.iter().chain([remark]).map(String::as_str).collect();
            [name.clone(), state.to_owned(), details.join("  ")]
        };
        Ok(table(b"<<<", outcomes.iter().map(row)).lines().try_for_each(|line| Stdout::line(line.trim_end()))?)
    }
}

/// Finds an unknown job or parameter before any stage has run. What depends on files must wait for the stage's turn.
async fn check_usage(runner: &Runner, mut job: Job) -> Result<(), Error> {
    // Neither bears on usage, and both would have the input's content stamped.
    (job.options_mut().stage, job.options_mut().incremental) = (None, false);
    match runner.client.would_run(job).await {
        Err(error @ (Error::Usage(_) | Error::Cluster(_))) => Err(error),
        _ => Ok(()),
    }
}
