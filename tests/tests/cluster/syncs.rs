//! Shows from system calls that each acknowledgement follows its syncs.
//!
//! Packets are encrypted, so an acknowledgement is known by what it sets off: the master's commit follows a node's,
//! and the client's exit follows the master's. `strace` holds each sync back, so that nothing wins that race by luck.

use std::fs;
use std::time::SystemTime;

use chunkmill_tests::{Cluster, random_bytes, skip};

const DELAY_MS: u32 = 60;
/// Enough for the slow node to take various places in the chain.
const FILES: u64 = 8;

/// One system call, with its times in seconds since 1970.
#[derive(Debug)]
struct Call {
    began: f64,
    ended: f64,
    text: String,
}

struct Trace(Vec<Call>);

impl Trace {
    fn begin(cluster: &Cluster, name: &str) {
        let options = format!(
            "strace --seccomp-bpf -ff -ttt -T -y -z -s 512 -o trace-{name} \
             -e trace=/^(p?writev?(64)?|rename(at2?)?|f(data)?sync)$ -e inject=fsync,fdatasync:delay_enter={DELAY_MS}ms"
        );
        cluster.kill(name);
        cluster.restart_under(&options.split_whitespace().collect::<Vec<_>>(), name);
    }

    /// The calls that succeeded, in the order in which they began.
    fn read(cluster: &Cluster, name: &str) -> Self {
        let parse = |line: &str| {
            let (began, rest) = line.split_once(' ')?;
            let (text, lasted) = rest.strip_suffix('>')?.rsplit_once(" <")?;
            let (began, lasted): (f64, f64) = (began.parse().ok()?, lasted.parse().ok()?);
            Some(Call { began, ended: began + lasted, text: text.to_owned() })
        };
        let mut calls = Vec::new();
        for thread in fs::read_dir(cluster.path("")).unwrap().map(Result::unwrap) {
            if thread.file_name().to_string_lossy().starts_with(&format!("trace-{name}.")) {
                calls.extend(fs::read_to_string(thread.path()).unwrap().lines().filter_map(parse));
            }
        }
        calls.sort_by(|one: &Call, other| one.began.total_cmp(&other.began));
        Self(calls)
    }

    /// The calls with `name` in their name and `about` in their arguments.
    fn calls(&self, name: &str, about: &str) -> impl Iterator<Item = &Call> {
        let fits = move |(called, arguments): (&str, &str)| called.contains(name) && arguments.contains(about);
        self.0.iter().filter(move |call| call.text.split_once('(').is_some_and(fits))
    }

    #[track_caller]
    fn last(&self, name: &str, about: &str) -> &Call {
        self.calls(name, about).last().unwrap_or_else(|| panic!("there is no {name} of {about}"))
    }

    #[track_caller]
    fn after(&self, earlier: &Call, name: &str, about: &str) -> &Call {
        let call = self.calls(name, about).find(|call| call.began >= earlier.ended);
        call.unwrap_or_else(|| panic!("no {name} of {about} follows {earlier:?}"))
    }
}

#[test]
fn each_acknowledgement_follows_its_syncs() {
    let cluster = Cluster::start("");
    if cluster.sh("strace -o /dev/null true").outcome().status != Some(0) {
        return skip("tracing system calls needs strace");
    }
    Trace::begin(&cluster, "master-1");
    Trace::begin(&cluster, "node-1");
    cluster.up();
    let put = |number| {
        let path = format!("/traced-{number}");
        cluster.put(&path, random_bytes(number, 1000));
        let acknowledged = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64();
        (cluster.locate(&path).remove(0).chunk, path, acknowledged)
    };
    let files: Vec<_> = (0..FILES).map(put).collect();
    cluster.down();

    let (node, master) = (Trace::read(&cluster, "node-1"), Trace::read(&cluster, "master-1"));
    for (chunk, path, acknowledged) in files {
        let draft = format!("/incoming/{chunk}");
        let data_synced = node.after(node.last("write", &draft), "sync", &draft);
        let named = node.after(data_synced, "rename", &format!("/chunks/{chunk}"));
        let name_synced = node.after(named, "sync", "/chunks>");
        let commit = master.last("write", &path);
        let commit_synced = master.after(commit, "sync", "/raft/log/");
        assert!(name_synced.ended <= commit.began, "{commit:?} did not wait for {name_synced:?}");
        assert!(commit_synced.ended <= acknowledged, "{path} was acknowledged before {commit_synced:?}");
        // Its own timing will not do: on a busy machine it may start the clock well into the delay.
        let held_back = |call: &Call| call.text.ends_with("(DELAYED)");
        assert!([data_synced, name_synced, commit_synced].into_iter().all(held_back), "strace delayed nothing");
    }
}
