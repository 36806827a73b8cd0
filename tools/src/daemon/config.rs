//! `daemon.toml`: what a master or a node needs to know besides its credentials.

use std::net::SocketAddr;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::NodeConfig;
use crate::toml_file;
use crate::web::WebConfig;

const FILE_NAME: &str = "daemon.toml";

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DaemonConfig {
    pub listen: SocketAddr,
    pub node: Option<NodeConfig>,
    pub web: Option<WebConfig>,
}

impl DaemonConfig {
    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        toml_file::load(&folder.join(FILE_NAME))
    }

    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        toml_file::save(&folder.join(FILE_NAME), self)
    }
}
