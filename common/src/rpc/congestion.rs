//! Congestion control: CUBIC, except that a large window stops growing while packets wait in a queue.
//!
//! CUBIC alone fills the queue of a busy link until it overflows. On a node that forwards a chunk, the acknowledgements
//! to the node before it wait in that same queue, and the link between those two then runs dry.

use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

use quinn::congestion::{Controller, ControllerFactory, CubicConfig};
use quinn_proto::RttEstimator;

use super::socket::LARGEST_PACKET;

/// A window may always grow to this size, since busy peers and other programs' traffic cause delay too.
const UNCHECKED_WINDOW_BYTES: u64 = 1 << 20;
const TOLERATED_DELAY: Duration = Duration::from_millis(4);

pub(super) struct ShortQueueFactory;

impl ControllerFactory for ShortQueueFactory {
    fn build(self: Arc<Self>, now: Instant, current_mtu: u16) -> Box<dyn Controller> {
        // The first probe for larger packets has half the largest size, and is lost on most networks. It must not fill
        // the window, or nothing else would be sent until it has timed out.
        let mut cubic = CubicConfig::default();
        cubic.initial_window(LARGEST_PACKET.into());
        Box::new(ShortQueue(Arc::new(cubic).build(now, current_mtu)))
    }
}

struct ShortQueue(Box<dyn Controller>);

fn may_grow(window_bytes: u64, round_trip: Duration, shortest_round_trip: Duration) -> bool {
    let queueing = round_trip.saturating_sub(shortest_round_trip);
    window_bytes < UNCHECKED_WINDOW_BYTES || queueing < TOLERATED_DELAY.max(shortest_round_trip)
}

impl Controller for ShortQueue {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, app_limited: bool, rtt: &RttEstimator) {
        if may_grow(self.window(), rtt.conservative(), rtt.min()) {
            self.0.on_ack(now, sent, bytes, app_limited, rtt);
        }
    }

    fn on_congestion_event(&mut self, now: Instant, sent: Instant, is_persistent: bool, lost_bytes: u64) {
        self.0.on_congestion_event(now, sent, is_persistent, lost_bytes);
    }

    fn on_mtu_update(&mut self, new_mtu: u16) {
        self.0.on_mtu_update(new_mtu);
    }

    fn window(&self) -> u64 {
        self.0.window()
    }

    fn initial_window(&self) -> u64 {
        self.0.initial_window()
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(Self(self.0.clone_box()))
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rpc::socket::SMALLEST_PACKET;

    #[test]
    fn a_request_can_be_sent_while_the_first_probe_is_missing() {
        let window = Arc::new(ShortQueueFactory).build(Instant::now(), SMALLEST_PACKET).window();
        assert!(window >= u64::from(SMALLEST_PACKET.midpoint(LARGEST_PACKET) + 10 * SMALLEST_PACKET));
    }

    #[test]
    fn only_a_large_window_with_a_queue_stops_growing() {
        let grows = |window_bytes, now_ms, shortest_ms| {
            may_grow(window_bytes, Duration::from_millis(now_ms), Duration::from_millis(shortest_ms))
        };
        assert!(!grows(2 << 20, 10, 1));
        assert!(grows(2 << 20, 2, 1) && grows(100 << 10, 10, 1));
        assert!(grows(2 << 20, 60, 50), "a long path needs a longer queue");
    }
}
