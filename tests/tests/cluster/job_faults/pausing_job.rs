//! A job whose tasks say where they run, and wait wherever the test tells them to.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use chunkmill_tests::{Cluster, Running, wait_for, wait_until};
use serde_json::Value;

use crate::target::files_under;

pub const MAPS: usize = 9;
pub const LAST_MAP: &str = "map-8";
/// Enough to reach every partition.
const KEYS: usize = 16;

/// A map reads its number, and gives it to every key. The first reduce to start is `reduce-first`, all others `reduce`.
const SCRIPT: &str = r#"
cd "$(dirname "$0")" || exit 1
if [ "$1" = map ]; then read -r number; task=map-$number; else task=reduce; mkdir first 2>/dev/null && task=reduce-first; fi
echo "reporter:counter:puppet,$1,1" >&2
echo "$task $CHUNKMILL_NODE" >>runs
while [ -e "hold-$task" ] || [ -e "hold-$1-on-$CHUNKMILL_NODE" ]; do sleep 0.05; done
if [ -e "break-$CHUNKMILL_NODE" ] || rm "fail-$task" 2>/dev/null; then exit 1; fi
[ "$1" = map ] || exec cat
[ -e vary ] && number="$number $$"
for key in a b c d e f g h i j k l m n o p; do printf '%s\t%s\n' $key "$number"; done
"#;

pub struct PausingJob {
    pub cluster: Cluster,
}

impl PausingJob {
    pub fn on(cluster_options: &str) -> Self {
        let cluster = Cluster::start(&format!("--slots 1 {cluster_options}"));
        cluster.put("/in", (0..MAPS).map(|map| format!("{map}\n")).collect::<String>());
        cluster.write("task.sh", SCRIPT);
        cluster.write("runs", "");
        Self { cluster }
    }

    pub fn start(&self, options: &str) -> Running {
        let [mapper, reducer] =
            ["map", "reduce"].map(|role| format!("sh {} {role}", self.cluster.path("task.sh").display()));
        let run = self.cluster.mapreduce(["run", "--mapper", &mapper, "--reducer", &reducer, "--split-size", "2"]);
        run.args(["--input", "/in", "--output", "/out", "--json"]).args(options.split_whitespace()).spawn()
    }

    /// Returns once the last map waits and all others are done.
    pub fn start_and_hold_last_map(&self) -> Running {
        self.tell(&format!("hold-{LAST_MAP}"));
        let job = self.start("--reducers 2 --no-backup-tasks");
        self.wait_for_runs(LAST_MAP, 1);
        self.wait_for_report("all maps but one are done", |report| report["maps_done"] == MAPS - 1);
        job
    }

    /// `hold-TASK`, `hold-map-on-NODE`, `fail-TASK` (once), `break-NODE` or `vary`.
    pub fn tell(&self, order: &str) {
        self.cluster.write(order, "");
    }

    pub fn release(&self, what: &str) {
        fs::remove_file(self.cluster.path(format!("hold-{what}"))).unwrap();
    }

    /// The nodes on which a task has been started, in order.
    pub fn runs(&self, task: &str) -> Vec<String> {
        let runs = String::from_utf8(self.cluster.read("runs")).unwrap();
        let runs = runs.lines().filter_map(|line| line.split_once(' '));
        runs.filter(|(name, _)| *name == task).map(|(_, node)| node.to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_for_runs(&self, task: &str, count: usize) {
        wait_until(&format!("{task} has started {count} times"), || self.runs(task).len() >= count);
    }

    #[track_caller]
    pub fn wait_for_report(&self, what: &str, is_it: impl Fn(&Value) -> bool) -> Value {
        wait_for(what, || Some(self.cluster.mapreduce(["status", "1"]).json()).filter(&is_it))
    }

    pub fn map_outputs(&self) -> Vec<PathBuf> {
        let outputs = |name: &String| files_under(&self.cluster.member_folder(name).join("outputs"));
        self.cluster.members().iter().flat_map(outputs).collect()
    }

    /// Every key must have each map's value once, all in the same version, and each task must have counted once.
    #[track_caller]
    pub fn expect_exact_result(&self, job: Running) -> Value {
        let report = job.wait().expect(0, "").json();
        let output = String::from_utf8(self.cluster.cat("/out/part-*")).unwrap();
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (key, value) in output.lines().map(|line| line.split_once('\t').unwrap()) {
            values.entry(key).or_default().push(value);
        }
        let versions: BTreeSet<_> = values.values().collect();
        assert!(values.len() == KEYS && versions.len() == 1, "{values:?}");
        assert_eq!(values["a"].iter().map(|value| &value[..1]).collect::<String>(), "012345678");
        let counters = &report["counters"];
        assert!(counters["puppet"]["map"] == MAPS && counters["puppet"]["reduce"] == report["reduces"], "{report}");
        assert!(counters["task"]["map_input_records"] == MAPS, "{report}");
        assert!(counters["task"]["output_records"] == MAPS * KEYS, "{report}");
        report
    }
}

/// All but the last.
pub fn early_maps() -> impl Iterator<Item = String> {
    (0..MAPS - 1).map(|map| format!("map-{map}"))
}
