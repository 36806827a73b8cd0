//! Whom an invitation lets in, and when it ends.

use std::time::Duration;

use chunkmill_state::Machine;
use chunkmill_state::identity::{Identity, PublicKey, Role, SecretDigest, StoredAuthority};

use super::Driver;
use crate::{
    Applicant, Change, DfsCommand, DfsState, Grants, InvitationCommand, InvitationTerms, JoinRefusal, Refusal,
    RequestedName, Timestamp, Uptime,
};

const HOUR: Duration = Duration::from_secs(3600);

fn founded() -> Driver {
    let founders = [("boss", Role::Admin), ("deputy", Role::Admin), ("first", Role::Master)];
    let state = DfsState::bootstrap(
        StoredAuthority { cluster: [0; 16], certificate_pem: String::new(), key_pem: String::new() },
        founders.map(|(name, role)| Identity { name: name.into(), role }),
    );
    Driver { state, ..Driver::new() }
}

fn invite(driver: &mut Driver, role: Role, name: Option<&str>, uses: u32) -> Result<SecretDigest, Refusal> {
    let secret = SecretDigest(std::array::from_fn(|_| fastrand::u8(..)));
    let terms = InvitationTerms { role, name: name.map(Into::into), grants: Grants::default(), uses, lifetime: HOUR };
    driver
        .state
        .apply(driver.context, DfsCommand::Invitation(InvitationCommand::Invite { by: "deputy".into(), secret, terms }))
        .map(|_| secret)
}

fn join(driver: &mut Driver, secret: SecretDigest, key: u8, name: RequestedName) -> Result<String, Refusal> {
    let applicant = Applicant { key: PublicKey([key; 32]), name };
    driver.state.apply(
        driver.context,
        DfsCommand::Invitation(InvitationCommand::Redeem { secret, applicant: applicant.clone() }),
    )?;
    let time = (Timestamp::from_unix_ms(driver.context.time_ms), Uptime(driver.context.uptime_ms));
    Ok(driver.state.members().applicant_as(time, secret, &applicant)?.name)
}

fn like(name: &str) -> RequestedName {
    RequestedName::Like(name.into())
}

#[test]
fn a_token_lets_in_so_many_keys_and_a_repeated_join_is_no_second_use() {
    let driver = &mut founded();
    let secret = invite(driver, Role::Node, None, 2).unwrap();
    assert_eq!(join(driver, secret, 1, like("host")).unwrap(), "host");
    assert_eq!(join(driver, secret, 1, like("host")).unwrap(), "host");
    assert_eq!(join(driver, secret, 2, RequestedName::Exactly("boss".into())), Err(Refusal::NameTaken("boss".into())));
    assert_eq!(join(driver, secret, 2, like("host")).unwrap(), "host-2");
    assert_eq!(join(driver, secret, 3, like("host")), Err(JoinRefusal::Used.into()));
    driver.change(Change::Revoke("host".into())).unwrap();
    assert_eq!(join(driver, secret, 1, like("host")), Err(Refusal::Revoked("host".into())));
}

#[test]
fn a_token_ends_with_its_time_with_its_maker_and_with_a_restore() {
    let ends: [fn(&mut Driver); 4] = [
        |driver| driver.context.time_ms += HOUR.as_millis() as u64,
        |driver| driver.context.uptime_ms += HOUR.as_millis() as u64,
        |driver| drop(driver.change(Change::Revoke("deputy".into())).unwrap()),
        |driver| driver.state.rebuild_master_group("second").unwrap(),
    ];
    for end in ends {
        let driver = &mut founded();
        let secret = invite(driver, Role::User, None, 1).unwrap();
        end(driver);
        assert_eq!(join(driver, secret, 1, like("ada")), Err(JoinRefusal::Expired.into()));
    }
}

#[test]
fn a_name_that_the_administrator_has_chosen_holds() {
    let driver = &mut founded();
    assert_eq!(invite(driver, Role::User, Some("ada"), 2), Err(JoinRefusal::BadCount.into()));
    let secret = invite(driver, Role::User, Some("ada"), 1).unwrap();
    let other = RequestedName::Exactly("eve".into());
    assert_eq!(join(driver, secret, 1, other), Err(JoinRefusal::OtherName("ada".into()).into()));
    assert_eq!(join(driver, secret, 1, like("root")).unwrap(), "ada");
}
