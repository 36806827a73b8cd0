//! Masters that are far apart, and whose disks are slow.

use std::fs;
use std::time::Duration;

use chunkmill_common::identity::ClusterFolder;
use chunkmill_common::testing::UdpRelay;
use chunkmill_tests::{Cluster, skip, wait_until};

#[test]
fn a_leader_is_elected_and_holds_with_round_trips_of_200_ms_and_syncs_of_a_second() {
    let cluster = Cluster::start("--masters 3 --nodes 1 --set replicas=1");
    if cluster.sh("strace -o /dev/null true").outcome().status != Some(0) {
        return skip("slow syncs need strace");
    }
    // The leader stays down at first, so the others must elect one.
    let (former, runtime) = (cluster.leader(), tokio::runtime::Runtime::new().unwrap());
    let masters = ClusterFolder::load(cluster.folder()).unwrap().masters;
    masters.iter().for_each(|master| cluster.kill(&master.name));
    for to in &masters {
        let relay = runtime.block_on(UdpRelay::to(to.address));
        relay.set_round_trip(Duration::from_millis(200));
        for file in masters.iter().map(|from| cluster.member_folder(&from.name).join("cluster.toml")) {
            let text = fs::read_to_string(&file).unwrap();
            fs::write(file, text.replace(&to.address.to_string(), &relay.address.to_string())).unwrap();
        }
    }
    let slowly =
        "strace --seccomp-bpf -f -o /dev/null -e trace=fsync,fdatasync -e inject=fsync,fdatasync:delay_enter=1s";
    let start = |name: &str| cluster.restart_under(&Vec::from_iter(slowly.split(' ')), name);
    let epochs =
        || masters.iter().map(|master| cluster.log(&master.name).matches("master leads").count()).sum::<usize>();
    let before = epochs();
    std::thread::scope(|scope| {
        for master in masters.iter().filter(|master| master.name != former) {
            scope.spawn(|| start(&master.name));
        }
    });
    wait_until("a master leads", || epochs() > before);

    std::thread::scope(|scope| {
        scope.spawn(|| start(&former));
        for path in ["/a", "/b"] {
            cluster.put(path, path);
        }
    });
    cluster.dfs(["mv", "/b", "/c"]).succeeds();
    assert_eq!(cluster.cat("/*"), b"/a/b");
    assert_eq!(epochs(), before + 1);
}
