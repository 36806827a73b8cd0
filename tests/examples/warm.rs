//! A job for tests, whose process serves one task after another. Each map takes a line with an order, leaves files
//! wherever it can, and emits the line with the number of maps that its process has run and its helper's process id.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use chunkmill_job::{Emitter, Job, Output, Record, Result, Setup, Task, Values};
use chunkmill_task::job_registry::JobRegistry;

static MAPS: AtomicU32 = AtomicU32::new(0);
static HELPER: OnceLock<u32> = OnceLock::new();

struct Warm;

fn folder(variable: &str) -> PathBuf {
    env::var_os(variable).expect("the worker sets it").into()
}

impl Job for Warm {
    type Key<'a> = &'a str;
    type Value = ();

    fn new(_: &mut Setup<Self>) -> Result<Self> {
        Ok(Self)
    }

    fn start(&mut self, task: &Task) -> Result {
        assert_eq!(env::var("CHUNKMILL_ATTEMPT")?, task.attempt().to_string());
        assert_eq!(fs::read_dir(".")?.count(), 1);
        assert_eq!(fs::read_to_string("shipped")?, "text");
        assert_eq!(fs::read_dir(folder("CHUNKMILL_OUTPUT"))?.count(), 0);
        assert_eq!(folder("HOME").join("model").exists(), HELPER.get().is_some());
        let helper = HELPER.get_or_init(|| Command::new("sleep").arg("600").spawn().map_or(0, |child| child.id()));
        assert!(fs::read_link(format!("/proc/{helper}/exe")).is_ok(), "the helper has ended");
        fs::write(folder("HOME").join("model"), "")?;
        fs::create_dir_all("left/behind")?;
        fs::remove_file("shipped")?;
        Ok(env::set_current_dir("left")?)
    }

    fn map(&mut self, record: Record, out: &mut Emitter<Self>) -> Result {
        let line = record.text()?;
        println!("printed {line}");
        fs::write(folder("CHUNKMILL_OUTPUT").join(line), out.task().attempt().to_string())?;
        match line {
            "once" if out.task().attempt() == 0 => return Err("told to fail once".into()),
            "fail" => return Err("told to fail".into()),
            "hang" => loop {
                std::thread::park();
            },
            _ => {}
        }
        let maps = MAPS.fetch_add(1, Ordering::Relaxed) + 1;
        out.emit(&format!("{line} {maps} {}", HELPER.get().expect("it was started")), ());
        Ok(())
    }

    fn reduce(&mut self, line: &str, _: Values<()>, out: &mut Output) -> Result {
        out.line(line)
    }
}

fn main() -> Result {
    chunkmill_task::runtime::serve_tasks(
        &JobRegistry::new().job::<Warm>("warm"),
        &env::args_os().nth(2).unwrap_or_default(),
    )
}
