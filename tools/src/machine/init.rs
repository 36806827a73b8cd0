//! `chunkmill init`: a new cluster, with its first master, its first node and its administrator on this machine.

use std::path::PathBuf;

use anyhow::ensure;
use chunkmill_common::identity::{Authority, ClusterFolder, Identity, MasterAddress, Role};
use chunkmill_dfs::{Client, Settings};
use chunkmill_dfs_state::Namespace;

use super::home::Home;
use super::network::Network;
use super::{await_service, check_vacant, usual_name};
use crate::cli::{ClusterOption, Stdout, note};
use crate::daemon::{self, DaemonConfig};

pub(super) const ADMIN: &str = "admin";

#[derive(clap::Args)]
pub struct Arguments {
    /// One folder for the master, the node and your credentials [default: ~/.local/share/chunkmill; for root with the
    /// package, /var/lib/chunkmill]
    #[arg(long, value_name = "DIR", value_parser = crate::cli::local_path())]
    dir: Option<PathBuf>,
    #[command(flatten)]
    network: Network,
    /// The rack of this machine's node
    #[arg(long, conflicts_with = "no_node")]
    rack: Option<String>,
    /// Keep no data and run no tasks on this machine
    #[arg(long)]
    no_node: bool,
    /// Write the folders, and start nothing
    #[arg(long)]
    no_start: bool,
    /// A cluster setting, such as replicas=2
    #[arg(long, value_name = "KEY=VALUE", value_parser = check_setting)]
    set: Vec<String>,
}

fn check_setting(text: &str) -> anyhow::Result<String> {
    Settings::parse([text])?;
    Ok(text.to_owned())
}

struct Founder {
    identity: Identity,
    home: Home,
    config: Option<DaemonConfig>,
}

pub async fn run(arguments: Arguments, cluster: &ClusterOption) -> anyhow::Result<()> {
    let (master, founders) = plan(&arguments, cluster)?;
    let authority = Authority::generate()?;
    let mut namespace = Namespace::founded(authority.clone().into(), founders.iter().map(|it| it.identity.clone()));
    namespace.preset(Settings::parse(arguments.set.iter().map(String::as_str))?);
    let masters = vec![master.clone()];
    founders.iter().try_for_each(|founder| founder.home.create())?;
    daemon::master::form(&founders[0].home.folder, &masters, namespace)?;
    for Founder { identity, home, config } in &founders {
        config.iter().try_for_each(|config| config.save(&home.folder))?;
        ClusterFolder::new(masters.clone(), authority.issue(&identity.name, identity.role)?).save(&home.folder)?;
        home.hand_over()?;
    }

    let (admin, daemons) = founders.split_last().expect("there is an administrator");
    for Founder { identity, home, .. } in daemons {
        if arguments.no_start {
            note(format_args!("To start the {}: {}", identity.role, home.start_command(identity.role)));
        } else {
            home.start(identity.role).await?;
            await_service(&Client::connect(&admin.home.folder)?, &identity.name).await?;
        }
    }
    Stdout::line(format_args!(
        "The cluster is formed: its master is {} at {}, and you are its admin",
        master.name, master.address
    ))?;
    admin.home.explain_use(cluster.choose().ok().map(|found| found.folder));
    note("To add machines: chunkmill invite --role node --count 2");
    Ok(())
}

/// The master comes first and the administrator last. Nothing is written yet.
fn plan(arguments: &Arguments, cluster: &ClusterOption) -> anyhow::Result<(MasterAddress, Vec<Founder>)> {
    let daemon = |role: Role, config| {
        let home = Home::choose(arguments.dir.as_ref().map(|dir| dir.join(role.as_str())).as_deref(), role)?;
        anyhow::Ok(Founder { identity: Identity { name: usual_name(role), role }, home, config })
    };
    let mut founders = vec![daemon(Role::Master, None)?];
    if !arguments.no_node {
        founders.push(daemon(Role::Node, None)?);
    }
    let taken = founders.iter().any(|founder| founder.identity.name == ADMIN);
    let identity = Identity { name: if taken { format!("{ADMIN}-2") } else { ADMIN.to_owned() }, role: Role::Admin };
    let home = Home::choose(arguments.dir.clone().or_else(|| cluster.folder()).as_deref(), Role::Admin)?;
    founders.push(Founder { identity, home, config: None });
    for Founder { home, .. } in &founders {
        check_vacant(&home.folder, "see \"chunkmill status\", or choose another --dir")?;
        ensure!(
            !chunkmill_raft::is_formed(&home.folder),
            "{} holds a master's metadata; move it away, or choose another --dir",
            home.folder.display()
        );
    }

    let (config, address) = arguments.network.configure(Role::Master, None)?;
    if !arguments.no_node {
        let (node, _) = Network::beside(&config, address).configure(Role::Node, Some(address))?;
        founders[1].config = Some(node.in_rack(arguments.rack.clone())?);
    }
    founders[0].config = Some(config);
    Ok((MasterAddress { name: founders[0].identity.name.clone(), address }, founders))
}
