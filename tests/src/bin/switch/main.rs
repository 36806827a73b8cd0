//! An Ethernet switch with links of a given rate and delay, for the benchmark. Not every kernel has netem.
//!
//! It makes the TUN devices `port1`, `port2` and so on, prints a line, and runs until its input closes. Whoever has
//! `portN`, in any network namespace, must have the address 10.0.0.N.

mod network;
mod tun;

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::network::Network;

fn main() -> ExitCode {
    let numbers: Option<Vec<u64>> = std::env::args().skip(1).map(|text| text.parse().ok()).collect();
    let Some(&[ports @ 1..=254, bits_per_second @ 1..=u64::MAX, delay_us]) = numbers.as_deref() else {
        eprintln!("usage: switch PORTS BITS_PER_SECOND DELAY_MICROSECONDS, with 1 to 254 ports");
        return ExitCode::from(2);
    };
    let network = Network::new(ports as usize, bits_per_second, Duration::from_micros(delay_us));
    let devices = (1..=ports).map(|number| tun::create(&format!("port{number}"))).collect::<io::Result<Vec<_>>>();
    match devices.and_then(|devices| relay(&devices, network)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cannot relay packets: {error}; it takes /dev/net/tun and Linux 6.2 or later");
            ExitCode::FAILURE
        }
    }
}

fn relay(devices: &[File], mut network: Network<Vec<u8>>) -> io::Result<()> {
    let (started, input, mut buffer) = (Instant::now(), io::stdin(), vec![0; tun::LARGEST_BATCH_BYTES]);
    let mut sources = Vec::from_iter(devices.iter().map(|device| PollFd::new(device, PollFlags::IN)));
    sources.push(PollFd::new(&input, PollFlags::IN));
    println!("ready");
    loop {
        while let Some((port, batch)) = network.deliver(started.elapsed()) {
            // A device that is down takes nothing, like an unplugged cable.
            let _lost = (&devices[port]).write(&batch);
        }
        let wait = network.next_event().and_then(|due| Timespec::try_from(due.saturating_sub(started.elapsed())).ok());
        rustix::io::retry_on_intr(|| poll(&mut sources, wait.as_ref()))?;
        for (port, _) in sources.iter().enumerate().filter(|(_, source)| !source.revents().is_empty()) {
            let Some(mut device) = devices.get(port) else { return Ok(()) };
            loop {
                let batch = match device.read(&mut buffer) {
                    Ok(length) => &buffer[..length],
                    Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                    Err(error) => return Err(error),
                };
                if let Some((destination, wire_bytes)) = tun::inspect(batch) {
                    network.send(started.elapsed(), port, destination, wire_bytes, batch.to_vec());
                }
            }
        }
    }
}
