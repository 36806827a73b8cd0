//! A master's disk fills up, or fails a sync.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use chunkmill_tests::{Cluster, Run, Running, skip, wait_until};

/// A cluster whose only master has been moved to `disk/master`, in a mount namespace that ends with the test.
struct OwnDisk {
    master: Option<Running>,
    namespace: Running,
    cluster: Cluster,
}

impl OwnDisk {
    fn new(mount: &str) -> Option<Self> {
        let cluster = Cluster::start("--nodes 1 --set replicas=1");
        if cluster.sh(&format!("mkdir disk && unshare --mount sh -ec '{mount}'")).outcome().status != Some(0) {
            skip("a file system of its own needs root, a loop device and e2fsprogs");
            return None;
        }
        cluster.kill("master-1");
        let namespace = cluster.run("unshare").args(["--mount", "sh", "-c", "echo ready && exec cat"]).spawn();
        wait_until("the namespace exists", || !namespace.printed().is_empty());
        let (folder, own) = (cluster.member_folder("master-1"), Self { master: None, namespace, cluster });
        own.inside(&format!("{mount}; rm -f {0}/reserve; cp -a {0} disk/master", folder.display())).succeeds();
        Some(own)
    }

    fn inside(&self, script: &str) -> Run {
        let pid = self.namespace.pid().to_string();
        self.cluster.run("nsenter").args(["--target", &pid, "--mount", "--wd", "sh", "-ec", script])
    }

    fn path(&self, relative: &str) -> PathBuf {
        format!("/proc/{}/cwd/{relative}", self.namespace.pid()).into()
    }

    fn restart(&mut self) {
        self.master = None;
        let mut master = self.inside("exec chunkmill master --dir disk/master 2>>disk/master/log").spawn();
        wait_until("the master has started", || !master.printed().is_empty() || !master.is_running());
        assert!(master.is_running(), "{}", self.log());
        self.master = Some(master);
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("disk/master/log")).unwrap()).into_owned()
    }

    fn fill(&self, file: &str) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(file)).unwrap();
        while file.write_all(&[1; 4096]).is_ok() {}
    }

    fn problem(&self) -> String {
        self.cluster.status()["masters"][0]["problem"].as_str().unwrap_or_default().to_owned()
    }

    /// A change that takes more than one block of the log.
    fn large_change(&self, name: &str) -> Run {
        let below = format!("/{}", "x".repeat(200)).repeat(15);
        self.cluster.dfs(["mkdir", "-p"]).args((0..3).map(|number| format!("/{name}/{number}{below}")))
    }
}

#[test]
fn a_master_outlives_a_full_disk_takes_removals_and_goes_on_when_there_is_space() {
    let Some(mut own) = OwnDisk::new("mount -t tmpfs -o size=32m none disk") else { return };
    own.restart();
    own.cluster.put("/kept", "kept");
    own.cluster.put("/removed", "removed");
    let job = |own: &OwnDisk| {
        let run =
            ["run", "--mapper", "sh -c 'cat; echo noted >&2'", "--input", "/kept", "--output", "/out", "--overwrite"];
        own.cluster.mapreduce(run).json()["job"].as_str().unwrap().to_owned()
    };
    job(&own);

    own.fill("disk/filler");
    own.large_change("first").succeeds();
    assert!(own.problem().contains("goes on from its reserve") && own.log().contains("is full"), "{}", own.log());
    own.cluster.dfs(["put", "-", "/new"]).stdin("new").fails("its disk is full");
    own.fill("disk/filler");
    own.restart();
    own.cluster.dfs(["rm", "--skip-trash", "/removed"]).succeeds();

    fs::write(own.path("disk/master/reserve"), "").unwrap();
    own.fill("disk/filler");
    let waiting = own.large_change("second").spawn();
    wait_until("the log waits", || own.problem().contains("reserve is spent"));
    assert!(own.cluster.chunkmill(["doctor"]).outcome().text().contains("reserve is spent"));
    assert_eq!(own.cluster.cat("/kept"), b"kept");

    fs::remove_file(own.path("disk/filler")).unwrap();
    // Its later folders may have been refused meanwhile.
    waiting.wait();
    wait_until("the master has space again", || own.problem().is_empty());
    own.large_change("second").succeeds();
    wait_until("the history is kept", || {
        own.cluster.mapreduce(["logs", &job(&own)]).outcome().text().contains("noted")
    });
    own.restart();
    assert_eq!(own.cluster.ls("/"), ["/first", "/kept", "/out", "/second"]);
}

/// The disk's free blocks are holes in a file. While the file system under that is full, writing them fails.
#[test]
fn what_a_master_finds_in_the_page_cache_after_a_failed_sync_outlasts_that_cache() {
    let mount = "mkdir -p under; mount -t tmpfs -o size=48m none under; fallocate -l 40m under/image; \
                 mkfs.ext4 -q -b 4096 -E nodiscard,lazy_itable_init=0 under/image; fallocate -l 40m under/image; \
                 mount -o loop under/image disk; fstrim disk";
    let Some(mut own) = OwnDisk::new(mount) else { return };
    own.restart();
    own.cluster.put("/before", "before");
    own.inside("sync -f disk").succeeds();
    own.fill("under/filler");
    // One entry of several pages, since the next write would take the last page to the disk in any case.
    (0..100).for_each(|number| drop(own.cluster.write(format!("many/{number:0200}"), "x")));
    let failing = own.cluster.dfs(["put", "-r", "many", "/many"]).spawn();
    wait_until("a sync has failed", || !own.master.as_mut().unwrap().is_running() || own.log().contains("is full"));
    drop((failing, own.master.take()));

    fs::remove_file(own.path("under/filler")).unwrap();
    own.restart();
    own.large_change("after").succeeds();
    let shown = own.cluster.dfs(["ls", "-R", "/"]).succeeds().text();
    own.master = None;
    own.inside("umount disk; mount -o loop under/image disk").succeeds();
    own.restart();
    assert_eq!(own.cluster.dfs(["ls", "-R", "/"]).succeeds().text(), shown);
}
