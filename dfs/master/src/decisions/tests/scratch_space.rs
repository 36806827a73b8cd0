//! The bound on a user's open writes and holds.

use chunkmill_common::identity::Role;
use chunkmill_dfs_state::{Grants, HoldId, Member, Quota, WriteId};

use super::*;

const MIB: u64 = 1 << 20;

fn user(name: &str, writable: &[&str]) -> Member {
    Member::new(name, Role::User, Grants { read: Vec::new(), write: writable.iter().map(|it| at(it).path).collect() })
}

/// Three nodes with room for 90 MiB at three replicas. Ada may write only `/q`, which has a quota of this size.
fn cluster(quota_mib: u64) -> (Scenario, Member) {
    let (mut cluster, ada) = (Scenario::with_racks("aaa"), user("ada", &["/q"]));
    cluster.nodes.iter_mut().for_each(|node| node.node_info.free_bytes = 90 * MIB);
    cluster.change(Change::Enroll(ada.clone()));
    cluster
        .change(Change::SetQuota { path: at("/q").path, quota: Quota { space: Some(quota_mib * MIB), files: None } });
    cluster.pass(SECOND);
    (cluster, ada)
}

impl Scenario {
    fn open(&mut self, place: &Place) -> WriteId {
        let target = WriteTarget { place: place.clone(), if_exists: IfExists::Refuse, replicas: None };
        let ChangeOutcome::Write(write) = self.apply(DfsCommand::OpenWrite { caller: "any".into(), target }) else {
            panic!("no write was opened")
        };
        write
    }

    fn hold_of(&mut self, owner: &str) -> HoldId {
        let change = Change::CreateHold { lifetime: 600 * SECOND };
        let ChangeOutcome::Hold(hold) = self.apply(DfsCommand::Change { caller: owner.into(), change }) else {
            panic!("no hold was made")
        };
        hold
    }

    /// How many MiB a write gets, up to 1,000, if it asks for one after another.
    fn grow(&mut self, writer: &Member, write: WriteId, place: &Place) -> usize {
        let fits = |mib: &u64| self.leader.reserve_space(self.log.machine(), writer, (write, place), mib * MIB).is_ok();
        (1..=1000).take_while(fits).count()
    }

    fn open_and_grow(&mut self, writer: &Member, place: &Place) -> usize {
        let write = self.open(place);
        self.grow(writer, write, place)
    }
}

#[test]
fn open_writes_together_leave_as_much_free_as_they_take_though_no_node_has_stored_a_byte() {
    let ((mut cluster, ada), place) = (cluster(10), at("/q/a"));
    let reserve = |cluster: &mut Scenario| {
        let write = cluster.open(&place);
        cluster.leader.reserve_space(cluster.log.machine(), &ada, (write, &place), 4 * MIB).map(|_| write)
    };
    let writes = Vec::from_iter(std::iter::from_fn(|| reserve(&mut cluster).ok()));
    assert_eq!(writes.len(), 9);
    assert!(matches!(reserve(&mut cluster), Err(Refusal::ScratchQuota { needed, .. }) if needed == 4 * MIB));
    cluster.change(Change::DropHold(writes[0].hold()));
    assert!(reserve(&mut cluster).is_ok());
}

#[test]
fn what_fits_the_quota_is_never_refused_and_only_users_under_quotas_are_bound() {
    let ((mut cluster, ada), place) = (cluster(80), at("/q/a"));
    assert_eq!(cluster.open_and_grow(&ada, &place), 80);
    assert_eq!(cluster.open_and_grow(&user("reader", &[]), &place), 45);
    assert_eq!(cluster.open_and_grow(&user("bob", &["/q", "/free"]), &place), 1000);
    assert_eq!(cluster.open_and_grow(&Member::new("root", Role::Admin, Grants::default()), &place), 1000);
}

#[test]
fn a_hold_counts_for_its_owner_whoever_writes_and_whoever_leads() {
    let ((mut cluster, _), node) = (cluster(1), Member::new("node-0", Role::Node, Grants::default()));
    let hold = cluster.hold_of("ada");
    let [copy, written] = ["/copy", "/written"].map(|path| Place::in_hold(hold, at(path).path));
    cluster.chunk_bytes = 30 << 20;
    cluster.put("/large", &[0, 1, 2]);
    cluster.change(Change::Copy { from: at("/large"), to: copy.clone(), if_exists: IfExists::Refuse });
    let write = cluster.open(&written);
    assert_eq!(cluster.grow(&node, write, &written), 30);

    cluster.elect();
    cluster.pass(2 * SECOND);
    assert_eq!(cluster.grow(&node, write, &written), 30);
    cluster.change(Change::Remove { place: copy, removal: Default::default() });
    assert_eq!(cluster.grow(&node, write, &written), 45);
}
