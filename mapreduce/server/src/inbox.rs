//! How requests reach the coordinator.

use chunkmill_mapreduce_master::coordinator::CoordinatorInput;
use tokio::sync::{mpsc, watch};

/// The channel to this term's coordinator, while this master leads.
pub type Inbox = watch::Receiver<Option<mpsc::Sender<CoordinatorInput>>>;
