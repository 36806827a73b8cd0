//! The join token that an administrator gives a new member: the authority to trust, the masters' addresses, and the
//! invitation's secret.

use std::fmt;
use std::net::SocketAddr;
use std::str::FromStr;

use aws_lc_rs::digest;
use data_encoding::BASE32_DNSSEC as BASE32;
use serde::{Deserialize, Serialize};

use super::{ClusterId, Role, SecretDigest};
use crate::codec;

/// Starts every token, and gives the version of its format.
const PREFIX: &str = "cm1_";

/// The secret that proves an invitation. The masters keep only its digest.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct InvitationSecret([u8; 16]);

impl InvitationSecret {
    pub fn generate() -> Self {
        Self((u128::from(crate::random()) << 64 | u128::from(crate::random())).to_le_bytes())
    }

    pub fn digest(&self) -> SecretDigest {
        let digest = digest::digest(&digest::SHA256, &self.0);
        SecretDigest(std::array::from_fn(|index| digest.as_ref()[index]))
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinToken {
    /// Pins the authority: the secret is shown only to a master that it has signed.
    pub cluster: ClusterId,
    pub secret: InvitationSecret,
    /// Tells the joining side what to prepare. The masters use their own record of the role.
    pub role: Role,
    pub masters: Vec<SocketAddr>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TokenError {
    #[error("this is not a token; one starts with {PREFIX} and comes from \"chunkmill invite\" of the same release")]
    Foreign,
    #[error("the token is cut short or mistyped; copy the whole of it again")]
    Damaged,
}

impl fmt::Display for JoinToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut bytes = codec::encode(self);
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        write!(f, "{PREFIX}{}", BASE32.encode(&bytes))
    }
}

impl FromStr for JoinToken {
    type Err = TokenError;

    /// Ignores white space anywhere, since mail programs and terminals wrap long words.
    fn from_str(text: &str) -> Result<Self, TokenError> {
        let word: String = text.trim_start_matches('\u{feff}').split_whitespace().collect();
        let body = word.strip_prefix(PREFIX).ok_or(TokenError::Foreign)?;
        let bytes = BASE32.decode(body.as_bytes()).map_err(|_| TokenError::Damaged)?;
        let whole = bytes.split_last_chunk().filter(|(body, crc)| crc32fast::hash(body).to_le_bytes() == **crc);
        let token = whole.and_then(|(body, _)| codec::decode::<Self>(body).ok());
        token.filter(|token| !token.masters.is_empty()).ok_or(TokenError::Damaged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_survives_folding_and_no_cut_or_changed_letter_passes() {
        let masters = vec!["10.0.0.1:7070".parse().unwrap(), "[fd00::2]:7070".parse().unwrap()];
        let token = JoinToken {
            cluster: ClusterId::of_key(b"key"),
            secret: InvitationSecret::generate(),
            role: Role::Node,
            masters,
        };
        let text = token.to_string();
        assert!(format!("\u{feff} {}\r\n  {}\r\n", &text[..40], &text[40..]).parse() == Ok(token));
        for at in 0..text.len() {
            let other = if &text[at..=at] == "a" { "b" } else { "a" };
            assert!(text[..at].parse::<JoinToken>().is_err());
            assert!([&text[..at], other, &text[at + 1..]].concat().parse::<JoinToken>().is_err());
        }
    }
}
