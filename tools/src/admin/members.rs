//! `chunkmill invite`, `members`, `grant` and `revoke`.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use chunkmill_common::identity::Role;
use chunkmill_common::shell::quote;
use chunkmill_common::units;
use chunkmill_dfs::{Client, DfsPath, NodeState, Refusal};
use chunkmill_dfs_client::MembersExt;
use chunkmill_dfs_state::{Grants, InvitationTerms, Member};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde_json::json;

use crate::cli::{ClusterChoice, Stdout, Stop, note, print_json, table};

#[derive(clap::Args)]
pub struct InviteArgs {
    /// What the new member is to the cluster
    #[arg(long, value_parser = role_parser(), ignore_case = true)]
    role: Role,
    #[command(flatten)]
    grants: GrantOptions,
    /// How many may join with the token
    #[arg(long, value_name = "N", default_value = "1", value_parser = clap::value_parser!(u32).range(1..))]
    count: u32,
    /// The new member's name [default: its own choice]
    #[arg(long)]
    name: Option<String>,
    /// How long the token can be used, up to 30d
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = units::parse_duration)]
    valid_for: Duration,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct GrantOptions {
    /// A path under which a user may read
    #[arg(long, value_name = "PREFIX")]
    read: Vec<DfsPath>,
    /// A path under which a user may read and write
    #[arg(long, value_name = "PREFIX")]
    write: Vec<DfsPath>,
}

impl From<GrantOptions> for Grants {
    fn from(GrantOptions { read, write }: GrantOptions) -> Self {
        Self { read, write }
    }
}

fn role_parser() -> impl TypedValueParser<Value = Role> {
    PossibleValuesParser::new(Role::ALL.iter().map(|role| role.as_str())).map(|word| {
        *Role::ALL.iter().find(|role| role.as_str().eq_ignore_ascii_case(&word)).expect("it is one of these words")
    })
}

pub async fn invite(client: &Client, arguments: InviteArgs) -> anyhow::Result<()> {
    let InviteArgs { role, grants, count, name, valid_for, json } = arguments;
    let grants = Grants::from(grants);
    grants.check(role).map_err(|refusal| Stop::Usage(refusal.to_string()))?;
    let is_powerless = role == Role::User && grants.prefixes().next().is_none();
    let token = client.invite(InvitationTerms { role, name, grants, uses: count, lifetime: valid_for }).await?;
    let expires = units::time(SystemTime::now() + valid_for);
    if json {
        return print_json(
            &json!({ "token": token.to_string(), "role": role.as_str(), "count": count, "expires": expires }),
        );
    }
    let uses = units::count(count.into(), role.as_str());
    note(format_args!(
        "This token lets {uses} in until {expires}. Keep it secret, and run there: chunkmill join TOKEN"
    ));
    if is_powerless {
        note("The user can read and write nothing until \"chunkmill grant\"; or invite with --read and --write");
    }
    Ok(Stdout::line(token)?)
}

pub async fn list(client: &Client, json: bool) -> anyhow::Result<()> {
    let members = client.members().await?;
    let texts = |paths: &[DfsPath]| Vec::from_iter(paths.iter().map(DfsPath::to_string));
    if json {
        let listed = members.iter().map(|member| {
            json!({
                "name": member.name, "role": member.role.as_str(), "revoked": member.revoked,
                "read": texts(&member.grants.read), "write": texts(&member.grants.write),
            })
        });
        return print_json(&listed.collect::<Vec<_>>());
    }
    let rows = members.iter().map(|member| {
        let access = if member.revoked { "revoked".to_owned() } else { as_options(&member.grants) };
        [member.name.clone(), member.role.to_string(), access]
    });
    Ok(Stdout::line(table(b"<<<", [["NAME", "ROLE", "ACCESS"].map(String::from)].into_iter().chain(rows)))?)
}

fn as_options(grants: &Grants) -> String {
    let kinds = [("--read", &grants.read), ("--write", &grants.write)].into_iter();
    let options =
        kinds.flat_map(|(kind, paths)| paths.iter().map(move |path| format!("{kind} {}", quote(path.as_str()))));
    Vec::from_iter(options).join(" ")
}

pub async fn grant(client: &Client, name: &str, grants: GrantOptions) -> anyhow::Result<()> {
    let grants = Grants::from(grants);
    let listed = as_options(&grants);
    client.set_grants(name, grants).await?;
    if listed.is_empty() {
        return Ok(Stdout::line(format_args!("{name} now has no grants"))?);
    }
    Ok(Stdout::line(format_args!("{name} now has these grants and no others: {listed}"))?)
}

pub async fn revoke(cluster: &ClusterChoice, name: &str, unlisted: bool) -> anyhow::Result<()> {
    let client = cluster.connect()?;
    let member = client.members().await?.into_iter().find(|member| member.name == name);
    if member.is_none() && unlisted {
        // A revoked name is refused in every role.
        client.enroll(Member { revoked: true, ..Member::new(name, Role::User, Grants::default()) }).await?;
        return Ok(Stdout::line(format_args!("Any member named {name} is revoked"))?);
    }
    let role = member.ok_or_else(|| Refusal::NoSuchMember(quote(name)))?.role;
    let nodes = if role == Role::Node { client.status().await?.nodes } else { Vec::new() };
    let has_data = nodes.iter().any(|it| it.node.name == name && it.state != NodeState::Drained && it.used_bytes > 0);
    // A master is removed from the Raft group first, while the others still talk to it.
    let masters = if role == Role::Master { Some(client.dismiss_master(name).await?) } else { None };
    client.revoke(name).await.with_context(|| format!("cannot revoke {name}"))?;
    if role == Role::Master {
        chunkmill_cluster_admin::local::leave_out(&cluster.folder, name)?;
    }
    if has_data {
        note(
            "It was not drained, so its replicas are made again from other copies. Keep its disks until \"dfs fsck\" passes.",
        );
    }
    if let Some(even) = masters.filter(|masters| masters % 2 == 0) {
        note(format_args!("{even} masters survive no more failures than {}; add one, or revoke another", even - 1));
    }
    Ok(Stdout::line(format_args!("The {role} {name} is revoked"))?)
}
