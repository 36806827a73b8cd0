//! Applies the entries of an incremental job, which take over an earlier run's results and build this run's manifest.

use alloc::format;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::hold::is_output_name;
use crate::ids::{AttemptId, TaskId, TaskKind};
use crate::json_encoded::JsonEncoded;
use crate::{
    AttemptCommit, AttemptSuccess, JobRecord, LocalityLevel, Manifest, ManifestBatch, MapResult, OutputCommitter,
    PartSchema, ReuseBatch, ReusedResult, TaskOutput,
};

/// Copies a batch of earlier results into the collection. An error is the message with which the job fails.
pub(crate) fn reuse(tree: &mut impl OutputCommitter, record: &mut JobRecord, batch: ReuseBatch) -> Result<(), String> {
    let ReuseBatch { is_first, group_bytes, table_schema, from, results, staged } = batch;
    let mut staged = staged.into_iter();
    if is_first {
        // An earlier leader may have left its batches unfinished. No map has run yet.
        tree.clear(record.hold);
        for map in Vec::from_iter(record.results.committed_attempts(TaskKind::Map).map(|(map, _)| map)) {
            record.results.remove(TaskId::map(map));
        }
        record.run.manifest = Manifest { group_bytes, reused_schema: table_schema, ..Manifest::default() };
        record.run.columns = Default::default();
        record.run.staged = Default::default();
    }
    record.run.commit_count += 1;
    for ReusedResult { result, earlier_parts, columns } in results {
        for (index, (name, stamp)) in result.files.iter().enumerate() {
            let source = format!("{from}/{}", earlier_parts.get(index).unwrap_or(name));
            let cannot = |cause: String| format!("cannot reuse {source}: {cause}; run the job again");
            if !is_output_name(name) {
                return Err(cannot(format!("{name:?} is no name for an output file")));
            }
            if !record.writes_outside() {
                tree.reuse(record.hold, &source, *stamp, name).map_err(cannot)?;
            } else if !staged.next().is_some_and(|file| record.run.staged.add(name, file)) {
                return Err(cannot(format!("the name {name:?} is taken")));
            }
        }
        commit_without_running(record, &result, columns);
        record.run.manifest.reused.push(result);
    }
    Ok(())
}

fn commit_without_running(record: &mut JobRecord, result: &MapResult, columns: Option<String>) {
    let Some(map) = &result.map else { return };
    let task = TaskId::map(map.number);
    if let Some(report) = columns {
        record.run.columns.add(task, report, PartSchema::Earlier);
    }
    let success = AttemptSuccess {
        attempt: AttemptId { job: record.id, task, serial: 0 },
        output: TaskOutput::PartFile,
        counters: map.counters.clone(),
        skipped: JsonEncoded::new(Vec::new()),
        files: result.files.iter().map(|(name, _)| name.clone()).collect(),
        parts: map.parts,
        columns: None,
        staged: Vec::new(),
    };
    let commit = AttemptCommit { task, node: map.node.clone(), locality: LocalityLevel::Node, success };
    record.results.record(commit, true);
}

pub(crate) fn extend_manifest(manifest: &mut Manifest, ManifestBatch { header, files, results }: ManifestBatch) {
    if let Some(header) = header {
        manifest.header = Some(Arc::new(header));
        (manifest.files, manifest.computed) = Default::default();
    }
    manifest.files.extend(files);
    manifest.computed.extend(results);
}
