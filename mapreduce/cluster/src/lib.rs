//! Chunkmill's MapReduce: scheduler, worker and job client.
