//! The `top` job: from `key TAB count` lines, writes the `n` largest counts in descending order, with ties by key.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use chunkmill_job::{Emitter, Job, Output, Record, Result, Setup, Values};

pub struct Top {
    n: usize,
    /// In a map, the best lines so far, with the worst of them on top.
    best: BinaryHeap<(Reverse<i64>, Vec<u8>)>,
    written: usize,
}

impl Job for Top {
    type Key<'a> = (Reverse<i64>, &'a [u8]);
    type Value = ();

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        // Only a reduce that sees the best of every map can choose among them.
        setup.kv_as_text().partition_by(|_, _| 0).default_reducers(1).require_reduce().reuse_process();
        Ok(Self { n: setup.param("n")?.unwrap_or(10), best: BinaryHeap::new(), written: 0 })
    }

    fn map(&mut self, line: Record, _: &mut Emitter<Self>) -> Result {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let (key, count) = parse(&line).ok_or_else(|| {
            let start = String::from_utf8_lossy(&line[..line.len().min(80)]);
            format!("top reads lines of a key, a TAB and a whole number, as wordcount writes them, not {start:?}")
        })?;
        if self.best.len() < self.n {
            self.best.push((Reverse(count), key.to_vec()));
        } else if let Some(mut worst) = self.best.peek_mut()
            && (Reverse(count), key) < (worst.0, worst.1.as_slice())
        {
            *worst = (Reverse(count), key.to_vec());
        }
        Ok(())
    }

    fn end_map(&mut self, out: &mut Emitter<Self>) -> Result {
        self.best.iter().for_each(|(count, key)| out.emit((*count, key), ()));
        Ok(())
    }

    fn reduce(&mut self, (Reverse(count), key): Self::Key<'_>, copies: Values<()>, out: &mut Output) -> Result {
        for () in copies.take(self.n - self.written) {
            out.write(key, count)?;
            self.written += 1;
        }
        Ok(())
    }
}

fn parse(line: &[u8]) -> Option<(&[u8], i64)> {
    let tab = memchr::memrchr(b'\t', line)?;
    Some((&line[..tab], str::from_utf8(line[tab..].trim_ascii()).ok()?.parse().ok()?))
}
