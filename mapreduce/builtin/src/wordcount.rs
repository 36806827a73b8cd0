//! The `wordcount` job: writes `word TAB count` for each word.

use chunkmill_job::{Combiner, Emitter, Job, Output, Record, Result, Setup, Values, words};

pub struct WordCount;

impl Job for WordCount {
    type Key<'a> = &'a [u8];
    type Value = u64;
    const COMBINE: Combiner<u64> = Some(|total, count| *total += count);

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.kv_as_text();
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        words(&line).for_each(|word| out.emit(word, 1));
        Ok(())
    }

    fn reduce(&mut self, word: &[u8], counts: Values<u64>, out: &mut Output) -> Result {
        out.write(word, counts.sum::<u64>())
    }
}
