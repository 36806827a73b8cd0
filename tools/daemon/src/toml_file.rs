//! The TOML files that describe a daemon and a local cluster. Each opens with a version.

use std::path::Path;

use anyhow::{Context, ensure};
use chunkmill_common::durable::{self, RealDisk};
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: i64 = 1;

pub fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let read = || parse(&std::fs::read_to_string(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse<T: DeserializeOwned>(text: &str) -> anyhow::Result<T> {
    let mut table: toml::Table = text.parse()?;
    let version = table.remove("version").and_then(|value| value.as_integer());
    let version = version.with_context(|| format!("it names no version; start it with \"version = {VERSION}\""))?;
    ensure!(version <= VERSION, "it has version {version}, and this program knows up to {VERSION}; upgrade Chunkmill");
    Ok(table.try_into()?)
}

pub fn save(path: &Path, value: &impl Serialize) -> anyhow::Result<()> {
    let text = format!("version = {VERSION}\n{}", toml::to_string(value)?);
    durable::write_atomically(&RealDisk, path, text.as_bytes())
        .with_context(|| format!("cannot write {}", path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DaemonConfig;

    #[test]
    fn a_file_saved_on_windows_loads_and_mistakes_are_named() {
        let config: DaemonConfig = parse("\u{feff}version = 1\r\n\r\nlisten = '127.0.0.1:7'\r\n").unwrap();
        assert_eq!(config.listen.port(), 7);
        let message = |text| parse::<DaemonConfig>(text).err().unwrap().to_string();
        assert!(message("version = 1\nlisten = '127.0.0.1:7'\nlsiten = 1").contains("lsiten"));
        assert!(message("version = 2\nnovelty = 1").contains("version 2"));
    }
}
