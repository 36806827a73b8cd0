//! Counts words: `mapreduce run --program wordcount --input /books --output /counts`.

use chunkmill_job::{Combiner, Emitter, Job, Output, Program, Record, Result, Setup, Values, words};

struct WordCount;

impl Job for WordCount {
    type Key<'a> = &'a [u8];
    type Value = u64;
    const COMBINE: Combiner<u64> = Some(|total, count| *total += count);

    fn new(_: &mut Setup<Self>) -> Result<Self> {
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

fn main() {
    Program::new().job::<WordCount>("wordcount").main()
}

#[test]
fn counts_words() {
    let results = chunkmill_job::Trial::of::<WordCount>().file("play.txt", "to be or\nnot to be\n").run().unwrap();
    assert_eq!(results.text(), "be\t2\nnot\t1\nor\t1\nto\t2\n");
}
