//! The two directions of one request, each a sequence of typed frames and raw bytes.

use std::net::SocketAddr;

use bytes::{Bytes, BytesMut};
use quinn::{ReadError, ReadExactError, WriteError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::MAX_FRAME_BYTES;
use super::RpcError;
use super::error::ResetCode;
use crate::codec::{self, Format};

const LENGTH_BYTES: usize = 4;

/// An open request. Its methods have no timeout other than the connection's; use [`super::within`] to add one.
#[derive(Debug)]
pub struct RpcStream {
    pub sender: RpcSender,
    pub receiver: RpcReceiver,
}

impl RpcStream {
    pub(super) fn new(
        (send, receive): (quinn::SendStream, quinn::RecvStream),
        peer: SocketAddr,
        format: Format,
    ) -> Self {
        Self {
            sender: RpcSender { quic: send, peer, format },
            receiver: RpcReceiver { quic: receive, peer, format, partial: BytesMut::new() },
        }
    }

    pub fn peer(&self) -> SocketAddr {
        self.sender.peer
    }
}

/// The outgoing direction. Dropping it ends the direction cleanly, after what has been sent.
#[derive(Debug)]
pub struct RpcSender {
    pub(super) quic: quinn::SendStream,
    peer: SocketAddr,
    format: Format,
}

impl RpcSender {
    /// Sends one frame. If this future is dropped before it ends, the stream is of no further use.
    pub async fn send<T: Serialize + ?Sized>(&mut self, value: &T) -> Result<(), RpcError> {
        self.send_bytes(frame(&[], value)?).await
    }

    /// Sends bytes as they are, without copying them. The peer must know how many to expect.
    pub async fn send_bytes(&mut self, bytes: Bytes) -> Result<(), RpcError> {
        self.quic.write_chunk(bytes).await.map_err(|error| match error {
            WriteError::Stopped(code) => ResetCode::explain(code, self.peer, self.format),
            WriteError::ConnectionLost(error) => RpcError::of_connection(self.peer, error),
            other => RpcError::lost(self.peer, other),
        })
    }

    /// Tells the peer that nothing more will come.
    pub fn finish(&mut self) {
        // It fails only if the direction has ended already.
        let _ = self.quic.finish();
    }

    /// Resolves when the peer has stopped listening or is gone.
    pub async fn closed(&self) {
        let _ = self.quic.stopped().await;
    }
}

/// `prefix`, then the frame that holds `value`.
pub(super) fn frame<T: Serialize + ?Sized>(prefix: &[u8], value: &T) -> Result<Bytes, RpcError> {
    let body = prefix.len() + LENGTH_BYTES;
    let mut bytes = Vec::with_capacity(128);
    bytes.extend_from_slice(prefix);
    bytes.resize(body, 0);
    let mut bytes = codec::encode_after(bytes, value);
    let length = bytes.len() - body;
    if length > MAX_FRAME_BYTES {
        return Err(RpcError::TooLarge { bytes: length });
    }
    bytes[prefix.len()..body].copy_from_slice(&(length as u32).to_le_bytes());
    Ok(bytes.into())
}

/// The incoming direction. Dropping it tells the peer to stop sending.
#[derive(Debug)]
pub struct RpcReceiver {
    pub(super) quic: quinn::RecvStream,
    peer: SocketAddr,
    format: Format,
    /// What has arrived of the current frame. Keeping it here lets a receive be cancelled and begun again.
    partial: BytesMut,
}

impl RpcReceiver {
    /// Receives one frame. It is safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T, RpcError> {
        self.next().await?.ok_or_else(|| self.ended_early())
    }

    /// Receives one frame, or nothing if the peer has finished. It is safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>, RpcError> {
        let Some(length) = self.announced_length().await? else { return Ok(None) };
        if !self.gather(LENGTH_BYTES + length).await? {
            return Err(self.ended_early());
        }
        let frame = self.partial.split();
        codec::decode(&frame[LENGTH_BYTES..]).map(Some).map_err(|cause| RpcError::Malformed { peer: self.peer, cause })
    }

    /// Returns the length of the next frame, without reading its contents.
    pub(super) async fn announced_length(&mut self) -> Result<Option<usize>, RpcError> {
        if !self.gather(LENGTH_BYTES).await? {
            return if self.partial.is_empty() { Ok(None) } else { Err(self.ended_early()) };
        }
        let length = u32::from_le_bytes(std::array::from_fn(|index| self.partial[index])) as usize;
        if length > MAX_FRAME_BYTES { Err(RpcError::TooLarge { bytes: length }) } else { Ok(Some(length)) }
    }

    /// Receives from 1 to `most` raw bytes, without copying them. It is safe to cancel.
    pub async fn receive_bytes(&mut self, most: usize) -> Result<Bytes, RpcError> {
        self.read(most).await?.ok_or_else(|| self.ended_early())
    }

    /// Fills `buffer` with raw bytes.
    pub async fn receive_into(&mut self, buffer: &mut [u8]) -> Result<(), RpcError> {
        self.quic.read_exact(buffer).await.map_err(|error| match error {
            ReadExactError::FinishedEarly(_) => self.ended_early(),
            ReadExactError::ReadError(error) => self.explain(error),
        })
    }

    /// Reads until `length` bytes are held, and no further. Returns false if the stream ends first.
    async fn gather(&mut self, length: usize) -> Result<bool, RpcError> {
        while self.partial.len() < length {
            let Some(bytes) = self.read(length - self.partial.len()).await? else { return Ok(false) };
            self.partial.extend_from_slice(&bytes);
        }
        Ok(true)
    }

    async fn read(&mut self, most: usize) -> Result<Option<Bytes>, RpcError> {
        let chunk = self.quic.read_chunk(most, true).await.map_err(|error| self.explain(error))?;
        Ok(chunk.map(|chunk| chunk.bytes))
    }

    fn explain(&self, error: ReadError) -> RpcError {
        match error {
            ReadError::Reset(code) => ResetCode::explain(code, self.peer, self.format),
            ReadError::ConnectionLost(error) => RpcError::of_connection(self.peer, error),
            other => RpcError::lost(self.peer, other),
        }
    }

    fn ended_early(&self) -> RpcError {
        RpcError::lost(self.peer, "it ended the request early")
    }
}
