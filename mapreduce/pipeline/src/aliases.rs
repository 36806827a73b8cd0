//! Asks a cluster which of a pipeline's paths are other names for one place: through links in shared folders, which only
//! its nodes see, or through its own S3 gateway.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce::{Client, Error};
use chunkmill_mapreduce_client::{ClientExt, access_for};
use chunkmill_mapreduce_protocol::outside::{
    Access, FILE_SCHEME, OutsideRequest, OutsideResponse, S3_SCHEME, location,
};

use crate::error::PipelineError;
use crate::graph::{StageGraph, StagePaths, as_path};

fn uri_in(scheme: &str, typed: &str) -> Option<String> {
    location::normalise(typed).ok()?.filter(|uri| uri.starts_with(scheme))
}

/// A stage with a path that is refused fails when its turn comes, and holds back only those that depend on it.
fn unless_refused<T>(stage: &StagePaths, outcome: Result<T, Error>) -> Result<Option<T>, PipelineError> {
    match outcome {
        Err(Error::Refused(_)) => Ok(None),
        outcome => outcome.map(Some).map_err(|source| PipelineError::Stage { stage: stage.name.to_owned(), source }),
    }
}

/// Adds to `plain`, the graph of the paths as they are written.
pub async fn complete_graph(
    client: &Client,
    mut stages: Vec<StagePaths<'_>>,
    plain: StageGraph,
) -> Result<StageGraph, PipelineError> {
    let (nodes, mut outputs, mut real_paths) = (client.outside_client(Access::default()), Vec::new(), HashMap::new());
    for stage in &stages {
        let mut real = String::new();
        if let Some(uri) = uri_in(FILE_SCHEME, stage.writes)
            && let Some(OutsideResponse::Path(found)) =
                unless_refused(stage, nodes.ask(OutsideRequest::Resolve(uri)).await)?
        {
            real_paths.insert(PathBuf::from(as_path(stage.writes)), PathBuf::from(as_path(&found)));
            real = found;
        }
        outputs.push(real);
    }
    for (stage, needs) in stages.iter_mut().zip(plain.needs) {
        stage.linked = needs;
        let inputs = stage.reads.iter().filter_map(|typed| uri_in(FILE_SCHEME, typed));
        for input in Vec::from_iter(inputs.filter(|_| !real_paths.is_empty())) {
            let reached = nodes.ask(OutsideRequest::OutputsReached { input, outputs: outputs.clone() }).await;
            if let Some(OutsideResponse::Indexes(reached)) = unless_refused(stage, reached)? {
                stage.linked.extend(reached);
            }
        }
    }
    let (is_own_gateway, s3) = (uses_own_gateway(client, &stages).await?, Path::new("/s3:"));
    let resolve = |path: &Path| match path.strip_prefix(s3) {
        Ok(served) if is_own_gateway => Path::new("/").join(served),
        _ => real_paths.get(path).map_or(path, PathBuf::as_path).to_owned(),
    };
    Ok(StageGraph::new(&stages, &resolve)?)
}

/// All stages use one endpoint.
async fn uses_own_gateway(client: &Client, stages: &[StagePaths<'_>]) -> Result<bool, PipelineError> {
    let in_s3 = |stage: &StagePaths| stage.reads.iter().chain([&stage.writes]).find_map(|path| uri_in(S3_SCHEME, path));
    let Some((stage, uri)) = stages.iter().find_map(|stage| Some((stage, in_s3(stage)?))) else { return Ok(false) };
    let Some(access) = unless_refused(stage, access_for([&uri]))? else { return Ok(false) };
    Ok(unless_refused(stage, client.outside_client(access).is_own_gateway().await)? == Some(true))
}
