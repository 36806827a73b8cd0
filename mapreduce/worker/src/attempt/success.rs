//! Checks the result that a task process reports, stores a map's output, and builds what the leader is told.

use chunkmill_mapreduce_protocol::cache_keys;
use chunkmill_mapreduce_protocol::failure::Failure;
use chunkmill_mapreduce_protocol::link::{AttemptOutcome, TaskInput};
use chunkmill_mapreduce_protocol::output_names::part_name;
use chunkmill_mapreduce_state::ids::{MapOutputId, TaskKind};
use chunkmill_mapreduce_state::json_encoded::JsonEncoded;
use chunkmill_mapreduce_state::{AttemptSuccess, Skipped, SkippedExt, TaskOutput};
use chunkmill_task::protocol::{self, Outcome, Product};
use tokio::runtime::Handle;

use super::{output_files, setup};
use crate::context::AttemptContext;
use crate::process_folder::MAP_OUTPUT;
use crate::shuffle::ShuffledInput;

pub fn finish(
    attempt: &AttemptContext,
    reduce_input: Option<&ShuffledInput>,
    mut outcome: Outcome,
    used_number: bool,
    mut files: Vec<String>,
    mut skipped: Vec<Skipped>,
) -> Result<AttemptOutcome, Failure> {
    let reducers = attempt.description.reducers as usize;
    let (mut partitions, options) = (None, &attempt.description.spec.options);
    let (mut parts, mut sources) = (files.len() as u32, Vec::new());
    if attempt.id.task.kind != TaskKind::Plan {
        match output_files::store_side_files(attempt, &mut files, &mut outcome.counters) {
            Ok(Some(stored)) => sources = stored,
            stopped => {
                Handle::current().block_on(attempt.worker.storage.discard(&attempt.description, attempt.id));
                return stopped.map(|_| AttemptOutcome::Killed);
            }
        }
    }
    let (product, columns) = match outcome.product {
        Product::TablePart { heavy_keys, columns } => (Product::Part { heavy_keys }, Some(columns)),
        other => (other, None),
    };
    let output = match (product, &attempt.task_input, reduce_input) {
        (Product::Cuts(cuts), TaskInput::Scan { input, .. }, _) if are_cuts(&cuts, input.piece.file_bytes) => {
            TaskOutput::SplitPoints(cuts)
        }
        (Product::Boundaries(boundaries), TaskInput::Sample { .. }, _) => TaskOutput::Boundaries(boundaries),
        (Product::Part { .. }, TaskInput::Map { .. }, _) if reducers == 0 => match options.each_file {
            _ if !options.incremental => TaskOutput::PartFile,
            Some(_) if parts == 0 => TaskOutput::FileResults(sources),
            _ => TaskOutput::ReusableParts { used_number },
        },
        (Product::MapOutput { segments, digest }, &TaskInput::Map { split_key, .. }, _)
            if segments.len() == reducers =>
        {
            let split_key =
                if used_number { cache_keys::bind_to_map(split_key, attempt.id.task.number) } else { split_key };
            let (name, bytes) = (MapOutputId { split_key, digest }, segments.iter().map(|segment| segment.bytes).sum());
            partitions = Some(segments);
            TaskOutput::MapOutput { name, bytes }
        }
        (Product::Part { heavy_keys }, _, Some(reduce_input)) => {
            let heavy_keys = heavy_keys.into_iter().map(|heavy| (heavy.key, heavy.records)).collect();
            TaskOutput::Reduced { read: reduce_input.maps_hash(), bytes: reduce_input.bytes(), heavy_keys }
        }
        _ => return Err(Failure::misbehaved("its result does not fit its task")),
    };
    skipped.extend(outcome.skipped.into_iter().map(|record| describe(attempt, record)));
    if attempt.id.task.kind == TaskKind::Plan {
        (files, parts, skipped) = Default::default();
    }
    let mut staged = attempt.worker.storage.take_staged(attempt.id);
    let staged = Vec::from_iter(files.iter().filter_map(|name| staged.remove(name)));
    if !staged.is_empty() && staged.len() != files.len() {
        return Err(Failure::misbehaved("it left an output file open"));
    }
    let success = AttemptSuccess {
        attempt: attempt.id,
        output,
        counters: outcome.counters,
        skipped: JsonEncoded::new(skipped),
        files,
        parts,
        columns,
        staged,
    };
    if let Some(segments) = partitions {
        let stored = attempt.outputs.add(&setup::results_folder(attempt).join(MAP_OUTPUT), &segments, &success);
        stored.map_err(|error| Failure::io("cannot keep the map's output", &error))?;
    }
    Ok(AttemptOutcome::Succeeded(Box::new(success)))
}

fn are_cuts(cuts: &[u64], file_bytes: u64) -> bool {
    cuts.is_sorted_by(|a, b| a < b) && cuts.iter().all(|cut| (1..file_bytes).contains(cut))
}

fn describe(attempt: &AttemptContext, record: protocol::SkippedRecord) -> Skipped {
    let path = |index: u32| attempt.inputs().get(index as usize).map(|it| it.piece.path.clone()).unwrap_or_default();
    match record {
        protocol::SkippedRecord::Record { file_split, offset } => Skipped::new(path(file_split), offset, None, None),
        protocol::SkippedRecord::File { file_split, cause } => Skipped::new(path(file_split), 0, None, Some(cause)),
        protocol::SkippedRecord::InMember { path, offset } => Skipped::new(path, offset, None, None),
        protocol::SkippedRecord::Key(key) => {
            let file = format!("{}/{}", attempt.description.spec.options.output, part_name(attempt.id.task.number));
            Skipped::new(file, 0, Some(key), None)
        }
    }
}
