//! Streams a backup of the metadata to an administrator.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bytes::BytesMut;
use chunkmill_common::rpc::{Caller, PendingStream, RpcError, within};
use chunkmill_dfs_protocol::{BackupError, BackupHeader, ErrorText};
use chunkmill_raft::{LogError, Replicated};
use tokio::fs::File;
use tokio::io::AsyncReadExt;

use crate::server::DfsMachine;

const PIECE_BYTES: usize = 1 << 20;
const PIECE_WAIT: Duration = Duration::from_secs(60);

pub(crate) async fn send<M: DfsMachine>(
    log: Replicated<M>,
    dir: PathBuf,
    caller: Caller,
    offer: PendingStream,
) -> Result<(), RpcError> {
    if let Err(redirect) = log.confirm().await {
        return offer.redirect(redirect).await;
    }
    let mut sender = offer.accept().await?.sender;
    if let Err(refusal) = log.peek(|machine| machine.dfs().members().identify(&caller, None)) {
        return sender.send(&BackupHeader::Err(BackupError::Refused(refusal))).await;
    }
    let (mut file, length) = match export(&log, dir).await {
        Ok(export) => export,
        Err(reason) => return sender.send(&BackupHeader::Err(BackupError::Export(ErrorText::of(reason)))).await,
    };
    sender.send(&BackupHeader::Ok(length)).await?;
    loop {
        let mut piece = BytesMut::with_capacity(PIECE_BYTES);
        // After a failed read the stream ends short of its length, which the receiver reports.
        match file.read_buf(&mut piece).await {
            Ok(1..) => within(PIECE_WAIT, sender.send_bytes(piece.freeze())).await?,
            Ok(0) | Err(_) => return Ok(()),
        }
    }
}

/// Returns an open snapshot file that has been unlinked, and its length.
async fn export<M: DfsMachine>(log: &Replicated<M>, dir: PathBuf) -> Result<(File, u64), LogError> {
    let failed = |error: io::Error| LogError::Write { path: dir.clone(), reason: error.to_string() };
    let folder = tempfile::Builder::new().prefix("backup-").tempdir_in(&dir).map_err(failed)?;
    let path = folder.path().join("snapshot");
    log.export(&path).await?;
    let file = File::open(&path).await.map_err(failed)?;
    let length = file.metadata().await.map_err(failed)?.len();
    Ok((file, length))
}
