//! Limits on a task's silence and memory, and on a job's time.

use chunkmill_tests::Run;

use crate::target::{Target, on_both};

on_both!(a_silent_task_is_ended_only_under_a_task_timeout, a_job_ends_at_its_timeout, a_task_is_killed_for_memory);

fn run(target: &Target, mapper: &str, options: &str) -> Run {
    target.command(&format!("run --mapper '{mapper}' --input @/in --max-attempts 1 {options}"))
}

fn a_silent_task_is_ended_only_under_a_task_timeout(target: &Target) {
    target.put("@/in", "x\n");
    let busy = |sign| format!("for i in $(seq 40); do {sign}; sleep 0.1; done");
    let spared = [
        run(target, "sleep 4; cat", "--output @/quiet"),
        run(target, &busy("echo x"), "--output @/writing --task-timeout 3s"),
        run(target, &busy("echo reporter:status:busy >&2"), "--output @/reporting --task-timeout 3s"),
    ];
    let spared = spared.map(Run::spawn);
    run(target, "sleep 1000", "--output @/silent --task-timeout 500ms")
        .fails("neither read, wrote nor reported for 500ms");
    spared.into_iter().for_each(|job| drop(job.wait().expect(0, "")));
}

fn a_job_ends_at_its_timeout(target: &Target) {
    target.put("@/in", "x\n");
    let gate = target.gate("gate");
    let line = format!("run --mapper {} --input @/in --output @/out --timeout 1s", gate.command());
    target.command(&line).fails("timed out after 1s");
    gate.wait_for(0);
    assert!(!target.exists("@/out"));
}

fn a_task_is_killed_for_memory(target: &Target) {
    target.put("@/in", "x\n");
    // `tail` keeps the whole of its one line, and the sleep keeps it waiting for the end.
    let hog = "(head -c 150000000 /dev/zero; sleep 1000) | tail -n 1";
    let outcome = run(target, hog, "--output @/out --memory 100MiB").fails("killed for memory at a peak of ");
    let peak = outcome.stderr.split("a peak of ").nth(1).and_then(|rest| rest.split_once(" MiB")).unwrap().0;
    assert!((100.0..250.0).contains(&peak.parse::<f64>().unwrap()), "{outcome:?}");
    run(target, "cat", "--output @/out --memory 100MiB").succeeds();
}
