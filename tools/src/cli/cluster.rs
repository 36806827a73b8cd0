//! Which cluster a command talks to.

use std::env;
use std::path::PathBuf;

use anyhow::ensure;
use chunkmill_cluster_admin::member_folder::MemberFolder;
use chunkmill_common::identity::{ClusterFolder, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_common::shell::quote;
use chunkmill_daemon::folders::data_folder;
use chunkmill_dfs::Client;

const VARIABLE: &str = "CHUNKMILL_CLUSTER";

/// The `--cluster` option, which may stand before or after the subcommand.
#[derive(clap::Args)]
pub struct ClusterOption {
    /// The cluster's folder [default: $CHUNKMILL_CLUSTER, else the one you joined, else your local cluster]
    #[arg(long, global = true, value_name = "DIR", display_order = 900, value_parser = super::local_path())]
    cluster: Option<PathBuf>,
}

/// A cluster's folder, and why it is the one.
pub struct ClusterChoice {
    pub folder: PathBuf,
    pub reason: &'static str,
}

impl ClusterChoice {
    /// Fails at once, with no wait for an answer, if this is a local cluster that is down.
    pub fn connect(&self) -> anyhow::Result<Client> {
        let folder = self.folder.to_string_lossy();
        ensure!(
            !chunkmill_cluster_admin::local::is_down(&self.folder),
            "the cluster in {folder} is not running; start it with \"chunkmill local up --dir {}\"",
            quote(&folder)
        );
        Ok(Client::connect(&self.folder)?)
    }
}

impl ClusterOption {
    pub fn choose(&self) -> anyhow::Result<ClusterChoice> {
        if let Some(named) = self.named() {
            return Ok(named);
        }
        let joined = MemberFolder::usual(Role::User)?.folder;
        // A join that has failed leaves a folder with only a key.
        if ClusterFolder::exists(&joined) {
            Ok(ClusterChoice { folder: joined, reason: "the one you joined" })
        } else {
            default_local()
        }
    }

    /// As `choose`, but falls back on a daemon's credentials where nobody has joined as a person. A running daemon is
    /// preferred, since the folder of a former master may list masters that are gone.
    pub fn choose_or_daemon(&self) -> anyhow::Result<ClusterChoice> {
        let usual = self.choose()?;
        if self.named().is_some() || usual.folder.exists() {
            return Ok(usual);
        }
        let daemons = [Role::Master, Role::Node].into_iter().filter_map(|role| MemberFolder::usual(role).ok());
        let daemon = daemons.filter(MemberFolder::is_taken).min_by_key(|home| !FolderLock::is_held(&home.folder));
        Ok(daemon.map_or(usual, |home| ClusterChoice { folder: home.folder, reason: "this machine's daemon" }))
    }

    /// As `choose`, for commands that only make sense for a cluster on this machine.
    pub fn choose_local(&self) -> anyhow::Result<ClusterChoice> {
        self.named().map_or_else(default_local, Ok)
    }

    /// The folder that the option or the variable names.
    pub fn folder(&self) -> Option<PathBuf> {
        self.named().map(|named| named.folder)
    }

    /// The option as it was given, after a space, for a command that a message suggests.
    pub fn as_typed(&self) -> String {
        self.cluster.iter().map(|folder| format!(" --cluster {}", quote(&folder.to_string_lossy()))).collect()
    }

    fn named(&self) -> Option<ClusterChoice> {
        let from_option = self.cluster.clone().map(|folder| ClusterChoice { folder, reason: "from --cluster" });
        from_option.or_else(|| Some(ClusterChoice { folder: from_environment()?, reason: "from CHUNKMILL_CLUSTER" }))
    }
}

fn default_local() -> anyhow::Result<ClusterChoice> {
    Ok(ClusterChoice { folder: data_folder()?.join("local"), reason: "your default local cluster" })
}

fn from_environment() -> Option<PathBuf> {
    env::var_os(VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from)
}
