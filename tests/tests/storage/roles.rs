//! Every request of the file system, sent by every kind of caller.

use std::collections::BTreeSet;

use chunkmill_common::codec;
use chunkmill_common::identity::{Authority, Role};
use chunkmill_common::rpc::{Endpoint, Masters, RpcError};
use chunkmill_common::testing::{ANY_PORT, DEADLINE};
use chunkmill_dfs::{Client, Error, Hidden, IfExists, Place, Removal, WriteOptions};
use chunkmill_dfs_client::ChunkExt;
use chunkmill_dfs_client::ConnectionExt;
use chunkmill_dfs_client::MembersExt;
use chunkmill_dfs_protocol::ticket::ChunkQuery;
use chunkmill_dfs_protocol::{Allocation, ClaimedExtent, MetadataProtocol, MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::s3::{EntityTag, ObjectChange, ObjectKey, ObjectRead, Precondition, PutOptions};
use chunkmill_dfs_state::{Change, Commit, CopyProgress, Grants, Member, PackCommit, PackedFile, Quota, WriteTarget};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::harness::{Cluster, path};

/// Each may do all that those before it may.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Rank {
    Node,
    /// A user with no grant on `/data`.
    Outsider,
    Reader,
    /// One who may write `/data`, as the owner may.
    Writer,
    /// The user who made the hold and the write.
    Owner,
    Admin,
}

fn at(text: &str) -> Place {
    path(text).into()
}

fn target(place: Place) -> WriteTarget {
    WriteTarget { place, if_exists: IfExists::Refuse, replicas: None }
}

/// Each request with the least rank that may make it. None does anything that a later one would notice.
async fn requests(owner: &Client) -> Vec<(Rank, MetadataRequest)> {
    use Rank::*;
    let hold = owner.create_hold(DEADLINE).await.unwrap();
    let opened = owner.open_write(&target(at("/data/new"))).await.unwrap();
    let write = opened.write;
    let file = owner.describe(path("/data/file")).await.unwrap();
    let (chunk, settings) = (file.extents[0].chunk, owner.settings().await.unwrap());
    let (place, absent, if_exists) = (|| at("/data/file"), || at("/data/absent"), IfExists::Refuse);
    let progress = CopyProgress { hold, after: path("/data/absent") };
    let commit = |place| Commit { write, target: target(place), stamp: Default::default(), chunks: Vec::new() };
    let pack = |name| {
        let file = PackedFile { path: path(name), stamp: Default::default(), parts: vec![(1, 0)] };
        PackCommit { commit: commit(place()), files: vec![file] }
    };
    let condition = Precondition::Absent;
    let terms = PutOptions { condition, tag: EntityTag::EMPTY, headers: Vec::new() };
    let changes = [
        (Writer, Change::MakeFolder { place: place(), parents: true }),
        (Writer, Change::Rename { from: absent(), to: place(), if_exists }),
        (Admin, Change::Rename { from: absent(), to: at("/secret"), if_exists }),
        (Admin, Change::Rename { from: at("/secret"), to: absent(), if_exists }),
        (Writer, Change::Remove { place: absent(), removal: Removal::default() }),
        (Admin, Change::Remove { place: at("/"), removal: Removal::default().recursive(true) }),
        (Writer, Change::Copy { from: absent(), to: place(), if_exists }),
        (Admin, Change::Copy { from: at("/secret"), to: absent(), if_exists }),
        (Admin, Change::Copy { from: at("/"), to: absent(), if_exists }),
        (Owner, Change::Copy { from: absent(), to: hold.into(), if_exists }),
        (Owner, Change::CopyMore { from: absent(), to: place(), if_exists, progress: progress.clone() }),
        (Admin, Change::CopyMore { from: at("/secret"), to: place(), if_exists, progress }),
        (Writer, Change::SetReplicas { place: absent(), replicas: 1, after: None }),
        (Writer, Change::SetAttribute { place: absent(), key: "key".into(), value: None }),
        (Writer, Change::Undelete(path("/data/absent"))),
        (Owner, Change::Publish { hold, paths: vec![path("/data/absent")], if_exists }),
        (Admin, Change::Publish { hold, paths: vec![path("/data/absent"), path("/secret")], if_exists }),
        (Outsider, Change::EmptyTrash),
        (Outsider, Change::CreateHold { lifetime: DEADLINE }),
        (Owner, Change::RenewHold { hold, lifetime: DEADLINE }),
        (Admin, Change::SetSettings(settings)),
        (Admin, Change::Release),
        (Admin, Change::SetQuota { path: path("/data/file"), quota: Quota::default() }),
        (Admin, Change::ClearQuota { path: path("/data"), space: true, files: true }),
        (Admin, Change::Enroll(Member::new("owner", Role::Admin, Grants::default()))),
        (Admin, Change::SetGrants { name: "ada".into(), grants: Grants::default() }),
        (Admin, Change::Revoke("gone".into())),
        (Writer, Change::Object(ObjectChange::Remove { key: ObjectKey::file(&path("/data/absent")), condition })),
        (Admin, Change::Object(ObjectChange::Remove { key: ObjectKey::file(&path("/other/absent")), condition })),
    ];
    let reads = [
        (Reader, NamespaceQuery::Stat(place())),
        (Outsider, NamespaceQuery::Stat(at("/"))),
        (Admin, NamespaceQuery::Stat(at("/database"))),
        (Reader, NamespaceQuery::Describe(place())),
        (Reader, NamespaceQuery::Usage(place())),
        (Reader, NamespaceQuery::List { place: place(), after: None }),
        (Owner, NamespaceQuery::List { place: hold.into(), after: None }),
        (Reader, NamespaceQuery::Walk { place: place(), hidden: Hidden::Include, after: None }),
        (Reader, NamespaceQuery::WalkFiles { place: place(), hidden: Hidden::Include, after: None }),
        (Reader, NamespaceQuery::Glob { pattern: "/data/*".into(), after: None }),
        (Admin, NamespaceQuery::Glob { pattern: "/data/../secret".into(), after: None }),
        (Reader, NamespaceQuery::Attribute { place: place(), key: "key".into() }),
        (Admin, NamespaceQuery::Attribute { place: at("/"), key: "key".into() }),
        (Outsider, NamespaceQuery::Trash { after: None }),
        (Reader, NamespaceQuery::StatEach(vec![path("/"), path("/data/file")])),
        (Admin, NamespaceQuery::StatEach(vec![path("/data/file"), path("/secret")])),
        (Reader, NamespaceQuery::DescribeEach(vec![path("/data/file")])),
        (Admin, NamespaceQuery::DescribeEach(vec![path("/data/file"), path("/secret")])),
        (Outsider, NamespaceQuery::Quotas { after: None }),
        (Node, NamespaceQuery::Settings),
        (Admin, NamespaceQuery::Members),
        (Reader, NamespaceQuery::Object(ObjectRead::Content(path("/data/file")))),
        (Reader, NamespaceQuery::Object(ObjectRead::Bucket(path("/data")))),
    ];
    let others = [
        (Writer, MetadataRequest::OpenWrite { target: target(absent()), near: None }),
        (Writer, MetadataRequest::CheckQuota { target: target(absent()), bytes: 1 }),
        (Owner, MetadataRequest::ReserveSpace { write, place: place(), bytes: 1 }),
        (Owner, MetadataRequest::Allocate { write, wanted: Allocation::new(1, 1) }),
        (Reader, MetadataRequest::OpenFile(place())),
        (Node, MetadataRequest::Locate(vec![ChunkQuery::from(chunk)])),
        (Node, MetadataRequest::LocateAfterReports(vec![ChunkQuery::from(chunk)])),
        (Node, MetadataRequest::ReportBadReplica { chunk, node: "node-0".into() }),
        (Node, MetadataRequest::Follow(vec![ClaimedExtent { extent: file.extents[0], claim: None }])),
        (Node, MetadataRequest::Status),
        (Outsider, MetadataRequest::ScratchHolders),
        (Admin, MetadataRequest::KeptChunks { after: None }),
        // These come last, since they end the write and the hold.
        (Admin, MetadataRequest::CommitPack(pack("/secret"))),
        (Owner, MetadataRequest::CommitPack(pack("/data/file"))),
        (Admin, MetadataRequest::CommitObject(commit(at("/secret")), terms.clone())),
        (Owner, MetadataRequest::CommitObject(commit(place()), terms)),
        (
            Admin,
            MetadataRequest::CommitAndOpen { commit: commit(at("/secret")), settings: opened.settings(), near: None },
        ),
        (Owner, MetadataRequest::CommitAndOpen { commit: commit(place()), settings: opened.settings(), near: None }),
        (Owner, MetadataRequest::Commit(commit(place()))),
        (Admin, MetadataRequest::Commit(commit(at("/secret")))),
        (Owner, MetadataRequest::Change(Change::DropHold(hold))),
    ];
    let changes = changes.into_iter().map(|(rank, change)| (rank, MetadataRequest::Change(change)));
    changes.chain(reads.into_iter().map(|(rank, read)| (rank, MetadataRequest::Read(read)))).chain(others).collect()
}

/// The numbers of the enum's variants of which there is no example.
fn variants_left_out<'a, T: Serialize + DeserializeOwned + 'a>(examples: impl Iterator<Item = &'a T>) -> Vec<u8> {
    let seen: BTreeSet<u8> = examples.map(|example| codec::encode(example)[0]).collect();
    let exists =
        |number: &u8| !codec::decode::<T>(&[*number]).is_err_and(|error| error.to_string().contains("variant index"));
    (0..100).take_while(exists).filter(|number| !seen.contains(number)).collect()
}

async fn is_denied(client: &Client, request: &MetadataRequest) -> bool {
    match client.masters().call::<MetadataProtocol>(&client.call_of(request.clone())).await {
        Ok(answer) => answer.is_err_and(|refusal| Error::from(refusal).is_denied()),
        Err(RpcError::Refused(_) | RpcError::Revoked) => true,
        Err(error) => panic!("{request:?}: {error}"),
    }
}

#[tokio::test]
async fn every_request_is_allowed_to_exactly_those_with_the_right() {
    let cluster = Cluster::start(1, &["replicas=1"]).await;
    let admin = cluster.client();
    let owner = cluster.user("owner", &[], &["/data"]).await;
    owner.write(path("/data/file"), WriteOptions::default(), b"data").await.unwrap();
    let revoked = cluster.user("gone", &[], &["/"]).await;
    revoked.status().await.unwrap();
    admin.revoke("gone").await.unwrap();
    let stranger = Authority::generate().unwrap().issue("ada", Role::Admin).unwrap();
    let stranger = Masters::new(Endpoint::client(&stranger, Some(ANY_PORT.ip())).unwrap(), cluster.addresses.clone());
    let reader = cluster.user("reader", &["/data"], &[]).await;

    let callers = [
        ("a stranger", None, Client::new(stranger)),
        ("a revoked user", None, revoked),
        ("an admin for a revoked user", None, admin.acting_for("gone")),
        ("an admin for nobody known", None, admin.acting_for("nobody")),
        ("a user for another", None, reader.acting_for("owner")),
        ("a node for a user", None, cluster.member("node-0", Role::Node).acting_for("owner")),
        ("a user under an admin's name", None, cluster.member("ada", Role::User)),
        ("a node", Some(Rank::Node), cluster.member("node-0", Role::Node)),
        ("a user who is not listed", Some(Rank::Outsider), cluster.member("unlisted", Role::User)),
        ("a user of other paths", Some(Rank::Outsider), cluster.user("other", &["/dat"], &["/data.old"]).await),
        ("an admin for a reader", Some(Rank::Reader), admin.acting_for("reader")),
        ("a reader", Some(Rank::Reader), reader),
        ("a writer", Some(Rank::Writer), cluster.user("writer", &[], &["/data"]).await),
        ("an admin for the owner", Some(Rank::Owner), admin.acting_for("owner")),
        ("the owner", Some(Rank::Owner), owner.clone()),
        ("an admin", Some(Rank::Admin), admin.clone()),
        ("a master", Some(Rank::Admin), cluster.member("master-0", Role::Master)),
    ];
    for (who, rank, client) in callers {
        for (least, request) in requests(&owner).await {
            assert_eq!(is_denied(&client, &request).await, rank < Some(least), "{who}: {request:?}");
        }
    }

    let all: Vec<MetadataRequest> = requests(&owner).await.into_iter().map(|(_, request)| request).collect();
    let changes = all
        .iter()
        .filter_map(|request| if let MetadataRequest::Change(change) = request { Some(change) } else { None });
    let reads =
        all.iter().filter_map(|request| if let MetadataRequest::Read(read) = request { Some(read) } else { None });
    let left_out = [variants_left_out(all.iter()), variants_left_out(changes), variants_left_out(reads)];
    assert!(left_out.iter().all(Vec::is_empty), "give these requests, changes and reads a row: {left_out:?}");
    assert_eq!(variants_left_out([Hidden::Include].iter()), [1]);
}
