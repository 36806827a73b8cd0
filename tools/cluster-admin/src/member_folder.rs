//! The folder of each member on this machine: where it lies, which account owns it, and how its daemon is started.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use chunkmill_common::durable::create_folder;
use chunkmill_common::identity::{ClusterFolder, Role};
use chunkmill_common::shell::quote;
use chunkmill_daemon::folders::{SYSTEM_FOLDER, data_folder};
use chunkmill_daemon::process::{Lifetime, StartedDaemon};
use uzers::User;
use uzers::os::unix::UserExt;

use crate::notice::{Notice, Notify};

/// The Debian package makes these accounts.
const SYSTEM_USER: &str = "chunkmill";
const MASTER_USER: &str = "chunkmill-master";

/// A member's folder, and who is to own it if not whoever runs this command.
pub struct MemberFolder {
    pub folder: PathBuf,
    owner: Option<User>,
    is_service: bool,
}

impl MemberFolder {
    pub fn at(folder: &Path) -> anyhow::Result<Self> {
        Ok(Self { folder: std::path::absolute(folder)?, owner: None, is_service: false })
    }

    /// The default folder for a role. For root on a machine with the Debian package, a daemon is a systemd service.
    /// Under sudo, a person's folder is that of the user who ran sudo.
    pub fn usual(role: Role) -> anyhow::Result<Self> {
        if let Role::Master | Role::Node = role {
            let accounts: &[_] = if role == Role::Master { &[MASTER_USER, SYSTEM_USER] } else { &[SYSTEM_USER] };
            let owner = is_root().then(|| accounts.iter().find_map(uzers::get_user_by_name)).flatten();
            let owner = owner.filter(|user| user.home_dir() == Path::new(SYSTEM_FOLDER));
            let parent = if owner.is_some() { SYSTEM_FOLDER.into() } else { data_folder()? };
            return Ok(Self { folder: parent.join(role.as_str()), is_service: owner.is_some(), owner });
        }
        let owner = behind_sudo();
        let parent = owner.as_ref().map_or_else(data_folder, |user| Ok(user.home_dir().join(".local/share/chunkmill")));
        Ok(Self { folder: parent?.join("joined"), owner, is_service: false })
    }

    /// The folder that is named, or else the usual one for the role.
    pub fn choose(folder: Option<&Path>, role: Role) -> anyhow::Result<Self> {
        let Some(folder) = folder else { return Self::usual(role) };
        Ok(Self::at(folder)?.or_same(Self::usual(role).ok()))
    }

    /// If the named folder is the systemd service's, it keeps that owner, so that root runs no daemon of its own there.
    fn or_same(self, usual: Option<Self>) -> Self {
        let real = |home: &Self| home.folder.canonicalize().unwrap_or_else(|_| home.folder.clone());
        usual.filter(|usual| usual.owner.is_some() && real(usual) == real(&self)).unwrap_or(self)
    }

    /// Makes the folder and any missing parents, for their owner. A new one is private, since a daemon's comes to hold
    /// map outputs and what tasks have printed.
    pub fn create(&self) -> anyhow::Result<()> {
        let missing = Vec::from_iter(self.folder.ancestors().take_while(|folder| !folder.exists()));
        let make = || {
            create_folder(&self.folder)?;
            missing.iter().take(1).try_for_each(|own| fs::set_permissions(own, fs::Permissions::from_mode(0o700)))?;
            missing.iter().try_for_each(|folder| self.give(folder))
        };
        make().with_context(|| format!("cannot make {}; choose another --dir", self.folder.display()))
    }

    /// Gives all that this command has written in the folder to the folder's account (`chown`).
    pub fn chown_to_owner(&self) -> anyhow::Result<()> {
        if self.owner.is_some() {
            for entry in walkdir::WalkDir::new(&self.folder) {
                let path = entry?.into_path();
                self.give(&path).with_context(|| format!("cannot change the owner of {}", path.display()))?;
            }
        }
        Ok(())
    }

    fn give(&self, path: &Path) -> std::io::Result<()> {
        self.owner.iter().try_for_each(|user| lchown(path, Some(user.uid()), Some(user.primary_group_id())))
    }

    /// Starts the daemon in the background, and returns when it serves or systemd has taken it on.
    pub async fn start(&self, role: Role, notify: Notify<'_>) -> anyhow::Result<()> {
        if self.is_service && Path::new("/run/systemd/system").is_dir() {
            let unit = format!("chunkmill-{role}");
            let status = Command::new("systemctl").args(["start", &unit]).status();
            let started = status.context("cannot run systemctl")?.success();
            ensure!(started, "systemd has not started {unit}; see \"journalctl -u {unit}\"");
            return Ok(());
        }
        let owner = self.owner.as_ref().map(|user| (user.uid(), user.primary_group_id()));
        if role == Role::Node && owner.is_none() && rustix::process::geteuid().is_root() {
            notify(Notice::NodeRunsAsRoot);
        }
        let mut daemon = StartedDaemon::spawn_as(role.as_str(), &self.folder, Lifetime::Detached, owner)?;
        let again = self.start_command(role);
        daemon.ready().await.with_context(|| format!("the {role} does not start (once mended, run: {again})"))?;
        notify(Notice::DaemonStarted { role, folder: self.folder.clone(), start_command: again });
        Ok(())
    }

    /// The shell command that starts the daemon.
    pub fn start_command(&self, role: Role) -> String {
        if self.is_service {
            format!("systemctl start chunkmill-{role}")
        } else {
            format!("chunkmill {role} --detach --dir {}", quote(&self.folder.to_string_lossy()))
        }
    }

    /// A daemon run by root would leave files that the folder's owner cannot use, and would run tasks as root.
    pub fn check_owner(&self) -> anyhow::Result<()> {
        let is_own = self.folder.metadata()?.uid() == rustix::process::geteuid().as_raw();
        ensure!(
            is_own || !self.is_service,
            "{} belongs to the user {}; start the daemon with --detach, or as that user",
            self.folder.display(),
            self.owner.as_ref().map(User::name).unwrap_or_default().display()
        );
        Ok(())
    }

    /// Whether the folder holds a member's credentials.
    pub fn is_taken(&self) -> bool {
        ClusterFolder::exists(&self.folder)
    }
}

/// Fails unless a new member can be put in the folder.
pub(crate) fn check_vacant(folder: &Path, remedy: &str) -> anyhow::Result<()> {
    ensure!(!folder.is_file(), "{} is a file, and a folder is needed; choose another --dir", folder.display());
    ensure!(!ClusterFolder::exists(folder), "{} already belongs to a cluster; {remedy}", folder.display());
    Ok(())
}

/// The login name of whoever typed the command.
pub(crate) fn person() -> Option<String> {
    behind_sudo().map(|user| user.name().to_owned()).or_else(uzers::get_current_username)?.into_string().ok()
}

/// Root with another `HOME` does not count, since it has chosen where its data goes.
fn is_root() -> bool {
    let is_at_home = |root: User| std::env::home_dir().as_deref() == Some(root.home_dir());
    rustix::process::geteuid().is_root() && uzers::get_user_by_uid(0).is_some_and(is_at_home)
}

fn behind_sudo() -> Option<User> {
    uzers::get_user_by_name(&std::env::var_os("SUDO_USER").filter(|_| is_root())?).filter(|user| user.uid() != 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_folder_is_closed_to_other_accounts() {
        let root = tempfile::tempdir().unwrap();
        let home = MemberFolder::at(&root.path().join("mill/node")).unwrap();
        home.create().unwrap();
        assert_eq!(home.folder.metadata().unwrap().mode() & 0o777, 0o700);
    }

    #[test]
    fn a_services_folder_is_the_services_however_it_is_named() {
        let root = tempfile::tempdir().unwrap();
        let [node, link, other] = ["node", "link", "other"].map(|name| root.path().join(name));
        let is_service = |named: &Path| {
            let usual =
                MemberFolder { folder: node.clone(), owner: Some(User::new(999, SYSTEM_USER, 999)), is_service: true };
            MemberFolder::at(named).unwrap().or_same(Some(usual)).is_service
        };
        assert!(is_service(&node) && !is_service(&other));
        fs::create_dir(&node).unwrap();
        std::os::unix::fs::symlink(&node, &link).unwrap();
        assert!(is_service(&link));
    }
}
