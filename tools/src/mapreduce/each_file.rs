//! The options of a job that runs one command for each file.

use chunkmill_mapreduce_protocol::each_file::EachFile;
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_streaming::configure_each_file;

/// The options about records, part files and other kinds of job, of which such a job has none.
const UNRELATED: [&str; 10] = [
    "job",
    "program",
    "ScriptFlags",
    "ReadFlags",
    "reducers",
    "output_format",
    "schema",
    "compress",
    "folders_by_key",
    "skip_bad_records",
];

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "One command for each file")]
pub struct EachFileFlags {
    /// A shell command that reads the file {in} and writes its result to {out}
    #[arg(long, value_name = "CMD", conflicts_with_all = UNRELATED)]
    pub each_file: Option<String>,
    /// Give each result this extension, in place of its input's last one
    #[arg(long, value_name = "EXT")]
    output_extension: Option<String>,
    /// Add this to each result's name, such as .gz
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    output_suffix: Option<String>,
    /// How many files each task takes [default: few enough to use all slots]
    #[arg(long, value_name = "N")]
    files_per_task: Option<u32>,
}

impl EachFileFlags {
    pub fn check(&self) -> Result<(), String> {
        let has_details =
            self.output_extension.is_some() || self.output_suffix.is_some() || self.files_per_task.is_some();
        if has_details && self.each_file.is_none() {
            return Err("--output-extension, --output-suffix and --files-per-task are only for --each-file".into());
        }
        Ok(())
    }

    pub fn configure(&self, options: &mut SubmitOptions) {
        let Some(command) = &self.each_file else { return };
        configure_each_file(command, &mut options.setup);
        options.each_file = Some(EachFile {
            extension: self.output_extension.clone(),
            suffix: self.output_suffix.clone().unwrap_or_default(),
            files_per_task: self.files_per_task,
        });
    }
}
