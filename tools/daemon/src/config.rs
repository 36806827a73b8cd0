//! `daemon.toml`: what a master or a node needs to know besides its credentials.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use chunkmill_common::identity::CERTIFICATE_LIFETIME;
use chunkmill_common::units;
use chunkmill_web::WebConfig;
use serde::{Deserialize, Deserializer, Serialize};

use crate::folders::CONFIG_FILE;
use crate::{NodeConfig, address, toml_file};

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct DaemonConfig {
    #[serde(deserialize_with = "host_and_port")]
    pub listen: SocketAddr,
    /// A host name or an IP address, with or without a port.
    pub advertise: Option<String>,
    pub master: Option<MasterConfig>,
    pub node: Option<NodeConfig>,
    pub web: Option<WebConfig>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct MasterConfig {
    certificate_lifetime: Option<String>,
}

fn host_and_port<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    let resolved = address::resolve(&text, 0).and_then(|address| {
        ensure!(address.port() != 0, "{text:?} lacks a port; write it as in \"0.0.0.0:7071\" or \"[::]:7071\"");
        Ok(address)
    });
    resolved.map_err(|error| serde::de::Error::custom(format!("{error:#}")))
}

impl DaemonConfig {
    pub fn new(listen: SocketAddr) -> Self {
        Self { listen, advertise: None, master: None, node: None, web: None }
    }

    /// A node's configuration, with this rack if one is given.
    pub fn in_rack(self, rack: Option<String>) -> anyhow::Result<Self> {
        let node = self.node.unwrap_or_default();
        let node = NodeConfig { rack: rack.or(node.rack), ..node };
        NodeConfig { rack: node.rack.clone(), ..NodeConfig::default() }.check(Path::new("/"))?;
        Ok(Self { node: Some(node), ..self })
    }

    /// Where the others reach the daemon. With no address configured, the route to `master` decides, if a master is
    /// known.
    pub fn advertised(&self, master: Option<SocketAddr>) -> anyhow::Result<SocketAddr> {
        let port = self.listen.port();
        match &self.advertise {
            Some(text) => address::resolve_advertised(text, port).context("cannot use \"advertise\""),
            None if !self.listen.ip().is_unspecified() => Ok(self.listen),
            None => Ok(SocketAddr::new(master.map_or_else(address::own, address::toward)?, port)),
        }
    }

    pub fn certificate_lifetime(&self) -> anyhow::Result<Duration> {
        let given = self.master.as_ref().and_then(|master| master.certificate_lifetime.as_deref());
        let lifetime = given.map_or(Ok(CERTIFICATE_LIFETIME), |text| units::parse_duration(text.trim()));
        let allowed = Duration::from_secs(10)..=100 * CERTIFICATE_LIFETIME;
        lifetime.ok().filter(|lifetime| allowed.contains(lifetime)).context(
            "certificate-lifetime in daemon.toml cannot be used; give a duration from 10s to 36500d, such as \"30d\"",
        )
    }

    pub fn exists(folder: &Path) -> bool {
        folder.join(CONFIG_FILE).exists()
    }

    pub fn load(folder: &Path) -> anyhow::Result<Self> {
        toml_file::load(&folder.join(CONFIG_FILE))
    }

    pub fn save(&self, folder: &Path) -> anyhow::Result<()> {
        toml_file::save(&folder.join(CONFIG_FILE), self)
    }
}
