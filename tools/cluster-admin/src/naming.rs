//! The default names of new members.

use chunkmill_common::identity::Role;

use crate::member_folder;

/// The name of a cluster's first administrator.
pub const ADMIN: &str = "admin";

/// A node goes by its machine's name, and a master by that with a suffix, since one machine may be both.
pub fn usual_name(role: Role) -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().split('.').next().unwrap_or_default().to_owned();
    match role {
        Role::Node => plain(&host, "node"),
        Role::Master => format!("{}-master", plain(&host, "host")),
        Role::Admin | Role::User => plain(&member_folder::person().unwrap_or_default(), role.as_str()),
    }
}

/// Keeps the characters that a member's name may have, and few enough of them that suffixes still fit.
fn plain(name: &str, otherwise: &str) -> String {
    let letters = name.chars().filter(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(*letter));
    let name: String = letters.skip_while(|letter| !letter.is_alphanumeric()).take(48).collect();
    if name.is_empty() { otherwise.to_owned() } else { name }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_login_or_host_gives_a_valid_name() {
        for name in ["", "_apt", "CORP\\ada lovelace", "ü", &"long".repeat(40)] {
            chunkmill_dfs_state::Member::check_name(&format!("{}-master-1000", plain(name, "user"))).unwrap();
        }
    }
}
