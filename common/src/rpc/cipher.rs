//! The cipher suite, AES-128-GCM, by the library that is faster on this processor.
//!
//! aws-lc uses the vector instructions for AES only together with AVX-512. Processors that have just the former, such
//! as AMD's Zen 3 and Intel's Alder Lake, seal packets faster with ring. With either, a probe loses its
//! [padding](super::padding).

use std::sync::LazyLock;

use ring::aead::{AES_128_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use rustls::crypto::CipherSuiteCommon;
use rustls::crypto::aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256;
use rustls::crypto::cipher::{self, AeadKey, Iv};
use rustls::quic::{Algorithm, HeaderProtectionKey, PacketKey, Tag};
use rustls::{Error, SupportedCipherSuite, Tls13CipherSuite};

use super::padding::UnpaddingKey;

pub(super) fn suite() -> SupportedCipherSuite {
    static SUITE: LazyLock<Tls13CipherSuite> = LazyLock::new(|| {
        let (usual, library) = (usual_suite(), if is_ring_faster() { &Library::Ring } else { &Library::AwsLc });
        Tls13CipherSuite { common: CipherSuiteCommon { ..usual.common }, quic: Some(library), ..*usual }
    });
    SupportedCipherSuite::Tls13(&SUITE)
}

fn is_ring_faster() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("vaes") && !is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    false
}

fn usual_suite() -> &'static Tls13CipherSuite {
    TLS13_AES_128_GCM_SHA256.tls13().expect("it is a suite of TLS 1.3")
}

fn usual_algorithm() -> &'static dyn Algorithm {
    usual_suite().quic.expect("it can be used with QUIC")
}

enum Library {
    AwsLc,
    Ring,
}

impl Algorithm for Library {
    fn packet_key(&self, key: AeadKey, iv: Iv) -> Box<dyn PacketKey> {
        Box::new(UnpaddingKey(match self {
            Self::AwsLc => usual_algorithm().packet_key(key, iv),
            Self::Ring => {
                let key = UnboundKey::new(&AES_128_GCM, key.as_ref()).expect("it has the length that was asked for");
                Box::new(RingKey { key: LessSafeKey::new(key), iv })
            }
        }))
    }

    fn header_protection_key(&self, key: AeadKey) -> Box<dyn HeaderProtectionKey> {
        usual_algorithm().header_protection_key(key)
    }

    fn aead_key_len(&self) -> usize {
        AES_128_GCM.key_len()
    }
}

struct RingKey {
    key: LessSafeKey,
    iv: Iv,
}

impl RingKey {
    fn nonce(&self, packet_number: u64) -> Nonce {
        Nonce::assume_unique_for_key(cipher::Nonce::new(&self.iv, packet_number).0)
    }
}

impl PacketKey for RingKey {
    fn encrypt_in_place(&self, packet_number: u64, header: &[u8], payload: &mut [u8]) -> Result<Tag, Error> {
        let tag = self.key.seal_in_place_separate_tag(self.nonce(packet_number), Aad::from(header), payload);
        tag.map(|tag| Tag::from(tag.as_ref())).map_err(|_| Error::EncryptError)
    }

    fn decrypt_in_place<'a>(
        &self,
        packet_number: u64,
        header: &[u8],
        payload: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let plain = self.key.open_in_place(self.nonce(packet_number), Aad::from(header), payload);
        plain.map(|plain| &*plain).map_err(|_| Error::DecryptError)
    }

    fn tag_len(&self) -> usize {
        AES_128_GCM.tag_len()
    }

    /// From RFC 9001, section 6.6, as is the next.
    fn confidentiality_limit(&self) -> u64 {
        1 << 23
    }

    fn integrity_limit(&self) -> u64 {
        1 << 52
    }
}

#[cfg(test)]
mod tests {
    use rustls::Side;
    use rustls::quic::{Keys, Version};

    use super::*;

    #[test]
    fn each_library_opens_what_the_other_has_sealed_unless_it_was_altered() {
        let keys = |library: &'static Library, side| Keys::initial(Version::V1, usual_suite(), library, b"an id", side);
        for [ours, theirs] in [[&Library::Ring, &Library::AwsLc], [&Library::AwsLc, &Library::Ring]] {
            let (sealing, opening) = (keys(ours, Side::Client).local.packet, keys(theirs, Side::Server).remote.packet);
            let limits = |key: &dyn PacketKey| (key.tag_len(), key.confidentiality_limit(), key.integrity_limit());
            assert_eq!(limits(&*sealing), limits(&*opening));

            let mut sealed = vec![7; 5000];
            let tag = sealing.encrypt_in_place(42, b"header", &mut sealed).unwrap();
            sealed.extend(tag.as_ref());
            assert_eq!(opening.decrypt_in_place(42, b"header", &mut sealed.clone()), Ok(&[7; 5000][..]));
            assert!(opening.decrypt_in_place(43, b"header", &mut sealed.clone()).is_err());
            assert!(opening.decrypt_in_place(42, b"other", &mut sealed.clone()).is_err());
            sealed[100] ^= 1;
            assert!(opening.decrypt_in_place(42, b"header", &mut sealed).is_err());
        }
    }

    #[test]
    fn a_ping_is_opened_without_its_padding_except_in_a_handshake() {
        for library in [&Library::Ring, &Library::AwsLc] {
            let keys = |side| Keys::initial(Version::V1, usual_suite(), library, b"an id", side);
            for (flags, opened_bytes) in [(0x40, 1), (0xc0, 1200)] {
                let mut sealed = [&[1][..], &[0; 1199]].concat();
                let tag = keys(Side::Client).local.packet.encrypt_in_place(0, &[flags], &mut sealed).unwrap();
                sealed.extend(tag.as_ref());
                let opened = keys(Side::Server).remote.packet.decrypt_in_place(0, &[flags], &mut sealed).unwrap();
                assert_eq!(opened.len(), opened_bytes);
            }
        }
    }
}
