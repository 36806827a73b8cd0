//! The files in which one job of a program leaves its elements for the next.
//!
//! A file is a sequence of frames. Each has a length and a CRC-32, both of four bytes, and then a body. The body starts
//! with a byte for its kind, which is followed by an element's position and packed value, or by a batch of [`Rows`]. Only
//! the sides of a join of tables are kept in batches. The first and the last frame are marked as holding no element: the
//! first is padding, and the last is the file's [`Summary`] as JSON and the length of that frame.
//!
//! Only the program that wrote a file reads it, so the format has no version.

use arrow_schema::Schema;
use chunkmill_parquet::internal::unite_fields;
use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::stream::{FileParser, FileStart, RecordParser, StreamFormat};
use chunkmill_task::formats::{Frame, Splitting};
use chunkmill_task::limits::MAX_RECORD_BYTES;
use chunkmill_task::record::RecordKind;
use serde::{Deserialize, Serialize};

use crate::table::TextSchema;
use crate::table::batch::Rows;
use crate::table::inference::Inferred;
use crate::value::{Value, json};

const HEADER_BYTES: usize = 8;
const ELEMENT: u8 = 0;
const BATCH: u8 = 1;
const MAX_BATCH_BYTES: usize = 4 << 20;
const NO_ELEMENT: u32 = 1 << 31;
/// The engine knows a tar file by its first 512 bytes, which therefore hold no user's data.
const PADDING: [u8; 512] = [b'.'; 512];

/// What a file holds.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    /// Present if the elements are rows whose types were known without a look at them.
    pub schema: Option<TextSchema>,
    /// The names of the columns, if those were known without a look.
    pub names: Vec<String>,
    /// Present if the job was asked to look.
    pub inferred: Option<Inferred>,
}

impl Summary {
    pub fn read(file: &InputFile) -> Result<Self> {
        let mut length = [0; 4];
        file.read_exact_at(file.size().checked_sub(4).ok_or(DAMAGED)?, &mut length)?;
        let start = file.size().checked_sub(u32::from_le_bytes(length).into()).ok_or(DAMAGED)?;
        let mut frame = vec![0; (file.size() - start) as usize];
        file.read_exact_at(start, &mut frame)?;
        let (json, _) = checked_body(frame.get(4..).ok_or(DAMAGED)?)?.split_last_chunk::<4>().ok_or(DAMAGED)?;
        Ok(serde_json::from_slice(json)?)
    }

    /// The summary of several files together. It has a schema only if one fits all that have elements.
    pub fn of_all(summaries: &[Self]) -> Self {
        let count = summaries.iter().map(|it| it.count).sum();
        let telling = || summaries.iter().filter(|it| it.count > 0 || it.schema.is_some());
        let schemas = telling().map(|it| it.schema.as_ref().map(|schema| schema.0.fields().clone()));
        let fields = schemas.reduce(|all, next| unite_fields(&all?, &next?).ok()).flatten();
        let mut inferences = summaries.iter().filter(|it| it.count > 0).map(|it| it.inferred.as_ref());
        let names =
            summaries.first().map(|it| &it.names).filter(|first| summaries.iter().all(|it| it.names == **first));
        let names = names.cloned().unwrap_or_default();
        let inferred = inferences.try_fold(Inferred::of_names(&names), |mut all, next| {
            all.unite(next?);
            Some(all)
        });
        Self { count, schema: fields.map(|fields| TextSchema(Schema::new(fields).into())), names, inferred }
    }
}

const DAMAGED: &str = "the intermediate file is damaged";

fn write_frame(flags: u32, parts: &[&[u8]], out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEADER_BYTES]);
    parts.iter().for_each(|part| out.extend_from_slice(part));
    let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
    header[..4].copy_from_slice(&(body.len() as u32 | flags).to_le_bytes());
    header[4..].copy_from_slice(&crc32fast::hash(body).to_le_bytes());
}

pub fn write_start(out: &mut Vec<u8>) {
    write_frame(NO_ELEMENT, &[&PADDING], out);
}

#[inline]
fn write_record(parts: &[&[u8]], out: &mut Vec<u8>) -> Result {
    let bytes: usize = parts.iter().map(|part| part.len()).sum();
    if HEADER_BYTES + bytes > MAX_RECORD_BYTES {
        return Err(format!("an element takes {bytes} bytes, and the limit is {} MiB", MAX_RECORD_BYTES >> 20).into());
    }
    write_frame(0, parts, out);
    Ok(())
}

#[inline]
pub fn write_element(position: u64, packed: &[u8], out: &mut Vec<u8>) -> Result {
    write_record(&[&[ELEMENT], &position.to_le_bytes(), packed], out)
}

/// Large rows are divided among several frames.
pub fn write_batch(rows: &Rows, out: &mut Vec<u8>) -> Result {
    let (mut start, mut bytes, mut encoded) = (0, 0, Vec::new());
    let row_bytes = rows.row_bytes();
    for end in 1..=rows.len() {
        bytes += row_bytes[end - 1];
        if row_bytes.get(end).is_none_or(|next| bytes + next > MAX_BATCH_BYTES) {
            let (batch, positions) = (rows.batch.slice(start, end - start), rows.positions[start..end].to_vec());
            encoded.clear();
            Rows { batch, positions }.encode(&mut encoded)?;
            write_record(&[&[BATCH], &encoded], out)?;
            (start, bytes) = (end, 0);
        }
    }
    Ok(())
}

pub fn write_end(summary: &Summary, out: &mut Vec<u8>) -> Result {
    let json = serde_json::to_vec(summary)?;
    write_frame(NO_ELEMENT, &[&json, &((HEADER_BYTES + json.len() + 4) as u32).to_le_bytes()], out);
    Ok(())
}

/// The frame that the bytes start with. A record is its checksum and its body.
#[inline]
pub fn next_frame(bytes: &[u8]) -> Frame {
    let Some(&header) = bytes.first_chunk() else { return Frame::Incomplete };
    let header = u32::from_le_bytes(header);
    match HEADER_BYTES + (header & !NO_ELEMENT) as usize {
        length if length > bytes.len() => Frame::Incomplete,
        length if header & NO_ELEMENT != 0 => Frame::Skip(length),
        length => Frame::Record { body: 4..length, length },
    }
}

#[inline]
fn checked_body(record: &[u8]) -> Result<&[u8]> {
    let (checksum, body) = record.split_first_chunk().ok_or(DAMAGED)?;
    if crc32fast::hash(body) == u32::from_le_bytes(*checksum) { Ok(body) } else { Err(DAMAGED.into()) }
}

pub enum Contents<'a> {
    Element { position: u64, packed: &'a [u8] },
    Batch(Rows),
}

#[inline]
pub fn contents(record: &[u8]) -> Result<Contents<'_>> {
    match checked_body(record)? {
        [ELEMENT, rest @ ..] if let Some((position, packed)) = rest.split_first_chunk() => {
            Ok(Contents::Element { position: u64::from_le_bytes(*position), packed })
        }
        [BATCH, encoded @ ..] => Rows::decode(encoded).map(Contents::Batch),
        _ => Err(DAMAGED.into()),
    }
}

/// The position and the packed value in a record of a file that has no batches.
#[inline]
pub fn element_in(record: &[u8]) -> Result<(u64, &[u8])> {
    if let Contents::Element { position, packed } = contents(record)? {
        Ok((position, packed))
    } else {
        Err(DAMAGED.into())
    }
}

fn as_text(record: &[u8]) -> Result<String> {
    Ok(match contents(record)? {
        Contents::Element { packed, .. } => json::shown(Value::of(packed)),
        Contents::Batch(rows) => format!("{} rows", rows.len()),
    })
}

/// The files as a job's input.
#[derive(Clone, Copy)]
pub struct PartFormat(pub Splitting);

impl StreamFormat for PartFormat {
    fn open_file(&self, _: FileStart) -> Result<FileParser> {
        Ok(FileParser::of_kind(*self, RecordKind::Encoded(as_text)))
    }

    fn splitting(&self) -> Splitting {
        self.0
    }
}

impl RecordParser for PartFormat {
    #[inline]
    fn frame(&mut self, bytes: &[u8], _: bool) -> Result<Frame> {
        Ok(next_frame(bytes))
    }
}
