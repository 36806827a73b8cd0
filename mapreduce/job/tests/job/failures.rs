//! Code that fails: which record the error names, and how bad records are narrowed down and skipped.

use chunkmill_job::{Combiner, Emitter, Job, Output, Record, Result, Setup, Task, Values};
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::protocol::{Selection, SkippedRecord};

use crate::failure;

/// Counts lines, and fails where they tell it to.
struct Fussy;

impl Job for Fussy {
    type Key<'a> = (&'a str, i8);
    type Value = u8;
    const COMBINE: Combiner<u8> = Some(|total, count| *total = total.checked_add(count).expect("too many"));

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.partition_by(|(line, _), partitions| if line == "astray" { partitions } else { 0 });
        Ok(Self)
    }

    fn start(&mut self, task: &Task) -> Result {
        if let Ok(text) = std::fs::read_to_string(task.side_file("counters")) {
            text.lines().for_each(|name| task.count("side", name, 1));
        }
        Ok(())
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        assert!(*line != *b"panic", "as asked");
        out.emit((line.text()?, -1), 1);
        Ok(())
    }

    fn reduce(&mut self, (line, _): (&str, i8), counts: Values<u8>, out: &mut Output) -> Result {
        let count = counts.sum::<u8>();
        assert!(line != "late", "in the reduce");
        out.write(line, count)
    }
}

fn fussy(text: impl AsRef<[u8]>) -> InMemoryJob {
    InMemoryJob::of::<Fussy>().file("/in", text)
}

fn careful(trial: Option<std::ops::Range<u64>>, skip: &[u64]) -> Selection {
    Selection { careful: true, trial, skip: skip.into(), skip_file_splits: Vec::new() }
}

#[test]
fn a_failure_names_its_record_or_key() {
    assert_eq!(failure(fussy("a\nb\npanic\nc\n")), "/in, byte 4: panicked: as asked");
    assert!(failure(fussy(b"a\r\n\xff\r\n")).starts_with("/in, byte 3: the record is not UTF-8"));
    assert_eq!(failure(fussy("a\nlate\nz\n")), "key \"late\\t-1\": panicked: in the reduce");
}

#[test]
fn no_record_is_named_when_a_combiner_or_a_partitioner_fails() {
    assert_eq!(failure(fussy("a\n".repeat(1000))), "panicked: too many");
    assert!(failure(fussy("astray\n")).starts_with("the partitioner chose partition 1 of 1"));
}

#[test]
fn a_trial_runs_only_its_window_and_leaves_nothing() {
    let window = |range, skip| fussy("a\nb\npanic\nc\n").selections(careful(Some(range), skip), Selection::default());
    for reducers in [0, 1] {
        for (range, skip) in [(0..2, &[][..]), (3..9, &[]), (0..4, &[2])] {
            let results = window(range, skip).reducers(reducers).run().unwrap();
            assert_eq!((results.files().count(), results.skipped.len()), (0, 0));
        }
        assert_eq!(failure(window(2..3, &[]).reducers(reducers)), "/in, byte 4: panicked: as asked");
    }
}

#[test]
fn skipped_records_and_keys_are_reported_and_saved() {
    let trial = fussy("a\r\npanic\r\nlate\r\nlate\r\nz\r\n").selections(careful(None, &[1]), careful(None, &[1]));
    let results = trial.run().unwrap();
    assert_eq!(results.text(), "a\t1\nz\t1\n");
    assert_eq!(
        results.skipped,
        [SkippedRecord::Record { file_split: 0, offset: 3 }, SkippedRecord::Key("late\t-1".into())]
    );
    assert_eq!(results.file("_skipped/map-00000").unwrap(), b"panic\n");
    assert_eq!(results.file("_skipped/reduce-00000").unwrap(), b"late\t-1\t2\n");
}

#[test]
fn a_piece_that_is_left_out_is_not_opened() {
    let selection = Selection { skip_file_splits: vec![0], ..Selection::default() };
    let results = InMemoryJob::of::<Fussy>()
        .file("bad.gz", b"\x1f\x8b\x08 cut")
        .selections(selection, Selection::default())
        .run();
    assert_eq!(results.unwrap().file("part-00000"), Some(&b""[..]));
}

#[test]
fn counters_add_up_over_tasks_and_are_limited() {
    assert_eq!(fussy("a\n").side_file("counters", "x\nx\n").reducers(2).run().unwrap().counter("side", "x"), 6);
    let names: String = (0..1001).map(|number| format!("{number}\n")).collect();
    assert!(failure(fussy("a\n").side_file("counters", names)).ends_with("is over the limit of 1000 counters"));
}
