//! Starting, following, sharing and ending jobs, and what they leave behind.

use std::io::Write;

use chunkmill_tests::{Signal, skip, wait_until};
use serde_json::{Value, json};

use crate::target::{Gate, Target, on_both};

on_both!(
    ctrl_c_kills_the_job_and_leaves_nothing,
    what_a_task_starts_in_another_session_ends_with_it,
    a_task_keeps_within_its_memory_though_one_key_exceeds_it
);

fn id(report: &Value) -> &str {
    report["job"].as_str().unwrap()
}

fn what_a_task_starts_in_another_session_ends_with_it(target: &Target) {
    target.put("@/in", "a\n");
    for ending in ["success", "kill", "lost worker"] {
        let (stray, gate) =
            (target.gate(&format!("stray-{}", ending.len())), target.gate(&format!("gate-{}", ending.len())));
        target
            .write("map.sh", format!("(setsid sh -c {} >/dev/null 2>&1 &); sh -c {}", stray.command(), gate.command()));
        let line = "run --mapper 'timeout 1000 sh map.sh' --file map.sh --input @/in --output @/out --overwrite";
        let run = target.command(line).spawn();
        [&stray, &gate].into_iter().for_each(|gate| gate.wait_for(1));
        match (ending, target.nodes()) {
            ("success", _) => gate.open(),
            ("kill", _) => run.signal(Signal::INT),
            (_, Some(cluster)) => (1..=2).for_each(|node| cluster.kill(&format!("node-{node}"))),
            (_, None) => run.signal(Signal::KILL),
        }
        [&stray, &gate].into_iter().for_each(|gate| gate.wait_for(0));
        if ending != "lost worker" {
            run.wait();
        }
    }
}

fn ctrl_c_kills_the_job_and_leaves_nothing(target: &Target) {
    target.put("@/in", "a\n");
    let gate = target.gate("gate");
    let run = target.command(&format!("run --mapper {} --input @/in --output @/out --json", gate.command())).spawn();
    gate.wait_for(1);
    target.command("run sort --input @/in --output @/out").fails("claims");
    run.signal(Signal::INT);
    let report = run.wait().expect(1, "was killed").json();
    assert_eq!(report["state"], "killed");
    gate.wait_for(0);
    target.wait_until_tidy();
    assert!(!target.exists("@/out"));
    assert_eq!(target.command(&format!("status {}", id(&report))).json()["state"], "killed");
    target.command("run sort --input @/in --output @/out").succeeds();
}

fn a_task_keeps_within_its_memory_though_one_key_exceeds_it(target: &Target) {
    target.put("@/in", "one line\n");
    let mapper = format!("'yes \"key\t{}\" | head -n 50000'", "v".repeat(995));
    let run = |memory| format!("run --mapper {mapper} --reducer 'wc -c' --input @/in --output @/out {memory}");
    let report = target.command(&run("--task-memory 4MiB --memory 40MiB")).json();
    assert_eq!(target.text("@/out").trim(), "50000000");
    assert!(report["counters"]["task"]["spilled_bytes"].as_u64() > Some(0), "{report}");

    let hoarder = "'x=$(head -c 60000000 /dev/zero | tr \"\\0\" x); sleep 600'";
    let line = format!("run --mapper {hoarder} --memory 40MiB --max-attempts 1 --input @/in --output @/hoard");
    target.command(&line).fails("killed for memory");
}

#[test]
fn a_detached_job_is_listed_waited_for_and_killed() {
    let target = Target::cluster("--nodes 3 --slots 1");
    target.put("/in", "b\na\n");
    let gate = target.gate("gate");
    let run = |rest| target.command(&format!("run --mapper {} --input /in --detach {rest}", gate.command()));
    let first = run("--output /first --name nightly --replicas 2").json();
    let second = run("--output /second").succeeds().text().trim().to_owned();
    gate.wait_for(2);
    assert_eq!(first["state"], "running");
    assert!(!target.exists("/first"));
    let listing = target.command("list").succeeds().text();
    assert!(listing.lines().any(|line| [id(&first), "nightly", "running"].iter().all(|word| line.contains(word))));
    assert!(target.command("status 1").succeeds().text().contains("0 of 1 map"));

    let waiter = target.command(&format!("wait {second}")).spawn();
    target.command(&format!("kill {second}")).succeeds();
    waiter.wait().expect(1, "was killed");
    gate.wait_for(1);
    gate.open();
    assert_eq!(target.command(&format!("wait {}", id(&first))).json()["state"], "succeeded");
    target.command("kill 1").fails("already succeeded");
    assert_eq!((target.text("/first"), target.exists("/second")), ("a\nb\n".into(), false));
    assert_eq!(target.nodes().unwrap().locate("/first/part-00000")[0].nodes.len(), 2);
    let jobs = target.command("list").json();
    assert_eq!([&jobs[0]["state"], &jobs[1]["state"]], [&json!("succeeded"), &json!("killed")]);
    target.wait_until_tidy();
}

#[test]
fn a_job_outlives_a_lost_client_and_reads_its_input_as_it_was() {
    let target = Target::cluster("--nodes 1 --set replicas=1 --slots 1");
    target.put("/in", "a\nb\n");
    let gate = target.gate("gate");
    let run =
        target.command(&format!("run --mapper {} --split-size 2 --input /in --output /out", gate.command())).spawn();
    gate.wait_for(1);
    drop(run);
    target.put("/in", "changed\n");
    gate.open();
    target.command("wait 1").succeeds();
    assert_eq!(target.text("/out"), "a\nb\n");
}

#[test]
fn a_later_job_gets_its_share_of_the_slots() {
    let target = Target::cluster("--nodes 1 --set replicas=1 --slots 4");
    target.put("/in", "x\n".repeat(12));
    let (early, late) = (target.gate("early"), target.gate("late"));
    let submit = |gate: &Gate, output| {
        let options = "--split-size 2 --reducers 0 --no-backup-tasks --detach --input /in";
        target.command(&format!("run --mapper {} {options} --output {output}", gate.command())).succeeds();
    };
    submit(&early, "/early");
    early.wait_for(4);
    submit(&late, "/late");
    early.let_present_pass();
    wait_until("four more maps have started", || early.arrivals().len() + late.arrivals().len() == 8);
    assert_eq!([early.waiting(), late.waiting()], [2, 2]);
}

#[test]
fn no_task_outlives_a_killed_node_and_its_scratch_goes_when_it_returns() {
    let target = Target::cluster("--nodes 1 --set replicas=1");
    let (cluster, gate) = (target.nodes().unwrap(), target.gate("gate"));
    target.put("/in", "a\n");
    target
        .command(&format!("run --mapper cat --reducer {} --input /in --output /out --detach", gate.command()))
        .succeeds();
    gate.wait_for(1);
    cluster.kill("node-1");
    gate.wait_for(0);
    assert!(!target.scratch().is_empty());
    target.command("kill 1").succeeds();
    cluster.up();
    target.wait_until_tidy();
}

#[test]
fn no_task_outlives_a_killed_local_run_and_the_next_clears_its_scratch() {
    let target = Target::local();
    let gate = target.gate("gate");
    target.put("@/in", "a\n");
    let run =
        target.command(&format!("run --mapper cat --reducer {} --input @/in --output @/out", gate.command())).spawn();
    gate.wait_for(1);
    drop(run);
    gate.wait_for(0);
    assert!(!target.scratch().is_empty());
    target.command("run sort --input @/in --output @/out").succeeds();
    target.wait_until_tidy();
}

#[test]
fn a_record_of_64_mib_is_read_and_one_past_the_limit_is_refused() {
    let target = Target::local();
    let record_of = |mebibytes: u64| {
        let mut file = std::fs::File::options().create(true).append(true).open(target.at("@/in")).unwrap();
        file.set_len(mebibytes << 20).and_then(|()| file.write_all(b"\n")).unwrap();
    };
    record_of(64);
    target.command("run --mapper 'wc -c' --split-size 1GiB --input @/in --output @/out").succeeds();
    assert_eq!(target.text("@/out").trim(), ((64 << 20) + 1).to_string());
    target.remove("@/in");
    record_of(257);
    target.command("run sort --split-size 1GiB --input @/in --output @/more").fails("256 MiB");
}

#[test]
fn progress_is_drawn_on_a_terminal_and_nowhere_else() {
    let target = Target::local();
    if target.sh("script -V").outcome().status != Some(0) {
        return skip("needs util-linux's script");
    }
    let gate = target.gate("gate");
    target.put("@/in", "a\n");
    let line = format!("mapreduce run --local --mapper {} --input data/in --output out --overwrite", gate.command());
    let screen = target.write("screen", "");
    let on_terminal = format!("stty cols 120 rows 24; {line}");
    let run = target.run("script").args(["-qefc", &on_terminal]).args([screen]).env("TERM", "xterm").spawn();
    wait_until("the bar is drawn", || String::from_utf8_lossy(&target.read("screen")).contains("maps 0/1"));
    gate.open();
    assert!(run.wait().expect(0, "").text().contains("succeeded"));
    let piped = target.sh(&line).succeeds();
    assert!(piped.stderr.lines().count() == 1 && piped.text().contains("task.output_records"), "{piped:?}");
}

#[test]
fn a_local_input_may_grow_during_the_job_but_not_be_rewritten() {
    let target = Target::local();
    // Enough maps that some open the file only after it has changed.
    let maps = std::thread::available_parallelism().unwrap().get() + 2;
    let run_while = |name: &str, change: &str| {
        let gate = target.gate(name);
        target.put("@/in", "a\n".repeat(maps));
        let line = format!("run --mapper {} --split-size 2 --input @/in --output @/{name}", gate.command());
        let run = target.command(&line).spawn();
        wait_until("a map has started", || gate.waiting() > 0);
        target.sh(change).succeeds();
        gate.open();
        run.wait()
    };
    run_while("grown", "echo b >> data/in").expect(0, "");
    assert_eq!(target.text("@/grown"), "a\n".repeat(maps));
    run_while("rewritten", "printf b 1<> data/in").expect(1, "has changed since the job was submitted");
}

#[test]
fn a_local_job_may_ship_the_folder_that_its_output_goes_to() {
    let target = Target::local();
    target.write("in", "a\n");
    target.command("run --mapper 'ls -A work/' --file . --input in --output out").succeeds();
    assert_eq!(target.read("out/part-00000"), b"data\nin\n");
}
