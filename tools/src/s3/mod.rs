//! `chunkmill s3`: a gateway that serves the file system to S3 clients, and the keys with which they sign.
//!
//! The gateway keeps no state. `server` has the connection, and `front` takes a request through `screen` (how it is
//! signed), `s3s` (the signature), `operations` (whether all that it asks for is done) and `payload` (its body). Then
//! `api` hands it to the module for its kind of operation, with a client that acts for the key's owner.

mod api;
mod buckets;
mod budget;
mod checksums;
mod completion;
mod conditions;
mod copy;
mod error;
mod front;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod headers;
mod intake;
mod keys;
mod list;
mod multipart;
mod naming;
mod operations;
mod payload;
mod read;
mod screen;
mod server;
mod settings;
mod write;

use chunkmill_dfs_client::Objects;

use crate::cli::ClusterChoice;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    #[command(flatten)]
    server: server::Options,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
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
    Settings(settings::Options),
}

pub async fn run(Arguments { server, command }: Arguments, cluster: ClusterChoice) -> anyhow::Result<()> {
    let Some(command) = command else { return server::run(server, cluster).await };
    let objects = Objects(cluster.connect()?);
    match command {
        Command::Key { user, json } => keys::show_new(&objects, user, json).await,
        Command::Keys { json } => keys::list(&objects, json).await,
        Command::RemoveKey { access_key } => keys::remove(&objects, access_key).await,
        Command::Settings(options) => settings::show(&objects, options).await,
    }
}
