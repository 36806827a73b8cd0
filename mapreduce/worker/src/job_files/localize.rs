//! Localises a job's shipped files: downloads and unpacks them, once on each worker.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription};
use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile};
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::packages::{PackageLease, PackageStore};
use super::path_of;
use super::unpack::{self, is_bad_content};
use crate::disk_reserve::DiskReserve;
use crate::storage::{InputBytes, JobStorage, ReadMode, ReadRequest};

/// Returns the leases of the job's packages.
pub async fn localize_all(
    storage: &dyn JobStorage,
    reserve: &DiskReserve,
    packages: &Arc<PackageStore>,
    description: &Arc<JobDescription>,
    folder: &Path,
) -> Result<Vec<Arc<PackageLease>>, Failure> {
    // All are leased first, so that unpacking one does not push out another.
    let (store, job) = (packages.clone(), description.clone());
    let digest_of = |packing| match packing {
        Packing::Package(digest) => Some(digest),
        _ => None,
    };
    let leases = blocking(move || {
        let digests = job.spec.shipped_files.iter().map(|file| digest_of(file.packing));
        Vec::from_iter(digests.map(|digest| Some(Arc::new(store.lease(&job.owner, digest?, job.package_space_bytes)))))
    })
    .await;
    for ((shipped_file, input), lease) in description.spec.shipped_files.iter().zip(&description.shipped).zip(&leases) {
        let Some(package) = lease else {
            localize(storage, reserve, description, (shipped_file, input, None), folder).await?;
            continue;
        };
        let mut is_unpacked = package.is_unpacked.lock().await;
        if !*is_unpacked {
            localize(storage, reserve, description, (shipped_file, input, lease.clone()), folder).await?;
            *is_unpacked = true;
        }
    }
    Ok(leases.into_iter().flatten().collect())
}

async fn localize(
    storage: &dyn JobStorage,
    reserve: &DiskReserve,
    description: &JobDescription,
    (shipped_file, input, lease): (&ShippedFile, &InputPiece, Option<Arc<PackageLease>>),
    folder: &Path,
) -> Result<(), Failure> {
    let cannot_ship = |error: io::Error| Failure::io(format_args!("cannot ship {}", shipped_file.name), &error);
    let target = path_of(folder, shipped_file);
    tokio::fs::create_dir_all(target.parent().unwrap_or(folder)).await.map_err(cannot_ship)?;
    let fetched = input.pinned.is_some();
    let source = if fetched { folder.join("arriving") } else { PathBuf::from(&input.piece.path) };
    let (admitting, bytes) = (reserve.clone(), input.piece.file_bytes);
    let admitted = tokio::task::spawn_blocking(move || admitting.admit(0, bytes)).await;
    admitted.map_err(io::Error::other).flatten().map_err(cannot_ship)?;
    if fetched {
        download(storage, description, input, &source, &cannot_ship).await?;
    }
    let (packing, reserve) = (shipped_file.packing, reserve.clone());
    let install = move |target: &Path| unpack::install(&source, fetched, packing, target, &reserve);
    let installed = tokio::task::spawn_blocking(move || match lease {
        Some(lease) => lease.install(install),
        None => install(&target),
    });
    installed.await.map_err(|panic| cannot_ship(io::Error::other(panic)))?.map_err(|error| {
        // A damaged archive would fail on every node.
        if is_bad_content(&error) {
            Failure { cause: FailureCause::Job, ..cannot_ship(error) }
        } else {
            cannot_ship(error)
        }
    })
}

async fn download(
    storage: &dyn JobStorage,
    description: &JobDescription,
    input: &InputPiece,
    to: &Path,
    cannot_ship: &(impl Fn(io::Error) -> Failure + Sync),
) -> Result<(), Failure> {
    let mut file =
        tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::create(to).await.map_err(cannot_ship)?);
    let mut offset = 0;
    while offset < input.piece.file_bytes {
        let request = ReadRequest { offset, length: input.piece.file_bytes - offset, mode: ReadMode::Stream };
        let InputBytes::Stream { length, mut bytes } = storage.read(description, input, request).await? else {
            unreachable!("a stream was asked for")
        };
        while let Some(block) = bytes.try_next().await? {
            file.write_all(&block).await.map_err(cannot_ship)?;
        }
        offset += length;
    }
    file.flush().await.map_err(cannot_ship)
}
