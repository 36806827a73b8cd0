//! Asking one master whether it is up.

use chunkmill_common::codec::Format;
use chunkmill_common::durable::DiskSpace;
use chunkmill_common::identity::Role;
use chunkmill_common::rpc::Protocol;

/// Answered by every master, leading or not.
pub struct PingProtocol;

impl Protocol for PingProtocol {
    const FORMAT: Format = Format::protocol("master ping", *b"CMmp");
    const CALLERS: &'static [Role] = &[Role::Master, Role::Node, Role::Admin, Role::User];
    type Request = ();
    /// Whether the master has a vote, and how full its disk is. A master that lost its disk has no vote until it has
    /// fetched the metadata again.
    type Response = (bool, DiskSpace);
}
