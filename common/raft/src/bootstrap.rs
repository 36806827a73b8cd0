//! Creates a master's Raft folder: for a new group, from a backup, or for joining a running group.
//!
//! A group is formed only on request, so that a lost disk cannot look like a new cluster.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chunkmill_common::durable::{Disk, RealDisk};
use chunkmill_common::identity::{ClusterId, MasterAddress};
use chunkmill_state::{LeaderEpoch, Machine, ReplicatedState};

use crate::applier::{self, StateWriter};
use crate::log_store::LogStore;
use crate::machine_store::SNAPSHOT_FILE;
use crate::raft::{LogId, MemberOrigin, RaftMember, SnapshotMeta, StoredMembership};
use crate::{LogError, snapshot};

pub(super) const LOG_FOLDER: &str = "log";

/// Where a master keeps its log and snapshot.
pub(super) fn raft_folder(folder: &Path) -> PathBuf {
    folder.join("raft")
}

/// Whether a master's folder holds a log.
pub fn is_formed(folder: impl AsRef<Path>) -> bool {
    raft_folder(folder.as_ref()).exists()
}

/// Initialises a master's folder as a founding member of a new, empty group. All founders need the same `masters`.
///
/// Never do this for a master that has lost its folder: started without one, it rejoins by itself.
pub fn form<M: Machine>(folder: impl AsRef<Path>, masters: &[MasterAddress]) -> Result<(), LogError> {
    form_with(folder, masters, M::default())
}

/// Like [`form`], but the group starts from `machine`, which must be the same for every founder.
pub fn form_with<M: Machine>(folder: impl AsRef<Path>, masters: &[MasterAddress], machine: M) -> Result<(), LogError> {
    if !matches!(masters.len(), 1 | 3 | 5) {
        return Err(LogError::Membership("a new cluster has 1, 3 or 5 masters".to_owned()));
    }
    let mut state = ReplicatedState::default();
    *state.machine_mut() = machine;
    create_founder(folder.as_ref(), masters, 0, applier::state_writer(state))
}

/// Checks that a file is a complete backup of this cluster. Call it before moving an existing log aside.
pub fn check_backup(backup: impl AsRef<Path>, cluster: ClusterId) -> Result<(), LogError> {
    let path = backup.as_ref();
    let read = || {
        let file = File::open(path)?;
        snapshot::verify(&file)?;
        snapshot::read_meta(&file)
    };
    let reason = match read() {
        Ok(meta) if meta.snapshot_id == cluster.to_string() => return Ok(()),
        Ok(_) => "it is not a backup of this cluster".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(LogError::BadBackup { path: path.into(), reason })
}

/// Like [`form`], but the group starts from what [`crate::Replicated::export`] wrote, in a higher generation.
pub fn restore<M: Machine>(
    folder: impl AsRef<Path>,
    masters: &[MasterAddress],
    backup: impl AsRef<Path>,
) -> Result<(), LogError> {
    StateBackup::<M>::read(backup)?.restore(folder, masters)
}

/// A state from a backup, a stopped master or a node's copy. It can be inspected or changed before it is restored.
pub struct StateBackup<M: Machine> {
    /// Goes into the members' ids. It is the same for all founders that read the same file.
    salt: u32,
    state: ReplicatedState<M>,
}

impl<M: Machine> From<ReplicatedState<M>> for StateBackup<M> {
    fn from(state: ReplicatedState<M>) -> Self {
        Self { salt: chunkmill_common::random() as u32, state }
    }
}

impl<M: Machine> StateBackup<M> {
    pub fn read(path: impl AsRef<Path>) -> Result<Self, LogError> {
        let path = path.as_ref();
        let read = || {
            let mut file = File::open(path)?;
            let salt = snapshot::verify(&file)?;
            snapshot::read_meta(&file)?;
            io::Result::Ok(Self { salt, state: applier::load_state(&mut file)? })
        };
        read().map_err(|error| LogError::BadBackup { path: path.into(), reason: error.to_string() })
    }

    pub fn machine(&mut self) -> &mut M {
        self.state.machine_mut()
    }

    pub fn epoch(&self) -> LeaderEpoch {
        self.state.epoch()
    }

    /// Initialises a master's folder as a founder of a new group that has this state, in a higher generation.
    pub fn restore(&self, folder: impl AsRef<Path>, masters: &[MasterAddress]) -> Result<(), LogError> {
        let mut state = self.state.clone();
        state.mark_restored();
        create_founder(folder.as_ref(), masters, self.salt, applier::state_writer(state))
    }
}

/// Founders start from identical snapshots, so they agree on the membership without exchanging messages. `salt` makes
/// the member ids of a restored group differ from those of any member of the old group that still runs.
fn create_founder(folder: &Path, masters: &[MasterAddress], salt: u32, state: StateWriter) -> Result<(), LogError> {
    let members: BTreeMap<_, _> = masters
        .iter()
        .map(|master| (MemberOrigin::Founder { salt }.id(&master.name), RaftMember(master.clone())))
        .collect();
    if members.is_empty() || members.len() != masters.len() {
        return Err(LogError::Membership("a cluster needs a master, and each master a name of its own".to_owned()));
    }
    let voters = members.keys().copied().collect();
    let start = Some(LogId::default());
    let last_membership = StoredMembership::new(start, openraft::Membership::new(vec![voters], members));
    let meta = SnapshotMeta { last_log_id: start, last_membership, snapshot_id: "founding".to_owned() };
    create(folder, MemberOrigin::Founder { salt }, Some((meta, state)))
}

/// Makes the folder of a master that is to join a running group.
pub(super) fn prepare_to_join(folder: &Path) -> Result<(), LogError> {
    create(folder, MemberOrigin::Joiner(chunkmill_common::random()), None)
}

fn create(folder: &Path, origin: MemberOrigin, start: Option<(SnapshotMeta, StateWriter)>) -> Result<(), LogError> {
    let target = raft_folder(folder);
    if target.exists() {
        return Err(LogError::AlreadyFormed(target));
    }
    let draft = target.with_added_extension("draft");
    let build = || {
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        LogStore::create(&draft.join(LOG_FOLDER), origin, start.as_ref().and_then(|(meta, _)| meta.last_log_id))?;
        // The state may hold secrets.
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o700))?;
        if let Some((meta, state)) = start {
            snapshot::write(&RealDisk, &draft.join(SNAPSHOT_FILE), &meta, state)?;
        }
        RealDisk.rename(&draft, &target)?;
        RealDisk.sync_folder(folder)
    };
    build().map_err(LogError::write(&target))
}
