//! The changes that find faults in decoders: cuts, flips, extreme numbers, repetition and splices.

use std::ops::Range;

use fastrand::Rng;

const MAX_BYTES: usize = 256 << 10;

/// The limits of numbers, in binary, as bincode's varints and in digits; and characters that parsers stumble on.
const HAZARDS: &[&[u8]] = &[
    b"\0",
    b"\x7f",
    b"\x80",
    b"\xff",
    b"\0\0\0\0",
    b"\xff\xff\xff\x03",
    b"\xff\xff\xff\x7f",
    b"\xff\xff\xff\xff",
    b"\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xfc\xff\xff\xff\x03",
    b"\xfc\xff\xff\xff\xff",
    b"\xfd\0\0\0\0\0\x01\0\0",
    b"\xfd\xff\xff\xff\xff\xff\xff\xff\xff",
    b"0",
    b"-1",
    b"4294967295",
    b"9223372036854775807",
    b"18446744073709551615",
    b"1e999",
    b"\r\n",
    b"\t",
    b" ",
    b"\\",
    b"\"",
    b"/..",
    "é".as_bytes(),
    "\u{feff}".as_bytes(),
    "\u{1f600}".as_bytes(),
];

pub fn mutate(pool: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    let mut bytes = pool[random.usize(..pool.len())].clone();
    for _ in 0..1 << random.u32(..3) {
        let span = part_of(&bytes, random);
        let hazard = HAZARDS[random.usize(..HAZARDS.len())];
        let (place, new) = match random.u8(..16) {
            0 => (span.start..bytes.len(), Vec::new()),
            1..3 => (span, Vec::new()),
            3..7 if !span.is_empty() => (span.start..span.start + 1, vec![bytes[span.start] ^ 1 << random.u8(..8)]),
            3..8 => (span.start..span.start, vec![random.u8(..)]),
            8..11 => (span.start..bytes.len().min(span.start + hazard.len()), hazard.to_vec()),
            11..13 => (span, hazard.to_vec()),
            13 => (span.clone(), bytes[span].repeat(2 << random.u32(..9))),
            _ => {
                let other = &pool[random.usize(..pool.len())];
                (span, other[part_of(other, random)].to_vec())
            }
        };
        bytes.splice(place, new);
    }
    bytes.truncate(MAX_BYTES);
    bytes
}

/// Headers and trailers hold most of what is decoded, so half of all parts lie near an end.
fn part_of(bytes: &[u8], random: &mut Rng) -> Range<usize> {
    let near = random.usize(..=bytes.len().min(32));
    let start = match random.u8(..4) {
        0 => near,
        1 => bytes.len() - near,
        _ => random.usize(..=bytes.len()),
    };
    let most = 1 << random.u32(..6);
    start..bytes.len().min(start + random.usize(1..=most))
}
