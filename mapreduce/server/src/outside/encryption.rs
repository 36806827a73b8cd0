//! Encrypts a job's credentials, so that nodes can keep them for the next leader without being able to use them.

use aws_lc_rs::aead::{AES_128_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use chunkmill_common::codec;
use chunkmill_dfs_protocol::ticket::TicketKey;
use chunkmill_mapreduce_protocol::outside::{Credentials, EncryptedCredentials};
use chunkmill_mapreduce_state::ids::JobId;

fn key_of(secret: TicketKey, job: JobId) -> RandomizedNonceKey {
    let key = secret.mac("credentials", &job).0.to_le_bytes();
    RandomizedNonceKey::new(&AES_128_GCM, &key).expect("the key has 128 bits")
}

/// `secret` is the masters' own, from which the nodes' keys are derived.
pub fn encrypt(secret: TicketKey, job: JobId, credentials: &Credentials) -> EncryptedCredentials {
    let mut bytes = codec::encode(credentials);
    let nonce = key_of(secret, job).seal_in_place_append_tag(Aad::empty(), &mut bytes).expect("they fit in a message");
    EncryptedCredentials([&nonce.as_ref()[..], &bytes].concat())
}

pub fn decrypt(secret: TicketKey, job: JobId, encrypted: &EncryptedCredentials) -> Option<Credentials> {
    let (nonce, rest) = encrypted.0.split_first_chunk::<NONCE_LEN>()?;
    let mut bytes = rest.to_vec();
    codec::decode(key_of(secret, job).open_in_place(Nonce::from(nonce), Aad::empty(), &mut bytes).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_master_reads_the_credentials_and_only_as_those_of_their_job() {
        let (secret, [job, other]) = (TicketKey::random(), [1, 2].map(|number| JobId { number, era: 0 }));
        let credentials = Credentials { key_id: "id".into(), secret_key: "the secret".into(), session_token: None };
        let encrypted = encrypt(secret, job, &credentials);
        assert!(!String::from_utf8_lossy(&encrypted.0).contains("the secret"));
        assert_eq!(decrypt(secret, job, &encrypted).unwrap().secret_key, "the secret");
        assert!(decrypt(secret.of_node("node-1"), job, &encrypted).is_none());
        assert!(decrypt(secret, other, &encrypted).is_none());
    }
}
