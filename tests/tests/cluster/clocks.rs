//! One daemon's clock is wrong, by libfaketime, and is put right again.

use std::fs;
use std::time::{Duration, SystemTime};

use chunkmill_common::identity::{Authority, ClusterFolder, Identity, NewKey, Role};
use chunkmill_tests::{Cluster, random_bytes, skip, wait_until};

const DAY: Duration = Duration::from_secs(86_400);

/// A cluster whose certificates last 30 days, and in which each daemon has a clock of its own.
struct Clocks {
    cluster: Cluster,
    library: String,
}

impl Clocks {
    fn start(options: &str) -> Option<Self> {
        let cluster = Cluster::start(options);
        // The `faketime` program could name it, but fails if a killed process with its id has left a semaphore.
        let found = cluster.sh("ls /usr/lib*/faketime/libfaketimeMT.so.1 /usr/lib/*/faketime/libfaketimeMT.so.1");
        let Some(library) = found.outcome().text().lines().next().map(str::to_owned) else {
            skip("a wrong clock needs faketime");
            return None;
        };
        cluster.down();
        let (authority, admin) =
            (Authority::load(cluster.folder()).unwrap(), ClusterFolder::load(cluster.folder()).unwrap());
        authority.renew(&admin.credentials, cluster.folder(), 30 * DAY).unwrap();
        let (key, identity) = (NewKey::generate().unwrap(), Identity { name: "late".into(), role: Role::Admin });
        let ended = SystemTime::now() - DAY;
        let certificate = authority.sign_for(&identity, key.public(), ended - 30 * DAY..ended).unwrap();
        let credentials = key.certified(authority.certificate().to_owned(), certificate).unwrap();
        ClusterFolder { credentials, ..admin }.save(cluster.path("expired")).unwrap();

        let clocks = Self { library, cluster };
        for name in clocks.cluster.members() {
            let folder = clocks.cluster.member_folder(&name);
            authority.renew(&ClusterFolder::load(&folder).unwrap().credentials, &folder, 30 * DAY).unwrap();
            if name.starts_with("master") {
                let config = fs::read_to_string(folder.join("daemon.toml")).unwrap();
                fs::write(folder.join("daemon.toml"), config + "[master]\ncertificate-lifetime = '30d'\n").unwrap();
            }
            clocks.write_offset(&name, "+0");
            clocks.restart(&name);
        }
        Some(clocks)
    }

    fn write_offset(&self, name: &str, offset: &str) {
        fs::rename(self.cluster.write("offset", offset), self.cluster.path(name)).unwrap();
    }

    fn restart(&self, name: &str) {
        if self.cluster.is_running(name) {
            self.remove_shared_memory(name);
            self.cluster.kill(name);
        }
        let library = format!("LD_PRELOAD={}", self.library);
        let file = format!("FAKETIME_TIMESTAMP_FILE={}", self.cluster.path(name).display());
        let wrapper = ["env", &library, &file, "FAKETIME_CACHE_DURATION=1", "FAKETIME_DONT_FAKE_MONOTONIC=1"];
        self.cluster.restart_under(&wrapper, name);
    }

    /// libfaketime makes these for each process, and leaves them when that is killed.
    fn remove_shared_memory(&self, name: &str) {
        for prefix in ["faketime_shm_", "sem.faketime_sem_"] {
            let _may_have_none = fs::remove_file(format!("/dev/shm/{prefix}{}", self.cluster.pid(name)));
        }
    }

    /// Returns once `doctor` sees the change.
    fn set(&self, name: &str, offset: &str) {
        self.write_offset(name, offset);
        wait_until("the clock has changed", || {
            let report = self.cluster.chunkmill(["doctor", "--json"]).outcome().json();
            let mut findings = report["findings"].as_array().unwrap().iter();
            findings.any(|found| found["check"] == "clock" && found["member"] == name) == (offset != "+0")
        });
    }

    /// Every command makes new connections, to the leader and to each node.
    fn assert_nobody_is_locked_out(&self) {
        let cluster = &self.cluster;
        cluster.up();
        cluster.dfs(["put", "-f", "-", "/probe"]).stdin("text").succeeds();
        cluster.dfs(["fsck", "--verify"]).succeeds();
        cluster.dfs(["--cluster", "expired", "ls", "/"]).fails("has expired");
        for folder in cluster.members().iter().map(|name| cluster.member_folder(name)).chain([cluster.folder().into()])
        {
            let expires = ClusterFolder::load(&folder).unwrap().credentials.expires();
            assert!(expires > SystemTime::now() + 29 * DAY, "{}", folder.display());
        }
    }

    /// The clock jumps while the daemon runs, is still wrong when it and a `peer` start again, and is put right.
    fn go_wrong(&self, name: &str, offset: &str, peer: &str) {
        self.set(name, offset);
        self.restart(peer);
        self.assert_nobody_is_locked_out();
        self.restart(name);
        self.assert_nobody_is_locked_out();
        self.set(name, "+0");
        self.restart(peer);
        self.assert_nobody_is_locked_out();
    }
}

impl Drop for Clocks {
    fn drop(&mut self) {
        let members = self.cluster.members();
        members.iter().filter(|name| self.cluster.is_running(name)).for_each(|name| self.remove_shared_memory(name));
    }
}

#[test]
fn a_wrong_clock_on_the_only_master_or_on_a_node_locks_nobody_out() {
    let Some(clocks) = Clocks::start("--nodes 2 --set replicas=2") else { return };
    for offset in ["+40d", "-40d"] {
        clocks.go_wrong("master-1", offset, "node-1");
        clocks.go_wrong("node-2", offset, "master-1");
    }
}

#[test]
fn a_wrong_clock_on_one_of_three_masters_locks_nobody_out() {
    let Some(clocks) = Clocks::start("--masters 3 --nodes 1 --set replicas=1") else { return };
    let leader = clocks.cluster.leader();
    let follower = if leader == "master-1" { "master-2" } else { "master-1" };
    clocks.go_wrong(&leader, "+40d", follower);
    clocks.go_wrong(follower, "-40d", &leader);
}

#[test]
fn the_trash_and_an_open_write_outlast_a_jump_of_the_leaders_clock() {
    let Some(clocks) = Clocks::start("--nodes 2 --set replicas=2") else { return };
    let (cluster, bytes) = (&clocks.cluster, random_bytes(1, 600_000));
    cluster.put("/removed", "in the trash");
    cluster.dfs(["rm", "/removed"]).succeeds();
    let (stored, mut put) = (cluster.replica_count(), cluster.dfs(["put", "-", "/open"]).spawn());
    put.feed(&bytes[..300_000]);
    wait_until("some chunks are stored", || cluster.replica_count() > stored);
    for offset in ["+40d", "+0"] {
        clocks.set("master-1", offset);
        clocks.assert_nobody_is_locked_out();
    }
    put.feed(&bytes[300_000..]);
    put.wait().expect(0, "");
    assert!(cluster.cat("/open") == bytes);
    cluster.dfs(["undelete", "/removed"]).succeeds();
    assert_eq!(cluster.cat("/removed"), b"in the trash");
}
