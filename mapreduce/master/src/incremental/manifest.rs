//! Builds the manifest of an incremental job whose tasks are all committed.

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::{TaskId, TaskKind};
use chunkmill_mapreduce_state::{
    CommittedAttempt, FinishedMap, JobCommand, JobRecord, JobTable, ManifestBatch, ManifestHeader, MapResult,
    TaskOutput,
};

use super::batches::{batches, weight};
use super::earlier_run;
use super::reasons::{self, RerunReasons};
use crate::file_tree::FileTree;

const FILES_PER_ENTRY: usize = if cfg!(test) { 2 } else { 16 << 10 };

/// The entries that complete the job's manifest. There are none unless it is incremental. `table_schema` is a hash
/// of the schema that was inferred for its parts.
pub fn plan_manifest(
    table: &JobTable,
    tree: &dyn FileTree,
    record: &JobRecord,
    spec: &JobSpec,
    table_schema: u128,
) -> Vec<JobCommand> {
    if !spec.options.incremental {
        return Vec::new();
    }
    let (key, settings) = (cache_keys::map_key(spec, record), reasons::settings(spec, record));
    let mut reasons =
        RerunReasons::new(record, spec, earlier_run::find(table, record, key), (key, table_schema), &settings);
    let (builder, mut results) = (ResultBuilder { tree, record, spec }, Vec::new());
    for (number, committed) in record.results.committed_attempts(TaskKind::Map) {
        let Some(split) = record.run.map_tasks.splits.get(number as usize) else { continue };
        if let TaskOutput::FileResults(sources) = &committed.output {
            for (range, result) in split.iter().zip(builder.of_files(number, committed, sources)) {
                reasons.count(result.key, &[*range]);
                results.push(result);
            }
        } else if !committed.reused || record.plan.reducers > 0 {
            let result = builder.of_map(number, committed);
            if !committed.reused {
                reasons.count(result.key, split);
            }
            results.push(result);
        }
    }
    let header = ManifestHeader { key, settings, table_schema, rerun_reasons: reasons.into_lines() };
    let versions = Vec::from_iter(record.inputs.files.iter().map(earlier_run::version));
    let mut all = Vec::from_iter(
        batches(results, weight).into_iter().map(|results| ManifestBatch { results, ..Default::default() }),
    );
    all.extend(
        versions.chunks(FILES_PER_ENTRY).map(|files| ManifestBatch { files: files.into(), ..Default::default() }),
    );
    all[0].header = Some(header);
    all.into_iter().map(|batch| JobCommand::ExtendManifest { job: record.id, batch: Box::new(batch) }).collect()
}

struct ResultBuilder<'a> {
    tree: &'a dyn FileTree,
    record: &'a JobRecord,
    spec: &'a JobSpec,
}

impl ResultBuilder<'_> {
    /// A result of these collected files. It cannot be reused if one of them cannot be read.
    fn with_files(&self, key: u128, names: &[&String]) -> MapResult {
        let stamped = |name: &&String| Some(((*name).clone(), self.tree.collected_stamp(self.record.hold, name)?));
        let files: Option<Vec<_>> = names.iter().map(stamped).collect();
        MapResult { key, is_reusable: files.is_some(), files: files.unwrap_or_default(), map: None }
    }

    /// One result for each file of a map's split. A file that was skipped has written nothing, and is tried again.
    fn of_files(&self, number: u32, committed: &CommittedAttempt, sources: &[u32]) -> Vec<MapResult> {
        let split = &self.record.run.map_tasks.splits[number as usize];
        let mut written = vec![Vec::new(); split.len()];
        for (name, &source) in committed.files.iter().zip(sources) {
            written.get_mut(source as usize).into_iter().for_each(|names| names.push(name));
        }
        let results = split.iter().zip(written).map(|(range, names)| {
            let result = self.with_files(cache_keys::file_key(&self.record.inputs.files[range.file as usize]), &names);
            MapResult { is_reusable: result.is_reusable && !names.is_empty(), ..result }
        });
        results.collect()
    }

    fn of_map(&self, number: u32, committed: &CommittedAttempt) -> MapResult {
        let Self { record, spec, .. } = self;
        let splits = &record.run.map_tasks.splits;
        let key = earlier_run::split_key(record, spec, &splits[number as usize], number as usize, splits.len());
        // The part that stands for a table without rows depends on all other maps.
        let is_stand_in = number == 0 && spec.options.table.inferred_schema.as_deref() == Some("");
        let may_reuse = !is_stand_in && !record.results.has_skipped(TaskId::map(number));
        match committed.output {
            TaskOutput::ReusableParts { used_number } if may_reuse => {
                let (node, counters) = (committed.node.clone(), record.results.counters_of(committed));
                let map = Some(Box::new(FinishedMap { number, used_number, parts: committed.parts, node, counters }));
                MapResult { map, ..self.with_files(key, &Vec::from_iter(&committed.files)) }
            }
            // The output is on a worker, so this result serves only to explain the next run.
            TaskOutput::MapOutput { .. } => {
                MapResult { key, is_reusable: committed.files.is_empty(), files: Vec::new(), map: None }
            }
            _ => MapResult { key, is_reusable: false, files: Vec::new(), map: None },
        }
    }
}
