//! Lets a service in the master's own process read the namespace as a member, under the checks of that member's requests.

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::NotLeader;
use chunkmill_common::task::blocking;
use chunkmill_dfs_protocol::{MetadataRequest, NamespaceQuery};
use chunkmill_dfs_state::{Member, Namespace, Refusal};

use crate::Rights;
use crate::server::request_error::RequestError;
use crate::server::{ActiveLeader, DfsMachine, RequestClass};

impl<M: DfsMachine> ActiveLeader<M> {
    /// If the caller may make the query, runs `look` on the namespace from which that would be answered. `look` runs on
    /// another thread, and must read no more than the query's answer would tell.
    pub async fn read_as<R: Send + 'static>(
        &self,
        caller: &Identity,
        query: NamespaceQuery,
        look: impl FnOnce(&Namespace, &Member) -> Result<R, Refusal> + Send + 'static,
    ) -> Result<Result<R, Refusal>, NotLeader> {
        let read = async {
            let member = self.identify(caller, None).await??;
            self.authorise(&member, |rights| rights.check(&MetadataRequest::Read(query.clone()))).await??;
            let _permit = self.admit(&member, RequestClass::Bulk).await;
            let snapshot = self.log().read(|machine| match machine.dfs().namespace() {
                namespace if (Rights { member: &member, namespace }).needs_view(&query) => {
                    namespace.seen_by(&member.grants)
                }
                namespace => namespace.clone(),
            });
            let snapshot = snapshot.await?;
            Ok(blocking(move || look(&snapshot, &member)).await?)
        };
        RequestError::into_reply(read.await)
    }
}
