//! Carrying out one plan, map or reduce task.

use std::fs::File;
use std::sync::Arc;

use super::record_preview;
use crate::error::{Result, catch_panic};
use crate::input::{self, MapInput};
use crate::job_registry::{JobRegistry, PreparedJob};
use crate::page_cache;
use crate::protocol::{Fault, FileSplit, MapWork, Outcome, Phase, Product, ReduceWork, Work, into_fault};
use crate::raw::MapSink;
use crate::shuffle::{ReduceInput, Run};
use crate::task::Task;

const SAMPLE_RECORDS: u64 = 20_000;
const SAMPLE_RECORDS_PER_PARTITION: u64 = 100;
const SAMPLE_BYTES: u64 = 64 << 20;
const MAX_BOUNDARY_BYTES: usize = 1024;

pub(crate) fn run(program: &JobRegistry, task: &Task) -> Result<Outcome, Fault> {
    run_in_process(program, task, &mut false)
}

/// Also sets `takes_more` if the job lets this process go on to its next task.
pub(super) fn run_in_process(program: &JobRegistry, task: &Task, takes_more: &mut bool) -> Result<Outcome, Fault> {
    let result = catch_panic(|| {
        let prepared = program.prepare_for_run(&task.spec().setup, task.spec().selection.careful)?;
        *takes_more |= prepared.plan.reuses_process;
        match &task.spec().work {
            Work::Scan { file_split, split_bytes } => {
                Ok(Product::Cuts(input::plan_splits(task, &*prepared.input_format, file_split, *split_bytes)?))
            }
            Work::Sample { file_splits } => sample(task, prepared, file_splits),
            Work::Map(work) => map(task, prepared, work),
            Work::Reduce(work) => reduce(task, prepared, work),
            Work::RecordPreview { file_splits, is_sample } => {
                let records = MapInput::new(task, prepared.input_format.clone(), file_splits);
                let records = if *is_sample { sampled(task, records) } else { records };
                Ok(record_preview::find(task, &prepared, records, file_splits)?
                    .map_or(Product::Nothing, Product::RecordPreview))
            }
        }
    });
    task.check()?;
    let product = result.map_err(|error| into_fault(error, Fault::Code))?;
    task.check_counters()?;
    Ok(Outcome {
        product: if task.is_trial() && !matches!(product, Product::RecordPreview(_)) {
            Product::Nothing
        } else {
            product
        },
        counters: task.counter_totals(),
        skipped: task.take_skipped(),
    })
}

fn sampled(task: &Task, records: MapInput) -> MapInput {
    records.sampling(SAMPLE_RECORDS.max(SAMPLE_RECORDS_PER_PARTITION * u64::from(task.spec().reducers)), SAMPLE_BYTES)
}

/// Chooses boundaries that cut the keys of some records into equal shares.
fn sample(task: &Task, mut prepared: PreparedJob, file_splits: &[FileSplit]) -> Result<Product> {
    let partitions = u64::from(task.spec().reducers);
    let mut records = sampled(task, MapInput::new(task, prepared.input_format.clone(), file_splits));
    let mut sink = MapSink::shuffling(task, 1);
    prepared.job.map(task, &mut records, &mut sink)?;
    task.shared_progress().set_phase(Phase::Engine);

    let keys = task.engine_counter("map_output_records").get() as u64;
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

fn map(task: &Task, prepared: PreparedJob, work: &MapWork) -> Result<Product> {
    let reducers = task.spec().reducers;
    prepared.check_reducers(reducers)?;
    let PreparedJob { mut job, input_format, plan, .. } = prepared;
    let mut records = MapInput::new(task, input_format, &work.file_splits);
    let mut sink = match reducers {
        0 => MapSink::writing_to(task, plan.open_output(task)?),
        _ => MapSink::shuffling(task, reducers),
    };
    job.map(task, &mut records, &mut sink)?;
    task.shared_progress().set_phase(Phase::Engine);
    task.check()?;
    drop(job);
    records.finish()?;

    if task.is_trial() {
        Ok(Product::Nothing)
    } else if reducers == 0 {
        task.count("task", "shuffle_bytes", 0);
        sink.finish_direct()
    } else {
        let file = File::create(&work.output).map_err(|cause| task.scratch_failed(cause))?;
        let product = sink.into_sorter()?.into_map_output(file)?;
        if let Product::MapOutput { segments, .. } = &product {
            page_cache::release_input(task.spec(), &work.file_splits, segments.iter().map(|it| it.bytes).sum());
        }
        Ok(product)
    }
}

fn reduce(task: &Task, prepared: PreparedJob, work: &ReduceWork) -> Result<Product> {
    let PreparedJob { mut job, plan, .. } = prepared;
    task.count("task", "shuffle_bytes", work.segment_bytes.iter().sum::<u64>() as i64);
    let mut merged = ReduceInput::open(task, segments(task, work)?)?;
    let mut output = plan.open_output(task)?;
    catch_panic(|| job.reduce(task, &mut merged, &mut output))
        .inspect_err(|_| task.shared_progress().set_key(merged.shown_key().as_bytes()))?;
    task.shared_progress().set_phase(Phase::Engine);
    task.check()?;
    Ok(output.commit(merged.finish(task))?.1)
}

/// The runs that a reduce merges. Those that the worker has copied share one descriptor, because asking for each of
/// thousands of small segments would take longer than merging them.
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
