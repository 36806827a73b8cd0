//! `chunkmill s3` and its subcommands.

mod client_settings;
mod keys;
mod serve;

use chunkmill_dfs_client::Objects;

use crate::cli::ClusterChoice;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct S3Args {
    #[command(flatten)]
    server: serve::ServeArgs,
    #[command(subcommand)]
    command: Option<S3Command>,
}

#[derive(clap::Subcommand)]
enum S3Command {
    /// Issue an access key, which may do what its owner may
    Key {
        /// Issue it for this member; only an administrator may [default: you]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// List your access keys, or as an administrator everybody's
    Keys {
        /// Print one JSON document
        #[arg(long)]
        json: bool,
    },
    /// Remove an access key; every gateway refuses it from then on
    RemoveKey { access_key: String },
    /// Print the settings for S3 clients, with a key filled in
    Settings(client_settings::SettingsArgs),
}

pub async fn run(S3Args { server, command }: S3Args, cluster: ClusterChoice) -> anyhow::Result<()> {
    let Some(command) = command else { return serve::run(server, cluster).await };
    let objects = Objects(cluster.connect()?);
    match command {
        S3Command::Key { user, json } => keys::show_new(&objects, user, json).await,
        S3Command::Keys { json } => keys::list(&objects, json).await,
        S3Command::RemoveKey { access_key } => keys::remove(&objects, access_key).await,
        S3Command::Settings(options) => client_settings::show(&objects, options).await,
    }
}
