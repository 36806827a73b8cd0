//! Publishes an output outside the cluster, and removes what its job has left there.
//!
//! The log has settled the files and the mode before any of this starts. So a new leader simply does it all again.

use std::collections::BTreeSet;

use chunkmill_mapreduce_protocol::cache_keys::{self, StageMark};
use chunkmill_mapreduce_protocol::output_names::STAGE_MARK_FILE;
use chunkmill_mapreduce_protocol::outside::{OutsideError, S3_SCHEME, StorageRequest};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::{JobCommand, JobRecord, PublishMode, SUCCESS_FILE, StagedFile};

use crate::outside::OutsideListing;

/// The most files in one request, and the most parts that their uploads have together.
const BATCH_FILES: usize = 1000;
const BATCH_PARTS: usize = 50_000;

/// `listing` must not have seen the output yet. Afterwards it shows the published files.
pub fn publish(
    listing: &OutsideListing,
    record: &JobRecord,
    spec: &JobSpec,
    mode: &PublishMode,
) -> Result<(), OutsideError> {
    let (job, output) = (record.id, &record.plan.output);
    let ask = |request| listing.storage.ask(request).map(drop);
    let (is_s3, success) = (output.starts_with(S3_SCHEME), format!("{output}/{SUCCESS_FILE}"));
    if is_s3 && *mode != PublishMode::Create {
        ask(StorageRequest::Remove(vec![success.clone()]))?;
    }
    let mut files = record.run.staged.files().peekable();
    if !is_s3 && files.peek().is_none() {
        ask(StorageRequest::Collect { job, output: output.clone(), files: Vec::new() })?;
    }
    while files.peek().is_some() {
        let (mut batch, mut parts) = (Vec::new(), 0);
        while let Some(file) = files.next_if(|_| batch.len() < BATCH_FILES && parts < BATCH_PARTS) {
            parts += if let StagedFile::Upload { parts, .. } = &file.1 { parts.len() } else { 0 };
            batch.push(file.clone());
        }
        ask(StorageRequest::Collect { job, output: output.clone(), files: batch })?;
    }
    if !is_s3 {
        ask(StorageRequest::PublishFolder { job, output: output.clone(), mode: mode.clone() })?;
    } else if *mode != PublishMode::Create {
        let stale = stale_objects(&OutsideListing::new(listing.storage.clone()), record, mode)?;
        stale.chunks(BATCH_FILES).try_for_each(|paths| ask(StorageRequest::Remove(paths.to_vec())))?;
    }
    if spec.options.needs_stamps() {
        listing.list_once(output)?;
    }
    if let Some(stage) = &spec.options.stage {
        let files = Vec::from_iter(listing.find(output)?.files.into_iter().map(|found| found.file));
        let (key, content) = (cache_keys::stage_key(spec, &record.inputs), cache_keys::output_key(&files));
        let bytes = StageMark::encode(stage, key, content, matches!(mode, PublishMode::Merge { .. }));
        ask(StorageRequest::Put { path: format!("{output}/{STAGE_MARK_FILE}"), bytes })?;
    }
    if is_s3 { ask(StorageRequest::Put { path: success, bytes: Vec::new() }) } else { Ok(()) }
}

/// The objects of an earlier output that this one replaces, but has not written over. Folders come after their files.
fn stale_objects(
    listing: &OutsideListing,
    record: &JobRecord,
    mode: &PublishMode,
) -> Result<Vec<String>, OutsideError> {
    let output = &record.plan.output;
    let tops = match mode {
        PublishMode::Merge { removed, replaced } => {
            Some(BTreeSet::from_iter(removed.iter().chain(replaced).map(String::as_str)))
        }
        _ => None,
    };
    let is_stale = |path: &String| {
        let name = path[output.len() + 1..].trim_end_matches('/');
        let mut ancestors = std::iter::successors(Some(name), |name| Some(name.rsplit_once('/')?.0));
        let is_replaced = tops.as_ref().is_none_or(|tops| ancestors.any(|folder| tops.contains(folder)));
        let staged = &record.run.staged;
        let is_kept =
            if path.ends_with('/') { name.is_empty() || staged.occupies(name) } else { staged.has_file(name) };
        is_replaced && !is_kept
    };
    Ok(listing.all_in(output)?.into_iter().rev().map(|object| object.path).filter(is_stale).collect())
}

/// Removes what the attempts of an ended job have staged and nothing has published.
pub fn clean_up(listing: &OutsideListing, record: &JobRecord) -> JobCommand {
    let (job, output) = (record.id, &record.plan.output);
    listing.storage.stop_attempts(job);
    let failure = listing.storage.ask(StorageRequest::CleanUp { job, output: output.clone() }).err();
    let left = if output.starts_with(S3_SCHEME) { "unfinished uploads under" } else { "a hidden work folder beside" };
    JobCommand::CleanedUp { job, warning: failure.map(|error| format!("{left} {output} may be left: {error}")) }
}
