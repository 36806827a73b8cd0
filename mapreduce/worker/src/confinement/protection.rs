//! The confinement mechanisms that a machine offers: namespaces, Landlock and seccomp.

use std::path::Path;
use std::sync::Arc;

use super::{Confinement, Confiner, Scope};

/// What the kernel and the machine's settings let a node use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protection {
    pub(super) namespaces: Namespaces,
    /// The version of Landlock's interface, or 0 without Landlock.
    pub(super) landlock: u32,
    pub(super) seccomp: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Namespaces {
    None,
    /// Mount namespaces only, as in a container that masks parts of `/proc`, where no other `/proc` may be mounted.
    Mount,
    /// Mount, PID and IPC.
    All,
}

impl Protection {
    pub const NONE: Self = Self { namespaces: Namespaces::None, landlock: 0, seccomp: false };

    /// What an administrator can do about any [`Self::shortfall`].
    pub const REMEDY: &str = "use Linux 5.13 or later, with landlock in the boot option lsm=, and let the node's account \
        make user namespaces; to run users' tasks without that, set allow-unconfined = true under [node] in daemon.toml";

    /// Tries each mechanism by itself. `runs` says whether `program` runs under the confinement that it is given.
    pub(crate) fn probe(program: &Path, runs: impl Fn(Confinement) -> bool) -> Self {
        let works = |protection| {
            let (policy, system_secrets, filters) = Default::default();
            let confiner = Arc::new(Confiner { policy, protection, system_secrets, filters });
            runs(Confinement {
                confiner,
                scope: Scope::AllowList,
                own: Vec::new(),
                packages: None,
                gpus: Vec::new(),
                tmp: None,
                program: program.into(),
            })
        };
        let has = |namespaces: &Namespaces| works(Self { namespaces: *namespaces, ..Self::NONE });
        let landlock = landlock_version();
        Self {
            namespaces: [Namespaces::All, Namespaces::Mount].into_iter().find(has).unwrap_or(Namespaces::None),
            landlock: if works(Self { landlock, ..Self::NONE }) { landlock } else { 0 },
            seccomp: works(Self { seccomp: true, ..Self::NONE }),
        }
    }

    /// Why this machine cannot confine tasks, if it cannot.
    pub fn shortfall(self) -> Option<String> {
        let lacks = [
            (self.landlock == 0, "Landlock"),
            (self.namespaces == Namespaces::None, "mount namespaces"),
            (self.namespaces < Namespaces::All, "PID namespaces"),
            (!self.seccomp, "seccomp filters"),
        ];
        let lacks = Vec::from_iter(lacks.into_iter().filter_map(|(lacks, what)| lacks.then_some(what)));
        (!lacks.is_empty()).then(|| format!("tasks are not confined, for lack of {}", lacks.join(" and ")))
    }
}

/// Asks the kernel directly, because the `landlock` crate does not expose the version.
fn landlock_version() -> u32 {
    const ASK_FOR_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory and makes nothing.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, ASK_FOR_VERSION) };
    version.try_into().unwrap_or(0)
}
