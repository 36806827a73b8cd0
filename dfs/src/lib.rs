//! Chunkmill's replicated file system: master, node and client.
