//! A job for tests, which copies its lines but dies on some: `map HOW` in the map and `reduce HOW` in the reduce.
//! For the line `map number`, it also emits the number of its task.

use chunkmill_job::{Emitter, Job, Output, Program, Record, Result, Setup, Values};
use rustix::process::{Signal, getpid, kill_process};

struct Fragile;

fn die_if_told(stage: &str, line: &str) -> Result {
    match line.strip_prefix(stage) {
        Some(" panic") => panic!("told to panic"),
        Some(" error") => Err("told to fail".into()),
        Some(" crash") => std::process::abort(),
        Some(" kill") => Ok(kill_process(getpid(), Signal::KILL)?),
        Some(" hang") => loop {
            std::thread::park();
        },
        _ => Ok(()),
    }
}

impl Job for Fragile {
    type Key<'a> = &'a str;
    type Value = ();

    fn new(_: &mut Setup<Self>) -> Result<Self> {
        Ok(Self)
    }

    // Both emit before they die, so that anything a bad record leaves behind shows in the output.
    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        out.emit(record.text()?, ());
        if record.text()? == "map number" {
            out.emit(&out.task().number().to_string(), ());
        }
        die_if_told("map", record.text()?)
    }

    fn reduce(&mut self, line: &str, mut values: Values<()>, out: &mut Output) -> Result {
        values.try_for_each(|()| out.line(line))?;
        die_if_told("reduce", line)
    }
}

fn main() {
    Program::new().job::<Fragile>("fragile").main()
}
