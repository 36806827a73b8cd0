//! Tokens for the pages. Each names a member and is signed, together with the role, by a key that only its server has.

use std::path::Path;

use axum::http::{HeaderMap, header};
use chunkmill_common::durable::{RealDisk, write_atomically};
use chunkmill_common::identity::{Identity, Role};

const FILE_NAME: &str = "pages.key";
const SIGNATURE_DIGITS: usize = 32;

pub struct TokenKey([u8; blake3::KEY_LEN]);

impl TokenKey {
    /// Losing the key costs only the open browsers their cookies, so no trouble with its file stops a master.
    pub fn load_or_make(folder: &Path) -> Self {
        let path = folder.join(FILE_NAME);
        if let Some(key) = std::fs::read(&path).ok().and_then(|bytes| bytes.try_into().ok()) {
            return Self(key);
        }
        let key = Self::random();
        if let Err(error) = write_atomically(&RealDisk, &path, &key.0) {
            tracing::warn!(%error, "cannot write {}, so the pages' tokens end with this process", path.display());
        }
        key
    }

    pub fn random() -> Self {
        let words: [_; 4] = std::array::from_fn(|_| chunkmill_common::random().to_le_bytes());
        Self(std::array::from_fn(|index| words.as_flattened()[index]))
    }

    /// All hexadecimal, so that it needs no quoting in a URL, a cookie or a shell.
    pub fn token(&self, Identity { name, role }: &Identity) -> String {
        let purpose = if *role == Role::Admin { "token" } else { "user-token" };
        let spelt: String = name.bytes().map(|byte| format!("{byte:02x}")).collect();
        format!("{}{spelt}", &self.sign(purpose, name)[..SIGNATURE_DIGITS])
    }

    /// Whom the token was given to.
    pub fn holder(&self, token: &str) -> Option<Identity> {
        let pairs = token.as_bytes().get(SIGNATURE_DIGITS..)?.chunks(2);
        let bytes = pairs.map(|pair| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok());
        let name = String::from_utf8(bytes.collect::<Option<_>>()?).ok()?;
        let holders = [Role::Admin, Role::User].map(|role| Identity { name: name.clone(), role });
        holders.into_iter().find(|holder| are_equal(token, &self.token(holder)))
    }

    /// A browser keeps one set of cookies for all ports of a host, so each master's has a name of its own.
    pub fn cookie_name(&self) -> String {
        format!("chunkmill-{}", &self.sign("cookie", "")[..12])
    }

    fn sign(&self, purpose: &str, text: &str) -> String {
        blake3::keyed_hash(&self.0, format!("{purpose} {text}").as_bytes()).to_string()
    }
}

/// In a time that tells nothing of where they differ.
pub fn are_equal(one: &str, other: &str) -> bool {
    blake3::hash(one.as_bytes()) == blake3::hash(other.as_bytes())
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Other programs on the host set cookies too, and theirs need not be text.
pub fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let pairs = headers.get_all(header::COOKIE).into_iter().flat_map(|line| line.as_bytes().split(|&b| b == b';'));
    pairs.filter_map(|pair| str::from_utf8(pair).ok()?.trim().strip_prefix(name)?.strip_prefix('=')).next()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_good_only_as_issued_and_only_where_issued() {
        let (key, other) = (TokenKey::random(), TokenKey::random());
        let member = |name: &str, role| Identity { name: name.to_owned(), role };
        for holder in [member("zoë", Role::User), member("zoë", Role::Admin)] {
            assert_eq!(key.holder(&key.token(&holder)), Some(holder));
        }
        let token = key.token(&member("zoë", Role::User));
        assert_eq!(other.holder(&token), None);
        assert_ne!(key.cookie_name(), other.cookie_name());
        let renamed =
            format!("{}{}", &token[..SIGNATURE_DIGITS], &key.token(&member("admin", Role::User))[SIGNATURE_DIGITS..]);
        for wrong in ["", "é", &token[..SIGNATURE_DIGITS], &token[..token.len() - 1], &renamed, &"é".repeat(40)] {
            assert_eq!(key.holder(wrong), None, "{wrong}");
        }
    }
}
