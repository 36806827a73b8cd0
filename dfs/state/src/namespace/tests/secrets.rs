//! A copy without secrets follows the state that has them.

use core::time::Duration;

use chunkmill_state::identity::{Identity, PublicKey, Role, SecretDigest, StoredAuthority};
use chunkmill_state::{Digest, codec};

use super::{Command, Driver, Namespace, at};
use crate::object::{ObjectChange, Secret};
use crate::{AdmissionCommand, Applicant, Change, DfsPath, Grants, NameWish, Terms};

/// Every secret here has this in it.
const HUSH: &str = "hushhushhushhushhushhushhushhush";

fn hush() -> [u8; 32] {
    HUSH.as_bytes().try_into().unwrap()
}

fn add_key(id: &str, secret: String) -> Command {
    let change = Change::Object(ObjectChange::AddAccessKey { id: id.into(), secret: Secret(secret), owner: None });
    Command::Change { caller: "boss".into(), change }
}

fn commands() -> Vec<Command> {
    let (secret, grants) = (SecretDigest(hush()), Grants { read: vec![DfsPath::root()], write: Vec::new() });
    let terms = Terms { role: Role::User, name: None, grants, uses: 2, lifetime: Duration::from_secs(60) };
    let join = |key| {
        let applicant = Applicant { key: PublicKey([key; 32]), name: NameWish::Like("ada".into()) };
        Command::Admission(AdmissionCommand::Redeem { secret, applicant })
    };
    vec![
        Command::Secret(hush()),
        join(1),
        Command::Admission(AdmissionCommand::Invite { by: "boss".into(), secret, terms }),
        add_key("first", HUSH.into()),
        join(1),
        join(1),
        add_key("long", HUSH.repeat(5)),
        join(2),
        join(3),
        Command::Change { caller: "boss".into(), change: Change::Revoke("ada".into()) },
        join(1),
        add_key("second", HUSH.into()),
        Command::Change { caller: "boss".into(), change: Change::MakeFolder { place: at("/a"), parents: false } },
    ]
}

fn founded() -> Driver {
    let authority = StoredAuthority { cluster: [1; 16], certificate_pem: String::new(), key_pem: HUSH.into() };
    let namespace = Namespace::founded(authority, [Identity { name: "boss".into(), role: Role::Admin }]);
    Driver { namespace, ..Driver::new() }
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
        copy.namespace.take_secrets();
        assert!(has_secret(&master.namespace) && !has_secret(&copy.namespace));
        for command in commands {
            drop(master.apply(command.clone()));
            let sent = master.namespace.redact(command.clone()).unwrap_or(command);
            assert!(!has_secret(&sent), "{sent:?}");
            drop(copy.apply(sent));
            assert_eq!(copy.namespace.digest(), master.namespace.digest());
        }
        assert_eq!(Vec::from_iter(copy.namespace.members().map(|it| &it.name)), ["ada", "ada-2", "boss"]);
    }
}

#[test]
fn an_access_key_outlives_a_recovery_only_with_its_own_secret() {
    let mut master = founded();
    master.apply(add_key("old", HUSH.into())).unwrap();
    let secrets = master.namespace.take_secrets();
    master.apply(add_key("new", "-".into())).unwrap();
    master.apply(Command::Secret([0; 32])).unwrap();
    let lost = master.namespace.put_secrets(secrets);
    assert_eq!(Vec::from_iter(lost.iter().map(|key| &key.id)), ["new"]);
    let secret_of = |id: &str| master.namespace.read_object("boss", &crate::object::ObjectRead::Secret(id.into()));
    assert!(has_secret(&secret_of("old").unwrap()) && secret_of("new").is_err());
    assert_eq!(master.namespace.secret(), None);
}
