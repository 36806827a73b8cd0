//! The engine, with buffers so small that it spills and merges in many passes, against a MapReduce in memory.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chunkmill_job::{Combiner, Emitter, Grouped, Job, Output, Record, Result, Setup, Task, Values};
use chunkmill_task::in_memory::InMemoryJob;
use chunkmill_task::input::MapInput;
use chunkmill_task::job_registry::JobRegistry;
use chunkmill_task::protocol::{self, HeavyKey};
use chunkmill_task::raw::{self, MapSink, RawJob};
use chunkmill_task::shuffle::{ReduceInput, hash_partition};
use fastrand::Rng;

/// Lists the offsets of each different line. Concatenation shows any change in the order of values.
struct Offsets<const COMBINES: bool>;

impl<const COMBINES: bool> Job for Offsets<COMBINES> {
    type Key<'a> = &'a str;
    type Value = Vec<u64>;
    const COMBINE: Combiner<Vec<u64>> = if COMBINES { Some(|all, more| all.extend(more)) } else { None };

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        if setup.param("ranged")? == Some(true) {
            setup.partition_by_range();
        }
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(line.text()?, &[line.offset()][..]);
        Ok(())
    }

    fn reduce(&mut self, line: &str, offsets: Values<Vec<u64>>, out: &mut Output) -> Result {
        out.write(line, format!("{:?}", Vec::from_iter(offsets.flatten())))
    }
}

fn random_lines(rng: &mut Rng) -> String {
    let stem = "s".repeat([0, 6, 13, 150][rng.usize(..4)]);
    let (count, longest) = (rng.usize(..400), rng.usize(..8));
    let mut line = || {
        let tail: String = (0..rng.usize(..=longest)).map(|_| ['\0', 'a', 'é'][rng.usize(..3)]).collect();
        format!("{}{tail}\n", if rng.u8(..8) == 0 { "" } else { &stem })
    };
    (0..count).map(|_| line()).collect()
}

fn offsets_by_line(text: &str) -> BTreeMap<&str, Vec<usize>> {
    let mut offsets = BTreeMap::<_, Vec<_>>::new();
    text.lines().for_each(|line| offsets.entry(line).or_default().push(line.as_ptr().addr() - text.as_ptr().addr()));
    offsets
}

fn with_random_buffers(trial: InMemoryJob, rng: &mut Rng, text: &str) -> InMemoryJob {
    let split_bytes = text.len() as u64 / rng.u64(1..20) + 1;
    trial.file("in", text).split_bytes(split_bytes).engine([0, 500, 4000, 100_000][rng.usize(..4)], rng.bool())
}

#[test]
fn every_part_holds_its_keys_in_order_with_their_values_in_order() {
    for seed in 0..120 {
        let mut rng = Rng::with_seed(seed);
        let (text, reducers, ranged) = (random_lines(&mut rng), rng.u32(1..5), rng.u8(..3) == 0);
        let trial = if rng.bool() { InMemoryJob::of::<Offsets<true>>() } else { InMemoryJob::of::<Offsets<false>>() };
        let trial = with_random_buffers(trial, &mut rng, &text).param("ranged", ranged).reducers(reducers);
        let results = trial.run().unwrap();

        let mut parts = vec![String::new(); reducers as usize];
        for (line, offsets) in offsets_by_line(&text) {
            let partition = if ranged { 0 } else { hash_partition(line.as_bytes(), reducers) };
            parts[partition as usize] += &format!("{line}\t{offsets:?}\n");
        }
        assert_eq!(results.text(), parts.concat(), "seed {seed}");
        assert!(ranged || results.files().map(|(_, part)| part).eq(parts.iter().map(String::as_bytes)), "seed {seed}");
        for name in ["map_input_records", "map_output_records"] {
            assert_eq!(results.counter("task", name), text.lines().count() as i64, "seed {seed}");
        }
        assert_eq!(results.counter("task", "map_input_records") == 0, results.counter("task", "shuffle_bytes") == 0);
        assert_eq!(trial.run().unwrap().map_digests, results.map_digests, "seed {seed}");
    }
}

/// Emits each line with its own CRC-32 after it, as many record formats do.
struct Sealed;

impl Job for Sealed {
    type Key<'a> = &'a [u8];
    type Value = u8;

    fn new(_: &mut Setup<Self>) -> Result<Self> {
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        let line = line.text()?.as_bytes();
        out.emit(&[line, &crc32fast::hash(line).to_le_bytes()].concat()[..], 0);
        Ok(())
    }
}

#[test]
fn map_outputs_with_equal_checksums_have_different_digests() {
    let digests = |text| InMemoryJob::of::<Sealed>().file("in", text).reducers(1).run().unwrap().map_digests;
    assert_ne!(digests("pay 100\n"), digests("pay 999\n"));
}

#[test]
fn a_key_with_more_values_than_memory_is_streamed_and_named() {
    let text = "heavy\nheavy\nlight\nheavy\n".repeat(1000) + "rare\nrare\nonce\n";
    let results = InMemoryJob::of::<Offsets<false>>().file("in", &text).engine(2000, false).run().unwrap();
    assert!(results.text().starts_with(&format!("heavy\t{:?}\n", offsets_by_line(&text)["heavy"])));
    assert!(results.counter("task", "spilled_bytes") > 20_000);
    let heavy = [("heavy", 3000), ("light", 1000), ("rare", 2)];
    assert_eq!(results.heavy_keys, heavy.map(|(key, records)| HeavyKey { key: key.into(), records }));
}

#[test]
fn combining_is_given_up_only_if_it_gains_nothing() {
    let distinct: String = (0..5000).map(|number| format!("{number}\n")).collect();
    let repeated: String = (0..5000).map(|number| format!("{}\n", number / 2)).collect();
    for (text, combined) in [(distinct + "7\n7\n", 1..2000), (repeated, 2500..2600)] {
        let results = InMemoryJob::of::<Offsets<true>>().file("in", &text).engine(200_000, false).run().unwrap();
        let expected = offsets_by_line(&text).into_iter().map(|(line, offsets)| format!("{line}\t{offsets:?}\n"));
        assert_eq!(results.text(), expected.collect::<String>());
        assert_eq!(results.counter("task", "map_output_records"), text.lines().count() as i64);
        assert!(combined.contains(&results.counter("task", "combine_output_records")));
    }
}

/// The last two offsets of each line, partitioned by the line's length.
struct Latest;

impl Job for Latest {
    type Key<'a> = Grouped<&'a str, Reverse<u64>>;
    type Value = u64;
    const COMBINE: Combiner<u64> = Some(|_, _| ());

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.partition_by(|key, partitions| key.group.len() as u32 % partitions);
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        for _ in 0..2 {
            out.emit(Grouped { group: line.text()?, order: Reverse(line.offset()) }, line.offset());
        }
        Ok(())
    }

    fn reduce(&mut self, key: Self::Key<'_>, offsets: Values<u64>, out: &mut Output) -> Result {
        // The combiner may or may not have met both copies.
        let second = offsets.take(3).find(|&offset| offset != key.order.0);
        out.write(key.group, format!("{} {second:?}", key.order.0))
    }
}

#[test]
fn a_secondary_sort_orders_values_and_unread_ones_are_dropped() {
    for seed in 0..30 {
        let mut rng = Rng::with_seed(seed);
        let text = random_lines(&mut rng);
        let mut expected = Vec::from_iter(offsets_by_line(&text));
        expected.sort_by_key(|(line, _)| line.len() % 3);
        let expected = expected
            .iter_mut()
            .map(|(line, offsets)| format!("{line}\t{} {:?}\n", offsets.pop().unwrap(), offsets.pop()));
        let results = with_random_buffers(InMemoryJob::of::<Latest>(), &mut rng, &text).reducers(3).run().unwrap();
        assert_eq!(results.text(), expected.collect::<String>(), "seed {seed}");
    }
}

/// Sorts lines, through a combiner that keeps a mark for each copy and emits backwards.
struct Tallies;

impl RawJob for Tallies {
    fn map(&mut self, _: &Task, input: &mut MapInput, output: &mut MapSink) -> Result {
        output.set_combiner(Box::new(|run, output| {
            let mut marks = BTreeMap::<_, Vec<u8>>::new();
            while let Some((partition, record)) = run.next_record() {
                marks.entry((partition, record.sort)).or_default().extend(record.payload);
            }
            marks
                .iter()
                .rev()
                .try_for_each(|((partition, line), marks)| output.emit(*partition, line, line.len(), marks))
        }));
        while let Some(block) = input.next_block()? {
            block.records().try_for_each(|line| output.emit(0, &line, line.len(), b"+"))?;
        }
        Ok(())
    }

    fn reduce(&mut self, _: &Task, input: &mut ReduceInput, output: &mut Output) -> Result {
        while let Some(record) = input.next_record()? {
            raw::write_lines(output, &[record.sort, b"\n"].concat().repeat(record.payload.len()))?;
        }
        Ok(())
    }
}

#[test]
fn a_combiner_of_whole_runs_may_emit_in_any_order() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let text = random_lines(&mut rng);
        let program = JobRegistry::new().raw_job("tallies", |_, _| Ok(Box::new(Tallies)));
        let results = with_random_buffers(InMemoryJob::new(program, protocol::JobConfig::default()), &mut rng, &text)
            .run()
            .unwrap();
        let mut lines = Vec::from_iter(text.lines());
        lines.sort_unstable();
        assert_eq!(Vec::from_iter(results.text().lines()), lines, "seed {seed}");
        assert_eq!(results.counter("task", "output_records"), lines.len() as i64);
    }
}
