//! Carrying out one plan, map or reduce task.

use std::any::Any;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::{Task, excerpt, lock};
use crate::error::into_fault;
use crate::input::{self, Source};
use crate::program::Prepared;
use crate::protocol::{Fault, MapWork, Outcome, Piece, Product, ReduceWork, Stage, Work, counter_overflow};
use crate::shuffle::{MapSink, Merged, Run};
use crate::{Output, Program, Result};

const SAMPLE_RECORDS: u64 = 20_000;
const SAMPLE_RECORDS_PER_PARTITION: u64 = 100;
const SAMPLE_BYTES: u64 = 64 << 20;
const MAX_BOUNDARY_BYTES: usize = 1024;

pub(crate) fn run(program: &Program, task: &Task) -> Result<Outcome, Fault> {
    let result = guarded(|| {
        let prepared = program.prepare(&task.spec().setup)?;
        match &task.spec().work {
            Work::Scan { piece, split_bytes } => {
                Ok(Product::Cuts(input::scan(task, &prepared.framing, piece, *split_bytes)?))
            }
            Work::Sample { pieces } => sample(task, prepared, pieces),
            Work::Map(work) => map(task, prepared, work),
            Work::Reduce(work) => reduce(task, prepared, work),
            Work::Excerpt { pieces, is_sample } => {
                let source = Source::new(task, &prepared.framing, pieces);
                let source = if *is_sample { sampled(task, source) } else { source };
                Ok(excerpt::find(task, &prepared, source, pieces)?.map_or(Product::Nothing, Product::Excerpt))
            }
        }
    });
    task.check()?;
    let product = result.map_err(|error| into_fault(error, Fault::Code))?;
    if let Some((group, name)) = lock(&task.0.counters).overflowed() {
        return Err(Fault::Usage(counter_overflow(group, name)));
    }
    Ok(Outcome {
        product: if task.is_trial() && !matches!(product, Product::Excerpt(_)) { Product::Nothing } else { product },
        counters: lock(&task.0.counters).totals(),
        skipped: std::mem::take(&mut lock(&task.0.skipped)),
    })
}

/// Turns a panic into an error.
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    fn message(panic: &dyn Any) -> &str {
        let formatted = panic.downcast_ref::<String>().map(String::as_str);
        formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
    }
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| Err(format!("panicked: {}", message(&*panic)).into()))
}

fn sampled(task: &Task, source: Source) -> Source {
    source.sampling(SAMPLE_RECORDS.max(SAMPLE_RECORDS_PER_PARTITION * u64::from(task.spec().reducers)), SAMPLE_BYTES)
}

/// Chooses boundaries that cut the keys of some records into equal shares.
fn sample(task: &Task, mut prepared: Prepared, pieces: &[Piece]) -> Result<Product> {
    let partitions = u64::from(task.spec().reducers);
    let mut source = sampled(task, Source::new(task, &prepared.framing, pieces));
    let mut sink = MapSink::shuffling(task, 1);
    prepared.job.map(task, &mut source, &mut sink)?;
    task.vitals().set_stage(Stage::Engine);

    let keys = task.tally("map_output_records").get() as u64;
    let mut merged = sink.into_sorter()?.into_merged()?;
    let (mut boundaries, mut seen) = (Vec::new(), 0);
    while let Some(record) = merged.next_record()? {
        seen += 1;
        while (boundaries.len() as u64 + 1) * keys < seen * partitions {
            boundaries.push(record.group()[..record.group_len.min(MAX_BOUNDARY_BYTES)].to_vec());
        }
    }
    boundaries.resize(partitions.saturating_sub(1) as usize, Vec::new());
    Ok(Product::Boundaries(boundaries))
}

fn map(task: &Task, prepared: Prepared, work: &MapWork) -> Result<Product> {
    let reducers = task.spec().reducers;
    prepared.check_reducers(reducers)?;
    let Prepared { mut job, framing, plan, .. } = prepared;
    let mut source = Source::new(task, &framing, &work.pieces);
    let mut sink = match reducers {
        0 => MapSink::writing_to(task, Output::open(task, plan)?),
        _ => MapSink::shuffling(task, reducers),
    };
    job.map(task, &mut source, &mut sink)?;
    task.vitals().set_stage(Stage::Engine);
    task.check()?;
    drop(job);
    source.finish()?;

    if task.is_trial() {
        Ok(Product::Nothing)
    } else if reducers == 0 {
        task.count("task", "shuffle_bytes", 0);
        sink.finish_direct().map(|()| Product::Part { heavy_keys: Vec::new() })
    } else {
        let file = File::create(&work.output).map_err(|cause| task.scratch_failed(cause))?;
        Ok(sink.into_sorter()?.into_map_output(file)?)
    }
}

fn reduce(task: &Task, prepared: Prepared, work: &ReduceWork) -> Result<Product> {
    let Prepared { mut job, plan, .. } = prepared;
    task.count("task", "shuffle_bytes", work.segment_bytes.iter().sum::<u64>() as i64);
    let mut merged = Merged::open(task, segments(task, work)?)?;
    let mut output = Output::open(task, plan)?;
    guarded(|| job.reduce(task, &mut merged, &mut output))
        .inspect_err(|_| task.vitals().set_key(merged.shown_key().as_bytes()))?;
    task.vitals().set_stage(Stage::Engine);
    task.check()?;
    let heavy_keys = merged.finish(task);
    output.finish()?;
    Ok(Product::Part { heavy_keys })
}

/// Asking the worker for each of thousands of small segments would take longer than merging them.
fn segments(task: &Task, work: &ReduceWork) -> Result<Vec<Run>, Fault> {
    let (mut runs, mut copies) = (Vec::new(), None);
    for (map, &bytes) in (0..).zip(&work.segment_bytes).filter(|&(_, &bytes)| bytes > 0) {
        let Some(&Some(start)) = work.copy_starts.get(map as usize) else {
            runs.push(Run::Segment { map });
            continue;
        };
        let file = match &copies {
            Some(file) => file,
            None => copies.insert(Arc::new(task.segment(map)?.0)),
        };
        runs.push(Run::Copy { map, file: Arc::clone(file), range: start..start.saturating_add(bytes) });
    }
    Ok(runs)
}
