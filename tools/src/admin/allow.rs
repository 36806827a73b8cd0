//! `chunkmill allow`.

use chunkmill_mapreduce::Client;
use chunkmill_mapreduce_client::ClientExt;
use chunkmill_mapreduce_protocol::outside::location::normalise_allowed;

use crate::cli::{Stdout, note, print_json};

#[derive(clap::Args)]
pub struct AllowArgs {
    /// An S3 endpoint such as https://s3.eu-west-1.amazonaws.com, or a folder such as file:///mnt/data
    #[arg(value_name = "PLACE", value_parser = normalise_allowed)]
    places: Vec<String>,
    /// Take these off the list; jobs that are running go on
    #[arg(long, requires = "places")]
    remove: bool,
    /// Print the list as one JSON document
    #[arg(long)]
    json: bool,
}

impl AllowArgs {
    pub async fn run(self, client: Client) -> anyhow::Result<()> {
        let (added, removed) = if self.remove { (Vec::new(), self.places) } else { (self.places, Vec::new()) };
        let listed = client.allow(Vec::new(), Vec::new()).await?;
        if let Some(place) = removed.iter().find(|place| !listed.contains(place)) {
            anyhow::bail!("{place} is not on the list; see \"chunkmill allow\"");
        }
        let listed = client.allow(added, removed).await?;
        if self.json {
            return print_json(&listed);
        } else if listed.is_empty() {
            note("Users may reach no S3 endpoint and no shared folder.");
        }
        Ok(listed.iter().try_for_each(Stdout::line)?)
    }
}
