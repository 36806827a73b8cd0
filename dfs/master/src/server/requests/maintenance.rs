//! Serves administrators' requests about settings, drains, balancing, disks and the audit log.

use std::collections::BTreeSet;
use std::time::Duration;

use chunkmill_common::identity::Identity;
use chunkmill_common::rpc::{NotLeader, RequestId};
use chunkmill_common::task::blocking;
use chunkmill_dfs_protocol::{DrainProgress, MaintenanceRequest, MaintenanceResponse, UseDiskProtocol};
use chunkmill_dfs_state::{AdminOperation, BadRequest, DfsCommand, Refusal, Settings};

use crate::decisions::DrainScan;
use crate::server::request_error::RequestError;
use crate::server::{ActiveLeader, DfsMachine};

/// Shorter than a client's timeout. The node goes on scanning a large disk after that.
const USE_DISK_WAIT: Duration = Duration::from_secs(20);

impl<M: DfsMachine> ActiveLeader<M> {
    /// Records which draining nodes no running job uses. While jobs run, only these can count as drained.
    pub fn set_unused_by_jobs(&self, nodes: BTreeSet<String>) {
        self.with_leader(|leader| leader.set_unused_by_jobs(nodes));
    }

    pub(crate) async fn serve_maintenance(
        &self,
        caller: &Identity,
        id: RequestId,
        request: MaintenanceRequest,
    ) -> Result<Result<MaintenanceResponse, Refusal>, NotLeader> {
        RequestError::into_reply(self.respond_to_maintenance(caller, id, request).await)
    }

    async fn respond_to_maintenance(
        &self,
        caller: &Identity,
        id: RequestId,
        request: MaintenanceRequest,
    ) -> Result<MaintenanceResponse, RequestError> {
        self.identify(caller, None).await??;
        request.check_lengths()?;
        match request {
            MaintenanceRequest::Operate(operation) => {
                self.operate(caller, id, operation).await.map(|()| MaintenanceResponse::Done)
            }
            MaintenanceRequest::UseDisk { node, path } => {
                self.use_disk(node, path).await.map(|()| MaintenanceResponse::Done)
            }
            MaintenanceRequest::DrainProgress(node) => self.drain_progress(&node).await.map(MaintenanceResponse::Drain),
            MaintenanceRequest::Audit { filter, after } => {
                let audit = self.log().read(|machine| machine.dfs().audit().clone()).await?;
                Ok(MaintenanceResponse::Audit(blocking(move || audit.page(&filter, after)).await))
            }
            MaintenanceRequest::BalanceProgress => {
                self.confirm().await?;
                Ok(MaintenanceResponse::Balance(self.with_both(|leader, dfs| leader.balance_progress(dfs))))
            }
        }
    }

    async fn operate(
        &self,
        caller: &Identity,
        id: RequestId,
        mut operation: AdminOperation,
    ) -> Result<(), RequestError> {
        if let AdminOperation::Set(pairs) = &mut operation {
            *pairs =
                Settings::normalise(pairs).map_err(|error| Refusal::from(BadRequest::Setting(error.to_string())))?;
        }
        let command = DfsCommand::OperateAs { caller: caller.name.clone(), operation: operation.clone() };
        self.propose(Some(id), command).await??;
        if let AdminOperation::Undrain(name) = &operation {
            // Wait until the node has heard, since writes skip it until then. If it never hears, it is dead, and the
            // drain is cancelled all the same.
            let _ = self.wait_or_refuse(|leader, _| (!leader.is_reopening(name)).then_some(())).await;
        }
        Ok(())
    }

    async fn use_disk(&self, node: String, path: String) -> Result<(), RequestError> {
        let address = self.log().read(|machine| machine.dfs().nodes().get(&node).map(|node| node.address)).await??;
        let answer = self.endpoint().call::<UseDiskProtocol>(address, &path, USE_DISK_WAIT).await;
        let reason = match answer {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(error) => format!("the node has not answered: {error}"),
        };
        Err(Refusal::UnusableDisk(reason).into())
    }

    async fn drain_progress(&self, node: &str) -> Result<DrainProgress, RequestError> {
        self.log().read(|machine| machine.dfs().nodes().get(node).map(drop)).await??;
        self.await_reports().await?;
        let mut scan = DrainScan::default();
        loop {
            let jobs_run = self.log().peek(M::runs_jobs);
            let step = self.with_both(|leader, dfs| leader.scan_drain(dfs.namespace(), node, jobs_run, &mut scan));
            if let Some(progress) = step {
                return Ok(progress);
            }
            tokio::task::yield_now().await;
        }
    }
}
