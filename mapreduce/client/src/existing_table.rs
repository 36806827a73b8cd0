//! Reads the columns of the table that a job adds folders to, which the leader compares with those of the new parts.

use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::{Arc, OnceLock};

use chunkmill_common::task::blocking;
use chunkmill_mapreduce_protocol::Error;
use chunkmill_mapreduce_protocol::error::JobErrorExt;
use chunkmill_mapreduce_protocol::existing_table::{
    Columns, ExistingTable, PartColumns, fingerprint, format_of, sample_parts, spell,
};
use chunkmill_mapreduce_protocol::spec::SubmitOptions;
use chunkmill_parquet::arrow_schema::{DataType, Field, Fields, TimeUnit};
use chunkmill_parquet::internal::{
    FileSchema, JSON_EXTENSION, ParquetOutput, TableSearch, TableSelection, plain_type, schema_text,
};
use chunkmill_task::error::Result as TaskResult;
use chunkmill_task::file::{InputFile, Unpacked};
use chunkmill_task::formats::{Format, OutputFormat, TableOptions};
use chunkmill_task::protocol::Codec;
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::{Backend, Client};

const PARTS_AT_ONCE: usize = 8;
const MAX_HEADER_BYTES: u64 = 4 << 20;
/// The most that the job's spec holds about the parts that differ from the commonest.
const MAX_EXCEPTION_BYTES: usize = 256 << 10;
/// The metadata that gives a column a type which Arrow lacks.
const TYPE_METADATA: [&str; 2] = ["ARROW:extension:name", "chunkmill:parquet_type"];

impl Client {
    /// `None` unless the job may keep earlier parts that have columns.
    pub(crate) async fn find_existing_table(
        &self,
        base: &Path,
        options: &SubmitOptions,
        format: Option<Format>,
        converts: bool,
    ) -> Result<Option<ExistingTable>, Error> {
        let Some(format @ (Format::Parquet | Format::Csv)) = format.filter(|_| options.keeps_other_folders()) else {
            return Ok(None);
        };
        let paths = match self.non_empty_files(base, options, &options.output).await {
            // Most likely there is no output yet. If there is, the leader sees that its parts have not been read.
            Err(Error::Refused(_)) => Vec::new(),
            paths => paths?,
        };
        let top = match self.0 {
            Backend::Local(_) if self.outside(&options.output).is_none() => {
                std::path::absolute(base.join(&options.output)).map_err(Error::local("find", base))?
            }
            _ => options.output.clone().into(),
        };
        let names = paths.iter().filter_map(|path| Path::new(path).strip_prefix(&top).ok()?.to_str());
        let parts = sample_parts(names).into_iter().filter(|part| format_of(part) == Some(format));
        let parts = Vec::from_iter(parts.map(str::to_owned));
        let to_read = Vec::from_iter(parts.iter().map(|part| top.join(part).display().to_string()));
        let mut read = stream::iter(to_read).map(|path| self.read_columns(path, format)).buffered(PARTS_AT_ONCE);
        let (mut lengths, mut groups) = (Vec::new(), Vec::<(PartColumns, Vec<String>)>::new());
        while let Some((bytes, columns)) = read.try_next().await? {
            let part = &parts[lengths.len()];
            lengths.push((&part[..], bytes));
            match groups.iter_mut().find(|(other, _)| *other == columns) {
                Some((_, alike)) => alike.push(part.clone()),
                None => groups.push((columns, vec![part.clone()])),
            }
        }
        groups.sort_by_key(|(_, parts)| parts.len());
        let mut usual = groups.pop().map_or_else(|| Err("it is new".to_owned()), |(columns, _)| columns);
        if chunkmill_common::codec::encode(&groups).len() > MAX_EXCEPTION_BYTES {
            (usual, groups) = (Err("too many of the table's parts differ from each other".to_owned()), Vec::new());
        }
        // Options that do not fit the input are left for the tasks to report.
        let converted = converts.then(|| converted_columns(options, format).ok()).flatten();
        Ok(Some(ExistingTable { format, fingerprint: fingerprint(&lengths), usual, exceptions: groups, converted }))
    }

    /// A part's length and its columns.
    async fn read_columns(&self, path: String, format: Format) -> Result<(u64, PartColumns), Error> {
        let cluster_error = Arc::<OnceLock<String>>::default();
        let file = match self.open_in_dfs(&path, &cluster_error).await? {
            Some(file) => file,
            None => InputFile::open_local(&path).map_err(Error::local("read", path.as_ref()))?,
        };
        let read = blocking(move || {
            let columns = if format == Format::Csv { csv_columns(&file) } else { parquet_columns(&file) };
            (file.size(), columns.map_err(|cause| cause.to_string()))
        });
        let found = read.await;
        cluster_error.get().map_or(Ok(found), |error| Err(Error::Cluster(error.clone())))
    }
}

/// What `convert` writes of Parquet input. Some types change as they are stored, so it is read from an empty file.
fn converted_columns(options: &SubmitOptions, format: Format) -> TaskResult<Columns> {
    let all = TableSelection::of_job(&options.table)?.ok_or("the input is not Parquet")?.schema()?;
    let keys = Vec::from_iter(options.setup.params.get("key").into_iter().flat_map(|keys| keys.split(',')));
    let is_stored = |index: &usize| !keys.contains(&&all.field(*index).name()[..]);
    let stored = all.project(&Vec::from_iter((0..all.fields().len()).filter(is_stored)))?;
    if format == Format::Csv {
        return Ok(stored.fields().iter().map(|field| (field.name().clone(), String::new())).collect());
    }
    let (mut output, mut bytes) = (ParquetOutput::new(stored.into(), None, 1 << 20)?, Vec::new());
    output.begin_file(&mut bytes)?;
    output.end_file(&mut bytes)?;
    parquet_columns(&InputFile::new("", Arc::new(bytes)))
}

fn parquet_columns(file: &InputFile) -> TaskResult<Columns> {
    let mut search = TableSearch::new(&TableOptions::NONE, Vec::new(), 0)?;
    search.add(Ok(FileSchema::read(file)?))?;
    let schema = search.finish()?.and_then(|table| schema_text::decode(table.arrow_schema.as_bytes()));
    Ok(columns_of(schema.ok_or("its schema cannot be decoded")?.fields()))
}

fn columns_of(fields: &Fields) -> Columns {
    fields.iter().map(|field| (field.name().clone(), type_name(field))).collect()
}

/// Two types have one name only if readers take them for the same.
fn type_name(field: &Field) -> String {
    use DataType::*;
    let marks = Vec::from_iter(TYPE_METADATA.iter().filter_map(|key| field.metadata().get(key).map(String::as_str)));
    let stored = match field.data_type() {
        Dictionary(..) => return format!("dictionary<{}>", plain_type(field.data_type())).to_lowercase(),
        distinct @ (Float16 | FixedSizeBinary(_)) => distinct.clone(),
        other => plain_type(other),
    };
    let name = match &stored {
        Utf8 if marks == [JSON_EXTENSION] => return "json".into(),
        Utf8 => "string".into(),
        Boolean => "bool".into(),
        Binary => "bytes".into(),
        Date32 => "date".into(),
        Time64(TimeUnit::Microsecond) => "time".into(),
        Timestamp(unit, zone) if zone.as_deref().is_none_or(|zone| zone == "UTC") => {
            let name = if zone.is_some() { "timestamptz" } else { "timestamp" };
            if *unit == TimeUnit::Microsecond { name.into() } else { format!("{name}_{unit}") }
        }
        Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        List(element) => format!("list<{}>", type_name(element)),
        Map(entry, _) if let Struct(pair) = entry.data_type() => {
            let types = Vec::from_iter(pair.iter().map(|field| type_name(field))).join(",");
            format!("map<{}>", types.strip_prefix("string,").unwrap_or(&types))
        }
        Struct(members) => format!("struct<{}>", spell(&columns_of(members))),
        other => other.to_string().to_lowercase(),
    };
    marks.iter().fold(name, |name, mark| format!("{name} as {mark}"))
}

/// The header as Chunkmill writes it: with commas, and with quotes doubled.
fn csv_columns(file: &InputFile) -> TaskResult<Columns> {
    let content = Unpacked::new(file.stream(0..file.size()), Codec::of_path(file.path()))?.into_stream();
    let (mut names, mut name, mut is_quoted, mut previous) = (Vec::new(), Vec::new(), false, 0);
    for byte in BufReader::new(content.take(MAX_HEADER_BYTES)).bytes() {
        let byte = byte?;
        match byte {
            b'"' => {
                name.extend((!is_quoted && previous == b'"').then_some(byte));
                is_quoted = !is_quoted;
            }
            b',' | b'\n' | b'\r' if !is_quoted => {
                names.push((String::from_utf8_lossy(&std::mem::take(&mut name)).into_owned(), String::new()));
                if byte != b',' {
                    return Ok(names);
                }
            }
            _ => name.push(byte),
        }
        previous = byte;
    }
    Err("its header does not end".into())
}
