//! The UDP socket under QUIC. It sends packets in [`fragments`] where they are too large for one datagram, and gives
//! the kernel no more of a batch at once than it takes.

use std::collections::VecDeque;
use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};

use super::fragments::{self, Reassembly, is_fragment};
use super::routes::Routes;
use crate::task::lock;

/// Larger packets cost less CPU per byte. At this size two fit in one system call, and more gains nothing.
pub(super) const LARGEST_PACKET: u16 = 32_700;
/// Every path must carry datagrams of this size.
pub(super) const SMALLEST_PACKET: u16 = 1200;
/// The most that one system call sends. With headers, more would exceed the 64 KiB that the kernel passes through its
/// network stack in one piece.
const CALL_BYTES: usize = 65_400;
/// QUIC's search for the largest packet ends within this distance of it.
const MAX_PADDING_BYTES: usize = 40;

#[derive(Debug)]
pub(super) struct Socket {
    inner: Arc<dyn AsyncUdpSocket>,
    /// No larger datagram is sent or accepted.
    datagram_limit: usize,
    sending: Mutex<Sending>,
    receiving: Mutex<Receiving>,
}

#[derive(Debug)]
struct Sending {
    routes: Routes,
    packet_number: u32,
    buffer: Vec<u8>,
}

#[derive(Debug)]
struct Receiving {
    reassembly: Reassembly,
    /// Whole packets that quinn has yet to take. Nothing more is read from the kernel until it has.
    packets: VecDeque<(RecvMeta, Vec<u8>)>,
}

/// The largest packet that QUIC may use over datagrams of this size.
pub(super) fn packet_limit(datagram_limit: u16) -> u16 {
    fragments::largest_packet(datagram_limit.into()).min(LARGEST_PACKET.into()) as u16
}

impl Socket {
    pub fn new(inner: Arc<dyn AsyncUdpSocket>, datagram_limit: u16) -> Self {
        let sending = Sending { routes: Routes::new(), packet_number: fastrand::u32(..), buffer: Vec::new() };
        let reassembly = Reassembly::new(packet_limit(datagram_limit).into());
        let receiving = Receiving { reassembly, packets: VecDeque::new() };
        Self { inner, datagram_limit: datagram_limit.into(), sending: sending.into(), receiving: receiving.into() }
    }

    /// The kernel refuses too long a batch, and quinn would then fall back to its smallest packets.
    fn send_in_parts(&self, batch: &Transmit, datagram_bytes: usize) -> io::Result<()> {
        let datagrams = (CALL_BYTES / datagram_bytes).min(self.inner.max_transmit_segments());
        until_full(batch.contents.chunks(datagrams * datagram_bytes).map(|contents| {
            let segment_size = (contents.len() > datagram_bytes).then_some(datagram_bytes);
            self.inner.try_send(&Transmit { contents, segment_size, ..*batch })
        }))
    }
}

/// Makes the calls that send one batch. After an error quinn would resend all of it, so only the first call's is
/// reported. What does not fit after that is dropped, as by any full queue.
fn until_full(mut calls: impl Iterator<Item = io::Result<()>>) -> io::Result<()> {
    calls.next().transpose()?;
    let _lost = calls.find(Result::is_err);
    Ok(())
}

/// The kernel joins datagrams of one sender and size in one buffer.
fn datagrams<'a>(buffer: &'a [u8], meta: &RecvMeta) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    buffer[..meta.len].chunks(meta.stride.max(1))
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, batch: &Transmit) -> io::Result<()> {
        if batch.contents.len() <= SMALLEST_PACKET.into() {
            return self.inner.try_send(batch);
        }
        let Sending { routes, packet_number, buffer } = &mut *lock(&self.sending);
        let packet_bytes = batch.segment_size.unwrap_or(batch.contents.len());
        let datagram_bytes =
            routes.largest_datagram(batch.destination).clamp(SMALLEST_PACKET.into(), self.datagram_limit);
        if packet_bytes <= datagram_bytes {
            return self.send_in_parts(batch, packet_bytes);
        } else if packet_bytes > fragments::largest_packet(datagram_bytes) {
            // The loss of its probe tells QUIC that the path does not carry this size.
            return Ok(());
        }
        // Until QUIC has found the largest size, a call for each packet wastes less than padding would.
        let is_worth_padding = fragments::padding(packet_bytes, datagram_bytes) <= MAX_PADDING_BYTES;
        let groups = batch.contents.chunks(if is_worth_padding { batch.contents.len() } else { packet_bytes });
        until_full(groups.map(|packets| {
            buffer.clear();
            for packet in packets.chunks(packet_bytes) {
                *packet_number = packet_number.wrapping_add(1);
                fragments::split(packet, *packet_number, datagram_bytes, buffer);
            }
            self.send_in_parts(&Transmit { contents: buffer, ..*batch }, datagram_bytes)
        }))
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut],
        metas: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        let Receiving { reassembly, packets } = &mut *lock(&self.receiving);
        if packets.is_empty() {
            let count = ready!(self.inner.poll_recv(context, buffers, metas))?;
            let received = || buffers.iter().zip(&metas[..count]);
            let is_allowed = |meta: &RecvMeta| meta.stride <= self.datagram_limit;
            if received().all(|(buffer, meta)| is_allowed(meta) && !datagrams(buffer, meta).any(is_fragment)) {
                return Poll::Ready(Ok(count));
            }
            for (buffer, meta) in received().filter(|(_, meta)| is_allowed(meta)) {
                let whole = datagrams(buffer, meta)
                    .filter_map(|it| if is_fragment(it) { reassembly.add(meta.addr, it) } else { Some(it.to_vec()) });
                packets.extend(whole.map(|packet| (*meta, packet)));
            }
        }
        // If there are none, quinn asks again.
        let count = packets.len().min(buffers.len());
        for (index, (meta, packet)) in packets.drain(..count).enumerate() {
            buffers[index][..packet.len()].copy_from_slice(&packet);
            metas[index] = RecvMeta { len: packet.len(), stride: packet.len(), ..meta };
        }
        Poll::Ready(Ok(count))
    }

    /// quinn sizes its buffers for this many of the largest packets, but the kernel joins at most 64 KiB.
    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments().min(u16::MAX.div_ceil(packet_limit(self.datagram_limit as u16)).into())
    }

    fn max_transmit_segments(&self) -> usize {
        self.inner.max_transmit_segments()
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    fn may_fragment(&self) -> bool {
        self.inner.may_fragment()
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use quinn::{Runtime, TokioRuntime};

    use super::*;
    use crate::testing::{ANY_PORT, DEADLINE};

    #[tokio::test]
    async fn a_batch_of_more_than_one_call_arrives_packet_by_packet() {
        let receiver = UdpSocket::bind(ANY_PORT).unwrap();
        receiver.set_read_timeout(Some(DEADLINE)).unwrap();
        let inner = TokioRuntime.wrap_udp_socket(UdpSocket::bind(ANY_PORT).unwrap()).unwrap();
        let socket = Arc::new(Socket::new(inner, 30_000));
        let mut poller = socket.clone().create_io_poller();
        std::future::poll_fn(|context| poller.as_mut().poll_writable(context)).await.unwrap();

        let contents = Vec::from_iter((0..70_000).map(|index| (index % 251) as u8));
        let destination = receiver.local_addr().unwrap();
        let batch = Transmit { destination, ecn: None, contents: &contents, segment_size: Some(30_000), src_ip: None };
        socket.try_send(&batch).unwrap();
        let mut buffer = vec![0; 1 << 16];
        for packet in contents.chunks(30_000) {
            let length = receiver.recv(&mut buffer).unwrap();
            assert!(buffer[..length] == *packet);
        }
    }
}
