//! Prepares a job's program, files and archives for shipping: names, packs and hashes them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::Path;

use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::spec::{Packing, ShippedFile, ShippedFileOrigin};
use chunkmill_mapreduce_worker::job_files::walk_folder;
use chunkmill_task::protocol::Codec;

use crate::job::{Attachment, DFS_PREFIX, Job};

/// Where the files are shipped to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Destination {
    Cluster,
    /// Digests cost a read of every file, so a local job has them only if they decide whether earlier results are
    /// reused.
    Local {
        digests: bool,
    },
}

/// A file to upload, under its digest.
pub struct PendingUpload {
    pub digest: String,
    pub name: String,
    pub file: File,
}

/// Prepares all the files to ship, with the program first if there is one. It blocks.
pub fn pack(job: &Job, destination: Destination) -> Result<(Vec<ShippedFile>, Vec<PendingUpload>), Error> {
    let program =
        job.program.clone().map(|source| (Attachment { source, name: None, unpack: false, package: None }, true));
    let (mut shipped_files, mut uploads) = (Vec::new(), Vec::<PendingUpload>::new());
    for (attachment, is_program) in program.into_iter().chain(job.attachments.iter().map(|file| (file.clone(), false)))
    {
        let Attachment { source, name, unpack, package } = attachment;
        let packing = if let Some(digest) = package {
            Packing::Package(digest)
        } else if unpack {
            archive_packing(&source)?
        } else if is_program {
            Packing::Program
        } else {
            Packing::File
        };
        let own_name =
            || Some(fs::canonicalize(job.base.join(&source)).ok()?.file_name()?.to_string_lossy().into_owned());
        let name = name
            .or_else(|| Some(source.file_name()?.to_string_lossy().into_owned()))
            .or_else(own_name)
            .unwrap_or_default();
        let stored = source.to_str().and_then(|source| source.strip_prefix(DFS_PREFIX)).filter(|_| !is_program);
        let (packing, origin) = match (stored, destination) {
            (Some(path), Destination::Cluster) => (packing, ShippedFileOrigin::Stored { path: path.to_owned() }),
            (Some(path), Destination::Local { .. }) => {
                return Err(Error::Usage(format!(
                    "cannot ship dfs:{path} under --local; fetch it with \"dfs get\" first"
                )));
            }
            (None, _) => {
                let path = job.base.join(&source);
                let (packing, origin, upload) =
                    pack_local(&path, packing, destination).map_err(Error::local("ship", &path))?;
                let upload = upload.filter(|(digest, _)| uploads.iter().all(|other| other.digest != *digest));
                uploads.extend(upload.map(|(digest, file)| PendingUpload { digest, name: name.clone(), file }));
                (packing, origin)
            }
        };
        shipped_files.push(ShippedFile { name, packing, origin });
    }
    Ok((shipped_files, uploads))
}

fn archive_packing(source: &Path) -> Result<Packing, Error> {
    let name = source.to_string_lossy().to_ascii_lowercase();
    let inner = Codec::of_path(&name).and_then(|codec| Some((codec, name.rsplit_once('.')?.0)));
    match (name.rsplit('.').next(), inner) {
        (Some("zip" | "jar" | "whl" | "egg"), _) => Ok(Packing::Zip),
        (Some("tar"), _) => Ok(Packing::Tar(None)),
        (Some("tgz" | "txz" | "tzst" | "tbz2"), _) => Ok(Packing::Tar(Codec::of_path(&name))),
        (_, Some((codec, stem))) if stem.ends_with(".tar") => Ok(Packing::Tar(Some(codec))),
        _ => Err(Error::Usage(format!(
            "cannot unpack {}: an archive's name must end in .zip, .jar, .tar, .tar.gz, .tgz, .tar.zst, .tar.bz2, .tar.xz or .tar.lz4",
            source.display()
        ))),
    }
}

type Packed = (Packing, ShippedFileOrigin, Option<(String, File)>);

fn pack_local(path: &Path, packing: Packing, destination: Destination) -> io::Result<Packed> {
    let kind = fs::metadata(path)?.file_type();
    let is_folder = kind.is_dir() && packing == Packing::File;
    if !kind.is_file() && !is_folder {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut hasher = blake3::Hasher::new();
    if let Destination::Local { digests } = destination {
        match (digests, is_folder) {
            (true, true) => write_tar(path, &mut hasher)?,
            (true, false) => drop(hasher.update_reader(File::open(path)?)?),
            (false, _) => {}
        }
        let path = std::path::absolute(path)?.into_os_string().into_string();
        let path = path.map_err(|_| io::Error::other("its path is not UTF-8"))?;
        let origin = ShippedFileOrigin::Local { path, digest: hasher.finalize().to_string() };
        return Ok((if is_folder { Packing::Folder } else { packing }, origin, None));
    }
    let mut file = if is_folder { tempfile::tempfile() } else { File::open(path) }?;
    if is_folder {
        write_tar(path, &mut file)?;
        file.rewind()?;
    }
    let digest = hasher.update_reader(&file)?.finalize().to_string();
    file.rewind()?;
    let packing = if is_folder { Packing::Tar(None) } else { packing };
    Ok((packing, ShippedFileOrigin::Upload { file_name: digest.clone() }, Some((digest, file))))
}

/// Equal folders give equal bytes, whatever their files' times and owners.
fn write_tar(folder: &Path, to: impl Write) -> io::Result<()> {
    let mut archive = tar::Builder::new(BufWriter::new(to));
    archive.mode(tar::HeaderMode::Deterministic);
    for entry in walk_folder(folder) {
        let entry = entry?;
        if entry.depth() > 0 && (entry.file_type().is_dir() || entry.file_type().is_file()) {
            archive
                .append_path_with_name(entry.path(), entry.path().strip_prefix(folder).map_err(io::Error::other)?)?;
        }
    }
    archive.into_inner()?.flush()
}
