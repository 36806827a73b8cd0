//! Decides when each packet arrives, and which are lost. Times count from any fixed moment.

use std::collections::BTreeMap;
use std::time::Duration;

/// Linux queues 1,000 packets for a network card.
const HOST_QUEUE_BYTES: u64 = 1000 * 1500;
/// What a small switch can buffer for one port.
const SWITCH_QUEUE_BYTES: u64 = 512 << 10;

/// Hosts with full-duplex links to one switch. A packet that finds a queue full is dropped.
pub struct Network<P> {
    bits_per_second: u64,
    /// From one host to another, one way.
    delay: Duration,
    /// When each link will have sent all that is queued for it.
    uplinks: Vec<Duration>,
    downlinks: Vec<Duration>,
    /// By the time of their next step, and then in the order of sending.
    under_way: BTreeMap<(Duration, u64), Transit<P>>,
    sent: u64,
}

struct Transit<P> {
    packet: P,
    to: usize,
    wire_bytes: u64,
    is_past_switch: bool,
}

impl<P> Network<P> {
    pub fn new(ports: usize, bits_per_second: u64, delay: Duration) -> Self {
        let idle = vec![Duration::ZERO; ports];
        Self { bits_per_second, delay, uplinks: idle.clone(), downlinks: idle, under_way: BTreeMap::new(), sent: 0 }
    }

    pub fn send(&mut self, now: Duration, from: usize, to: usize, wire_bytes: u64, packet: P) {
        let start = self.uplinks[from].max(now);
        if to < self.downlinks.len() && start - now <= self.time_for(HOST_QUEUE_BYTES) {
            self.uplinks[from] = start + self.time_for(wire_bytes);
            self.sent += 1;
            // The switch forwards the start of a batch of packets while its end is still being sent.
            let transit = Transit { packet, to, wire_bytes, is_past_switch: false };
            self.under_way.insert((start + self.delay, self.sent), transit);
        }
    }

    /// The next packet that has arrived by now, and its port.
    pub fn deliver(&mut self, now: Duration) -> Option<(usize, P)> {
        loop {
            let ((time, number), transit) =
                self.under_way.first_entry().filter(|first| first.key().0 <= now)?.remove_entry();
            if transit.is_past_switch {
                return Some((transit.to, transit.packet));
            }
            let start = self.downlinks[transit.to].max(time);
            if start - time <= self.time_for(SWITCH_QUEUE_BYTES) {
                let end = start + self.time_for(transit.wire_bytes);
                self.downlinks[transit.to] = end;
                self.under_way.insert((end, number), Transit { is_past_switch: true, ..transit });
            }
        }
    }

    pub fn next_event(&self) -> Option<Duration> {
        self.under_way.keys().next().map(|&(time, _)| time)
    }

    fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_nanos(bytes * 8 * 1_000_000_000 / self.bits_per_second)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn gigabit() -> Network<()> {
        Network::new(3, 1_000_000_000, Duration::from_micros(500))
    }

    fn arrivals_us(mut network: Network<()>) -> Vec<u128> {
        let mut times = Vec::new();
        while let Some(now) = network.next_event() {
            times.extend(network.deliver(now).map(|_| now.as_micros()));
        }
        times
    }

    #[test]
    fn packets_take_turns_on_the_link_that_they_share() {
        for (second, arrivals) in [((0, 2), [510, 520]), ((2, 1), [510, 520]), ((1, 0), [510, 510])] {
            let mut network = gigabit();
            network.send(Duration::ZERO, 0, 1, 1250, ());
            network.send(Duration::ZERO, second.0, second.1, 1250, ());
            assert_eq!(arrivals_us(network), arrivals, "{second:?}");
        }
    }

    #[test]
    fn a_full_queue_drops_packets() {
        let mut network = gigabit();
        (0..2000).for_each(|_| network.send(Duration::ZERO, 0, 1, 1500, ()));
        assert_eq!(arrivals_us(network).len(), 1001);

        let mut network = gigabit();
        (0..2000).for_each(|index| network.send(Duration::ZERO, index % 2, 2, 1500, ()));
        assert_eq!(arrivals_us(network).len(), 1000 + SWITCH_QUEUE_BYTES as usize / 1500);
    }
}
