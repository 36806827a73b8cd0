//! A task whose worker supplies damaged bytes.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::Path;
use std::sync::Arc;

use super::run::run;
use crate::error::Result;
use crate::job_registry::JobRegistry;
use crate::protocol::{
    CHECKSUM_BLOCK_BYTES, Fault, FileSplit, JobConfig, MapWork, Outcome, ReduceWork, Selection, SharedProgress,
    TaskRequest, TaskSpec, Work, WorkerReply,
};
use crate::record::Record;
use crate::task::{Task, WorkerConnection};
use crate::typed::{Emitter, Job, Setup};

struct Lines;

impl Job for Lines {
    type Key<'a> = &'a [u8];
    type Value = ();

    fn new(_: &mut Setup<Self>) -> Result<Self> {
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(&line, ());
        Ok(())
    }
}

/// Has `good` bytes, but its local copy of them is `local`, and its streams yield no more than `streamed`.
struct Damaged {
    good: Vec<u8>,
    local: Vec<u8>,
    streamed: usize,
}

fn file_of(bytes: &[u8]) -> Option<File> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    Some(file)
}

impl WorkerConnection for Damaged {
    fn ask(&self, request: TaskRequest) -> Option<(WorkerReply, Option<File>)> {
        let span = self.good.len() as u64;
        let range = |lead, length, checksums| {
            (WorkerReply::Range { start: 0, span, lead, length, checksums }, file_of(&self.local))
        };
        Some(match request {
            TaskRequest::Read { offset, length, suspect: false, .. } => {
                range(offset, length, self.good.chunks(CHECKSUM_BLOCK_BYTES as usize).map(crc32fast::hash).collect())
            }
            TaskRequest::Read { offset, length, .. } => {
                (WorkerReply::Stream { length }, file_of(&self.good[offset as usize..self.streamed]))
            }
            TaskRequest::Segment { .. } => range(0, span, Vec::new()),
            TaskRequest::Create { .. } => (WorkerReply::Sink { sink: 0 }, file_of(&[])),
            TaskRequest::TableOptions => (WorkerReply::Json("{}".into()), None),
            _ => (WorkerReply::Stored, None),
        })
    }
}

fn run_with(worker: Damaged, folder: &Path, memory_bytes: u64, work: Work) -> Result<Outcome, Fault> {
    let spec = TaskSpec {
        setup: JobConfig::default(),
        job_id: String::new(),
        output_path: String::new(),
        local: false,
        number: 0,
        attempt: 0,
        maps: 1,
        reducers: 1,
        memory_bytes,
        compress_shuffle: true,
        scratch: folder.into(),
        selection: Selection::default(),
        work,
    };
    run(
        &JobRegistry::new().job::<Lines>("lines"),
        &Task::new(spec, SharedProgress::create().unwrap(), Arc::new(worker), folder.into()),
    )
}

fn map_output(worker: Damaged, memory_bytes: u64) -> Result<Vec<u8>, Fault> {
    let (folder, file_bytes) = (tempfile::tempdir().unwrap(), worker.good.len() as u64);
    let (file_split, output) =
        (FileSplit { path: "in".into(), file_bytes, start: 0, end: file_bytes }, folder.path().join("out"));
    let work = Work::Map(MapWork { file_splits: vec![file_split], boundaries: Vec::new(), output: output.clone() });
    run_with(worker, folder.path(), memory_bytes, work).map(|_| std::fs::read(output).unwrap())
}

fn lines(count: usize, width: usize) -> Vec<u8> {
    (0..count).flat_map(|number| format!("{number:width$}\n").into_bytes()).collect()
}

#[test]
fn a_corrupt_or_cut_replica_is_read_on_as_a_stream() {
    let good = lines(3000, 100);
    let worker = |local: &[u8], streamed| Damaged { good: good.clone(), local: local.to_vec(), streamed };
    for memory_bytes in [1 << 20, 8 << 20] {
        let expected = map_output(worker(&good, 0), memory_bytes).unwrap();
        for place in [0, 150_000, good.len() - 1] {
            let mut corrupt = good.clone();
            corrupt[place] ^= 1;
            assert!(map_output(worker(&corrupt, good.len()), memory_bytes).unwrap() == expected);
            assert!(map_output(worker(&good[..place], good.len()), memory_bytes).unwrap() == expected);
            assert_eq!(map_output(worker(&corrupt, good.len() - 1), memory_bytes), Err(Fault::Worker));
        }
    }
}

#[test]
fn a_segment_that_is_cut_or_changed_at_any_byte_is_refused() {
    let (input, folder) = (lines(9, 40), tempfile::tempdir().unwrap());
    let good = map_output(Damaged { good: input.clone(), local: input, streamed: 0 }, 8000).unwrap();
    let reduce = |local: &[u8], copy_start| {
        let work =
            Work::Reduce(ReduceWork { segment_bytes: vec![0, good.len() as u64], copy_starts: vec![None, copy_start] });
        let outcome =
            run_with(Damaged { good: good.clone(), local: local.to_vec(), streamed: 0 }, folder.path(), 8000, work);
        outcome.map(|outcome| outcome.counters["task"]["output_records"])
    };
    assert_eq!(reduce(&good, None), Ok(9));
    assert_eq!(reduce(&[b"other", &good[..]].concat(), Some(5)), Ok(9));
    for place in 0..good.len() {
        let mut changed = good.clone();
        changed[place] ^= 1;
        for copy_start in [None, Some(0)] {
            assert_eq!(reduce(&changed, copy_start), Err(Fault::BadSegment { map: 1 }), "byte {place}");
            assert_eq!(reduce(&good[..place], copy_start), Err(Fault::BadSegment { map: 1 }), "byte {place}");
        }
    }
}

#[test]
fn fuzz_the_blocks_of_a_segment() {
    let folder = tempfile::tempdir().unwrap();
    let reduces = |segment: &[u8]| {
        let work = Work::Reduce(ReduceWork { segment_bytes: vec![segment.len() as u64], copy_starts: Vec::new() });
        let worker = Damaged { good: segment.to_vec(), local: segment.to_vec(), streamed: 0 };
        run_with(worker, folder.path(), 8000, work).is_ok()
    };
    // The wide lines are stored with LZ4, and the narrow ones as they are.
    let segment = |input: Vec<u8>| map_output(Damaged { good: input.clone(), local: input, streamed: 0 }, 1 << 20);
    let samples = [lines(3, 1), lines(3, 200)].map(|input| segment(input).unwrap());
    chunkmill_fuzz::Fuzz::cases(300).bytes(&samples, |bytes| {
        // With the length and the checksum mended, the damage reaches the records.
        if let Some((header, body)) = bytes.split_at_checked(16) {
            let length = (body.len() as u32).to_le_bytes();
            let unpacked = if header[3] == 0 { &length } else { &header[8..12] };
            reduces(&[&header[..4], &length, unpacked, &crc32fast::hash(body).to_le_bytes(), body].concat());
        }
        reduces(bytes)
    });
}
