//! What users with grants see and can do.

use chunkmill_common::testing::DEADLINE;
use chunkmill_dfs::{Client, Entry, Error, Hidden, IfExists, Place, Refusal, Removal, WriteOptions};
use chunkmill_dfs_client::ChunkExt;
use chunkmill_dfs_client::MembersExt;
use chunkmill_dfs_client::ReadExt;
use chunkmill_dfs_protocol::Allocation;
use chunkmill_dfs_protocol::ticket::{ChunkQuery, Claim};
use chunkmill_dfs_state::{Grants, WriteTarget};

use crate::harness::{Cluster, KIB, content, path};

fn paths(entries: Result<Vec<Entry>, Error>) -> String {
    entries.unwrap().iter().map(|entry| entry.path.as_str()).collect::<Vec<_>>().join(" ")
}

async fn trash_of(client: &Client) -> String {
    client.trash().await.unwrap().iter().map(|entry| entry.path.as_str()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_user_sees_the_way_to_each_grant_and_nothing_beside_it() {
    let cluster = Cluster::start(1, &["replicas=1"]).await;
    let files = ["/home/bea/a", "/home/bea.x/a", "/home/bea-old/a", "/home/bob/a", "/home/list", "/pub/deep/a", "/top"];
    for file in files {
        cluster.put(file, 10).await;
    }
    let admin = cluster.client();
    let bea = cluster
        .user("bea", &["/pub/deep/a", "/home/bea.x", "/absent/x", "/top/x"], &["/home/bea", "/home/bea/a"])
        .await;

    assert_eq!(paths(bea.list(path("/")).await), "/home /pub");
    assert_eq!(
        paths(bea.walk(path("/"), Hidden::Include).await),
        "/home /home/bea /home/bea.x /home/bea.x/a /home/bea/a /pub /pub/deep /pub/deep/a"
    );
    assert_eq!(paths(bea.glob("/*/*/a").await), "/home/bea.x/a /home/bea/a /pub/deep/a");
    for pattern in ["/home/{bob,list}", "/home/bea*/../bob/a", "/top"] {
        assert!(bea.glob(pattern).await.unwrap_err().is_not_found(), "{pattern}");
    }
    assert!(bea.glob("/home/bob/*").await.unwrap_err().is_denied());
    assert_eq!(bea.stat(path("/home")).await.unwrap(), admin.stat(path("/home")).await.unwrap());
    assert_eq!((bea.usage(path("/")).await.unwrap().bytes, admin.usage(path("/")).await.unwrap().bytes), (30, 70));
    let report = bea.fsck(path("/"), true).await.unwrap();
    assert_eq!((report.files, report.chunks, report.is_healthy()), (3, 3, true));
    let everything = cluster.user("eve", &["/"], &["/home"]).await;
    assert_eq!(paths(everything.glob("/*").await), "/home /pub /top");

    for file in files {
        admin.remove(path(file), Removal::default()).await.unwrap();
    }
    assert_eq!(trash_of(&bea).await, "/home/bea.x/a /home/bea/a /pub/deep/a");
    for entry in admin.trash().await.unwrap().into_iter().filter(|entry| entry.path.name() == Some("a")) {
        let (place, is_hers) =
            (Place::in_hold(entry.hold, path("/a")), trash_of(&bea).await.contains(entry.path.as_str()));
        assert_eq!(bea.read(&place).await.is_ok(), is_hers, "{}", entry.path);
        assert!(bea.rename(&place, path("/home/bea/taken"), IfExists::Refuse).await.unwrap_err().is_denied());
        assert!(bea.drop_hold(entry.hold).await.unwrap_err().is_denied());
    }
    bea.empty_trash().await.unwrap();
    assert_eq!(trash_of(&admin).await, "/home/bea-old/a /home/bea.x/a /home/bob/a /home/list /pub/deep/a /top");
}

#[tokio::test]
async fn a_user_gets_bytes_only_through_files_that_are_granted_and_keeps_them_through_a_failover() {
    let mut cluster = Cluster::plan(3, 2, &["replicas=2"]).launch().await;
    let (admin, bytes) = (cluster.client(), content(200 * KIB));
    let (bea, bob) = (cluster.user("bea", &[], &["/bea"]).await, cluster.user("bob", &["/bea"], &["/bob"]).await);
    bea.write(path("/bea/file"), WriteOptions::default(), &bytes).await.unwrap();
    cluster.put("/secret", 10).await;

    // Knowing where the bytes lie is not enough, nor is a capability for other bytes or for another member.
    let (secret, file) =
        (admin.describe(path("/secret")).await.unwrap(), bea.describe(path("/bea/file")).await.unwrap());
    let error = bea.read_extents("/secret", secret.extents.clone()).next().await.unwrap_err();
    assert!(error.to_string().contains("refused the ticket"), "{error}");
    let mut altered = file.clone();
    altered.extents = secret.extents;
    let claiming = |file: &chunkmill_dfs::FileDescription| {
        vec![ChunkQuery { chunk: file.extents[0].chunk, claims: Vec::from_iter(Claim::of(file, 0)) }]
    };
    assert!(bea.locate_claimed(claiming(&altered)).await.unwrap_err().is_denied());
    assert!(bob.locate_claimed(claiming(&file)).await.unwrap_err().is_denied());

    // A write that is closed is nobody's, and gets no more tickets.
    let target = WriteTarget { place: path("/bob/file").into(), if_exists: IfExists::Refuse, replicas: None };
    let open = bob.open_write(&target).await.unwrap().write;
    bob.allocate(open, Allocation::new(2, 1)).await.unwrap();
    let closed = bob.allocate(file.extents[0].chunk.write(), Allocation::new(2, 1)).await;
    assert!(matches!(closed, Err(Error::Refused(Refusal::WriteExpired))), "{closed:?}");

    let hold = bea.create_hold(DEADLINE).await.unwrap();
    let held = Place::in_hold(hold, path("/file"));
    bea.copy(path("/bea/file"), &held, IfExists::Refuse).await.unwrap();
    assert!(bea.read(&held).await.unwrap() == bytes);

    let mut opened = bea.open(path("/bea/file")).await.unwrap().range(70 * KIB as u64..71 * KIB as u64);
    bea.write(path("/bea/file"), WriteOptions::default().if_exists(IfExists::ReplaceFile), b"new").await.unwrap();
    cluster.kill_master(cluster.leader().await).await;
    assert_eq!(bea.read(path("/bea/file")).await.unwrap(), b"new");
    assert!(opened.next().await.unwrap().unwrap() == bytes[70 * KIB..71 * KIB]);
    assert!(bea.read_described(&file).range(0..100).next().await.unwrap().unwrap() == bytes[..100]);

    admin.set_grants("bea", Grants::default()).await.unwrap();
    let error = bea.read_described(&file).next().await.unwrap_err();
    assert!(error.to_string().contains("bea may not read /bea/file"), "{error}");
    let members = admin.members().await.unwrap();
    let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
    assert_eq!(names.join(" "), "ada bea bob master-0 master-1 master-2 node-0 node-1");
}
