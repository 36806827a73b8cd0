//! The header of every request: its protocol's magic and version, the caller's release, and its clock.
//!
//! The first three have the same layout in every release, so that any two releases can detect a mismatch.

use super::Release;
use crate::codec::Format;
use crate::identity::Date;

/// The part of a request's header that every release can read.
pub(super) type Greeting = [u8; Format::HEADER_BYTES + 8];
pub(super) type ClockBytes = [u8; 16];

pub(super) fn greeting(protocol: Format, release: Release) -> Vec<u8> {
    [&Format::protocol(protocol.name, protocol.magic).header()[..], &release.bits().to_le_bytes()].concat()
}

pub(super) fn request_header(protocol: Format, release: Release, clock: Date) -> Vec<u8> {
    [&greeting(protocol, release)[..], &clock.earliest_ms.to_le_bytes(), &clock.latest_ms.to_le_bytes()].concat()
}

/// Whether a request that starts with this header names its release next.
pub(super) fn names_release(header: &[u8]) -> bool {
    header.get(4..Format::HEADER_BYTES) != Some(&[1, 0])
}

pub(super) fn release_in(greeting: &Greeting) -> Release {
    Release::from_bits(number_at(greeting, Format::HEADER_BYTES))
}

pub(super) fn clock_in(bytes: &ClockBytes) -> Date {
    Date { earliest_ms: number_at(bytes, 0), latest_ms: number_at(bytes, 8) }
}

fn number_at(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}
