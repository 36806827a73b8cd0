//! Identities, RPC over QUIC, durable files and the replicated log under Chunkmill.
