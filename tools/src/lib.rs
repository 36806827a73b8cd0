//! MapReduce over its own replicated file system.
