//! The folder that `--cluster` names: where the masters are, and the caller's credentials.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Credentials, IdentityError, read, replace, write};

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
    masters: Vec<MasterEntry>,
}

/// A master's entry in `cluster.toml`. An administrator may write a host name for its address.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct MasterEntry {
    name: String,
    address: String,
}

impl MasterEntry {
    fn new(master: &MasterAddress) -> Self {
        Self { name: master.name.clone(), address: master.address.to_string() }
    }

    /// Looks the address up, preferring IPv4 as a daemon does when it looks up its own name.
    fn resolve(&self) -> Option<MasterAddress> {
        let address = self.address.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6)?;
        Some(MasterAddress { name: self.name.clone(), address })
    }
}

impl ClusterFile {
    fn load(folder: &Path) -> Result<Self, IdentityError> {
        let text = match read(folder, FILE_NAME) {
            Err(IdentityError::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {
                return Err(IdentityError::NoCluster(folder.to_owned()));
            }
            other => other?,
        };
        parse(&text).map_err(|reason| IdentityError::Invalid { path: folder.join(FILE_NAME), reason })
    }

    fn text(&self) -> String {
        toml::to_string(self).expect("names and addresses are valid TOML")
    }
}

impl ClusterFolder {
    /// For a member that uses these masters. If they are on the loopback address, it binds only to that too.
    pub fn new(masters: Vec<MasterAddress>, credentials: Credentials) -> Self {
        let is_local = masters.iter().all(|master| master.address.ip().is_loopback());
        Self { bind: masters.first().filter(|_| is_local).map(|master| master.address.ip()), masters, credentials }
    }

    /// Whether [`ClusterFolder::save`] has been completed in this folder.
    pub fn exists(folder: impl AsRef<Path>) -> bool {
        folder.as_ref().join(FILE_NAME).exists()
    }

    pub fn load(folder: impl AsRef<Path>) -> Result<Self, IdentityError> {
        let folder = folder.as_ref();
        let file = ClusterFile::load(folder)?;
        let masters: Vec<_> = file.masters.iter().filter_map(MasterEntry::resolve).collect();
        if masters.is_empty() {
            let first = &file.masters[0].address;
            let reason = format!("the address {first:?} cannot be resolved; write a known host and a port");
            return Err(IdentityError::Invalid { path: folder.join(FILE_NAME), reason });
        }
        Ok(Self { masters, bind: file.bind, credentials: Credentials::load(folder)? })
    }

    /// Replaces the list of masters in a saved folder. The entries of masters that remain are left as written.
    pub fn save_masters(folder: &Path, masters: &[MasterAddress]) -> Result<(), IdentityError> {
        let mut file = ClusterFile::load(folder)?;
        let mut written = std::mem::take(&mut file.masters);
        for master in masters {
            let same = written.iter().position(|listed| listed.name == master.name);
            file.masters.push(same.map_or_else(|| MasterEntry::new(master), |index| written.swap_remove(index)));
        }
        replace(folder, FILE_NAME, &file.text())
    }

    /// Writes the folder's files, readable by this user alone. `cluster.toml` comes last, and marks it complete.
    pub fn save(&self, folder: impl AsRef<Path>) -> Result<(), IdentityError> {
        let folder = folder.as_ref();
        self.credentials.save(folder)?;
        let file = ClusterFile {
            version: VERSION,
            bind: self.bind,
            masters: self.masters.iter().map(MasterEntry::new).collect(),
        };
        write(folder, FILE_NAME, &file.text())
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
    fn a_host_name_outlasts_a_change_of_the_other_masters() {
        let (dir, _, mut folder) = saved();
        write(dir.path(), FILE_NAME, &read(dir.path(), FILE_NAME).unwrap().replace("127.0.0.1", "localhost")).unwrap();
        folder.masters.push(MasterAddress { name: "master-2".into(), address: "[::1]:7000".parse().unwrap() });
        ClusterFolder::save_masters(dir.path(), &folder.masters).unwrap();
        assert_eq!(ClusterFolder::load(&dir).unwrap().masters, folder.masters);
        assert!(read(dir.path(), FILE_NAME).unwrap().contains("localhost:7000"));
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
