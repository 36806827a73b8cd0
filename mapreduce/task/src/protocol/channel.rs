//! Framed messages, each with at most one descriptor, over the Unix socket between a worker and a task.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version that this build speaks.
pub const VERSION: u32 = 1;

/// The first argument of a program that is started as a task.
pub const TASK_FLAG: &str = "--chunkmill-task";

const MAGIC: [u8; 8] = *b"CMILLJOB";
const MAX_MESSAGE_BYTES: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum ChannelError {
    #[error("the other end has gone")]
    Closed,
    #[error("it is not a Chunkmill job")]
    NotAJob,
    #[error("it speaks version {0} of the task protocol, and this Chunkmill knows only version {VERSION}")]
    Version(u32),
    #[error("a message is malformed: {0}")]
    Malformed(String),
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for ChannelError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Closed,
            _ => Self::Io(error),
        }
    }
}

/// Either end of the socket. Nothing is buffered, so polling the descriptor tells whether a message waits.
#[derive(Debug)]
pub struct Channel(UnixStream);

impl Channel {
    pub fn new(socket: UnixStream) -> Self {
        Self(socket)
    }

    /// Sends the magic and the version, which a task does before anything else.
    pub fn greet(&self) -> Result<(), ChannelError> {
        Ok((&self.0).write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?)
    }

    /// Reads what [`greet`](Self::greet) sends.
    pub fn expect_greeting(&self) -> Result<(), ChannelError> {
        let (mut magic, mut version) = ([0; 8], [0; 4]);
        (&self.0).read_exact(&mut magic)?;
        if magic != MAGIC {
            return Err(ChannelError::NotAJob);
        }
        (&self.0).read_exact(&mut version)?;
        match u32::from_le_bytes(version) {
            VERSION => Ok(()),
            other => Err(ChannelError::Version(other)),
        }
    }

    /// Tells the other end that no more messages will come.
    pub fn hang_up(&self) {
        let _gone_already = self.0.shutdown(std::net::Shutdown::Write);
    }

    pub fn send(&self, message: &impl Serialize, descriptor: Option<BorrowedFd<'_>>) -> Result<(), ChannelError> {
        let mut frame = vec![0; 4];
        let length = bincode::serde::encode_into_std_write(message, &mut frame, encoding()).map_err(malformed)?;
        check_length(length)?;
        frame[..4].copy_from_slice(&(length as u32).to_le_bytes());

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if descriptor.is_some() {
            control.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
        }
        let sent = rustix::io::retry_on_intr(|| {
            rustix::net::sendmsg(&self.0, &[IoSlice::new(&frame)], &mut control, SendFlags::NOSIGNAL)
        })
        .map_err(io::Error::from)?;
        Ok((&self.0).write_all(&frame[sent..])?)
    }

    pub fn receive<T: DeserializeOwned>(&self) -> Result<(T, Option<OwnedFd>), ChannelError> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::io::retry_on_intr(|| {
            rustix::net::recvmsg(&self.0, &mut [IoSliceMut::new(&mut header)], &mut control, RecvFlags::CMSG_CLOEXEC)
        })
        .map_err(io::Error::from)?;
        let descriptor = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        (&self.0).read_exact(&mut header[received.bytes..])?;

        let length = u32::from_le_bytes(header) as usize;
        check_length(length)?;
        // Memory is taken as the bytes come, not as they are promised.
        let mut body = Vec::with_capacity(length.min(64 << 10));
        if (&self.0).take(length as u64).read_to_end(&mut body)? < length {
            return Err(ChannelError::Closed);
        }
        let (message, _) = bincode::serde::decode_from_slice(&body, encoding()).map_err(malformed)?;
        Ok((message, descriptor))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn encoding() -> impl bincode::config::Config {
    bincode::config::standard().with_limit::<MAX_MESSAGE_BYTES>()
}

fn check_length(length: usize) -> Result<(), ChannelError> {
    if length > MAX_MESSAGE_BYTES {
        return Err(malformed(format_args!("it has {length} bytes, and the limit is {MAX_MESSAGE_BYTES}")));
    }
    Ok(())
}

fn malformed(cause: impl ToString) -> ChannelError {
    ChannelError::Malformed(cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair() -> (Channel, Channel) {
        let (a, b) = UnixStream::pair().unwrap();
        (Channel::new(a), Channel::new(b))
    }

    #[test]
    fn a_descriptor_arrives_with_its_own_message() {
        let (a, b) = pair();
        let (reader, mut writer) = io::pipe().unwrap();
        a.send(&"plain", None).unwrap();
        a.send(&"with a descriptor", Some(reader.as_fd())).unwrap();
        writer.write_all(b"through").unwrap();
        drop((a, reader, writer));

        assert!(matches!(b.receive::<String>().unwrap(), (text, None) if text == "plain"));
        let (_, descriptor) = b.receive::<String>().unwrap();
        assert_eq!(io::read_to_string(std::fs::File::from(descriptor.unwrap())).unwrap(), "through");
        assert!(matches!(b.receive::<String>(), Err(ChannelError::Closed)));
    }

    #[test]
    fn other_programs_and_newer_programs_are_told_apart() {
        let (a, b) = pair();
        (&a.0).write_all(b"CMILLJOB\x07\0\0\0usage: x").unwrap();
        assert!(matches!(b.expect_greeting(), Err(ChannelError::Version(7))));
        assert!(matches!(b.expect_greeting(), Err(ChannelError::NotAJob)));
    }
}
