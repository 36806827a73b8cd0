//! Moving chunks in and out of the node: the server for reads and writes, and the node's link in a write chain.

pub(crate) mod replica_reader;
pub(crate) mod server;
mod short_circuit;
pub(crate) mod ticket_key;
pub(crate) mod write_chain;
