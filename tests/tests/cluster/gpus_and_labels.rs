//! Jobs that need GPUs, or nodes with certain labels.

use std::collections::BTreeSet;

use chunkmill_mapreduce_worker::process::available_protection;
use chunkmill_tests::skip;
use serde_json::json;

use crate::target::Target;

const FOUR_MAPS: &str = "--input @/in --split-size 2 --reducers 0 --max-attempts 1 --overwrite --output @/out";

/// Prints what the task was told of its GPUs, and the names of those that it can open.
const PROBE: &str = r#"
opened=$(cd "$DEVICES" 2>/dev/null && for gpu in gpu0 gpu1; do (true <$gpu && true >$gpu) 2>/dev/null && echo $gpu; done)
echo "${CUDA_VISIBLE_DEVICES-unset}|$(echo "$CHUNKMILL_GPU_DEVICES" | sed "s|$DEVICES/||g")|$(echo $opened)"
"#;

/// Two nodes, of which the second has two GPUs and a label. Where the test may make device files, the GPUs are copies
/// of `/dev/null`.
fn cluster() -> Target {
    let target = Target::cluster("--nodes 2 --slots 3 --set replicas=1 --set dead-after=4s");
    let cluster = target.nodes().unwrap();
    let make = "mkdir dev; for gpu in dev/gpu0 dev/gpu1; do mknod $gpu c 1 3; cat $gpu || rm -f $gpu; touch $gpu; done";
    cluster.sh(make).succeeds();
    cluster.down();
    let devices = ["dev/gpu0", "dev/gpu1", "dev/missing"].map(|name| cluster.path(name));
    cluster.configure("node-2", &format!("gpus = {devices:?}\nlabels = {{ zone = 'b', disk = 'ssd' }}"));
    cluster.up();
    target.put("@/in", "1\n2\n3\n4\n");
    target
}

fn distinct_lines(target: &Target) -> Vec<String> {
    BTreeSet::from_iter(target.text("@/out").lines().map(str::to_owned)).into_iter().collect()
}

#[test]
fn a_task_can_open_only_the_gpus_that_it_was_given() {
    if let Some(shortfall) = available_protection().shortfall() {
        return skip(&shortfall);
    }
    let target = cluster();
    target.nodes().unwrap().add_user("ada");
    target.write("probe.sh", PROBE);
    let devices = target.path("dev").display().to_string();
    for member in ["", "--cluster ada"] {
        let probe = |options: &str| {
            let script = format!("--mapper 'sh probe.sh' --file probe.sh --env DEVICES={devices}");
            target.command(&format!("run {script} {FOUR_MAPS} {member} {options}")).succeeds();
            distinct_lines(&target)
        };
        assert_eq!(probe("--gpus 1"), ["0|gpu0|gpu0", "0|gpu1|gpu1"], "{member}");
        assert_eq!(probe("--gpus 2 --env CUDA_VISIBLE_DEVICES=7"), ["0,1|gpu0,gpu1|gpu0 gpu1"], "{member}");
        assert_eq!(probe("--require zone=b"), ["||"], "{member}");
    }
    let unasked = format!("run --mapper 'cat {devices}/gpu0' --require zone=b {FOUR_MAPS}");
    target.command(&unasked).fails("is a GPU, and a task can open only those that --gpus has given it");
}

#[test]
fn a_job_keeps_to_the_nodes_that_it_requires_and_fails_if_there_are_none() {
    let target = cluster();
    let run = |options: &str| target.command(&format!("run --mapper 'echo $CHUNKMILL_NODE' {FOUR_MAPS} {options}"));
    run("--require zone=b --require disk=ssd").succeeds();
    assert_eq!(distinct_lines(&target), ["node-2"]);
    let node = &target.nodes().unwrap().status()["nodes"][1];
    assert_eq!((&node["gpus"], &node["labels"]), (&json!(2), &json!({ "disk": "ssd", "zone": "b" })));
    run("--require zone=b --require disk=hdd").fails("no node that is up has disk=hdd, zone=b");
    run("--gpus 3").fails("--gpus 3 fits on no node that is up: the closest, node-2, has 2 GPUs, 3 slots");
    run("--gpus 65").misused("at most 64 GPUs");
    run("--require zone").misused("KEY=VALUE");
    run("--require 'zone=a b'").misused("cannot be a label's key or value");
    run("--require zone=a --require zone=b").misused("give it once");
}

#[test]
fn local_stages_take_turns_at_the_callers_gpus() {
    let target = Target::local();
    target.put("@/in", "1\n2\n3\n4\n");
    // A second task on the same GPU finds the folder there, and fails.
    let stage = |name: &str| {
        target.at(&format!(
            "[[stage]]\nname = '{name}'\ninput = '@/in'\noutput = '@/{name}'\nsplit-size = 2\nreducers = 0\n\
             max-attempts = 1\ngpus = 1\nrequire = {{ zone = 'b' }}\n\
             mapper = 'mkdir \"$TAKEN\" && sleep 0.1 && rmdir \"$TAKEN\" && echo $CUDA_VISIBLE_DEVICES'\n\
             env = {{ TAKEN = '@/taken' }}\n"
        ))
    };
    target.write("pipeline.toml", stage("first") + &stage("second"));
    target.command("pipeline pipeline.toml").env("CUDA_VISIBLE_DEVICES", "5").succeeds();
    assert_eq!(target.text("@/first") + &target.text("@/second"), "5\n".repeat(8));

    let too_many = target.command(&format!("run --mapper cat --gpus 2 {FOUR_MAPS}"));
    too_many.env("CUDA_VISIBLE_DEVICES", "5").fails("does not fit on this machine, which has 1 GPU");
}
