//! `dfs sync --download`, and `--delete` and `--dry-run` in both directions.

use std::path::Path;

use chunkmill_tests::{Cluster, random_bytes};
use serde_json::json;

fn small_cluster() -> Cluster {
    Cluster::start("--nodes 1 --set replicas=1")
}

#[test]
fn a_download_fetches_only_what_differs() {
    let cluster = small_cluster();
    let sync = || cluster.dfs(["sync", "--download", "/remote", "new/copy"]).json();
    // These have one length and one CRC-32.
    let [old, new] =
        ["pay 100", "pay 999"].map(|text| [text.as_bytes(), &crc32fast::hash(text.as_bytes()).to_le_bytes()].concat());
    cluster.write("tree/large", random_bytes(1, 1_100_000));
    cluster.write("tree/_sub/-$(a) b\n", &old);
    (0..300).for_each(|number| drop(cluster.write(format!("tree/many/{number}"), "")));
    cluster.sh("mkdir tree/empty && dfs sync tree /remote").succeeds();
    for name in ["appended", "edited"] {
        cluster.write(format!("tree/{name}"), &old);
        cluster.put(&format!("/remote/{name}"), &old[..3]);
        cluster.dfs(["append", "-", &format!("/remote/{name}")]).stdin(&old[3..]).succeeds();
    }
    assert_eq!(sync(), json!({ "sent": 304, "sent_bytes": 1_100_033, "unchanged": 0 }));
    cluster.sh("diff -r tree new/copy").succeeds();

    cluster.write("new/copy/edited", &new);
    cluster.write("new/copy/_sub/-$(a) b\n", &new);
    cluster.sh("chmod 751 new/copy/edited && echo mine >new/copy/extra && touch -d @7 new/copy/appended").succeeds();
    assert_eq!(sync(), json!({ "sent": 2, "sent_bytes": 22, "unchanged": 302 }));
    let check =
        "rm new/copy/extra && diff -r tree new/copy && stat -c %a new/copy/edited && stat -c %Y new/copy/appended";
    assert_eq!(cluster.sh(check).succeeds().text(), "751\n7\n");
}

#[test]
fn delete_removes_what_the_source_lacks_and_a_dry_run_only_says_so() {
    let cluster = small_cluster();
    for path in ["/remote/kept", "/remote/d/new"] {
        cluster.put(path, "dfs");
    }
    for path in ["local/kept", "local/d/old", "local/gone/deep/x", "outside/safe"] {
        cluster.write(path, "dfs");
    }
    cluster.sh("ln -s ../outside local/link && ln -s ../../outside local/gone/link && cp -a local before").succeeds();
    let download = |more: &[&str]| cluster.dfs(["sync", "--download", "--delete", "/remote", "local/"]).args(more);
    let plan = "send local/d/new\ndelete local/d/old\ndelete local/gone\ndelete local/link\n\
                1 file would be sent (3 B), 1 unchanged, 3 would be deleted\n";
    assert_eq!(download(&["--dry-run"]).succeeds().text(), plan);
    cluster.sh("diff -r local before && dfs sync --download --dry-run /remote absent && ! test -e absent").succeeds();
    assert_eq!(download(&[]).json(), json!({ "sent": 1, "sent_bytes": 3, "unchanged": 1, "deleted": 3 }));
    cluster.sh("dfs get -r /remote expected && diff -r expected local && test -f outside/safe").succeeds();

    cluster.sh("rm -r local/d && echo new >local/added").succeeds();
    let upload = |more: &[&str]| cluster.dfs(["sync", "--delete", "local", "/remote"]).args(more).json();
    let listed = || cluster.dfs(["ls", "-R", "/remote"]).succeeds().text();
    let (before, plan) = (listed(), upload(&["--dry-run"]));
    assert_eq!((&plan["would_send"], &plan["would_delete"]), (&json!(["/remote/added"]), &json!(["/remote/d"])));
    assert_eq!(listed(), before);
    assert_eq!(upload(&[]), json!({ "sent": 1, "sent_bytes": 4, "unchanged": 1, "deleted": 1 }));
    assert_eq!(listed(), "/remote/added\n/remote/kept\n");
    cluster.dfs(["undelete", "/remote/d"]).succeeds();
}

#[test]
fn a_download_that_is_refused_or_fails_deletes_nothing() {
    let cluster = small_cluster();
    cluster.put("/remote/d/file", random_bytes(1, 100));
    cluster.write("local/extra", "mine");
    let download = |from, to| cluster.dfs(["sync", "--download", "--delete", from, to]);
    download("/missing", "local").fails("/missing");
    download("/remote/d/file", "local").fails("is a file");
    download("/remote", "local/extra").fails("is a file");
    download("/remote", "-").fails("is a stream");
    download("local", "/remote").misused("comes first");
    cluster.dfs(["sync", "--delete", "/remote", "local"]).misused("add --download");
    for (obstacle, reason) in [
        ("touch local/d", "is a file"),
        ("mkdir -p local/d/file", "is a folder"),
        ("mkdir outside && ln -s ../outside local/d", "symbolic link"),
        ("mkdir local/d && ln -s ../extra local/d/file", "symbolic link"),
        ("mkdir local/d && mkfifo local/d/file", "a pipe"),
    ] {
        cluster.sh(obstacle).succeeds();
        download("/remote", "local").fails(reason);
        cluster.sh("rm -r local/d").succeeds();
    }

    cluster.write("local/d/file", "old");
    cluster.replica_files("node-1").iter().for_each(|replica| std::fs::remove_file(replica).unwrap());
    download("/remote", "local").fails("/remote/d/file");
    let left = cluster.sh("ls -A local outside && cat local/extra local/d/file").succeeds().text();
    assert_eq!(left, "local:\nd\nextra\n\noutside:\nmineold");
}

#[test]
fn delete_spares_a_clusters_data() {
    let cluster = small_cluster();
    cluster.put("/remote/file", "dfs");
    cluster.write("disks/deep/one/chunkmill-disk", "");
    let download = |to: &Path| cluster.dfs(["sync", "--download", "--delete", "/remote"]).args([to]);
    for folder in [cluster.folder(), &cluster.member_folder("master-1"), Path::new("disks")] {
        download(folder).fails("the data that a cluster keeps");
    }
    assert_eq!(cluster.cat("/remote/file"), b"dfs");

    cluster.write("local/other/daemon.toml", "");
    cluster.sh("ln -s ../disks local/link && cd local && mkdir $(seq 50)").succeeds();
    assert_eq!(download(Path::new("local/1/../2/..")).json()["deleted"], 52);
    assert_eq!(cluster.sh("ls -A local disks").succeeds().text(), "disks:\ndeep\n\nlocal:\nfile\n");
}
