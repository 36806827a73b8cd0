//! The digests that a client sends with a body, which `s3s` parses but does not check.

use crc_fast::CrcAlgorithm;
use data_encoding::BASE64;
use hyper::header::{HeaderName, HeaderValue};
use hyper::{HeaderMap, StatusCode, Uri};
use s3s::crypto::{Checksum, Crc32, Crc32c, Crc64Nvme, Md5, Sha1, Sha256};
use s3s::{S3Error, S3ErrorCode, S3Result, dto, s3_error};

use crate::query::QueryParams;

const PREFIX: &str = "x-amz-checksum-";
pub const CONTENT_MD5: &str = "content-md5";
/// Asks for a checksum to be worked out.
const ALGORITHM: &str = "x-amz-checksum-algorithm";
/// Says which checksum comes with the body.
const SDK_ALGORITHM: &str = "x-amz-sdk-checksum-algorithm";
const TRAILER: &str = "x-amz-trailer";
pub const TYPE: &str = "x-amz-checksum-type";
const KINDS: [&str; 5] = ["crc32", "crc32c", "crc64nvme", "sha1", "sha256"];

/// A [`Checksum`] of any kind.
trait AnyHasher: Send + Sync {
    fn add(&mut self, bytes: &[u8]);
    fn finish(self: Box<Self>) -> Vec<u8>;
}

impl<C: Checksum + Send + Sync> AnyHasher for C {
    fn add(&mut self, bytes: &[u8]) {
        self.update(bytes);
    }

    fn finish(self: Box<Self>) -> Vec<u8> {
        self.finalize().as_ref().to_vec()
    }
}

/// The hasher for a header, and the algorithm if it is a CRC. An unsupported checksum is refused, not ignored.
fn algorithm(header: &HeaderName) -> S3Result<(Box<dyn AnyHasher>, Option<CrcAlgorithm>)> {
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

/// The checksums of an XML element, in the order of [`KINDS`].
pub type Fields = [Option<String>; KINDS.len()];

pub fn to_fields(checksums: &HeaderMap) -> Fields {
    KINDS.map(|kind| Some(checksums.get([PREFIX, kind].concat())?.to_str().ok()?.to_owned()))
}

/// Evaluates to the XML element, with its five checksum fields set from a map of headers.
macro_rules! with_checksum_fields {
    ($element:expr, $checksums:expr) => {{
        let mut element = $element;
        [
            element.checksum_crc32,
            element.checksum_crc32c,
            element.checksum_crc64nvme,
            element.checksum_sha1,
            element.checksum_sha256,
        ] = $crate::checksums::to_fields($checksums);
        element
    }};
}
pub(crate) use with_checksum_fields;

/// The algorithm of a checksum's header, in lower case.
pub fn algorithm_name(header: &HeaderName) -> &str {
    header.as_str().strip_prefix(PREFIX).unwrap_or_default()
}

/// A digest as a header. There is none for an algorithm that is not supported.
pub fn from_digest(algorithm: &str, digest: &[u8]) -> HeaderMap {
    let fields = KINDS.map(|kind| (kind == algorithm).then(|| BASE64.encode(digest)));
    from_fields(fields).into_iter().filter_map(|(name, sum)| Some((name, sum.try_into().ok()?))).collect()
}

pub fn from_fields(fields: Fields) -> Vec<(HeaderName, String)> {
    let name = |kind| HeaderName::try_from([PREFIX, kind].concat()).expect("it is made of letters and digits");
    KINDS
        .into_iter()
        .zip(fields)
        .filter_map(|(kind, sum)| Some((name(kind), sum.filter(|sum| !sum.is_empty())?)))
        .collect()
}

/// The header for the algorithm that this header names.
fn named_by(request: &HeaderMap, header: &str) -> S3Result<Option<HeaderName>> {
    let Some(kind) = request.get(header).filter(|kind| !kind.is_empty()) else { return Ok(None) };
    let name = HeaderName::from_bytes(&[PREFIX.as_bytes(), kind.as_bytes()].concat());
    let name = name.map_err(|_| s3_error!(InvalidRequest, "{header} must name one algorithm"))?;
    algorithm(&name).map(|_| Some(name))
}

/// The checksum that the request asks to have worked out.
pub fn asked_for(request: &HeaderMap) -> S3Result<Option<HeaderName>> {
    named_by(request, ALGORITHM)
}

/// The headers with which the start of an upload chooses its checksum.
pub fn choice(request: &HeaderMap) -> HeaderMap {
    let chosen = |name| Some((HeaderName::from_static(name), request.get(name)?.clone()));
    [ALGORITHM, TYPE].into_iter().filter_map(chosen).collect()
}

/// All that a request says of checksums. A presigned URL may say it in parameters.
pub fn of_request(uri: &Uri, headers: &HeaderMap) -> S3Result<HeaderMap> {
    let is_wanted = |name: &HeaderName| {
        name.as_str().starts_with(PREFIX) || [CONTENT_MD5, SDK_ALGORITHM, TRAILER].contains(&name.as_str())
    };
    let query = QueryParams::of(uri);
    // Amazon's JavaScript SDK signs a URL before there is a body, and puts the CRC of no bytes in it.
    let is_placeholder =
        query.get(SDK_ALGORITHM) == Some("CRC32") && query.get("x-amz-checksum-crc32") == Some("AAAAAA==");
    let in_url =
        query.pairs().filter(|(name, _)| !(is_placeholder && [SDK_ALGORITHM, "x-amz-checksum-crc32"].contains(name)));
    let mut found = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_wanted(name)) {
        found.append(name, value.clone());
    }
    for (name, value) in in_url.filter_map(|(name, value)| Some((name.parse().ok().filter(is_wanted)?, value))) {
        let value = value.parse().map_err(|_| s3_error!(InvalidArgument, "{name} holds a control character"))?;
        found.append(name, value);
    }
    match found.keys().find(|name| found.get_all(*name).iter().any(|value| value != found[*name])) {
        Some(name) => Err(s3_error!(InvalidRequest, "{name} comes with two values; send it once")),
        None => Ok(found),
    }
}

/// How the checksum of an upload follows from its parts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ChecksumType {
    /// It is the checksum of their checksums.
    Composite,
    /// It is that of all the bytes, which can be worked out only for a CRC.
    FullObject,
}

impl ChecksumType {
    pub fn of(request: &HeaderMap) -> S3Result<Option<Self>> {
        match request.get(TYPE).map_or(&[][..], HeaderValue::as_bytes) {
            b"" => Ok(None),
            b"COMPOSITE" => Ok(Some(Self::Composite)),
            b"FULL_OBJECT" => Ok(Some(Self::FullObject)),
            _ => Err(s3_error!(InvalidRequest, "{TYPE} must be COMPOSITE or FULL_OBJECT")),
        }
    }

    /// The type of an object's stored checksums. A composite one ends in a dash and the number of parts.
    pub fn of_stored(checksums: &HeaderMap) -> Option<Self> {
        let is_composite = checksums.values().next()?.as_bytes().contains(&b'-');
        Some(if is_composite { Self::Composite } else { Self::FullObject })
    }

    /// The type of an upload that names only its algorithm.
    pub fn default_for(name: &HeaderName) -> Self {
        if algorithm_name(name) == "crc64nvme" { Self::FullObject } else { Self::Composite }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Composite => "COMPOSITE",
            Self::FullObject => "FULL_OBJECT",
        }
    }

    pub fn to_xml(self) -> dto::ChecksumType {
        dto::ChecksumType::from_static(self.name())
    }

    pub fn check_fits(self, name: &HeaderName) -> S3Result<()> {
        match (self, algorithm(name)?.1) {
            (Self::FullObject, None) => Err(s3_error!(InvalidRequest, "{name} cannot be FULL_OBJECT; use a CRC")),
            _ => Ok(()),
        }
    }
}

pub fn payload_mismatch() -> S3Error {
    let code = S3ErrorCode::Custom("XAmzContentSHA256Mismatch".into());
    let mut error = S3Error::with_message(code, "the body does not have the SHA-256 that was signed");
    error.set_status_code(StatusCode::BAD_REQUEST);
    error
}

fn mismatch(header: impl std::fmt::Display) -> S3Error {
    s3_error!(
        BadDigest,
        "the bytes that came do not have the {header} that was sent, so nothing was changed; try again"
    )
}

/// Hashes a body once with each algorithm that the request names, and with MD5 for its ETag.
pub struct Verifier {
    md5: Md5,
    content_md5: Option<[u8; 16]>,
    checksums: Vec<(HeaderName, ExpectedChecksum, Box<dyn AnyHasher>)>,
}

/// What a request says that a checksum will be.
enum ExpectedChecksum {
    Value(HeaderValue),
    InTrailer,
    Nothing,
}

impl Verifier {
    /// `request` is from [`of_request`].
    pub fn new(request: &HeaderMap) -> S3Result<Self> {
        let content_md5 = request.get(CONTENT_MD5).map(|text| {
            let digest = BASE64.decode(text.as_bytes()).ok().and_then(|digest| digest.try_into().ok());
            digest.ok_or_else(|| s3_error!(InvalidDigest, "Content-MD5 must be 16 bytes in base64"))
        });
        let mut named =
            Vec::from_iter(stated(request).map(|(name, value)| (name.clone(), ExpectedChecksum::Value(value.clone()))));
        if let Some(name) = request.get(TRAILER) {
            let name = HeaderName::from_bytes(name.as_bytes());
            named.push((
                name.map_err(|_| s3_error!(InvalidRequest, "{TRAILER} must name one header"))?,
                ExpectedChecksum::InTrailer,
            ));
        }
        if named.len() > KINDS.len() {
            return Err(s3_error!(InvalidRequest, "the request repeats a checksum; send each once"));
        }
        let is_missing = |wanted: &HeaderName| named.iter().all(|(name, _)| name != wanted);
        if let Some(name) = named_by(request, SDK_ALGORITHM)?.filter(is_missing) {
            let code = if named.is_empty() { S3ErrorCode::InvalidRequest } else { S3ErrorCode::BadDigest };
            return Err(S3Error::with_message(
                code,
                format!("{SDK_ALGORITHM} announces {name}, which is missing; send it"),
            ));
        }
        let asked = asked_for(request)?.filter(is_missing);
        named.extend(asked.map(|name| (name, ExpectedChecksum::Nothing)));
        Ok(Self { content_md5: content_md5.transpose()?, ..Self::with(named)? })
    }

    /// A verifier that only computes these checksums, and compares them with nothing.
    pub fn computing(names: impl IntoIterator<Item = HeaderName>) -> S3Result<Self> {
        Self::with(names.into_iter().map(|name| (name, ExpectedChecksum::Nothing)).collect())
    }

    fn with(named: Vec<(HeaderName, ExpectedChecksum)>) -> S3Result<Self> {
        let checksums =
            named.into_iter().map(|(name, expected)| algorithm(&name).map(|(hasher, _)| (name, expected, hasher)));
        Ok(Self { md5: Md5::new(), content_md5: None, checksums: checksums.collect::<S3Result<_>>()? })
    }

    /// Also computes this checksum, unless the request has named it.
    pub fn include(&mut self, name: HeaderName) -> S3Result<()> {
        if self.checksums.iter().all(|(named, ..)| *named != name) {
            let (hasher, _) = algorithm(&name)?;
            self.checksums.push((name, ExpectedChecksum::Nothing, hasher));
        }
        Ok(())
    }

    pub fn add(&mut self, bytes: &[u8]) {
        self.md5.update(bytes);
        self.checksums.iter_mut().for_each(|(.., hasher)| hasher.add(bytes));
    }

    /// Returns the MD5 and the verified checksums.
    pub fn finish(self, trailer: &HeaderMap) -> S3Result<([u8; 16], HeaderMap)> {
        let (md5, mut held) = (self.md5.finalize(), HeaderMap::new());
        if self.content_md5.is_some_and(|sent| sent != md5) {
            return Err(mismatch("Content-MD5"));
        }
        for (name, expected, hasher) in self.checksums {
            let found = HeaderValue::try_from(BASE64.encode(&hasher.finish())).expect("base64 is printable");
            match expected {
                ExpectedChecksum::Value(value) if value != found => return Err(mismatch(name)),
                ExpectedChecksum::InTrailer if !trailer.contains_key(&name) => {
                    return Err(s3_error!(IncompleteBody, "the body ended without its trailer {name}"));
                }
                _ => held.insert(name, found),
            };
        }
        for (name, value) in trailer {
            match held.get(name) {
                Some(found) if found == value => {}
                Some(_) => return Err(mismatch(name)),
                None => {
                    return Err(s3_error!(
                        InvalidRequest,
                        "the trailer {name} was not announced; name it in {TRAILER}"
                    ));
                }
            }
        }
        Ok((md5, held))
    }
}

/// A part's checksum as bytes.
pub fn digest_of(name: &HeaderName, checksums: &HeaderMap) -> S3Result<Vec<u8>> {
    let digest = checksums.get(name).and_then(|sum| BASE64.decode(sum.as_bytes()).ok());
    digest.ok_or_else(|| s3_error!(InvalidRequest, "a part has no usable {name}; upload it again"))
}

/// Works out the checksum of a whole upload from the sizes and checksums of its parts.
pub fn of_whole(name: &HeaderName, kind: ChecksumType, parts: &[(u64, HeaderMap)]) -> S3Result<HeaderValue> {
    kind.check_fits(name)?;
    let (mut composite, crc) = algorithm(name)?;
    let digests = parts.iter().map(|(_, checksums)| digest_of(name, checksums)).collect::<S3Result<Vec<_>>>()?;
    let text = match crc.filter(|_| kind == ChecksumType::FullObject) {
        Some(crc) => {
            let filled = parts.iter().zip(&digests).filter(|((size, _), _)| *size > 0);
            let whole = filled.fold(0, |whole, ((size, _), digest)| {
                let part = digest.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte));
                crc_fast::checksum_combine(crc, whole, part, *size)
            });
            let width = digests.last().map_or(0, |digest| digest.len().min(8));
            BASE64.encode(&whole.to_be_bytes()[8 - width..])
        }
        None => {
            digests.iter().for_each(|digest| composite.add(digest));
            format!("{}-{}", BASE64.encode(&composite.finish()), parts.len())
        }
    };
    Ok(text.try_into().expect("base64 is printable"))
}

/// A checksum without the number of parts that ends a composite one.
pub fn without_count(checksum: &HeaderValue) -> HeaderValue {
    let digest = checksum.as_bytes().split(|&byte| byte == b'-').next().unwrap_or_default();
    HeaderValue::from_bytes(digest).expect("it is the start of a header's value")
}

/// Checks a stated checksum of a whole upload, and returns it as [`of_whole`] would. Without a type, either will do.
pub fn check_whole(
    name: &HeaderName,
    value: &HeaderValue,
    kind: Option<ChecksumType>,
    parts: &[(u64, HeaderMap)],
) -> S3Result<HeaderValue> {
    let possible = [ChecksumType::FullObject, ChecksumType::Composite].into_iter();
    let kinds = possible.filter(|other| kind.map_or(other.check_fits(name).is_ok(), |kind| kind == *other));
    for kind in kinds {
        let found = of_whole(name, kind, parts)?;
        if *value == found || *value == without_count(&found) {
            return Ok(found);
        }
    }
    Err(mismatch(name))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::headers::decode;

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

    fn outcome(headers: &str, body: &str, trailer: &str) -> Result<(), String> {
        let verified = Verifier::new(&map(headers)).and_then(|mut verifier| {
            body.as_bytes().chunks(4).for_each(|piece| verifier.add(piece));
            verifier.finish(&map(trailer))
        });
        verified.map(drop).map_err(|error| error.code().as_str().to_owned())
    }

    #[test]
    fn every_digest_is_checked_in_a_header_and_in_a_trailer() {
        for check in CHECKS {
            assert_eq!(outcome(check, "123456789", ""), Ok(()), "{check}");
            assert_eq!(outcome(check, "123456780", ""), Err("BadDigest".into()), "{check}");
        }
        let declared = "x-amz-trailer:x-amz-checksum-crc32";
        assert_eq!(outcome(declared, "123456789", CHECKS[0]), Ok(()));
        assert_eq!(outcome(declared, "1234", CHECKS[0]), Err("BadDigest".into()));
        assert_eq!(outcome(declared, "123456789", ""), Err("IncompleteBody".into()));
        assert_eq!(outcome("x-amz-checksum-sha512:AA==", "", ""), Err("NotImplemented".into()));
        assert_eq!(outcome("content-md5:short", "", ""), Err("InvalidDigest".into()));
    }

    #[test]
    fn no_checksum_goes_unchecked_or_missing() {
        let (crc32, declared) = (CHECKS[0], "x-amz-trailer:x-amz-checksum-crc32");
        for (headers, trailer, code) in [
            ("", crc32, "InvalidRequest"),
            (declared, &format!("{crc32}\nx-amz-checksum-sha1:AA=="), "InvalidRequest"),
            (declared, &format!("{crc32}\nx-amz-checksum-crc32:AAAAAA=="), "BadDigest"),
            (crc32, "x-amz-checksum-crc32:AAAAAA==", "BadDigest"),
            ("x-amz-sdk-checksum-algorithm:CRC32", "", "InvalidRequest"),
            (&format!("{crc32}\nx-amz-sdk-checksum-algorithm:SHA1"), "", "BadDigest"),
            ("x-amz-checksum-algorithm:SHA512", "", "NotImplemented"),
        ] {
            assert_eq!(outcome(headers, "123456789", trailer), Err(code.into()), "{headers} {trailer}");
        }
    }

    #[test]
    fn checksums_in_a_url_count_as_headers() {
        let of = |query: &str, headers| of_request(&format!("/b/k?{query}").parse().unwrap(), &map(headers)).ok();
        assert_eq!(of("X-Amz-Checksum-Crc32=y%2FQ5Jg%3D%3D&a=b", "host:h"), Some(map(CHECKS[0])));
        assert_eq!(of("x-amz-checksum-crc32=AAAAAA==", ""), Some(map("x-amz-checksum-crc32:AAAAAA==")));
        assert_eq!(of("x-amz-checksum-crc32=AAAAAA==&x-amz-sdk-checksum-algorithm=CRC32", ""), Some(map("")));
        assert_eq!([of("content-md5=a", CHECKS[5]), of("", "content-md5:a\ncontent-md5:b")], [None, None]);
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
            assert!(check_whole(&name, &composite, None, &parts).is_ok(), "{name}");
            assert_eq!(check_whole(&name, &value, None, &parts).is_ok(), name.as_str().contains("crc"), "{name}");
            assert!(check_whole(&name, &value, Some(ChecksumType::Composite), &parts).is_err(), "{name}");
            assert!(check_whole(&name, &composite, Some(ChecksumType::FullObject), &parts).is_err(), "{name}");
            parts.reverse();
            assert!([composite, value].iter().all(|value| check_whole(&name, value, None, &parts).is_err()), "{name}");
        }
    }
}
