//! A pipeline as its caller describes it, and the checks that it passes before any stage starts.

use chunkmill_mapreduce::{Client, Error, Job};
use chunkmill_mapreduce_client::{ClientExt, JobExt};
use chunkmill_mapreduce_protocol::spec::PipelineStage;

use crate::aliases::complete_graph;
use crate::error::{GraphError, PipelineError};
use crate::execution::{Execution, NamedJob};
use crate::graph::StageGraph;
use crate::report::PipelineReport;
use crate::stage_paths::{Storage, follow_local_links};
use crate::workflow;

/// Named jobs, in any order. Nothing is checked until it is planned.
#[derive(Clone, Debug)]
#[must_use]
pub struct Pipeline {
    name: String,
    stages: Vec<NamedJob>,
    forced: Vec<String>,
}

impl Pipeline {
    /// A stage may replace only the output that it wrote itself, in an earlier run of a pipeline with the same `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), stages: Vec::new(), forced: Vec::new() }
    }

    /// Adds a stage. A job that has no name takes the stage's.
    pub fn stage(mut self, name: impl Into<String>, job: Job) -> Self {
        self.stages.push(NamedJob { name: name.into(), job });
        self
    }

    /// Has a stage run even if nothing has changed.
    pub fn force(mut self, stage: impl Into<String>) -> Self {
        self.forced.push(stage.into());
        self
    }

    /// Plans, prepares and runs the pipeline. Whether its stages succeeded is in the report.
    pub async fn run(self, client: &Client) -> Result<PipelineReport, PipelineError> {
        let storage = Storage::of(client);
        let plan = chunkmill_common::task::blocking(move || self.plan(storage)).await?;
        Ok(plan.prepare(client).await?.run(std::future::pending(), |_| {}).await)
    }

    /// Works out which stages wait for which.
    ///
    /// For a cluster this does no I/O. For local storage it blocks while it follows the symbolic links in the inputs.
    pub fn plan(self, storage: Storage) -> Result<PipelinePlan, GraphError> {
        let Self { name: pipeline, mut stages, forced } = self;
        if let Some(name) = forced.iter().find(|name| stages.iter().all(|stage| stage.name != **name)) {
            let stages = stages.into_iter().map(|stage| stage.name).collect();
            return Err(GraphError::NoStageToForce { name: name.clone(), stages });
        }
        let mut paths = Vec::from_iter(stages.iter().map(|stage| storage.paths(&stage.name, &stage.job)));
        if storage == Storage::Local {
            follow_local_links(&mut paths);
        }
        let graph = StageGraph::new(&paths, &|path| storage.resolve(path))?;
        for NamedJob { name, job } in &mut stages {
            let (options, force) = (job.options_mut(), forced.contains(name));
            options.name.get_or_insert_with(|| name.clone());
            options.stage = Some(PipelineStage { pipeline: pipeline.clone(), name: name.clone(), force });
        }
        Ok(PipelinePlan { stages, graph, storage })
    }
}

/// A pipeline whose stages form a graph without cycles.
#[derive(Debug)]
pub struct PipelinePlan {
    stages: Vec<NamedJob>,
    graph: StageGraph,
    storage: Storage,
}

impl PipelinePlan {
    /// Each stage's name, with the names of the stages whose output it reads. Those come before it.
    pub fn stages(&self) -> impl ExactSizeIterator<Item = (&str, Vec<&str>)> {
        let name = |&stage: &usize| self.stages[stage].name.as_str();
        self.graph.order.iter().map(move |stage| (name(stage), self.graph.needs[*stage].iter().map(name).collect()))
    }

    /// Finds an unknown job or parameter in any stage. What depends on a stage's files must wait for its turn.
    pub async fn prepare(mut self, client: &Client) -> Result<Execution, PipelineError> {
        if Storage::of(client) != self.storage {
            return Err(PipelineError::WrongStorage);
        } else if self.storage == Storage::Cluster {
            let paths = self.stages.iter().map(|stage| self.storage.paths(&stage.name, &stage.job)).collect();
            self.graph = complete_graph(client, paths, self.graph).await?;
        }
        for NamedJob { name, job } in &self.stages {
            let mut job = job.clone();
            // Neither option affects this check, and both would make it hash the input's content.
            (job.options_mut().stage, job.options_mut().incremental) = (None, false);
            if let Err(source @ (Error::Usage(_) | Error::Cluster(_))) = client.would_run(job).await {
                return Err(PipelineError::Stage { stage: name.clone(), source });
            }
        }
        let stages = self.stages.iter_mut().map(|NamedJob { name, job }| (&*name, job));
        workflow::record(stages.collect(), &self.graph, chunkmill_common::random());
        Ok(Execution::new(client.clone(), self.stages, self.graph))
    }
}
