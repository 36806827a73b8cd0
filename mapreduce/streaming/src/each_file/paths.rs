//! Where one run of the command finds its input and leaves its result.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

/// Whether the text means itself, quoted or not, in a shell and in other languages.
pub fn is_plain(text: &str) -> bool {
    text.chars().all(is_plain_character)
}

fn is_plain_character(character: char) -> bool {
    character.is_alphanumeric() || "/._-".contains(character)
}

/// The folders of a task in which its commands work.
pub struct TaskFolders {
    scratch: PathBuf,
    /// Holds a folder for each input file, named after its index, which the worker adds to the job's output.
    results: PathBuf,
    plain: bool,
    /// Keeps the folders open that are named through `/proc`.
    _opened: Vec<File>,
}

/// The paths of one run.
pub struct RunPaths {
    /// Removed after the run.
    private: PathBuf,
    pub input: PathBuf,
    pub output: PathBuf,
    /// The command's own `$CHUNKMILL_OUTPUT`.
    pub results: PathBuf,
    /// Where `output` belongs, if it stands in for a path that is not plain.
    real_output: Option<PathBuf>,
}

impl TaskFolders {
    /// With `plain`, all paths of inputs and outputs are [plain](is_plain).
    pub fn new(scratch: &Path, results: &Path, plain: bool) -> io::Result<Self> {
        let mut opened = Vec::new();
        let mut name = |folder: &Path| {
            if !plain || folder.to_str().is_some_and(is_plain) {
                return Ok(folder.to_owned());
            }
            let file = File::open(folder)?;
            let path = format!("/proc/{}/fd/{}", std::process::id(), file.as_raw_fd());
            opened.push(file);
            io::Result::Ok(path.into())
        };
        Ok(Self { scratch: name(scratch)?, results: name(results)?, plain, _opened: opened })
    }

    /// Makes the folders for run number `run` on the input with this index. The names are relative.
    pub fn prepare(&self, index: u32, run: u32, input_name: &str, result_name: &str) -> io::Result<RunPaths> {
        let (private, results) = (self.scratch.join(format!("{index}.{run}")), self.results.join(index.to_string()));
        let (input, real) = (private.join(self.last_name(input_name)), results.join(result_name));
        fs::create_dir(&private)?;
        fs::create_dir_all(parent(&real))?;
        if !self.plain || is_plain(result_name) {
            return Ok(RunPaths { private, input, output: real, results, real_output: None });
        }
        // The input may have any name, this link's too.
        let folder = private.join(if input.ends_with("out") { "result" } else { "out" });
        std::os::unix::fs::symlink(parent(&real), &folder)?;
        Ok(RunPaths {
            output: folder.join(self.last_name(result_name)),
            private,
            input,
            results,
            real_output: Some(real),
        })
    }

    fn last_name(&self, path: &str) -> String {
        let name = path.rsplit('/').next().unwrap_or_default();
        name.chars().map(|it| if !self.plain || is_plain_character(it) { it } else { '_' }).collect()
    }
}

impl RunPaths {
    /// Whether the command has written `{out}`, or some other file for the output.
    pub fn has_result(&self) -> bool {
        self.output.symlink_metadata().is_ok() || holds_file(&self.results)
    }

    /// Keeps what the command wrote. A file such as `{out}.txt` gets the result's real name too.
    pub fn keep(&self) -> io::Result<()> {
        let Some(real) = &self.real_output else { return Ok(()) };
        let [plain_name, real_name] = [&self.output, real].map(|path| path.file_name().unwrap_or_default());
        for entry in fs::read_dir(parent(real))?.collect::<io::Result<Vec<_>>>()? {
            let name = entry.file_name();
            if let Some(rest) = name.to_str().zip(plain_name.to_str()).and_then(|(name, it)| name.strip_prefix(it)) {
                fs::rename(entry.path(), real.with_file_name([real_name, rest.as_ref()].join(OsStr::new(""))))?;
            }
        }
        Ok(())
    }

    /// Drops what the command wrote.
    pub fn discard(&self) -> io::Result<()> {
        // A read-only folder inside may keep it from being removed, but not from being moved.
        fs::remove_dir_all(&self.results)
            .or_else(|_| fs::rename(&self.results, self.private.with_added_extension("failed")))
    }
}

impl Drop for RunPaths {
    fn drop(&mut self) {
        let _goes_with_the_task = fs::remove_dir_all(&self.private);
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn holds_file(folder: &Path) -> bool {
    let mut entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.any(|entry| !entry.file_type().is_ok_and(|kind| kind.is_dir()) || holds_file(&entry.path()))
}
