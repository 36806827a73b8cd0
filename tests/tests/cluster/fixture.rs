//! Clusters that earlier versions stored open, whole. tests/fixtures/make.sh says what each holds.

use std::collections::BTreeSet;
use std::fs;
use std::net::UdpSocket;
use std::path::{Path, PathBuf};

use chunkmill_common::identity::{Authority, CERTIFICATE_LIFETIME, ClusterFolder};
use chunkmill_tests::{Run, Sandbox, seed, wait_until};
use serde_json::Value;

use crate::target::files_under;

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(name)
}

struct Stored(Sandbox);

impl Stored {
    fn unpack(archive: &Path) -> Self {
        let sandbox = Sandbox::new();
        sandbox.run("tar").args(["--no-same-owner", "-xzf"]).args([archive]).succeeds();

        // The ports may be taken here, as by another test of this archive, and the user's certificate may have run out.
        let user = ClusterFolder::load(sandbox.path("late")).unwrap();
        let is_free = |port: &u16| UdpSocket::bind(("127.0.0.1", *port)).is_ok();
        let layout = String::from_utf8(sandbox.read("cluster/local.toml")).unwrap();
        let words = layout.lines().filter(|line| line.contains("-ports")).flat_map(|line| line.split(['[', ',', ']']));
        for old in words.map(str::trim).filter(|word| word.parse::<u16>().is_ok()) {
            let new = std::iter::repeat_with(|| fastrand::u16(10_000..32_768)).find(is_free).unwrap().to_string();
            for file in files_under(&sandbox.path("")).iter().filter(|file| file.extension() == Some("toml".as_ref())) {
                fs::write(file, fs::read_to_string(file).unwrap().replace(old, &new)).unwrap();
            }
        }
        let authority = Authority::load(sandbox.path("cluster")).unwrap();
        authority.renew(&user.credentials, &sandbox.path("late"), CERTIFICATE_LIFETIME).unwrap();
        Self(sandbox)
    }

    fn sh(&self, script: &str) -> Run {
        self.0.sh(script).env("CHUNKMILL_CLUSTER", "cluster")
    }

    /// Later versions may add fields, and a job that was cut off is not listed in the file.
    #[track_caller]
    fn lists_the_same(&self, command: &str, file: &str) {
        let before: Vec<Value> = serde_json::from_slice(&self.0.read(format!("expected/{file}"))).unwrap();
        let now = self.sh(&format!("{command} --json")).succeeds().json();
        let listed = now.as_array().unwrap().iter().filter(|item| item["name"] != "cut-off").count();
        assert!(!before.is_empty() && before.len() == listed, "{command}: {now}");
        for (index, item) in before.iter().enumerate() {
            for (key, mut value) in item.as_object().unwrap().clone() {
                if key == "attempts" && value.get("preempted").is_none() {
                    value["preempted"] = 0.into();
                }
                assert_eq!(now[index][&key], value, "{key}");
            }
        }
    }

    /// A pipeline is known by its file's path, which was another where the archive was made. The refusal tells which.
    fn name_pipeline(&self, half: &str) {
        let (file, refusal) =
            (format!("{half}.toml"), self.sh(&format!("mapreduce pipeline {half}.toml --dry-run 2>&1")).outcome());
        if let Some((_, advice)) = refusal.text().split_once(" or put ") {
            let name = advice.split_once(" above ").unwrap().0;
            self.0.write(&file, [name.as_bytes(), b"\n", &self.0.read(&file)].concat());
        }
    }

    fn finishes_its_job(&self) {
        self.sh("chunkmill local up").succeeds();
        let jobs = self.sh("mapreduce list --json").succeeds().json();
        let job = |name: &str| {
            jobs.as_array().unwrap().iter().find(|job| job["name"] == name).unwrap()["job"].as_str().unwrap()
        };
        self.sh(&format!("mapreduce wait {}", job("cut-off"))).succeeds();
        self.sh("dfs cat '/cut-off/part-*' | LC_ALL=C sort | cmp - expected/cut-off").succeeds();
        let replayed = self.sh(&format!("mapreduce replay {} 2>&1", job("failed"))).outcome();
        assert!(replayed.text().contains("record 3"), "{}", replayed.text());
    }

    fn holds_all_that_it_did(&self) {
        self.sh("chunkmill local up").succeeds();
        self.sh("rm -rf got && mkdir got && dfs get -r /early /late got/").succeeds();
        self.sh("diff -r expected/early got/early && diff -r expected/late got/late").succeeds();
        assert_eq!(self.sh("dfs cat /early/appended").succeeds().text(), "record 1\nrecord 2\nrecord 3\n");
        wait_until("every replica is verified", || self.sh("dfs fsck --verify").outcome().status == Some(0));
        self.lists_the_same("chunkmill members", "members.json");
        self.lists_the_same("chunkmill s3 keys", "keys.json");
        self.lists_the_same("mapreduce list", "jobs.json");
        self.sh("dfs --cluster late cat '/late/small/2*'").succeeds();
        self.sh("dfs --cluster late cat /late/chunks").fails("/late/chunks");
        for half in ["early", "late"] {
            assert_eq!(self.sh(&format!("dfs ls /{half}/moved --json")).succeeds().json()[0]["replicas"], 1);
            self.name_pipeline(half);
            // A built-in job is the release's code, so its stage runs once more, in place of its own output.
            for state in ["succeeded", "unchanged"] {
                let pipeline = self.sh(&format!("mapreduce pipeline {half}.toml --json")).succeeds().json();
                assert_eq!(pipeline["stages"][0]["state"], state);
            }
            let undelete = format!("dfs undelete /{half}/removed >&2 && dfs cat /{half}/removed");
            assert_eq!(self.sh(&undelete).succeeds().text().trim(), half);
        }
    }
}

#[test]
fn version_1_opens_whole_and_so_does_its_backup() {
    let stored = Stored::unpack(&kept("version-1.tar.gz"));
    stored.holds_all_that_it_did();
    let jobs = stored.sh("mapreduce list --json").succeeds().json();
    let logs = jobs.as_array().unwrap().iter().filter(|job| job["state"] == "failed").map(|job| {
        let logs = stored.sh(&format!("mapreduce logs {}", job["job"].as_str().unwrap())).succeeds();
        logs.text().contains("stored")
    });
    assert_eq!(BTreeSet::from_iter(logs), [true].into());

    stored.sh("chunkmill local down && chunkmill restore backup").succeeds();
    stored.holds_all_that_it_did();
}

/// tests/upgrade.sh runs this on a cluster that it has just filled.
#[test]
fn three_masters_that_were_killed_in_mid_job_open_whole_and_finish_it() {
    let archive = std::env::var_os("CHUNKMILL_FIXTURE").map_or_else(|| kept("version-1-killed.tar.gz"), PathBuf::from);
    let stored = Stored::unpack(&archive);
    // The migration is cut off at a moment of chance, and then repeated.
    let pause_ms = fastrand::Rng::with_seed(seed()).u64(..1500);
    let master = |name| {
        format!(
            "timeout --foreground -s KILL {}.{:03} chunkmill master --dir cluster/{name} &",
            pause_ms / 1000,
            pause_ms % 1000 + 1
        )
    };
    stored.sh(&format!("{} wait", ["master-1", "master-2", "master-3"].map(master).concat())).succeeds();

    stored.finishes_its_job();
    stored.holds_all_that_it_did();

    // Every master has come to the same state, or it would have stopped.
    stored.sh("chunkmill local down && chunkmill local up && echo new | dfs put - /new").succeeds();
    wait_until("all masters are up", || {
        let status = stored.sh("chunkmill status --json").succeeds().json();
        status["masters"].as_array().unwrap().iter().all(|master| master["up"] == true)
    });
}

#[test]
fn one_master_of_three_that_were_killed_in_mid_job_is_recovered_whole() {
    let stored = Stored::unpack(&kept("version-1-killed.tar.gz"));
    stored.sh("rm -r cluster/master-1 cluster/master-3 && chunkmill recover").succeeds();
    stored.finishes_its_job();
    stored.holds_all_that_it_did();
}
