//! Counts the k-mers of sequencing reads, with a reader of its own for four-line FASTQ.
//!
//! `mapreduce run --program fastq --param k=21 --input /reads/*.fastq.gz --output /kmers`

use std::num::NonZero;

use chunkmill_job::{Combiner, Emitter, Frame, Job, Output, Program, Reader, Record, Result, Setup, Values};

/// A read is a name after `@`, the bases, a `+` line and the qualities. The map gets the bases.
struct Fastq;

impl Reader for Fastq {
    fn read(&self, bytes: &[u8], at_end: bool) -> Result<Frame> {
        if matches!(bytes[0], b'\n' | b'\r') {
            return Ok(Frame::Skip(1));
        }
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| at_end || line.ends_with(b"\n"));
        let [Some(name), Some(bases), Some(plus), Some(qualities)] = std::array::from_fn(|_| lines.next()) else {
            return Ok(Frame::Incomplete);
        };
        let count = bases.trim_ascii_end().len();
        if !name.starts_with(b"@") || !plus.starts_with(b"+") || qualities.trim_ascii_end().len() != count {
            return Err("a FASTQ read is four lines: @name, bases, + and as many qualities".into());
        }
        let length = name.len() + bases.len() + plus.len() + qualities.len();
        Ok(Frame::Record { body: name.len()..name.len() + count, length })
    }
}

struct Kmers {
    k: usize,
}

impl Job for Kmers {
    type Key<'a> = &'a [u8];
    type Value = u64;
    const COMBINE: Combiner<u64> = Some(|total, count| *total += count);

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.reader(Fastq);
        Ok(Self { k: setup.param("k")?.map_or(21, NonZero::<usize>::get) })
    }

    fn map(&mut self, bases: Record, out: &mut Emitter<Self>) -> Result {
        bases.windows(self.k).filter(|kmer| !kmer.contains(&b'N')).for_each(|kmer| out.emit(kmer, 1));
        Ok(())
    }

    fn reduce(&mut self, kmer: &[u8], counts: Values<u64>, out: &mut Output) -> Result {
        out.write(kmer, counts.sum::<u64>())
    }
}

fn main() {
    Program::new().job::<Kmers>("kmers").main()
}

#[test]
fn qualities_that_look_like_a_name_fool_no_split() {
    let reads = "@one\nACGT\n+\n@@+@\n@two\r\nCGNAC\r\n+two\r\n+@III\r\n\n@three\nAC\n+\n@I";
    let trial = chunkmill_job::Trial::of::<Kmers>().param("k", 2);
    for split_bytes in 1..=reads.len() as u64 {
        let results = trial.clone().file("reads.fastq", reads).split_bytes(split_bytes).run().unwrap();
        assert_eq!(results.text(), "AC\t3\nCG\t2\nGT\t1\n");
    }
    let cut = trial.file("cut.fastq", &reads[..25]).run().unwrap_err();
    assert_eq!(cut.to_string(), "cannot read cut.fastq: it ends within the record at byte 17");
}
