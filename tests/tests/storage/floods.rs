//! One user's flood of requests leaves room for the others.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use chunkmill_dfs::{IfExists, WriteOptions};
use chunkmill_dfs_client::Pack;
use tokio::task::JoinSet;

use crate::harness::{Cluster, path};

#[tokio::test]
async fn a_request_overtakes_another_users_flood_and_the_flood_is_served_too() {
    const COPIES: usize = 400;
    let cluster = Cluster::start(1, &["replicas=1"]).await;
    let (eve, bob) = (cluster.user("eve", &[], &["/eve"]).await, cluster.user("bob", &[], &["/bob"]).await);
    let mut pack = Pack::default();
    (0..50).for_each(|number| pack.add(path(&format!("/eve/tree/{number}")), &b"x"[..]).unwrap());
    pack.write(&eve, None, WriteOptions::default()).await.unwrap();
    bob.make_folder(path("/bob")).await.unwrap();

    let (mut flood, copied) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
    for number in 0..COPIES {
        let (eve, copied) = (eve.clone(), copied.clone());
        flood.spawn(async move {
            eve.copy(path("/eve/tree"), path(&format!("/eve/{number}")), IfExists::Refuse).await.unwrap();
            copied.fetch_add(1, Ordering::Relaxed);
        });
    }
    flood.join_next().await.unwrap().unwrap();
    // In order of arrival, both of these would come after every copy.
    bob.make_folder(path("/bob/a")).await.unwrap();
    eve.make_folder(path("/eve/a")).await.unwrap();
    let ahead = copied.load(Ordering::Relaxed);
    assert!(ahead < COPIES / 2, "{ahead} copies went first");
    flood.join_all().await;
    assert_eq!(bob.status().await.unwrap().space.files.files, 50 * (COPIES as u64 + 1));
}
