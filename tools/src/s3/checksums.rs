//! The digests that a client sends with a body, which `s3s` parses but does not check.

use crc_fast::CrcAlgorithm;
use data_encoding::BASE64;
use hyper::HeaderMap;
use hyper::header::{HeaderName, HeaderValue};
use s3s::crypto::{Checksum, Crc32, Crc32c, Crc64Nvme, Md5, Sha1, Sha256};
use s3s::{S3Error, S3Result, s3_error};

const PREFIX: &str = "x-amz-checksum-";

/// A [`Checksum`] of any kind.
trait Hasher: Send + Sync {
    fn add(&mut self, bytes: &[u8]);
    fn finish(self: Box<Self>) -> Vec<u8>;
}

impl<C: Checksum + Send + Sync> Hasher for C {
    fn add(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.finalize().as_ref().to_vec()
    }
}

/// The hasher for a header, and the algorithm if it is a CRC. One that cannot be checked is refused, not passed over.
fn algorithm(header: &HeaderName) -> S3Result<(Box<dyn Hasher>, Option<CrcAlgorithm>)> {
    Ok(match header.as_str().strip_prefix(PREFIX) {
        Some("crc32") => (Box::new(Crc32::new()), Some(CrcAlgorithm::Crc32IsoHdlc)),
        Some("crc32c") => (Box::new(Crc32c::new()), Some(CrcAlgorithm::Crc32Iscsi)),
        Some("crc64nvme") => (Box::new(Crc64Nvme::new()), Some(CrcAlgorithm::Crc64Nvme)),
        Some("sha1") => (Box::new(Sha1::new()), None),
        Some("sha256") => (Box::new(Sha256::new()), None),
        _ => {
            return Err(s3_error!(
                NotImplemented,
                "{header} is not supported; use CRC32, CRC32C, CRC64NVME, SHA1 or SHA256"
            ));
        }
    })
}

/// The headers that hold a checksum.
pub fn stated(headers: &HeaderMap) -> impl Iterator<Item = (&HeaderName, &HeaderValue)> {
    let is_checksum = |kind| !["algorithm", "mode", "type"].contains(&kind);
    headers.iter().filter(move |(name, _)| name.as_str().strip_prefix(PREFIX).is_some_and(is_checksum))
}

fn mismatch(header: impl std::fmt::Display) -> S3Error {
    s3_error!(
        BadDigest,
        "the bytes that came do not have the {header} that was sent, so nothing was changed; try again"
    )
}

/// Hashes a body once with each algorithm that the request names, and with MD5, which is its tag.
pub struct Verifier {
    md5: Md5,
    content_md5: Option<[u8; 16]>,
    /// A checksum with no value comes in the trailer.
    checksums: Vec<(HeaderName, Option<HeaderValue>, Box<dyn Hasher>)>,
}

impl Verifier {
    pub fn new(headers: &HeaderMap) -> S3Result<Self> {
        let content_md5 = headers.get("content-md5").map(|text| {
            let digest = BASE64.decode(text.as_bytes()).ok().and_then(|digest| digest.try_into().ok());
            digest.ok_or_else(|| s3_error!(InvalidDigest, "Content-MD5 must be 16 bytes in base64"))
        });
        let mut named = Vec::from_iter(stated(headers).map(|(name, value)| (name.clone(), Some(value.clone()))));
        for name in headers.get_all("x-amz-trailer") {
            let name = HeaderName::from_bytes(name.as_bytes());
            named.push((name.map_err(|_| s3_error!(InvalidRequest, "x-amz-trailer must name one header"))?, None));
        }
        if named.len() > 5 {
            return Err(s3_error!(InvalidRequest, "the request repeats a checksum; send each once"));
        }
        let checksums =
            named.into_iter().map(|(name, value)| algorithm(&name).map(|(hasher, _)| (name, value, hasher)));
        Ok(Self {
            md5: Md5::new(),
            content_md5: content_md5.transpose()?,
            checksums: checksums.collect::<S3Result<_>>()?,
        })
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.md5.update(bytes);
        self.checksums.iter_mut().for_each(|(.., hasher)| hasher.add(bytes));
    }

    /// The MD5, and the checksums that held.
    pub fn finish(self, trailer: &HeaderMap) -> S3Result<([u8; 16], HeaderMap)> {
        let (md5, mut held) = (self.md5.finalize(), HeaderMap::new());
        if self.content_md5.is_some_and(|sent| sent != md5) {
            return Err(mismatch("Content-MD5"));
        }
        for (name, value, hasher) in self.checksums {
            let value = value.or_else(|| trailer.get(&name).cloned());
            let value = value.ok_or_else(|| s3_error!(IncompleteBody, "the body ended without its trailer {name}"))?;
            if value != BASE64.encode(&hasher.finish()) {
                return Err(mismatch(name));
            }
            held.insert(name, value);
        }
        Ok((md5, held))
    }
}

/// Checks a checksum of a whole upload against the sizes and checksums of its parts. It may be the checksum of those
/// checksums, or for a CRC that of all the bytes.
pub fn check_whole(name: &HeaderName, value: &HeaderValue, parts: &[(u64, HeaderMap)]) -> S3Result<()> {
    let (mut composite, crc) = algorithm(name)?;
    let (mut whole, mut width) = (0, 0);
    for (size, checksums) in parts {
        let sum = checksums.get(name).and_then(|sum| BASE64.decode(sum.as_bytes()).ok());
        let sum =
            sum.ok_or_else(|| s3_error!(InvalidRequest, "{name} can be checked only if every part came with one"))?;
        composite.add(&sum);
        if let Some(crc) = crc.filter(|_| *size > 0) {
            whole = crc_fast::checksum_combine(
                crc,
                whole,
                sum.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
                *size,
            );
        }
        width = sum.len().min(8);
    }
    let composite = BASE64.encode(&composite.finish());
    let is_whole = crc.is_some() && *value == BASE64.encode(&whole.to_be_bytes()[8 - width..]);
    let holds = is_whole || *value == composite || *value == format!("{composite}-{}", parts.len());
    if holds { Ok(()) } else { Err(mismatch(name)) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::s3::headers::decode;

    /// The published check values of each algorithm, for "123456789".
    const CHECKS: [&str; 6] = [
        "x-amz-checksum-crc32:y/Q5Jg==",
        "x-amz-checksum-crc32c:4waSgw==",
        "x-amz-checksum-crc64nvme:rosUhgp5mIg=",
        "x-amz-checksum-sha1:98O8HYCOBHMq32eZZczDTKeuNEE=",
        "x-amz-checksum-sha256:FeKw08M4keuw8e9gnsQZQgwg4yDOlMZfvIwzEkSOsiU=",
        "content-md5:JfnnlDI7RTiF9RgfG2JNCw==",
    ];

    fn map(lines: &str) -> HeaderMap {
        decode(lines.as_bytes()).collect()
    }

    fn verdict(headers: &str, body: &str, trailer: &str) -> Result<(), String> {
        let verified = Verifier::new(&map(headers)).and_then(|mut verifier| {
            body.as_bytes().chunks(4).for_each(|piece| verifier.add(piece));
            verifier.finish(&map(trailer))
        });
        verified.map(drop).map_err(|error| error.code().as_str().to_owned())
    }

    #[test]
    fn every_digest_is_checked_in_a_header_and_in_a_trailer() {
        for check in CHECKS {
            assert_eq!(verdict(check, "123456789", ""), Ok(()), "{check}");
            assert_eq!(verdict(check, "123456780", ""), Err("BadDigest".into()), "{check}");
        }
        let declared = "x-amz-trailer:x-amz-checksum-crc32";
        assert_eq!(verdict(declared, "123456789", CHECKS[0]), Ok(()));
        assert_eq!(verdict(declared, "1234", CHECKS[0]), Err("BadDigest".into()));
        assert_eq!(verdict(declared, "123456789", ""), Err("IncompleteBody".into()));
        assert_eq!(verdict("x-amz-checksum-sha512:AA==", "", ""), Err("NotImplemented".into()));
        assert_eq!(verdict("content-md5:short", "", ""), Err("InvalidDigest".into()));
    }

    #[test]
    fn the_checksum_of_an_upload_follows_from_those_of_its_parts() {
        for (name, value) in CHECKS[..5].iter().flat_map(|check| decode(check.as_bytes())) {
            let sum = |bytes: &[u8]| {
                let (mut hasher, _) = algorithm(&name).unwrap();
                hasher.add(bytes);
                hasher.finish()
            };
            let pieces = ["1234", "", "56789"].map(str::as_bytes);
            let mut parts =
                pieces.map(|piece| (piece.len() as u64, map(&format!("{name}:{}", BASE64.encode(&sum(piece))))));
            let composite = format!("{}-3", BASE64.encode(&sum(&pieces.map(sum).concat()))).parse().unwrap();
            assert!(check_whole(&name, &composite, &parts).is_ok(), "{name}");
            assert_eq!(check_whole(&name, &value, &parts).is_ok(), name.as_str().contains("crc"), "{name}");
            parts.reverse();
            assert!([composite, value].iter().all(|value| check_whole(&name, value, &parts).is_err()), "{name}");
        }
    }
}
