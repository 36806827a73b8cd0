//! Drops the padding of a probe for larger packets as soon as it is decrypted.
//!
//! Each byte of padding is a frame that means nothing, and quinn would parse them one by one. On a path with large
//! packets that takes several times as long as a connection's handshake.

use rustls::Error;
use rustls::quic::{PacketKey, Tag};

const LONG_HEADER: u8 = 0x80;
const PADDING: u8 = 0x00;
const PING: u8 = 0x01;
const IMMEDIATE_ACK: u8 = 0x1f;

/// These frames are one byte each, so the zeros after them cannot be part of another frame.
fn without_padding(frames: &[u8]) -> &[u8] {
    let length = match frames {
        [PING, IMMEDIATE_ACK, ..] => 2,
        [PING, ..] => 1,
        _ => return frames,
    };
    let (probe, rest) = frames.split_at(length);
    // Unlike `all`, this compiles to vector instructions.
    if rest.iter().fold(PADDING, |bits, byte| bits | byte) == PADDING { probe } else { frames }
}

pub(super) struct UnpaddingKey(pub Box<dyn PacketKey>);

impl PacketKey for UnpaddingKey {
    fn encrypt_in_place(&self, packet_number: u64, header: &[u8], payload: &mut [u8]) -> Result<Tag, Error> {
        self.0.encrypt_in_place(packet_number, header, payload)
    }

    fn decrypt_in_place<'a>(
        &self,
        packet_number: u64,
        header: &[u8],
        payload: &'a mut [u8],
    ) -> Result<&'a [u8], Error> {
        let frames = self.0.decrypt_in_place(packet_number, header, payload)?;
        // In a handshake, padding counts towards what a server may send to an address that it has not validated.
        let is_handshake = header.first().is_some_and(|flags| flags & LONG_HEADER != 0);
        Ok(if is_handshake { frames } else { without_padding(frames) })
    }

    fn tag_len(&self) -> usize {
        self.0.tag_len()
    }

    fn confidentiality_limit(&self) -> u64 {
        self.0.confidentiality_limit()
    }

    fn integrity_limit(&self) -> u64 {
        self.0.integrity_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_probe_loses_its_zeros() {
        assert_eq!(without_padding(&[PING, 0, 0, 0]), [PING]);
        assert_eq!(without_padding(&[PING, IMMEDIATE_ACK, 0, 0]), [PING, IMMEDIATE_ACK]);
        const STREAM: u8 = 0x08;
        for frames in [&[][..], &[0, 0], &[STREAM, 0, 0, 0], &[PING, STREAM, 0, 0, 0], &[PING, 0, STREAM, 0, 0]] {
            assert_eq!(without_padding(frames), frames);
        }
    }
}
