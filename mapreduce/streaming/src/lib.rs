//! Scripts and Hadoop Streaming jobs on Chunkmill.
