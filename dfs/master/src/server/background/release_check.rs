//! Asks the other masters, and the nodes that are silent, which release they run.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use chunkmill_common::rpc::{Protocol, Release};
use chunkmill_dfs_protocol::{PingProtocol, RewriteProtocol};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use crate::server::{ActiveLeader, DfsMachine};

const PAUSE: Duration = Duration::from_secs(1);
const ASKED_AT_ONCE: usize = 256;

impl<M: DfsMachine> ActiveLeader<M> {
    /// Runs until it is dropped.
    pub(crate) async fn watch_releases(&self) {
        loop {
            let mut questions = Vec::new();
            for master in self.log().members() {
                if master.name != self.endpoint().identity().name {
                    questions.push(self.ask_release::<PingProtocol>(master.name, master.address).boxed());
                }
            }
            for node in self.with_both(|leader, dfs| leader.silent_nodes(Instant::now(), dfs)) {
                questions.push(self.ask_release::<RewriteProtocol>(node.name.clone(), node.address).boxed());
            }
            let mut asked = FuturesUnordered::new();
            for question in questions {
                if asked.len() == ASKED_AT_ONCE {
                    asked.next().await;
                }
                asked.push(question);
            }
            while asked.next().await.is_some() {}
            self.with_leader(|leader| leader.set_releases_known(true));
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// `P` is a protocol that such a daemon has served in every release.
    async fn ask_release<P: Protocol>(&self, name: String, address: SocketAddr) {
        let Ok(other) = self.endpoint().compare_release::<P>(address).await else { return };
        let named = other.map(|release| release.to_string());
        if let (true, Some(other)) =
            (self.with_leader(|leader| leader.note_release(Instant::now(), &name, named)), other)
        {
            tracing::warn!(
                "{name} runs Chunkmill {other} and this leader {}; nothing is repaired or deleted until all run one release",
                Release::OWN
            );
        }
    }
}
