//! A copy without secrets follows the state that has them.

use core::time::Duration;

use chunkmill_state::identity::{Identity, PublicKey, Role, SecretDigest, StoredAuthority};
use chunkmill_state::{Digest, codec};

use super::{DfsCommand, DfsState, Driver, at};
use crate::s3::{ObjectChange, SecretAccessKey};
use crate::{Applicant, Change, DfsPath, Grants, InvitationCommand, InvitationTerms, RequestedName};

/// Every secret here has this in it.
const HUSH: &str = "hushhushhushhushhushhushhushhush";

fn hush() -> [u8; 32] {
    HUSH.as_bytes().try_into().unwrap()
}

fn add_key(id: &str, secret: String) -> DfsCommand {
    let change =
        Change::Object(ObjectChange::AddAccessKey { id: id.into(), secret: SecretAccessKey(secret), owner: None });
    DfsCommand::Change { caller: "boss".into(), change }
}

fn commands() -> Vec<DfsCommand> {
    let (secret, grants) = (SecretDigest(hush()), Grants { read: vec![DfsPath::root()], write: Vec::new() });
    let terms = InvitationTerms { role: Role::User, name: None, grants, uses: 2, lifetime: Duration::from_secs(60) };
    let join = |key| {
        let applicant = Applicant { key: PublicKey([key; 32]), name: RequestedName::Like("ada".into()) };
        DfsCommand::Invitation(InvitationCommand::Redeem { secret, applicant })
    };
    vec![
        DfsCommand::SetTicketSecret(hush()),
        join(1),
        DfsCommand::Invitation(InvitationCommand::Invite { by: "boss".into(), secret, terms }),
        add_key("first", HUSH.into()),
        join(1),
        join(1),
        add_key("long", HUSH.repeat(5)),
        join(2),
        join(3),
        DfsCommand::Change { caller: "boss".into(), change: Change::Revoke("ada".into()) },
        join(1),
        add_key("second", HUSH.into()),
        DfsCommand::Change { caller: "boss".into(), change: Change::MakeFolder { place: at("/a"), parents: false } },
    ]
}

fn founded() -> Driver {
    let authority = StoredAuthority { cluster: [1; 16], certificate_pem: String::new(), key_pem: HUSH.into() };
    let state = DfsState::bootstrap(authority, [Identity { name: "boss".into(), role: Role::Admin }]);
    Driver { state, ..Driver::new() }
}

fn has_secret(value: &impl serde::Serialize) -> bool {
    codec::encode(value).windows(4).any(|bytes| bytes == b"hush")
}

#[test]
fn a_copy_begun_at_any_point_has_no_secret_and_the_same_digests() {
    for start in 0..commands().len() {
        let (mut master, mut commands) = (founded(), commands().into_iter());
        commands.by_ref().take(start).for_each(|command| drop(master.apply(command)));
        let mut copy = master.clone();
        copy.state.take_secrets();
        assert!(has_secret(&master.state) && !has_secret(&copy.state));
        for command in commands {
            drop(master.apply(command.clone()));
            let sent = master.state.redact(command.clone()).unwrap_or(command);
            assert!(!has_secret(&sent), "{sent:?}");
            drop(copy.apply(sent));
            assert_eq!(copy.state.digest(), master.state.digest());
        }
        assert_eq!(Vec::from_iter(copy.state.members.iter().map(|it| &it.name)), ["ada", "ada-2", "boss"]);
    }
}

#[test]
fn an_access_key_outlives_a_recovery_only_with_its_own_secret() {
    let mut master = founded();
    master.apply(add_key("old", HUSH.into())).unwrap();
    let secrets = master.state.take_secrets();
    master.apply(add_key("new", "-".into())).unwrap();
    master.apply(DfsCommand::SetTicketSecret([0; 32])).unwrap();
    let lost = master.state.put_secrets(secrets);
    assert_eq!(Vec::from_iter(lost.iter().map(|key| &key.id)), ["new"]);
    let secret_of = |id: &str| master.state.read_object("boss", &crate::s3::ObjectRead::Secret(id.into()));
    assert!(has_secret(&secret_of("old").unwrap()) && secret_of("new").is_err());
    assert_eq!(master.state.members.ticket_secret(), None);
}

#[test]
fn the_audit_log_has_each_join_and_key_once_and_no_secret() {
    let mut master = founded();
    commands().into_iter().for_each(|command| drop(master.apply(command)));
    master.change(Change::SetAttribute { place: at("/a"), key: "token".into(), value: Some(HUSH.into()) }).unwrap();
    assert!(!has_secret(master.state.audit()));
    let next = |after| master.state.audit().page(&Default::default(), after).records.into_iter().next();
    let records = std::iter::successors(next(0), |record| next(record.id));
    let lines = Vec::from_iter(records.map(|record| format!("{} {}", record.event.user, record.event.action.name())));
    let expected =
        "boss invite, boss add-key, ada join, ada-2 join, boss revoke, boss add-key, boss mkdir, user set-attribute";
    assert_eq!(lines.join(", "), expected);
}
