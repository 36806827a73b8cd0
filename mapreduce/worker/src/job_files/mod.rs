//! Fetches and unpacks a job's program, files and archives, once on each worker.

pub(crate) mod change_check;

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chunkmill_mapreduce_protocol::failure::{Failure, FailureCause};
use chunkmill_mapreduce_protocol::link::{InputPiece, JobDescription};
use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile};
use chunkmill_task::codec::EofIsError;
use chunkmill_task::file::Unpacked;
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use crate::Worker;
use crate::disk_reserve::{Bounded, Reserve};
use crate::scratch::{PLACE_PREFIX, remove_tree};
use crate::storage::{Access, InputBytes, JobStorage, ReadRequest};

/// Everything lies in one folder under its own name, because interpreters follow a script's link and then look
/// for its modules beside it.
pub fn path_of(folder: &Path, shipment: &ShippedFile) -> PathBuf {
    let side = if shipment.packing == Packing::Program { "program" } else { "files" };
    folder.join(side).join(&shipment.name)
}

pub async fn fetch_all(worker: &Worker, description: &JobDescription, folder: &Path) -> Result<(), Failure> {
    for (shipment, input) in description.spec.shipped_files.iter().zip(&description.shipped) {
        let trouble = |error: io::Error| Failure::machine(format!("cannot ship {}: {error}", shipment.name));
        let target = path_of(folder, shipment);
        tokio::fs::create_dir_all(target.parent().unwrap_or(folder)).await.map_err(trouble)?;
        let fetched = input.pinned.is_some();
        let source = if fetched { folder.join("arriving") } else { PathBuf::from(&input.piece.path) };
        let (reserve, bytes) = (worker.reserve.clone(), input.piece.file_bytes);
        let admitted = tokio::task::spawn_blocking(move || reserve.admit(0, bytes)).await;
        admitted.map_err(io::Error::other).flatten().map_err(trouble)?;
        if fetched {
            download(&*worker.store, description, input, &source, &trouble).await?;
        }
        let (packing, reserve) = (shipment.packing, worker.reserve.clone());
        let placed = tokio::task::spawn_blocking(move || place(&source, fetched, packing, &target, &reserve));
        placed.await.map_err(|panic| trouble(io::Error::other(panic)))?.map_err(|error| {
            // Errors that come from no system call are about the archive's content, and would be the same anywhere.
            let failure = trouble(error);
            if failure.message.contains("(os error") {
                failure
            } else {
                Failure { cause: FailureCause::Job, ..failure }
            }
        })?;
    }
    Ok(())
}

async fn download(
    store: &dyn JobStorage,
    description: &JobDescription,
    input: &InputPiece,
    to: &Path,
    trouble: &(impl Fn(io::Error) -> Failure + Sync),
) -> Result<(), Failure> {
    let mut file = tokio::io::BufWriter::with_capacity(1 << 20, tokio::fs::File::create(to).await.map_err(trouble)?);
    let mut offset = 0;
    while offset < input.piece.file_bytes {
        let want = ReadRequest { offset, length: input.piece.file_bytes - offset, access: Access::Stream };
        let InputBytes::Stream { length, mut bytes } = store.read(description, input, want).await? else {
            unreachable!("a stream was asked for")
        };
        while let Some(block) = bytes.try_next().await? {
            file.write_all(&block).await.map_err(trouble)?;
        }
        offset += length;
    }
    file.flush().await.map_err(trouble)
}

/// A source that is `ours` is used up.
fn place(source: &Path, ours: bool, packing: Packing, target: &Path, reserve: &Reserve) -> io::Result<()> {
    if target.is_dir() {
        remove_tree(target)?;
    }
    match packing {
        Packing::Program | Packing::File => {
            if ours { fs::rename(source, target) } else { fs::copy(source, target).map(drop) }?;
            return fs::set_permissions(target, fs::Permissions::from_mode(0o555));
        }
        Packing::Folder => copy_folder(source, target)?,
        Packing::Zip => {
            zip::ZipArchive::new(BufReader::new(Bounded::new(File::open(source)?, reserve)))?.extract(target)?;
        }
        Packing::Tar(codec) => {
            let mut bytes =
                Bounded::new(Unpacked::new(BufReader::new(File::open(source)?), codec)?.into_stream(), reserve);
            tar::Archive::new(EofIsError(&mut bytes)).unpack(target).map_err(with_causes)?;
            // The codec checks its checksum only at the end of its stream.
            io::copy(&mut bytes, &mut io::sink())?;
        }
    }
    if ours { fs::remove_file(source) } else { Ok(()) }
}

/// A folder and all in it by name, but for the places of running local jobs, one of which may be what it is copied to.
pub fn walk_folder(folder: &Path) -> impl Iterator<Item = walkdir::Result<walkdir::DirEntry>> {
    let is_place =
        |entry: &walkdir::DirEntry| entry.file_name().as_encoded_bytes().starts_with(PLACE_PREFIX.as_bytes());
    walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(move |entry| !is_place(entry))
}

pub fn copy_folder(source: &Path, target: &Path) -> io::Result<()> {
    for entry in walk_folder(source) {
        let entry = entry?;
        let copy = target.join(entry.path().strip_prefix(source).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

/// The tar library keeps the real cause behind its own words.
fn with_causes(error: io::Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    io::Error::other(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
}
