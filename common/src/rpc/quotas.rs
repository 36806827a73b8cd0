//! Quotas on a server's resources. Each member and each address has its own, so a flood slows only its sender.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::identity::{Identity, Role};
use crate::task::lock;

/// The receive window of a user's connection. Daemons have no such limit: their write chains wait for each other, and
/// so must not share a window.
pub(super) const USER_WINDOW_BYTES: u32 = 64 << 20;
/// How long a caller has to read its answer.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
/// Smaller requests are limited only in number, and not in bytes.
const LARGE_REQUEST_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug)]
pub(super) struct QuotaLimits {
    /// With this many handshakes under way, a new caller must first validate its address (a QUIC retry).
    pub unproven_handshakes: usize,
    pub handshakes: usize,
    pub handshakes_per_address: usize,
    pub handshake_timeout: Duration,
    /// Exchanges with callers that have no certificate.
    pub enrolments: usize,
    pub enrolments_per_address: usize,
    pub connections_per_member: usize,
    pub requests_per_member: usize,
    pub large_request_bytes_per_member: usize,
    /// How long a caller has to send its request once it has opened a stream.
    pub request_timeout: Duration,
}

impl Default for QuotaLimits {
    fn default() -> Self {
        Self {
            unproven_handshakes: 64,
            handshakes: 4096,
            handshakes_per_address: 256,
            handshake_timeout: Duration::from_secs(10),
            enrolments: 256,
            enrolments_per_address: 32,
            connections_per_member: 2048,
            requests_per_member: 2048,
            large_request_bytes_per_member: 64 << 20,
            request_timeout: Duration::from_secs(30),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum QuotaKey {
    Handshakes,
    HandshakesFrom(IpAddr),
    Enrolments,
    EnrolmentsFrom(IpAddr),
    Connections(String),
    Requests(String),
    RequestBytes(String),
}

/// Tracks what each peer of one endpoint is using. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Quotas(Arc<Mutex<QuotaUsage>>);

#[derive(Default)]
struct QuotaUsage {
    limits: QuotaLimits,
    /// An entry is removed when it falls to zero.
    used: HashMap<QuotaKey, usize>,
}

/// Part of a quota, which is given back when this is dropped.
pub(super) struct QuotaPermit(Option<(Quotas, QuotaKey, usize)>);

impl Quotas {
    pub fn limits(&self) -> QuotaLimits {
        lock(&self.0).limits
    }

    pub fn used(&self, account: &QuotaKey) -> usize {
        lock(&self.0).used.get(account).copied().unwrap_or(0)
    }

    /// Whether so many handshakes are under way that their source addresses may be forged.
    pub fn needs_address_validation(&self) -> bool {
        self.used(&QuotaKey::Handshakes) >= self.limits().unproven_handshakes
    }

    pub fn handshake(&self, from: IpAddr) -> Option<[QuotaPermit; 2]> {
        Some([self.take(QuotaKey::HandshakesFrom(from), 1)?, self.take(QuotaKey::Handshakes, 1)?])
    }

    pub fn enrolment(&self, from: IpAddr) -> Option<[QuotaPermit; 2]> {
        Some([self.take(QuotaKey::EnrolmentsFrom(from), 1)?, self.take(QuotaKey::Enrolments, 1)?])
    }

    pub fn connection(&self, caller: &Identity) -> Option<QuotaPermit> {
        self.take_for(caller, QuotaKey::Connections, 1)
    }

    pub fn request(&self, caller: &Identity) -> Option<QuotaPermit> {
        self.take_for(caller, QuotaKey::Requests, 1)
    }

    pub fn request_bytes(&self, caller: &Identity, bytes: usize) -> Option<QuotaPermit> {
        if bytes < LARGE_REQUEST_BYTES {
            Some(QuotaPermit(None))
        } else {
            self.take_for(caller, QuotaKey::RequestBytes, bytes)
        }
    }

    /// Masters have no quota, since the Raft log must never wait for a permit.
    fn take_for(&self, caller: &Identity, account: fn(String) -> QuotaKey, amount: usize) -> Option<QuotaPermit> {
        if caller.role == Role::Master {
            Some(QuotaPermit(None))
        } else {
            self.take(account(caller.name.clone()), amount)
        }
    }

    fn take(&self, account: QuotaKey, amount: usize) -> Option<QuotaPermit> {
        let mut ledger = lock(&self.0);
        let limit = match account {
            QuotaKey::Handshakes => ledger.limits.handshakes,
            QuotaKey::HandshakesFrom(_) => ledger.limits.handshakes_per_address,
            QuotaKey::Enrolments => ledger.limits.enrolments,
            QuotaKey::EnrolmentsFrom(_) => ledger.limits.enrolments_per_address,
            QuotaKey::Connections(_) => ledger.limits.connections_per_member,
            QuotaKey::Requests(_) => ledger.limits.requests_per_member,
            QuotaKey::RequestBytes(_) => ledger.limits.large_request_bytes_per_member,
        };
        let total = Some(ledger.used.get(&account).unwrap_or(&0) + amount).filter(|&total| total <= limit)?;
        ledger.used.insert(account.clone(), total);
        Some(QuotaPermit(Some((self.clone(), account, amount))))
    }

    #[cfg(test)]
    pub fn set_limits(&self, limits: QuotaLimits) {
        lock(&self.0).limits = limits;
    }
}

impl Drop for QuotaPermit {
    fn drop(&mut self) {
        let Some((bounds, account, amount)) = &self.0 else { return };
        let used = &mut lock(&bounds.0).used;
        match used.get_mut(account) {
            Some(total) if *total > *amount => *total -= amount,
            _ => drop(used.remove(account)),
        }
    }
}

#[cfg(test)]
mod tests;
