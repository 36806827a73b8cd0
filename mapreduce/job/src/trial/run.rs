//! The tasks of a trial, one after another.

use std::fs;
use std::io::Cursor;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use tempfile::TempDir;

use super::host::MemoryHost;
use super::{Results, Trial};
use crate::input::read_csv_table;
use crate::protocol::{
    self, Codec, CsvOptions, Fault, MapWork, Piece, Product, ReduceWork, Splitting, Stage, Vitals, Work,
};
use crate::task::{self, lock};
use crate::{Error, Result, Task};

pub(super) struct Run<'a> {
    trial: &'a Trial,
    description: protocol::Description,
    csv: CsvOptions,
    /// Holds the side files, spills and map outputs.
    folder: TempDir,
    maps: u32,
    reducers: u32,
    results: Results,
}

impl<'a> Run<'a> {
    pub fn new(trial: &'a Trial) -> Result<Self> {
        let description = trial.program.describe(&trial.setup)?;
        let folder = tempfile::tempdir()?;
        for (name, bytes) in &trial.side_files {
            let path = folder.path().join(name);
            path.parent().map(fs::create_dir_all).transpose()?;
            fs::write(path, bytes)?;
        }
        let reducers = trial.reducers.or(description.default_reducers).unwrap_or(1);
        Ok(Self {
            trial,
            description,
            csv: csv_options(trial)?,
            folder,
            maps: 0,
            reducers,
            results: Results::default(),
        })
    }

    pub fn run(mut self) -> Result<Results> {
        let splits = self.splits()?;
        let boundaries = self.boundaries(&splits)?;
        self.maps = splits.len() as u32;
        let mut outputs = Vec::new();
        for (number, piece) in (0..).zip(splits) {
            let output = self.folder.path().join(format!(".map-{number}"));
            let work = MapWork { pieces: vec![piece], boundaries: boundaries.clone(), output: output.clone() };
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
            if let Product::Part { heavy_keys } = self.task(partition as u32, work, segments.collect())? {
                self.results.heavy_keys.extend(heavy_keys);
            }
        }
        Ok(self.results)
    }

    fn splits(&mut self) -> Result<Vec<Piece>> {
        let (mut splits, split_bytes) = (Vec::new(), self.trial.split_bytes);
        for (path, bytes) in &self.trial.files {
            let whole = Piece { path: path.clone(), file_bytes: bytes.len() as u64, start: 0, end: bytes.len() as u64 };
            let cuts = match self.description.splitting {
                _ if Codec::of_path(path).is_some() => Vec::new(),
                Splitting::Never => Vec::new(),
                Splitting::Anywhere => (split_bytes..whole.end).step_by(split_bytes as usize).collect(),
                Splitting::ByScan => {
                    match self.task(0, Work::Scan { piece: whole.clone(), split_bytes }, Vec::new())? {
                        Product::Cuts(cuts) => cuts,
                        _ => Vec::new(),
                    }
                }
            };
            let edges = [&[0], cuts.as_slice(), &[whole.end]].concat();
            splits.extend(edges.windows(2).map(|edge| Piece { start: edge[0], end: edge[1], ..whole.clone() }));
        }
        Ok(splits)
    }

    fn boundaries(&mut self, splits: &[Piece]) -> Result<Vec<Vec<u8>>> {
        if self.description.ranged
            && self.reducers > 1
            && let Product::Boundaries(boundaries) =
                self.task(0, Work::Sample { pieces: splits.to_vec() }, Vec::new())?
        {
            return Ok(boundaries);
        }
        Ok(Vec::new())
    }

    fn task(&mut self, number: u32, work: Work, segments: Vec<(PathBuf, Range<u64>)>) -> Result<Product> {
        let (pieces, selection) = match &work {
            Work::Scan { piece, .. } => (vec![piece.clone()], None),
            Work::Sample { pieces } | Work::Excerpt { pieces, .. } => (pieces.clone(), None),
            Work::Map(work) => (work.pieces.clone(), Some(&self.trial.map_selection)),
            Work::Reduce(_) => (Vec::new(), Some(&self.trial.reduce_selection)),
        };
        let inputs = pieces.iter().map(|piece| self.trial.files[&piece.path].clone()).collect();
        let host = Arc::new(MemoryHost { inputs, segments, csv: self.csv.clone(), ..MemoryHost::default() });
        let scratch = tempfile::tempdir_in(&self.folder)?;
        let spec = protocol::Task {
            setup: self.trial.setup.clone(),
            job_id: "trial".into(),
            output_path: "/output".into(),
            local: false,
            number,
            attempt: 0,
            maps: self.maps,
            reducers: self.reducers,
            memory_bytes: self.trial.memory_bytes,
            compress_shuffle: self.trial.compress_shuffle,
            scratch: scratch.path().into(),
            selection: selection.cloned().unwrap_or_default(),
            work,
        };
        let task = Task::new(spec, Vitals::create()?, host.clone(), self.folder.path().into());
        let outcome = task::run(&self.trial.program, &task).map_err(|fault| explain(fault, &task, &pieces))?;
        if selection.is_some() {
            self.results.files.append(&mut lock(&host.stored));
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

/// The first file that has a header gives the columns of all.
fn csv_options(trial: &Trial) -> Result<CsvOptions> {
    let mut options = trial.csv.clone();
    if let Product::CsvDescription { input, separate_tables: false, .. } = trial.program.describe_fully(&trial.setup)?
        && input.csv_header
        && !options.separate_tables
    {
        let table_of = |(path, bytes): (&String, &Arc<Vec<u8>>)| {
            read_csv_table((&input, &trial.csv), path, || Ok(Cursor::new(bytes.to_vec()))).ok().flatten()
        };
        options.table = trial.files.iter().find_map(table_of);
    }
    Ok(options)
}

fn explain(fault: Fault, task: &Task, pieces: &[Piece]) -> Error {
    let position = task.vitals().position();
    let place = match (&fault, position.stage, pieces.get(position.piece as usize)) {
        (Fault::BadFile { piece, .. } | Fault::BadUnsplitFile { piece, .. }, ..) => {
            format!("cannot read {}", pieces[*piece as usize].path)
        }
        (Fault::Code(_), Stage::Record, None) => format!("key {:?}", String::from_utf8_lossy(&position.key)),
        (Fault::Code(_), Stage::Record, Some(piece)) => format!("{}, byte {}", piece.path, position.offset),
        (Fault::Code(_), Stage::Block, Some(piece)) => format!("{}, from byte {}", piece.path, position.offset),
        _ => return fault.into(),
    };
    format!("{place}: {fault}").into()
}
