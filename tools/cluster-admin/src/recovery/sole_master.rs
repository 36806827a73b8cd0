//! Makes this machine the only master of a cluster, from a backup or from recovered metadata.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use chunkmill_common::identity::{Authority, ClusterFolder, InvitationSecret, JoinToken, MasterAddress, Role};
use chunkmill_common::lock::FolderLock;
use chunkmill_daemon::DaemonConfig;
use chunkmill_mapreduce_state::Cluster;
use chunkmill_raft::StateBackup;

use super::restored_log::RestoredLog;
use crate::member_folder::MemberFolder;
use crate::naming::{ADMIN, usual_name};
use crate::network::DaemonAddresses;
use crate::notice::{Notice, Notify};

/// Where the new master lives.
pub struct SoleMasterOptions {
    /// The master's folder. By default it is the usual one.
    pub dir: Option<PathBuf>,
    pub network: DaemonAddresses,
    /// The caller's own credentials, if not in the usual folder. An administrator is enrolled there if it is empty.
    pub admin_folder: Option<PathBuf>,
}

/// The only master of a cluster that has been formed anew.
pub struct SoleMaster {
    pub master: MasterAddress,
    /// Tells members where the master is and which authority it has, so that they can rejoin. It lets nobody new in.
    pub token: JoinToken,
}

/// Restores a backup with this machine as the only master, and revokes the others. The master is not started.
pub fn restore_as_master(
    file: &Path,
    options: &SoleMasterOptions,
    notify: Notify<'_>,
) -> anyhow::Result<(MemberFolder, SoleMaster)> {
    let backup = StateBackup::<Cluster>::read(file)?;
    let home = MemberFolder::choose(options.dir.as_deref(), Role::Master)?;
    home.create()?;
    let _lock = FolderLock::acquire(&home.folder).context("stop the master before you restore it")?;
    let restored = install(backup, &home, options, notify)?;
    Ok((home, restored))
}

/// Writes the only master of `state` into `home`, which the caller has locked. It can be repeated if interrupted.
pub(super) fn install(
    mut state: StateBackup<Cluster>,
    home: &MemberFolder,
    SoleMasterOptions { network, admin_folder, .. }: &SoleMasterOptions,
    notify: Notify<'_>,
) -> anyhow::Result<SoleMaster> {
    let dfs = &mut state.machine().dfs;
    let authority = dfs.members().authority().map(Authority::from).context("the backup holds no authority")?;
    let former = home.is_taken().then(|| ClusterFolder::load(&home.folder)).transpose()?.map(|it| it.credentials);
    ensure!(
        former.iter().all(|it| it.cluster_id() == authority.cluster_id() && it.identity().role == Role::Master),
        "{} is not a master's folder of the backup's cluster; choose another --dir",
        home.folder.display()
    );
    let config = if DaemonConfig::exists(&home.folder) && !network.is_given() {
        DaemonConfig::load(&home.folder)?
    } else {
        network.configure(Role::Master, None)?.0
    };
    let former = former.map(|former| former.identity().name.clone());
    let name = former.filter(|name| dfs.members().masters().any(|master| master == name));
    let name = name.unwrap_or_else(|| dfs.members().free_name(&usual_name(Role::Master)));
    dfs.rebuild_master_group(&name)?;
    let admin_home = MemberFolder::choose(admin_folder.as_deref(), Role::Admin)?;
    let admin = (!admin_home.is_taken()).then(|| dfs.members_mut().enroll_like(ADMIN, Role::Admin)).transpose()?;

    let master = MasterAddress { name, address: config.advertised(None)? };
    let (masters, credentials) = (vec![master.clone()], authority.issue(&master.name, Role::Master)?);
    let log = RestoredLog::build(&home.folder, &state, &masters)?;
    log.set_old_aside(notify)?;
    log.install()?;
    config.save(&home.folder)?;
    let (pinned, secret) = (credentials.authority_id(), InvitationSecret::generate());
    ClusterFolder::new(masters.clone(), credentials).save(&home.folder)?;
    home.chown_to_owner()?;
    if let Some(admin) = admin {
        admin_home.create()?;
        ClusterFolder::new(masters, authority.issue(&admin, Role::Admin)?).save(&admin_home.folder)?;
        admin_home.chown_to_owner()?;
        notify(Notice::AdminEnrolled { name: admin, folder: admin_home.folder });
    }
    Ok(SoleMaster {
        token: JoinToken { cluster: pinned, secret, role: Role::User, masters: vec![master.address] },
        master,
    })
}
