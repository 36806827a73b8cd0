//! TUN devices that pass a batch of UDP packets whole, as a network card with offloads does. Each read or write is a
//! virtio-net header and one IP packet, which stands for many if the header gives a segment size.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;

const VIRTIO_HEADER_BYTES: usize = 10;
pub const LARGEST_BATCH_BYTES: usize = VIRTIO_HEADER_BYTES + (64 << 10);
const IP_AND_UDP_BYTES: usize = 28;
/// A frame's preamble, header and checksum, and the gap after it.
const ETHERNET_BYTES: usize = 38;

pub fn create(name: &str) -> io::Result<File> {
    let device = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as u16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    let offloads = libc::c_ulong::from(libc::TUN_F_CSUM | libc::TUN_F_USO4 | libc::TUN_F_USO6);
    // SAFETY: the first call reads and writes an `ifreq`, which `request` is as long as. The second takes a number.
    let has_failed = unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) < 0
            || libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) < 0
    };
    if has_failed { Err(io::Error::last_os_error()) } else { Ok(device) }
}

/// The index of the port that a batch is for, and the bytes that its packets take on an Ethernet.
pub fn inspect(batch: &[u8]) -> Option<(usize, u64)> {
    let (header, packet) = batch.split_at_checked(VIRTIO_HEADER_BYTES)?;
    let (0x45, &[10, 0, 0, host]) = (*packet.first()?, packet.get(16..20)?) else { return None };
    let payload = packet.len().checked_sub(IP_AND_UDP_BYTES)?;
    let packets = match u16::from_ne_bytes([header[4], header[5]]) {
        0 => 1,
        segment_bytes => payload.div_ceil(segment_bytes.into()),
    };
    Some((usize::from(host).checked_sub(1)?, (payload + packets * (IP_AND_UDP_BYTES + ETHERNET_BYTES)) as u64))
}
