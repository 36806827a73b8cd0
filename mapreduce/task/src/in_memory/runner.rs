//! Runs the tasks of a job in memory, one after another.

use std::fs;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::job::InMemoryJob;
use super::results::InMemoryResults;
use super::worker::InMemoryWorker;
use crate::error::{Error, Result};
use crate::file::InputFile;
use crate::formats::csv::CsvTableSearch;
use crate::protocol::{
    self, Codec, CsvOptions, Fault, FileSplit, MapWork, Phase, Product, ReduceWork, SharedProgress, Splitting,
    TaskSpec, Work,
};
use crate::runtime;
use crate::task::{Task, lock};

impl InMemoryJob {
    /// Runs the job. The error of one that fails names the record or key.
    pub fn run(&self) -> Result<InMemoryResults> {
        InMemoryRunner::new(self)?.run()
    }
}

struct InMemoryRunner<'a> {
    job: &'a InMemoryJob,
    description: protocol::Description,
    csv: CsvOptions,
    /// Holds the side files, spills and map outputs.
    folder: TempDir,
    maps: u32,
    reducers: u32,
    results: InMemoryResults,
}

impl<'a> InMemoryRunner<'a> {
    fn new(job: &'a InMemoryJob) -> Result<Self> {
        let description = job.program.describe(&job.setup)?;
        let folder = tempfile::tempdir()?;
        for (name, bytes) in &job.side_files {
            let path = folder.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, bytes)?;
        }
        let reducers = job.reducers.or(description.default_reducers).unwrap_or(1);
        Ok(Self {
            job,
            description,
            csv: csv_options(job)?,
            folder,
            maps: 0,
            reducers,
            results: InMemoryResults::default(),
        })
    }

    fn run(mut self) -> Result<InMemoryResults> {
        let splits = self.splits()?;
        let boundaries = self.boundaries(&splits)?;
        self.maps = splits.len() as u32;
        let mut outputs = Vec::new();
        for (number, file_split) in (0..).zip(splits) {
            let output = self.folder.path().join(format!(".map-{number}"));
            let work =
                MapWork { file_splits: vec![file_split], boundaries: boundaries.clone(), output: output.clone() };
            match self.task(number, Work::Map(work), Vec::new())? {
                Product::MapOutput { segments, digest } => {
                    outputs.push((output, Vec::from_iter(segments.iter().map(|segment| segment.bytes))));
                    self.results.map_digests.push(digest);
                }
                Product::Nothing => return Ok(self.results),
                _ => {}
            }
        }
        for partition in 0..self.reducers as usize {
            let segment_bytes = outputs.iter().map(|(_, lengths)| lengths[partition]).collect();
            let segments = outputs.iter().map(|(path, lengths)| {
                let start = lengths[..partition].iter().sum();
                (path.clone(), start..start + lengths[partition])
            });
            let work = Work::Reduce(ReduceWork { segment_bytes, copy_starts: Vec::new() });
            if let Product::Part { heavy_keys } | Product::TablePart { heavy_keys, .. } =
                self.task(partition as u32, work, segments.collect())?
            {
                self.results.heavy_keys.extend(heavy_keys);
            }
        }
        Ok(self.results)
    }

    fn splits(&mut self) -> Result<Vec<FileSplit>> {
        let (mut splits, split_bytes) = (Vec::new(), self.job.split_bytes);
        for (path, bytes) in &self.job.files {
            let whole =
                FileSplit { path: path.clone(), file_bytes: bytes.len() as u64, start: 0, end: bytes.len() as u64 };
            let cuts = match self.description.splitting {
                _ if Codec::of_path(path).is_some() => Vec::new(),
                Splitting::Never => Vec::new(),
                Splitting::Anywhere => (split_bytes..whole.end).step_by(split_bytes as usize).collect(),
                Splitting::ByScan => {
                    match self.task(0, Work::Scan { file_split: whole.clone(), split_bytes }, Vec::new())? {
                        Product::Cuts(cuts) => cuts,
                        _ => Vec::new(),
                    }
                }
            };
            let edges = [&[0], cuts.as_slice(), &[whole.end]].concat();
            splits.extend(edges.windows(2).map(|edge| FileSplit { start: edge[0], end: edge[1], ..whole.clone() }));
        }
        Ok(splits)
    }

    fn boundaries(&mut self, splits: &[FileSplit]) -> Result<Vec<Vec<u8>>> {
        if self.description.ranged
            && self.reducers > 1
            && let Product::Boundaries(boundaries) =
                self.task(0, Work::Sample { file_splits: splits.to_vec() }, Vec::new())?
        {
            return Ok(boundaries);
        }
        Ok(Vec::new())
    }

    fn task(&mut self, number: u32, work: Work, segments: Vec<(PathBuf, Range<u64>)>) -> Result<Product> {
        let (file_splits, selection) = match &work {
            Work::Scan { file_split, .. } => (vec![file_split.clone()], None),
            Work::Sample { file_splits } | Work::RecordPreview { file_splits, .. } => (file_splits.clone(), None),
            Work::Map(work) => (work.file_splits.clone(), Some(&self.job.map_selection)),
            Work::Reduce(_) => (Vec::new(), Some(&self.job.reduce_selection)),
        };
        let inputs = file_splits.iter().map(|file_split| self.job.files[&file_split.path].clone()).collect();
        let worker = Arc::new(InMemoryWorker { inputs, segments, csv: self.csv.clone(), ..InMemoryWorker::default() });
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let spec = TaskSpec {
            setup: self.job.setup.clone(),
            job_id: "trial".into(),
            output_path: "/output".into(),
            local: false,
            number,
            attempt: 0,
            maps: self.maps,
            reducers: self.reducers,
            memory_bytes: self.job.memory_bytes,
            compress_shuffle: self.job.compress_shuffle,
            scratch: scratch.path().into(),
            selection: selection.cloned().unwrap_or_default(),
            work,
        };
        let task = Task::new(spec, SharedProgress::create()?, worker.clone(), self.folder.path().into());
        let outcome = runtime::run(&self.job.program, &task).map_err(|fault| explain(fault, &task, &file_splits))?;
        if selection.is_some() {
            self.results.files.append(&mut lock(&worker.stored));
            self.results.skipped.extend(outcome.skipped);
            for (group, names) in outcome.counters {
                for (name, count) in names {
                    let overflow = || protocol::counter_overflow(&group, &name);
                    let total = self.results.counter(&group, &name).checked_add(count).ok_or_else(overflow)?;
                    self.results.counters.entry(group.clone()).or_default().insert(name, total);
                }
            }
        }
        Ok(outcome.product)
    }
}

/// The job's CSV options, with the table that a client would have found.
fn csv_options(job: &InMemoryJob) -> Result<CsvOptions> {
    let (mut options, plan) = (job.csv.clone(), job.program.prepare(&job.setup)?.plan);
    options.separate_tables |= plan.separate_tables;
    if let Some(mut search) = CsvTableSearch::new(&plan.input, &options, 0) {
        let mut paths = Vec::from_iter(job.files.keys());
        CsvTableSearch::order(&mut paths);
        let examine = |path: &String| search.examine(Ok(InputFile::new(path, job.files[path].clone())));
        options.table = paths.into_iter().try_for_each(examine).break_value().flatten();
    }
    Ok(options)
}

fn explain(fault: Fault, task: &Task, file_splits: &[FileSplit]) -> Error {
    let position = task.shared_progress().position();
    let place = match (&fault, position.phase, file_splits.get(position.file_split as usize)) {
        (Fault::BadFile { file_split, .. } | Fault::BadUnsplitFile { file_split, .. }, ..) => {
            format!("cannot read {}", file_splits[*file_split as usize].path)
        }
        (Fault::Code(_), Phase::Record, None) => format!("key {:?}", String::from_utf8_lossy(&position.key)),
        (Fault::Code(_), Phase::Record, Some(file_split)) => format!("{}, byte {}", file_split.path, position.offset),
        (Fault::Code(_), Phase::Block, Some(file_split)) => {
            format!("{}, from byte {}", file_split.path, position.offset)
        }
        _ => return fault.into(),
    };
    format!("{place}: {fault}").into()
}
