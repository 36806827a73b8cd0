//! The folder that `--cluster` names: where the masters are, and the caller's credentials.

use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Credentials, IdentityError, read, write};

const FILE_NAME: &str = "cluster.toml";
const VERSION: u16 = 1;

/// Where one master listens.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MasterAddress {
    pub name: String,
    pub address: SocketAddr,
}

/// All that a client or a daemon needs to reach its cluster.
#[derive(Debug, Clone)]
pub struct ClusterFolder {
    pub masters: Vec<MasterAddress>,
    /// The address that outgoing sockets are bound to; any, if none.
    pub bind: Option<IpAddr>,
    pub credentials: Credentials,
}

#[derive(Deserialize)]
struct Versioned {
    version: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct ClusterFile {
    version: u16,
    bind: Option<IpAddr>,
    masters: Vec<MasterAddress>,
}

impl ClusterFolder {
    /// Whether [`ClusterFolder::save`] has been completed in this folder.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        folder.as_ref().join(FILE_NAME).exists()
    }

    pub fn load(folder: impl AsRef<Path>) -> Result<Self, IdentityError> {
        let folder = folder.as_ref();
        let text = match read(folder, FILE_NAME) {
            Err(IdentityError::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {
                return Err(IdentityError::NoCluster(folder.to_owned()));
            }
            other => other?,
        };
        let file = parse(&text).map_err(|reason| IdentityError::Invalid { path: folder.join(FILE_NAME), reason })?;
        Ok(Self { masters: file.masters, bind: file.bind, credentials: Credentials::load(folder)? })
    }

    /// Writes the folder's files, readable by this user alone. `cluster.toml` comes last, and marks it complete.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), IdentityError> {
        let folder = folder.as_ref();
        self.credentials.save(folder)?;
        let file = ClusterFile { version: VERSION, bind: self.bind, masters: self.masters.clone() };
        write(folder, FILE_NAME, &toml::to_string(&file).expect("names and addresses are valid TOML"))
    }
}

fn parse(text: &str) -> Result<ClusterFile, String> {
    let Versioned { version } = toml::from_str(text).map_err(|error| error.to_string())?;
    if version > VERSION {
        return Err(format!(
            "it has version {version}, and this program knows up to {VERSION}; upgrade Chunkmill here"
        ));
    }
    let file: ClusterFile = toml::from_str(text).map_err(|error| error.to_string())?;
    if file.masters.is_empty() {
        return Err("it lists no master; add a [[masters]] table with a name and an address".to_owned());
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::identity::{Authority, Identity, Role};

    fn saved() -> (tempfile::TempDir, Authority, ClusterFolder) {
        let dir = tempfile::tempdir().unwrap();
        Authority::generate().unwrap().save(&dir).unwrap();
        let authority = Authority::load(&dir).unwrap();
        let masters = vec![MasterAddress { name: "master-1".into(), address: "127.0.0.1:7000".parse().unwrap() }];
        let folder = ClusterFolder { masters, bind: None, credentials: authority.issue("zoë", Role::User).unwrap() };
        folder.save(&dir).unwrap();
        (dir, authority, folder)
    }

    #[test]
    fn a_saved_folder_loads_and_keeps_its_keys_private() {
        let (dir, authority, folder) = saved();
        let loaded = ClusterFolder::load(&dir).unwrap();
        assert_eq!(loaded.masters, folder.masters);
        assert_eq!(loaded.credentials.identity(), &Identity { name: "zoë".into(), role: Role::User });
        assert_eq!(loaded.credentials.cluster_id(), authority.cluster_id());
        for key in ["member.key", "authority.key"] {
            assert_eq!(dir.path().join(key).metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn files_saved_by_a_windows_editor_load() {
        let (dir, _, folder) = saved();
        for (name, mark) in [(FILE_NAME, "\u{feff}"), ("member.crt", ""), ("member.key", "")] {
            let text = read(dir.path(), name).unwrap().replace('\n', "\r\n");
            write(dir.path(), name, &format!("{mark}{text}\r\n")).unwrap();
        }
        assert_eq!(ClusterFolder::load(&dir).unwrap().masters, folder.masters);
    }

    #[test]
    fn a_missing_or_damaged_file_is_named() {
        let (dir, ..) = saved();
        let message = || ClusterFolder::load(&dir).unwrap_err().to_string();
        write(dir.path(), "member.crt", "nonsense").unwrap();
        assert!(message().contains("member.crt is damaged"), "{}", message());
        write(dir.path(), FILE_NAME, "version = 2\nnovelty = 1").unwrap();
        assert!(message().contains("version 2"), "{}", message());
        std::fs::remove_file(dir.path().join(FILE_NAME)).unwrap();
        assert!(message().contains("there is no cluster"), "{}", message());
    }
}
