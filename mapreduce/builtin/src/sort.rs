//! The `sort` job: writes every line, in byte order across the part files.

use chunkmill_job::{Emitter, Job, Output, Record, Result, Setup, Values};

pub struct Sort;

impl Job for Sort {
    type Key<'a> = &'a [u8];
    type Value = ();

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.kv_as_text().partition_by_range().require_reduce().reuse_process();
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(&line, ());
        Ok(())
    }

    fn reduce(&mut self, line: &[u8], mut copies: Values<()>, out: &mut Output) -> Result {
        copies.try_for_each(|()| out.line(line))
    }
}
