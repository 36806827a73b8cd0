//! Why a new process did not get as far as running its program.
//!
//! The error is made in a child that may not allocate, so it only borrows the name of the step that failed.

use std::ffi::CStr;
use std::io;

pub struct SetupError<'a> {
    step: SetupStep<'a>,
    error: io::Error,
}

enum SetupStep<'a> {
    /// Creating the process or running its program, which has nothing to do with confinement.
    Launch,
    /// Creating the named namespaces.
    Namespaces(&'a CStr),
    /// Setting up any other named part of the confinement, such as one mount.
    Confinement(&'a CStr),
}

impl<'a> SetupError<'a> {
    pub fn in_launch(error: io::Error) -> Self {
        Self { step: SetupStep::Launch, error }
    }

    pub fn in_namespaces(which: &'a CStr, error: io::Error) -> Self {
        Self { step: SetupStep::Namespaces(which), error }
    }
}

impl From<SetupError<'_>> for io::Error {
    fn from(SetupError { step, error }: SetupError<'_>) -> Self {
        match step {
            SetupStep::Launch => error,
            // The kernel reports its limit on namespaces as `ENOSPC`, which must not be taken for a full disk.
            SetupStep::Namespaces(which) if error.raw_os_error() == Some(libc::ENOSPC) => Self::other(format!(
                "cannot set up {} for it: the limit is reached; see \"sysctl user\"",
                which.to_string_lossy()
            )),
            SetupStep::Namespaces(part) | SetupStep::Confinement(part) => {
                Self::new(error.kind(), format!("cannot set up {} for it: {error}", part.to_string_lossy()))
            }
        }
    }
}

/// Adds to an error the part of a task's confinement that was being set up.
pub trait SettingUp<T> {
    fn setting_up(self, part: &CStr) -> Result<T, SetupError<'_>>;
}

impl<T, E: Into<io::Error>> SettingUp<T> for Result<T, E> {
    fn setting_up(self, part: &CStr) -> Result<T, SetupError<'_>> {
        self.map_err(|error| SetupError { step: SetupStep::Confinement(part), error: error.into() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_on_namespaces_is_not_a_full_disk() {
        let no_space = || io::Error::from_raw_os_error(libc::ENOSPC);
        let limit = io::Error::from(SetupError::in_namespaces(c"a PID namespace", no_space()));
        assert_eq!(limit.kind(), io::ErrorKind::Other);
        assert!(limit.to_string().contains("a PID namespace for it: the limit is reached"));

        let mount = Err::<(), _>(no_space()).setting_up(c"/data/namespace").map_err(io::Error::from);
        assert_eq!(mount.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }
}
