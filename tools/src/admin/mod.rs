//! The `chunkmill` command, which starts and administers clusters.

mod allow;
mod audit;
pub mod daemon;
mod demo;
mod doctor;
mod init;
mod join;
mod local;
mod manuals;
mod members;
mod network;
mod nodes;
mod notices;
mod pages;
mod recovery;
mod s3;
mod settings;
mod shares;
mod status;

use std::path::PathBuf;
use std::process::ExitCode;

use chunkmill_common::identity::Role;

use self::recovery::{recover, rejoin, restore};
use crate::cli::{self, ClusterOption};
use crate::hadoop;

/// Starts, inspects and looks after a Chunkmill cluster
#[derive(clap::Parser)]
#[command(name = "chunkmill", version, after_help = FIRST_STEPS)]
struct ChunkmillCli {
    #[command(flatten)]
    cluster: ClusterOption,
    #[command(subcommand)]
    command: ChunkmillCommand,
}

const FIRST_STEPS: &str = "\
First steps:
  chunkmill demo        see a whole job run, leaving nothing behind
  chunkmill local up    start a cluster of your own on this machine
  chunkmill init        form a cluster that other machines can join
  dfs --help            put files on it
  mapreduce --help      run jobs over them";

#[derive(clap::Subcommand)]
enum ChunkmillCommand {
    /// Count words on a temporary cluster, showing each command, and remove it again
    Demo {
        /// Text files, or folders of them [default: a short built-in text]
        #[arg(value_name = "FILE")]
        files: Vec<String>,
    },
    /// Start or stop a cluster on this machine
    #[command(subcommand)]
    Local(local::LocalCommand),
    /// Form a new cluster, with a master, a node and you as its administrator on this machine
    Init(init::InitArgs),
    /// Print a token with which a machine or a person can join
    Invite(members::InviteArgs),
    /// Become a node, a master, a user or an administrator of a cluster, as the token says
    Join(join::JoinArgs),
    /// List everyone who has joined, with their roles and grants
    Members {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Replace all that a user may read and write
    Grant {
        name: String,
        #[command(flatten)]
        grants: members::GrantOptions,
        /// Take all grants away
        #[arg(long, conflicts_with_all = ["read", "write"], required_unless_present_any = ["read", "write"])]
        none: bool,
    },
    /// Set how large a share of a busy cluster a user gets; "chunkmill status" shows the shares
    Weight(shares::WeightArgs),
    /// Show or change the S3 endpoints and shared folders that users' jobs may reach
    Allow(allow::AllowArgs),
    /// Shut a person, a node or a master out for good, on open connections too
    Revoke {
        name: String,
        /// Even if no such member is listed, as after restoring a backup from before it joined
        #[arg(long)]
        unlisted: bool,
    },
    /// Print who changed, removed, granted or ran what, and when, as JSON Lines
    Audit(audit::AuditArgs),
    /// Check the network, clocks, releases and disks of every daemon, and name each remedy
    Doctor {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Show the masters, nodes, space, health, settings, users' shares and waiting jobs
    Status {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Serve your status pages on this machine, from whichever master leads, until Ctrl-C
    Pages(pages::PagesArgs),
    /// Show the cluster's settings, or change some while it runs
    Set(settings::SetArgs),
    /// Move a node's data and tasks to the others, and say what holds that up
    Drain(nodes::DrainArgs),
    /// Move replicas from fuller nodes to emptier ones, as after adding nodes
    Balance(nodes::BalanceArgs),
    /// Have a node use a disk that has been replaced
    UseDisk(nodes::UseDiskArgs),
    /// Save the names and layout of all files, but not their bytes, in a local file
    ///
    /// It holds the key of the cluster's authority, so keep it secret.
    Backup {
        #[arg(value_parser = crate::cli::local_path())]
        file: PathBuf,
        /// Replace FILE if it exists
        #[arg(short, long)]
        force: bool,
    },
    /// Take a stopped local cluster back to a backup, or with --as-master any other
    ///
    /// The cluster then deletes nothing, not even chunks written after the backup, until "chunkmill release".
    Restore {
        #[arg(value_parser = crate::cli::local_path())]
        file: PathBuf,
        #[command(flatten)]
        options: restore::RestoreArgs,
    },
    /// After losing the only master or a majority, go on from the latest metadata that a master or a node has
    ///
    /// Run it on the machine of a stopped master that is left, or of any node, which becomes the only master. A stopped
    /// local cluster gets all its masters back. The cluster then deletes nothing until "chunkmill release".
    Recover(recover::RecoverArgs),
    /// Turn this machine's node and your credentials to the master that "chunkmill recover" has made
    ///
    /// They keep their names, replicas and grants.
    Rejoin(rejoin::RejoinArgs),
    /// List the chunks that no file refers to and that are kept since a restore
    Kept {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Let the cluster delete the kept chunks and go back to normal
    Release,
    /// Serve the file system to S3 clients, or manage their access keys
    S3(s3::S3Args),
    Hadoop(hadoop::HadoopArgs),
    /// Write the manual pages and shell completions of all three programs into a folder
    #[command(hide = true)]
    Manuals {
        folder: PathBuf,
    },
    /// Run a master in the foreground, until SIGTERM or Ctrl-C
    Master(daemon::DaemonArgs),
    /// Run a node in the foreground, until SIGTERM or Ctrl-C
    Node(daemon::DaemonArgs),
}

/// Runs the program `chunkmill`.
pub fn main() -> ExitCode {
    if hadoop::HadoopCli::is_this_process() { cli::main(hadoop::HadoopCli::run) } else { cli::main(run) }
}

async fn run(ChunkmillCli { cluster, command }: ChunkmillCli) -> anyhow::Result<()> {
    match command {
        ChunkmillCommand::Demo { files } => demo::run(files).await,
        ChunkmillCommand::Local(local) => local.run(&cluster).await,
        ChunkmillCommand::Init(arguments) => init::run(arguments, &cluster).await,
        ChunkmillCommand::Invite(arguments) => members::invite(&cluster.choose()?.connect()?, arguments).await,
        ChunkmillCommand::Join(arguments) => join::run(arguments, &cluster).await,
        ChunkmillCommand::Members { json } => members::list(&cluster.choose()?.connect()?, json).await,
        ChunkmillCommand::Grant { name, grants, none: _ } => {
            members::grant(&cluster.choose()?.connect()?, &name, grants).await
        }
        ChunkmillCommand::Weight(weight) => weight.run(cluster.choose()?.connect()?.into()).await,
        ChunkmillCommand::Allow(allow) => allow.run(cluster.choose()?.connect()?.into()).await,
        ChunkmillCommand::Revoke { name, unlisted } => members::revoke(&cluster.choose()?, &name, unlisted).await,
        ChunkmillCommand::Audit(audit) => audit.run(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::Doctor { json } => doctor::run(&cluster, json).await,
        ChunkmillCommand::Status { json } => status::show(&cluster.choose_or_daemon()?, json).await,
        ChunkmillCommand::Pages(pages) => pages.run(&cluster.choose()?).await,
        ChunkmillCommand::Set(set) => set.run(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::Drain(drain) => drain.run(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::Balance(balance) => balance.run(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::UseDisk(disk) => disk.run(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::Backup { file, force } => recovery::backup(&cluster.choose()?.connect()?, &file, force).await,
        ChunkmillCommand::Restore { file, options } => restore::run(options, &file, &cluster),
        ChunkmillCommand::Recover(arguments) => recover::run(arguments, &cluster).await,
        ChunkmillCommand::Rejoin(arguments) => rejoin::run(arguments, &cluster).await,
        ChunkmillCommand::Kept { json } => recovery::kept(&cluster.choose()?.connect()?, json).await,
        ChunkmillCommand::Release => recovery::release(&cluster.choose()?.connect()?).await,
        ChunkmillCommand::S3(arguments) => s3::run(arguments, cluster.choose()?).await,
        ChunkmillCommand::Hadoop(hadoop) => hadoop.run(&cluster).await,
        ChunkmillCommand::Manuals { folder } => manuals::write(&folder),
        ChunkmillCommand::Master(arguments) => daemon::run(arguments, Role::Master).await,
        ChunkmillCommand::Node(arguments) => daemon::run(arguments, Role::Node).await,
    }
}
