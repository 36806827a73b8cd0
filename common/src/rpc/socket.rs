//! A UDP socket that can send batches of large packets.
//!
//! quinn hands ten packets at a time to the kernel, which refuses more than one datagram's worth of bytes. quinn would
//! then fall back to its smallest packets, so such a batch is sent in parts.

use std::io::{self, IoSliceMut};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use quinn::udp::{RecvMeta, Transmit};
use quinn::{AsyncUdpSocket, UdpPoller};

/// The most that one system call sends. With headers, more would exceed the 64 KiB that the kernel passes through its
/// network stack in one piece.
const DATAGRAM_BYTES: usize = 65_400;

#[derive(Debug)]
pub(super) struct Socket {
    pub inner: Arc<dyn AsyncUdpSocket>,
    pub packet_limit: u16,
}

impl AsyncUdpSocket for Socket {
    fn try_send(&self, batch: &Transmit) -> io::Result<()> {
        let Some(packet_bytes) = batch.segment_size else { return self.inner.try_send(batch) };
        let mut parts = batch.contents.chunks(DATAGRAM_BYTES / packet_bytes * packet_bytes).map(|contents| {
            let segment_size = (contents.len() > packet_bytes).then_some(packet_bytes);
            self.inner.try_send(&Transmit { contents, segment_size, ..*batch })
        });
        parts.next().transpose()?;
        // After an error quinn would resend the whole batch, so what does not fit is dropped, as by any full queue.
        let _lost = parts.find(Result::is_err);
        Ok(())
    }

    /// quinn sizes its buffers for this many of the largest packets, but the kernel coalesces at most one datagram.
    fn max_receive_segments(&self) -> usize {
        self.inner.max_receive_segments().min(usize::from(u16::MAX.div_ceil(self.packet_limit)))
    }

    fn max_transmit_segments(&self) -> usize {
        self.inner.max_transmit_segments()
    }

    fn create_io_poller(self: Arc<Self>) -> Pin<Box<dyn UdpPoller>> {
        self.inner.clone().create_io_poller()
    }

    fn poll_recv(
        &self,
        context: &mut Context,
        buffers: &mut [IoSliceMut],
        meta: &mut [RecvMeta],
    ) -> Poll<io::Result<usize>> {
        self.inner.poll_recv(context, buffers, meta)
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
    async fn a_batch_of_more_than_a_datagram_arrives_packet_by_packet() {
        let receiver = UdpSocket::bind(ANY_PORT).unwrap();
        receiver.set_read_timeout(Some(DEADLINE)).unwrap();
        let inner = TokioRuntime.wrap_udp_socket(UdpSocket::bind(ANY_PORT).unwrap()).unwrap();
        let socket = Arc::new(Socket { inner, packet_limit: 30_000 });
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
