//! Chooses the results of an earlier run that a job without reducers takes over.

use std::collections::HashMap;

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::output_names::part_name;
use chunkmill_mapreduce_protocol::outside::{OutsideError, StorageRequest, StorageResponse};
use chunkmill_mapreduce_protocol::spec::JobSpec;
use chunkmill_mapreduce_state::ids::TaskId;
use chunkmill_mapreduce_state::{
    EarlierRun, JobCommand, JobFile, JobRecord, JobTable, MapResult, ReuseBatch, ReusedResult, Split, StagedFile,
    is_outside,
};

use super::batches::{batches, weight};
use super::earlier_run;
use crate::file_tree::FileTree;
use crate::outside::OutsideListing;

/// A size for groups of small files that has become this many times too small or too large is given up, at the cost of
/// one full run.
const MAX_DRIFT: u64 = 8;

/// What one incremental job reuses.
pub struct Reuse<'a> {
    tree: &'a dyn FileTree,
    /// Present if the output lies outside the cluster.
    outside: Option<&'a OutsideListing>,
    record: &'a JobRecord,
    spec: &'a JobSpec,
    group_bytes: u64,
    earlier: Option<&'a EarlierRun>,
    /// The earlier run's results that may be reused, by key.
    offered: HashMap<u128, &'a MapResult>,
    taken: Vec<ReusedResult>,
}

impl<'a> Reuse<'a> {
    /// `group_bytes` is the size for groups of small files that the job would choose by itself.
    pub fn new(
        (table, tree, outside): (&'a JobTable, &'a dyn FileTree, Option<&'a OutsideListing>),
        record: &'a JobRecord,
        spec: &'a JobSpec,
        group_bytes: u64,
    ) -> Self {
        let key = cache_keys::map_key(spec, record);
        let earlier = earlier_run::find(table, record, key).filter(|run| earlier_run::has_key(run, key));
        let suits = |earlier: &u64| *earlier.max(&group_bytes) / MAX_DRIFT < *earlier.min(&group_bytes);
        let may_reuse = record.plan.reducers == 0 && spec.options.unseen_changes().is_none();
        let outside = outside.filter(|_| record.writes_outside());
        // Files are copied only within one kind of storage.
        let scheme = |output: &'a str| output.split_once("://").filter(|_| is_outside(output)).map(|it| it.0);
        let source = earlier.filter(|run| may_reuse && scheme(&run.output) == scheme(&record.plan.output));
        let source = source.filter(|run| outside.is_none_or(|listing| listing.list_once(&run.output).is_ok()));
        let results = source.into_iter().flat_map(|run| run.manifest.results());
        Self {
            tree,
            outside,
            record,
            spec,
            group_bytes: earlier.map(|run| run.manifest.group_bytes).filter(suits).unwrap_or(group_bytes),
            earlier,
            offered: results.filter(|result| result.is_reusable).map(|result| (result.key, result)).collect(),
            taken: Vec::new(),
        }
    }

    /// The same, with no earlier result to take.
    pub fn offering_nothing(self) -> Self {
        Self { offered: HashMap::new(), ..self }
    }

    /// The size for groups of small files under which the most can be reused.
    pub fn group_bytes(&self) -> u64 {
        self.group_bytes
    }

    /// The earlier result with this key, if all its files are still as they were written.
    fn intact(&self, key: u128) -> Option<MapResult> {
        let from = &self.earlier?.output;
        let is_intact = |(name, stamp): &(String, u128)| self.tree.stamp(&format!("{from}/{name}")) == Some(*stamp);
        self.offered.get(&key).copied().filter(|result| result.files.iter().all(is_intact)).cloned()
    }

    /// Reuses the result of one file under `--each-file`. Returns whether it could.
    pub fn take_file(&mut self, file: &JobFile) -> bool {
        let Some(result) = self.intact(cache_keys::file_key(file)) else { return false };
        self.taken.push(ReusedResult { result, earlier_parts: Vec::new(), columns: None });
        true
    }

    /// Reuses the results of as many of the job's maps as it can.
    pub fn take_maps(&mut self, maps: &[Split]) {
        let Some(EarlierRun { columns, .. }) = self.earlier else { return };
        let reports = columns.distinct();
        for (number, split) in maps.iter().enumerate() {
            let key = earlier_run::split_key(self.record, self.spec, split, number, maps.len());
            let Some(result) = self.intact(key) else { continue };
            let report = result.map.as_ref().and_then(|map| columns.of_task(TaskId::map(map.number)));
            let columns = report.map(|report| reports[report.number as usize].to_owned());
            self.taken.extend(renumber(result, number as u32).map(|reused| ReusedResult { columns, ..reused }));
        }
    }

    pub fn into_entries(self) -> Result<Vec<JobCommand>, OutsideError> {
        let Self { outside, record, group_bytes, earlier, taken, .. } = self;
        let from = earlier.map_or("", |run| &run.output);
        let table_schema = earlier.and_then(|run| run.manifest.header.as_ref()).map_or(0, |header| header.table_schema);
        let weight = |reused: &ReusedResult| weight(&reused.result) + reused.columns.as_ref().map_or(0, String::len);
        let entries = batches(taken, weight).into_iter().enumerate().map(move |(index, results)| {
            let staged = outside.map_or(Ok(Vec::new()), |listing| stage_copies(listing, record, from, &results))?;
            let batch =
                ReuseBatch { is_first: index == 0, group_bytes, table_schema, from: from.to_owned(), results, staged };
            Ok(JobCommand::Reuse { job: record.id, batch: Box::new(batch) })
        });
        entries.collect()
    }
}

/// Has the files of these results copied from the earlier output `from`, outside the cluster.
fn stage_copies(
    listing: &OutsideListing,
    record: &JobRecord,
    from: &str,
    results: &[ReusedResult],
) -> Result<Vec<StagedFile>, OutsideError> {
    let mut copies = Vec::new();
    for ReusedResult { result, earlier_parts, .. } in results {
        for (index, (name, _)) in result.files.iter().enumerate() {
            let source = format!("{from}/{}", earlier_parts.get(index).unwrap_or(name));
            copies.push((listing.object(&source)?.ok_or(OutsideError::Changed(source))?, name.clone()));
        }
    }
    if copies.is_empty() {
        return Ok(Vec::new());
    }
    match listing.storage.ask(StorageRequest::StageCopies {
        job: record.id,
        output: record.plan.output.clone(),
        copies,
    })? {
        StorageResponse::Staged(staged) => Ok(staged),
        _ => Err(OutsideError::unexpected()),
    }
}

/// Makes a map's result that of the map with this number, unless it depends on its own.
fn renumber(mut result: MapResult, number: u32) -> Option<ReusedResult> {
    let map = result.map.as_mut().filter(|map| !map.used_number || map.number == number)?;
    let (old, new) = (part_name(map.number), part_name(number));
    map.number = number;
    let mut earlier_parts = Vec::new();
    for (name, _) in result.files.iter_mut().take(map.parts as usize) {
        let (folder, extension) = name.rsplit_once(&old)?;
        let renamed = format!("{folder}{new}{extension}");
        earlier_parts.push(std::mem::replace(name, renamed));
    }
    Some(ReusedResult { result, earlier_parts, columns: None })
}

#[cfg(test)]
mod tests {
    use chunkmill_mapreduce_state::FinishedMap;

    use super::*;

    #[test]
    fn only_part_files_take_the_new_number_and_only_if_the_map_never_asked_for_it() {
        let names = |used_number, number| {
            let map =
                FinishedMap { number: 3, used_number, parts: 1, node: String::new(), counters: Default::default() };
            let files = ["part-00003/part-00003.gz", "side/part-00003"].map(|name| (name.to_owned(), 0)).into();
            let reused = renumber(MapResult { key: 0, is_reusable: true, files, map: Some(map.into()) }, number)?;
            Some(Vec::from_iter(reused.result.files.into_iter().map(|(name, _)| name)))
        };
        assert_eq!(names(false, 4).unwrap(), ["part-00003/part-00004.gz", "side/part-00003"]);
        assert!(names(true, 3).is_some() && names(true, 4).is_none());
    }
}
