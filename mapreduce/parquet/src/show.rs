//! A file's rows and its schema, for people to read.

use std::io::Write;

use arrow_schema::DataType;
use chunkmill_task::error::Result;
use chunkmill_task::file::InputFile;
use chunkmill_task::formats::TableOptions;
use serde::Serialize;

use crate::read::{Footer, Rows, TableSelection};
use crate::values::{JsonRows, plain_type};

/// Writes up to `most_rows` rows as JSON Lines. An error of `out` is returned as it is.
pub fn write_rows(file: &InputFile, mut most_rows: u64, out: &mut impl Write) -> Result {
    let footer = Footer::read(file)?;
    let selection = TableSelection::new(footer.schema.clone(), &TableOptions::NONE)?;
    let (mut rows, mut lines) = (Rows::open(file, footer, 0..file.size(), selection.into())?, Vec::new());
    while most_rows > 0
        && let Some((batch, _)) = rows.next_batch()?
    {
        let (json, count) = (JsonRows::new(&batch)?, most_rows.min(batch.num_rows() as u64));
        lines.clear();
        for row in 0..count as usize {
            json.write(row, &mut lines);
            lines.push(b'\n');
        }
        out.write_all(&lines)?;
        most_rows -= count;
    }
    Ok(out.flush()?)
}

/// What a file's footer says.
#[derive(Serialize)]
pub struct FileSummary {
    pub rows: u64,
    pub row_groups: usize,
    pub columns: Vec<ColumnSummary>,
}

/// A column's name, and its type in the words of `--schema` where that has one for it.
#[derive(Serialize)]
pub struct ColumnSummary {
    pub name: String,
    pub r#type: String,
}

impl FileSummary {
    /// Reads only the footer.
    pub fn read(file: &InputFile) -> Result<Self> {
        let footer = Footer::read(file)?;
        let fields = footer.schema.fields().iter();
        let columns = fields.map(|it| ColumnSummary { name: it.name().clone(), r#type: type_name(it.data_type()) });
        Ok(Self { rows: footer.rows(), row_groups: footer.row_groups().len(), columns: columns.collect() })
    }
}

fn type_name(data_type: &DataType) -> String {
    let with_unit = |name: &str, unit| match unit {
        arrow_schema::TimeUnit::Microsecond => name.to_owned(),
        unit => format!("{name}_{unit}"),
    };
    match plain_type(data_type) {
        _ if *data_type == DataType::Float16 => "float16".into(),
        DataType::Boolean => "bool".into(),
        DataType::Utf8 => "string".into(),
        DataType::Binary => "bytes".into(),
        DataType::Date32 => "date".into(),
        DataType::Time32(unit) | DataType::Time64(unit) => with_unit("time", unit),
        DataType::Duration(unit) => with_unit("duration", unit),
        DataType::Timestamp(unit, zone) => with_unit(if zone.is_some() { "timestamptz" } else { "timestamp" }, unit),
        DataType::Decimal32(precision, scale)
        | DataType::Decimal64(precision, scale)
        | DataType::Decimal128(precision, scale)
        | DataType::Decimal256(precision, scale) => format!("decimal({precision},{scale})"),
        DataType::List(element) => format!("list<{}>", type_name(element.data_type())),
        DataType::Map(ref entry, _) if let DataType::Struct(pair) = entry.data_type() => {
            let types = Vec::from_iter(pair.iter().map(|field| type_name(field.data_type()))).join(",");
            format!("map<{}>", types.strip_prefix("string,").unwrap_or(&types))
        }
        DataType::Struct(fields) => {
            let members = fields.iter().map(|field| format!("{}:{}", field.name(), type_name(field.data_type())));
            format!("struct<{}>", Vec::from_iter(members).join(","))
        }
        other => other.to_string().to_lowercase(),
    }
}
