//! The rules for a member's name and grants.

use chunkmill_state::identity::Role;

use crate::{Grants, Member, Refusal, abbreviate};

impl Member {
    /// Checks that a name is fit for certificates, commands and logs. Each version of Unicode adds letters, so the
    /// leader must not log a name that it refuses: a later build might accept it on replay.
    pub fn check_name(name: &str) -> Result<(), Refusal> {
        let is_plain = name.chars().all(|letter| letter.is_alphanumeric() || ".-_@".contains(letter));
        if is_plain && name.starts_with(char::is_alphanumeric) && name.len() <= Self::MAX_NAME_BYTES {
            Ok(())
        } else {
            Err(Refusal::BadMemberName(abbreviate(name)))
        }
    }
}

impl Grants {
    /// Whether a member of this role can have these grants.
    pub fn check(&self, role: Role) -> Result<(), Refusal> {
        match self.read.len() + self.write.len() {
            1.. if role != Role::User => Err(Refusal::GrantsAreForUsers),
            count if count > Self::MAX_PREFIXES => Err(Refusal::TooManyGrants),
            _ => Ok(()),
        }
    }
}
