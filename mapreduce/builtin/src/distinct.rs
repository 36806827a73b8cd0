//! The `distinct` job: writes each different line once.

use chunkmill_job::{Combiner, Emitter, Job, Output, Record, Result, Setup, Values};

pub struct Distinct;

impl Job for Distinct {
    type Key<'a> = &'a [u8];
    type Value = ();
    const COMBINE: Combiner<()> = Some(|_, _| ());

    fn new(setup: &mut Setup<Self>) -> Result<Self> {
        setup.kv_as_text().require_reduce().reuse_process();
        Ok(Self)
    }

    fn map(&mut self, line: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(&line, ());
        Ok(())
    }

    fn reduce(&mut self, line: &[u8], _: Values<()>, out: &mut Output) -> Result {
        out.line(line)
    }
}
