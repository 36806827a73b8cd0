//! Carries one QUIC packet in a few UDP datagrams.
//!
//! Sealing, tracking and acknowledging a packet costs about as much CPU time as moving 2 KB, so Ethernet's small
//! packets would double the cost of a transfer. QUIC sees only a path that carries larger packets, and finds that out
//! by its usual probes. Its encryption covers the whole packet, which is lost if any fragment is lost or altered.
//!
//! A fragment starts with this header, in little-endian order:
//!
//! | bytes | hold                                                                                      |
//! |-------|-------------------------------------------------------------------------------------------|
//! | 1     | the fragment's index. No QUIC packet starts so, as each has one of its two top bits set.  |
//! | 4     | a number that the packet's fragments share                                                |
//! | 2     | the fragment's offset in the packet                                                       |
//! | 2     | the packet's length. Whatever a fragment has beyond that is padding.                      |

use std::collections::VecDeque;
use std::net::SocketAddr;

const HEADER_BYTES: usize = 9;
/// More would save little CPU time, and make the loss of a datagram cost more.
const MAX_FRAGMENTS: usize = 4;
/// Bounds the memory that strangers can take up. Each peer normally has one packet on its way in.
const MAX_INCOMPLETE: usize = 256;
/// An incomplete packet is given up once this many others have begun.
const MAX_AGE_PACKETS: u64 = 4096;

/// The largest packet that can be sent in datagrams of this size.
pub(super) fn largest_packet(datagram_bytes: usize) -> usize {
    MAX_FRAGMENTS * (datagram_bytes - HEADER_BYTES)
}

/// What [`split`] adds to a packet of this length that another follows.
pub(super) fn padding(packet_bytes: usize, datagram_bytes: usize) -> usize {
    packet_bytes.next_multiple_of(datagram_bytes - HEADER_BYTES) - packet_bytes
}

pub(super) fn is_fragment(datagram: &[u8]) -> bool {
    datagram.first().is_some_and(|&index| usize::from(index) < MAX_FRAGMENTS)
}

/// Appends a packet's fragments to `out`. The kernel cuts a batch into datagrams of one size, so an earlier packet's
/// last fragment is padded. All but the last are full, so a probe that arrives shows that any smaller packet would.
pub(super) fn split(packet: &[u8], number: u32, datagram_bytes: usize, out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(datagram_bytes), 0);
    let part_bytes = datagram_bytes - HEADER_BYTES;
    for (index, part) in packet.chunks(part_bytes).enumerate() {
        out.push(index as u8);
        out.extend_from_slice(&number.to_le_bytes());
        out.extend_from_slice(&((index * part_bytes) as u16).to_le_bytes());
        out.extend_from_slice(&(packet.len() as u16).to_le_bytes());
        out.extend_from_slice(part);
    }
}

/// Puts packets together from fragments that come in any order.
#[derive(Debug)]
pub(super) struct Reassembly {
    packet_limit: usize,
    /// The oldest comes first.
    incomplete: VecDeque<IncompletePacket>,
    begun: u64,
}

#[derive(Debug)]
struct IncompletePacket {
    number: u32,
    sender: SocketAddr,
    begun_at: u64,
    bytes: Vec<u8>,
    received_bytes: usize,
    has_fragment: [bool; MAX_FRAGMENTS],
}

impl Reassembly {
    pub fn new(packet_limit: usize) -> Self {
        Self { packet_limit, incomplete: VecDeque::new(), begun: 0 }
    }

    /// Returns the packet that this fragment completes. A malformed fragment is ignored.
    pub fn add(&mut self, sender: SocketAddr, fragment: &[u8]) -> Option<Vec<u8>> {
        let (&[index, n0, n1, n2, n3, o0, o1, l0, l1], part) = fragment.split_first_chunk::<HEADER_BYTES>()?;
        let number = u32::from_le_bytes([n0, n1, n2, n3]);
        let [offset, length] = [[o0, o1], [l0, l1]].map(|bytes| usize::from(u16::from_le_bytes(bytes)));
        if !is_fragment(fragment) || offset >= length || length > self.packet_limit {
            return None;
        }
        let is_its_packet =
            |it: &IncompletePacket| it.number == number && it.sender == sender && it.bytes.len() == length;
        let position =
            self.incomplete.iter().rposition(is_its_packet).unwrap_or_else(|| self.begin(sender, number, length));
        let packet = &mut self.incomplete[position];
        if std::mem::replace(&mut packet.has_fragment[usize::from(index)], true) {
            return None;
        }
        let part = &part[..part.len().min(length - offset)];
        packet.bytes[offset..][..part.len()].copy_from_slice(part);
        packet.received_bytes += part.len();
        if packet.received_bytes < length { None } else { self.incomplete.remove(position).map(|packet| packet.bytes) }
    }

    /// Returns the new packet's position.
    fn begin(&mut self, sender: SocketAddr, number: u32, length: usize) -> usize {
        self.begun += 1;
        let is_full = self.incomplete.len() == MAX_INCOMPLETE;
        self.incomplete.pop_front_if(|oldest| is_full || self.begun - oldest.begun_at > MAX_AGE_PACKETS);
        self.incomplete.push_back(IncompletePacket {
            number,
            sender,
            begun_at: self.begun,
            bytes: vec![0; length],
            received_bytes: 0,
            has_fragment: [false; MAX_FRAGMENTS],
        });
        self.incomplete.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DATAGRAM_BYTES: usize = 100;

    fn peer(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn packet(length: usize) -> Vec<u8> {
        Vec::from_iter(std::iter::repeat_with(|| fastrand::u8(..)).take(length))
    }

    fn fragments(packets: &[Vec<u8>]) -> Vec<Vec<u8>> {
        let mut batch = Vec::new();
        packets.iter().zip(0..).for_each(|(packet, number)| split(packet, number, DATAGRAM_BYTES, &mut batch));
        batch.chunks(DATAGRAM_BYTES).map(<[u8]>::to_vec).collect()
    }

    #[test]
    fn packets_of_every_length_arrive_from_mixed_up_fragments_of_two_senders() {
        let largest = largest_packet(DATAGRAM_BYTES);
        for length in 1..=largest {
            let mut sent = Vec::from_iter((0..4).map(|_| packet(length)));
            let from = |port, packets| fragments(packets).into_iter().map(move |fragment| (peer(port), fragment));
            let mut arriving = Vec::from_iter(from(1, &sent[..2]).chain(from(2, &sent[2..])));
            fastrand::Rng::with_seed(length as u64).shuffle(&mut arriving);
            let mut reassembly = Reassembly::new(largest);
            let mut got = Vec::from_iter(arriving.iter().filter_map(|(sender, it)| reassembly.add(*sender, it)));
            got.sort();
            sent.sort();
            assert!(got == sent && reassembly.incomplete.is_empty(), "{length} bytes");
        }
    }

    #[test]
    fn a_repeated_fragment_does_not_stand_in_for_a_lost_one() {
        let (sent, mut reassembly) = ([packet(250)], Reassembly::new(1000));
        let fragments = fragments(&sent);
        assert!([0, 0, 1, 1].iter().all(|&index| reassembly.add(peer(1), &fragments[index]).is_none()));
        assert_eq!(reassembly.add(peer(1), &fragments[2]).as_ref(), sent.first());
    }

    #[test]
    fn nonsense_takes_bounded_memory_and_keeps_no_packet_out() {
        let (mut reassembly, mut random) = (Reassembly::new(1000), fastrand::Rng::with_seed(1));
        for _ in 0..50_000 {
            let nonsense = Vec::from_iter((0..random.usize(..600)).map(|_| random.u8(..6)));
            assert!(reassembly.add(peer(1), &nonsense).is_none_or(|packet| packet.len() <= 1000));
        }
        assert_eq!(reassembly.incomplete.len(), MAX_INCOMPLETE);
        let sent = [packet(250)];
        assert_eq!(Vec::from_iter(fragments(&sent).iter().filter_map(|it| reassembly.add(peer(2), it))), sent);
    }
}
