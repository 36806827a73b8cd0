//! Whole groups, each member with its own endpoint and folder, joined by links that can be cut.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use chunkmill_common::codec::Format;
use chunkmill_common::identity::{Authority, MasterAddress, Role};
use chunkmill_common::rpc::{Endpoint, Masters, NotLeader, Protocol, RequestId};
use chunkmill_common::testing::{ANY_PORT, DEADLINE, UdpRelay, eventually, rebind};
use futures_util::FutureExt;
use futures_util::future::join_all;

use super::{List, push};
use crate::{LogError, LogOptions, ProposeError, Replicated};
use chunkmill_state::MAX_COMMAND_BYTES;

struct Push;

impl Protocol for Push {
    const FORMAT: Format = Format::protocol("push protocol", *b"PUSH");
    const CALLERS: &'static [Role] = Role::ALL;
    type Request = u64;
    type Response = usize;
}

struct Group {
    root: tempfile::TempDir,
    authority: Authority,
    masters: Vec<MasterAddress>,
    /// By sender, then receiver. The last sender is the client.
    links: Vec<Vec<UdpRelay>>,
    endpoints: Vec<Option<Endpoint>>,
    members: Vec<Option<Replicated<List>>>,
}

impl Group {
    async fn unformed(size: usize) -> Self {
        let authority = Authority::generate().unwrap();
        let (mut masters, mut endpoints, mut links) = (Vec::new(), Vec::new(), Vec::new());
        for name in (0..size).map(|index| format!("master-{index}")) {
            let endpoint = Endpoint::server(&authority.issue(&name, Role::Master).unwrap(), ANY_PORT).unwrap();
            masters.push(MasterAddress { name, address: endpoint.local_address() });
            endpoints.push(Some(endpoint));
        }
        for _ in 0..=size {
            links.push(join_all(masters.iter().map(|master| UdpRelay::to(master.address))).await);
        }
        Self { root: tempfile::tempdir().unwrap(), authority, masters, links, endpoints, members: vec![None; size] }
    }

    async fn of(size: usize) -> Self {
        let mut group = Self::unformed(size).await;
        for index in 0..size {
            crate::form::<List>(group.folder(index), &group.masters).unwrap();
            group.start(index).await.unwrap();
        }
        group
    }

    fn folder(&self, index: usize) -> PathBuf {
        self.root.path().join(&self.masters[index].name)
    }

    fn seen_from(&self, index: usize) -> Vec<MasterAddress> {
        let via =
            |(master, relay): (&MasterAddress, &UdpRelay)| MasterAddress { address: relay.address, ..master.clone() };
        self.masters.iter().zip(&self.links[index]).map(via).collect()
    }

    async fn start(&mut self, index: usize) -> Result<(), LogError> {
        let MasterAddress { name, address } = &self.masters[index];
        let endpoint = match &self.endpoints[index] {
            Some(endpoint) => endpoint.clone(),
            None => rebind(&self.authority.issue(name, Role::Master).unwrap(), *address).await,
        };
        self.endpoints[index] = Some(endpoint.clone());
        let options = LogOptions { snapshot_after_bytes: 4096 };
        let member = Replicated::start(self.folder(index), &endpoint, &self.seen_from(index), options, ()).await?;
        self.members[index] = Some(member.clone());
        endpoint.serve_leader::<Push, _>(move |_, id, number| {
            let answer = member.submit(Some(id), push(number));
            async { answer.await.map_err(|_| NotLeader { leader: None }) }
        });
        Ok(())
    }

    async fn stop(&mut self, index: usize) {
        self.endpoints[index].take().unwrap().close();
        self.members[index].take().unwrap().shutdown().await;
    }

    fn set_reachable(&self, index: usize, reachable: bool) {
        for relay in self.links[index].iter().chain(self.links.iter().map(|from| &from[index])) {
            relay.drop_packets_over(if reachable { usize::MAX } else { 0 });
        }
    }

    fn member(&self, index: usize) -> &Replicated<List> {
        self.members[index].as_ref().unwrap()
    }

    fn client(&self) -> Masters {
        let credentials = self.authority.issue("ada", Role::User).unwrap();
        Masters::new(Endpoint::client(&credentials, Some(ANY_PORT.ip())).unwrap(), self.seen_from(self.masters.len()))
    }

    fn index_of(&self, seen_by_client: Option<SocketAddr>) -> usize {
        self.links[self.masters.len()].iter().position(|relay| Some(relay.address) == seen_by_client).unwrap()
    }

    /// Runs a step on whichever member leads, again if an election gets in its way.
    async fn on_leader<T>(&self, step: impl AsyncFn(&Replicated<List>) -> Option<T>) -> T {
        let leading = || self.members.iter().flatten().find(|member| member.leadership().borrow().is_some());
        eventually(async || step(leading()?).await).await
    }

    async fn list(&self) -> Vec<u64> {
        self.on_leader(async |leader| leader.read(|list| list.0.clone()).await.ok()).await
    }

    async fn await_list(&self, index: usize, expected: &[u64]) {
        eventually(async || self.member(index).peek(|list| list.0 == expected).then_some(())).await;
    }
}

#[tokio::test]
async fn a_lone_master_applies_in_order_and_once_across_a_restart() {
    let mut group = Group::of(1).await;
    let first_epoch = group.on_leader(async |leader| leader.confirm().await.ok()).await;
    let id = |number| Some(RequestId::new(1, number));
    let answers = join_all((0..1000).map(|number| group.member(0).submit(id(number), push(number)))).await;
    assert_eq!(answers, Vec::from_iter((1..=1000).map(Ok)));

    group.stop(0).await;
    group.start(0).await.unwrap();
    assert!(group.on_leader(async |leader| leader.confirm().await.ok()).await > first_epoch);
    assert_eq!(group.member(0).propose(id(41), push(41)).await, Ok(42));
    assert_eq!(group.list().await, Vec::from_iter(0..1000));
    let huge = (0, vec![0; MAX_COMMAND_BYTES].into());
    assert_eq!(group.member(0).propose(None, huge).await, Err(ProposeError::TooLarge));
}

#[tokio::test]
async fn snapshots_keep_the_log_short() {
    let mut group = Group::of(1).await;
    group.list().await;
    for number in 0..400 {
        group.member(0).propose(None, (number, vec![0; 64 << 10].into())).await.unwrap();
    }
    let log = group.folder(0).join("raft/log");
    let size = || fs::read_dir(&log).unwrap().flat_map(|file| file?.metadata()).map(|file| file.len()).sum::<u64>();
    eventually(async || (size() < 13 << 20).then_some(())).await;
    group.stop(0).await;
    group.start(0).await.unwrap();
    assert_eq!(group.list().await, Vec::from_iter(0..400));
}

#[tokio::test]
async fn a_lone_master_never_starts_empty_by_accident() {
    let mut group = Group::of(1).await;
    group.list().await;
    group.stop(0).await;
    assert!(matches!(crate::form::<List>(group.folder(0), &group.masters), Err(LogError::AlreadyFormed(_))));
    let raft = group.folder(0).join("raft");
    for part in ["snapshot", "log"] {
        fs::rename(raft.join(part), raft.join("aside")).unwrap();
        let error = group.start(0).await.unwrap_err().to_string();
        assert!(error.contains("cannot be read") && error.contains("chunkmill restore"), "{error}");
        fs::rename(raft.join("aside"), raft.join(part)).unwrap();
    }
    fs::remove_dir_all(raft).unwrap();
    assert!(matches!(group.start(0).await, Err(LogError::NotFormed(_))));
}

#[tokio::test]
async fn a_master_refuses_the_log_of_another_cluster() {
    let (mut theirs, mut ours) = (Group::of(1).await, Group::unformed(1).await);
    theirs.stop(0).await;
    fs::rename(theirs.folder(0), ours.folder(0)).unwrap();
    let error = ours.start(0).await.unwrap_err().to_string();
    assert!(error.contains(&theirs.authority.cluster_id().to_string()), "{error}");
}

#[tokio::test]
async fn clients_carry_on_when_the_leader_goes_silent_and_nothing_is_applied_twice() {
    let group = Group::of(3).await;
    let client = group.client();
    client.call::<Push>(&0).await.unwrap();
    let leader = group.index_of(client.leader());
    let writer = async |start: u64| {
        for number in start..start + 20 {
            client.call::<Push>(&number).await.unwrap();
            if number == 10 {
                group.set_reachable(leader, false);
            }
        }
    };
    join_all([1, 21, 41, 61].map(writer)).await;
    assert_ne!(group.index_of(client.leader()), leader);

    group.set_reachable(leader, true);
    let mut list = group.list().await;
    group.await_list(leader, &list).await;
    list.sort_unstable();
    assert_eq!(list, Vec::from_iter(0..=80));
}

#[tokio::test]
async fn a_leader_that_is_cut_off_serves_no_read_and_gives_up_its_epoch() {
    let group = Group::of(3).await;
    let client = group.client();
    client.call::<Push>(&0).await.unwrap();
    let index = group.index_of(client.leader());
    group.set_reachable(index, false);
    let old = group.member(index);
    let (read, write) = tokio::join!(old.read(|list| list.0.len()), old.propose(None, push(99)));
    assert!(read.is_err() && write.is_err(), "{read:?}, {write:?}");
    assert_eq!(*old.leadership().borrow(), None);

    client.call::<Push>(&1).await.unwrap();
    assert!(old.read(|list| list.0.len()).await.is_err());
    group.set_reachable(index, true);
    group.await_list(index, &[0, 1]).await;
}

#[tokio::test]
async fn a_follower_that_was_cut_off_returns_without_deposing_the_leader() {
    let group = Group::of(3).await;
    let client = group.client();
    client.call::<Push>(&0).await.unwrap();
    let leader = group.index_of(client.leader());
    let (follower, epoch) = ((leader + 1) % 3, group.member(leader).confirm().await.unwrap());
    group.set_reachable(follower, false);
    // Its calls fail only after several election timeouts.
    let lonely = group.endpoints[follower].as_ref().unwrap();
    lonely.call::<Push>(group.links[follower][leader].address, &0, DEADLINE).await.unwrap_err();
    group.set_reachable(follower, true);
    client.call::<Push>(&1).await.unwrap();
    group.await_list(follower, &[0, 1]).await;
    assert_eq!(group.member(leader).confirm().await, Ok(epoch));
}

#[tokio::test]
async fn the_largest_command_reaches_the_followers() {
    let group = Group::of(3).await;
    let command = (7, bytes::Bytes::from(vec![0; MAX_COMMAND_BYTES - 16]));
    group.on_leader(async |leader| leader.propose(Some(RequestId::new(1, 0)), command.clone()).await.ok()).await;
    assert_eq!(group.list().await, [7]);
}

#[tokio::test]
async fn a_master_that_lost_its_disk_rejoins_from_a_snapshot_and_counts_again() {
    let mut group = Group::of(3).await;
    let client = group.client();
    for number in 0..150 {
        client.call::<Push>(&number).await.unwrap();
    }
    let wiped = group.index_of(client.leader());
    group.stop(wiped).await;
    fs::remove_dir_all(group.folder(wiped)).unwrap();
    group.start(wiped).await.unwrap();
    group.await_list(wiped, &Vec::from_iter(0..150)).await;
    eventually(async || group.member(wiped).is_settled_voter().then_some(())).await;

    group.stop((wiped + 1) % 3).await;
    group.stop(wiped).await;
    group.start(wiped).await.unwrap();
    assert_eq!(client.call::<Push>(&150).await, Ok(151));
}

#[tokio::test]
async fn a_follower_started_from_an_old_copy_stops_or_catches_up_and_the_group_goes_on() {
    let mut group = Group::of(3).await;
    let client = group.client();
    client.call::<Push>(&0).await.unwrap();
    let follower = (group.index_of(client.leader()) + 1) % 3;
    client.call::<Push>(&1).await.unwrap();
    group.await_list(follower, &[0, 1]).await;
    group.stop(follower).await;
    // The oldest copy of all is the folder as it was formed.
    fs::remove_dir_all(group.folder(follower)).unwrap();
    crate::form::<List>(group.folder(follower), &group.masters).unwrap();
    group.start(follower).await.unwrap();

    // Only the leader that it has answered can tell. One elected meanwhile simply sends it the log.
    tokio::select! {
        error = group.member(follower).failed() => assert!(error.to_string().contains("old copy"), "{error}"),
        () = group.await_list(follower, &[0, 1]) => {}
    }
    assert_eq!(client.call::<Push>(&2).await, Ok(3));
    assert!(group.member((follower + 2) % 3).failed().now_or_never().is_none());
}

#[tokio::test]
async fn a_survivor_starts_a_new_group_from_its_snapshot_and_its_whole_log() {
    let mut old = Group::of(3).await;
    for number in 0..3 {
        old.on_leader(async |leader| {
            leader.propose(Some(RequestId::new(1, number)), (number, vec![0; 3000].into())).await.ok()
        })
        .await;
    }
    old.await_list(0, &[0, 1, 2]).await;
    let epoch = old.on_leader(async |leader| leader.confirm().await.ok()).await;
    for index in 0..3 {
        old.stop(index).await;
    }
    let mut new = Group::unformed(1).await;
    crate::StateBackup::<List>::of_master(&old.folder(0)).await.unwrap().restore(new.folder(0), &new.masters).unwrap();
    new.start(0).await.unwrap();
    assert_eq!(new.list().await, [0, 1, 2]);
    assert!(new.member(0).confirm().await.unwrap().generation > epoch.generation);
}

#[tokio::test]
async fn a_backup_starts_a_new_group_in_a_higher_generation() {
    let old = Group::of(1).await;
    let backup = old.root.path().join("backup");
    old.client().call::<Push>(&1).await.unwrap();
    old.member(0).export(&backup).await.unwrap();
    old.client().call::<Push>(&2).await.unwrap();

    let mut new = Group::unformed(3).await;
    assert!(crate::check_backup(&backup, old.authority.cluster_id()).is_ok());
    assert!(crate::check_backup(&backup, new.authority.cluster_id()).is_err());
    let not_a_backup = old.root.path().join("notes");
    fs::write(&not_a_backup, "some notes").unwrap();
    let refused = crate::restore::<List>(new.folder(0), &new.masters, &not_a_backup);
    assert!(matches!(refused, Err(LogError::BadBackup { .. })) && !crate::is_formed(new.folder(0)));
    for index in 0..3 {
        crate::restore::<List>(new.folder(index), &new.masters, &backup).unwrap();
        new.start(index).await.unwrap();
    }
    assert_eq!(new.list().await, [1]);
    let epoch = new.on_leader(async |leader| leader.confirm().await.ok()).await;
    assert!(epoch.generation > old.member(0).confirm().await.unwrap().generation);
}
