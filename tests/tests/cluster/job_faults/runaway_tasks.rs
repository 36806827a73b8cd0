//! Tasks that allocate or fork until they are killed. The limits are set low, and each task gives up by itself at a few
//! times the limit, so that a fault fails a test and spares the machine. tests/limits/run.sh has tasks that never stop.

use std::path::Path;

use chunkmill_mapreduce_worker::process::available_protection;
use chunkmill_tests::{Run, skip};

use crate::target::{Target, on_both};

on_both!(
    memory_counts_wherever_a_task_keeps_it,
    processes_and_threads_count_and_all_end,
    a_task_may_exceed_its_share_and_pages_that_it_shares_count_once,
    a_file_on_which_a_command_runs_away_is_named_or_skipped,
);

const PYTHON: &str = "/usr/bin/python3";
const SCRIPT: &str = r#"
import mmap, os, subprocess, sys, threading, time

MIB = 1 << 20

def in_children(count, act):
    for _ in range(count):
        if os.fork() == 0:
            kept = act()
            time.sleep(60)
            os._exit(0)

def fill(descriptor):
    for _ in range(700):
        os.write(descriptor, bytes(MIB))

def shared_mapping():
    mapping = mmap.mmap(-1, 700 * MIB)
    for _ in range(700):
        mapping.write(bytes(MIB))
    return mapping

def closed_files():
    for number in range(700):
        with open(f"/dev/shm/{number}", "wb") as file:
            file.write(bytes(MIB))

def model():
    weights = b"x" * (220 * MIB)
    for _ in range(10):
        for _ in range(4):
            if os.fork() == 0:
                time.sleep(0.3)
                os._exit(0)
        for _ in range(4):
            assert os.wait()[1] == 0
        subprocess.run("true")
    print("loaded")
    sys.exit()

kept = {
    "heap": lambda: [b"x" * MIB for _ in range(700)],
    "small-processes": lambda: in_children(70, lambda: b"x" * (10 * MIB)),
    "memfd": lambda: fill(os.memfd_create("hoard")),
    "shared-mapping": shared_mapping,
    "closed-files": closed_files,
    "threads": lambda: [threading.Thread(target=time.sleep, args=(60,)).start() for _ in range(600)],
    "sessions": lambda: in_children(300, lambda: (os.setsid(), os.execvp("sleep", ["sleep", sys.argv[2]]))),
    "model": model,
}[sys.argv[1]]()
time.sleep(60)
"#;

/// Limits all of a node's tasks to 300 MiB and 200 processes. Returns false if the test cannot run.
fn prepare(target: &Target) -> bool {
    if !Path::new(PYTHON).exists() {
        skip("python3 is missing");
        return false;
    }
    if let Some(cluster) = target.nodes() {
        for node in cluster.members().iter().filter(|name| name.starts_with("node")) {
            cluster.kill(node);
            cluster.configure(node, "memory-limit = '300MiB'\nprocess-limit = 200");
        }
        cluster.up();
        assert!(cluster.log("node-1").contains("tasks are limited to 300.0 MiB and 200 processes and threads in all"));
    }
    target.write("runaway.py", SCRIPT);
    target.put("@/in", "x\n");
    true
}

fn limited(target: &Target, options: &str) -> Run {
    let run = target.command(&format!("run --file runaway.py --task-memory 16MiB {options}"));
    run.env("CHUNKMILL_MEMORY_LIMIT", "300MiB").env("CHUNKMILL_PROCESS_LIMIT", "200")
}

fn run_away(target: &Target, how: &str) -> Run {
    let options = "--input @/in --output @/out --overwrite --reducers 0 --max-attempts 1";
    limited(target, &format!("--mapper '{PYTHON} runaway.py {how}' {options}"))
}

fn memory_counts_wherever_a_task_keeps_it(target: &Target) {
    if !prepare(target) {
        return;
    }
    let setting = if target.nodes().is_some() { "memory-limit in the node's" } else { "CHUNKMILL_MEMORY_LIMIT" };
    // Only a confined task has a `/dev/shm` of its own.
    let has_own_shm = target.nodes().is_some() && available_protection().shortfall().is_none();
    for how in
        ["heap", "small-processes", "memfd", "shared-mapping"].into_iter().chain(has_own_shm.then_some("closed-files"))
    {
        let error = run_away(target, how).fails("killed for memory at a peak of ").stderr;
        let peak: f64 = error.split("a peak of ").nth(1).unwrap().split(" MiB").next().unwrap().parse().unwrap();
        assert!((300.0..900.0).contains(&peak), "{how}: {error}");
        assert!(["may have 300.0 MiB", "--memory", setting].iter().all(|it| error.contains(it)), "{how}: {error}");
    }
}

fn processes_and_threads_count_and_all_end(target: &Target) {
    if !prepare(target) {
        return;
    }
    let cause = "processes and threads; all tasks together may have 200";
    run_away(target, "threads").fails(cause);
    let seconds = format!("60.{}", fastrand::u32(..));
    run_away(target, &format!("sessions {seconds}")).fails(cause);
    let commands =
        std::fs::read_dir("/proc").unwrap().flatten().flat_map(|it| std::fs::read(it.path().join("cmdline")));
    assert_eq!(commands.filter(|command| command.ends_with(format!("{seconds}\0").as_bytes())).count(), 0);
}

fn a_task_may_exceed_its_share_and_pages_that_it_shares_count_once(target: &Target) {
    if prepare(target) {
        run_away(target, "model").succeeds();
        assert_eq!(target.text("@/out"), "loaded\n");
    }
}

fn a_file_on_which_a_command_runs_away_is_named_or_skipped(target: &Target) {
    if !prepare(target) {
        return;
    }
    ["a", "poison", "z"].iter().for_each(|name| target.put(&format!("@/files/{name}"), name));
    let command = format!("if grep -q poison {{in}}; then {PYTHON} runaway.py heap; fi; cat {{in}} > {{out}}");
    let line = format!("--each-file '{command}' --input @/files --output @/out --files-per-task 3 --max-attempts 1");
    let error = limited(target, &line).fails("killed for memory").stderr;
    assert!(error.contains("files/poison"), "{error}");
    let report = limited(target, &format!("{line} --skip-bad-files 1")).json();
    assert!(report["skipped"][0]["file"].as_str().unwrap().ends_with("poison"), "{report}");
    assert!(target.exists("@/out/a") && target.exists("@/out/z"));
}

#[test]
fn a_users_runaway_dies_alone_beside_a_larger_task_that_has_reserved_its_memory() {
    if let Some(shortfall) = available_protection().shortfall() {
        return skip(&shortfall);
    }
    let target = Target::cluster("--nodes 1 --slots 2 --set replicas=1");
    if !prepare(&target) {
        return;
    }
    let (cluster, gate) = (target.nodes().unwrap(), target.gate("gate"));
    cluster.add_user("ada");
    let daemons = ["master-1", "node-1"].map(|name| cluster.pid(name));
    let hold = "import os, sys; kept = b'x' * (170 << 20); sys.exit(os.system(sys.argv[1]))";
    target.write("hold.py", hold);
    target.write("wait.sh", gate.command().trim_matches('\''));
    let mapper = format!("--mapper '{PYTHON} hold.py \"sh wait.sh\"' --file hold.py --file wait.sh");
    let neighbour = format!("run {mapper} --memory 250MiB --input @/in --output @/kept --max-attempts 1");
    let neighbour = target.command(&neighbour).spawn();
    gate.wait_for(1);
    let as_user = |how| run_away(&target, how).args(["--cluster", "ada"]);
    as_user("heap").fails("over its share of 50.0 MiB");
    as_user("closed-files").fails("over its share of 50.0 MiB");
    as_user("sessions 60").fails("processes and threads, over its share of 100");
    gate.open();
    neighbour.wait().expect(0, "");
    assert_eq!(target.text("@/kept").trim(), "x");
    assert_eq!(["master-1", "node-1"].map(|name| cluster.pid(name)), daemons);
}

#[test]
fn a_limit_that_makes_no_sense_is_refused() {
    let target = Target::local();
    target.put("@/in", "x\n");
    let run = || target.command("run wordcount --input @/in --output @/out");
    run().env("CHUNKMILL_MEMORY_LIMIT", "lots").fails("CHUNKMILL_MEMORY_LIMIT must be a size");
    run().env("CHUNKMILL_PROCESS_LIMIT", "1").fails("CHUNKMILL_PROCESS_LIMIT must be a number");
    run().succeeds();
}
