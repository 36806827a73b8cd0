//! Carries the Parquet types that Arrow has no match for from the files that are read to those that are written.
//!
//! Such a column is decoded as its physical type, and its Arrow field has the annotation in its metadata.

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use parquet::basic::{ConvertedType, LogicalType, TimeType};
use parquet::errors::Result;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde::{Deserialize, Serialize};

pub const KEY: &str = "chunkmill:parquet_type";
/// The id that `parquet.thrift` reserves for an interval's logical type. The library passes it on as unknown.
pub const INTERVAL_ID: i16 = 9;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Annotation {
    Interval,
    Enum,
    Bson,
    UtcTime,
    Geometry {
        crs: Option<String>,
    },
    Geography {
        crs: Option<String>,
        edges: Option<String>,
    },
    /// The column is the `metadata` of a variant, which is a group.
    Variant,
}

impl Annotation {
    fn of(leaf: &Type, parent: &Type) -> Option<Self> {
        let info = leaf.get_basic_info();
        let is_in_variant = matches!(parent.get_basic_info().logical_type_ref(), Some(LogicalType::Variant(_)));
        Some(match (info.logical_type_ref(), info.converted_type()) {
            _ if is_in_variant && leaf.name() == "metadata" => Self::Variant,
            (Some(LogicalType::_Unknown { field_id: INTERVAL_ID }), _) => Self::Interval,
            (Some(LogicalType::Time(time)), _) if time.is_adjusted_to_u_t_c => Self::UtcTime,
            (Some(LogicalType::Geometry(geometry)), _) => Self::Geometry { crs: geometry.crs.clone() },
            (Some(LogicalType::Geography(geography)), _) => {
                Self::Geography { crs: geography.crs.clone(), edges: geography.algorithm.map(|it| it.to_string()) }
            }
            (_, ConvertedType::ENUM) => Self::Enum,
            (_, ConvertedType::BSON) => Self::Bson,
            _ => return None,
        })
    }

    fn on(field: &Field) -> Option<Self> {
        serde_json::from_str(field.metadata().get(KEY)?).ok()
    }

    fn apply(self, leaf: &TypePtr) -> Result<TypePtr> {
        let Type::PrimitiveType { basic_info: info, physical_type, type_length, .. } = &**leaf else {
            return Ok(leaf.clone());
        };
        let plain = Type::primitive_type_builder(info.name(), *physical_type)
            .with_repetition(info.repetition())
            .with_length(*type_length)
            .with_id(info.has_id().then(|| info.id()));
        let logical_type = match (self, info.logical_type_ref()) {
            (Self::Interval, _) => return plain.with_converted_type(ConvertedType::INTERVAL).build().map(Arc::new),
            (Self::Enum, _) => LogicalType::Enum,
            (Self::Bson, _) => LogicalType::Bson,
            (Self::UtcTime, Some(LogicalType::Time(time))) => {
                LogicalType::Time(TimeType { is_adjusted_to_u_t_c: true, unit: time.unit })
            }
            (Self::Geometry { crs }, _) => LogicalType::geometry(crs),
            (Self::Geography { crs, edges }, _) => LogicalType::geography(crs, edges.map(|it| it.parse()).transpose()?),
            (Self::UtcTime | Self::Variant, _) => return Ok(leaf.clone()),
        };
        plain.with_logical_type(Some(logical_type)).build().map(Arc::new)
    }
}

/// Whether the field's values mean nothing without its annotation.
pub fn is_essential(field: &Field) -> bool {
    !matches!(Annotation::on(field), None | Some(Annotation::Enum | Annotation::UtcTime))
}

/// Gives the fields of a file the annotations that its Parquet schema has, and no others.
pub fn mark(fields: &Fields, stored: &SchemaDescriptor) -> Fields {
    fn collect(group: &Type, found: &mut Vec<Option<Annotation>>) {
        for member in group.get_fields() {
            if member.is_group() { collect(member, found) } else { found.push(Annotation::of(member, group)) }
        }
    }
    let mut found = Vec::new();
    collect(stored.root_schema(), &mut found);
    let mut found = found.into_iter();
    map_leaves(fields, &mut |leaf| {
        let mut metadata = leaf.metadata().clone();
        metadata.remove(KEY);
        let text = found.next().flatten().and_then(|annotation| serde_json::to_string(&annotation).ok());
        metadata.extend(text.map(|text| (KEY.to_owned(), text)));
        Field::clone(leaf).with_metadata(metadata).into()
    })
}

/// Gives `converted`, which the library has made of the fields, the annotations that they carry.
pub fn restore(fields: &Fields, converted: &SchemaDescriptor) -> Result<SchemaDescriptor> {
    let mut carried = Vec::new();
    map_leaves(fields, &mut |leaf| {
        carried.push(Annotation::on(leaf));
        leaf.clone()
    });
    restore_group(converted.root_schema(), &mut carried.into_iter()).map(SchemaDescriptor::new)
}

fn restore_group(group: &Type, carried: &mut impl Iterator<Item = Option<Annotation>>) -> Result<TypePtr> {
    let (info, mut members) = (group.get_basic_info(), Vec::new());
    let mut logical_type = info.logical_type_ref().cloned();
    for member in group.get_fields() {
        members.push(match member.is_primitive().then(|| carried.next().flatten()) {
            None => restore_group(member, carried)?,
            Some(None) => member.clone(),
            Some(Some(annotation)) => {
                if matches!(annotation, Annotation::Variant) {
                    logical_type = Some(LogicalType::variant(Some(1)));
                }
                annotation.apply(member)?
            }
        });
    }
    let mut builder = Type::group_type_builder(info.name())
        .with_converted_type(info.converted_type())
        .with_logical_type(logical_type)
        .with_id(info.has_id().then(|| info.id()))
        .with_fields(members);
    if info.has_repetition() {
        builder = builder.with_repetition(info.repetition());
    }
    builder.build().map(Arc::new)
}

/// Goes through the fields that are not nested, in the order of Parquet's columns.
fn map_leaves(fields: &Fields, change: &mut dyn FnMut(&FieldRef) -> FieldRef) -> Fields {
    fields.iter().map(|field| map_field(field, change)).collect()
}

fn map_field(field: &FieldRef, change: &mut dyn FnMut(&FieldRef) -> FieldRef) -> FieldRef {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView, Map, Struct};
    let data_type = match field.data_type() {
        List(element) => List(map_field(element, change)),
        LargeList(element) => LargeList(map_field(element, change)),
        ListView(element) => ListView(map_field(element, change)),
        LargeListView(element) => LargeListView(map_field(element, change)),
        FixedSizeList(element, length) => FixedSizeList(map_field(element, change), *length),
        Map(entry, is_sorted) => Map(map_field(entry, change), *is_sorted),
        Struct(members) => Struct(map_leaves(members, change)),
        _ => return change(field),
    };
    Field::clone(field).with_data_type(data_type).into()
}

#[cfg(test)]
mod tests {
    use arrow_schema::Schema;
    use chunkmill_task::file::InputFile;
    use chunkmill_task::formats::OutputFormat;
    use parquet::basic::{EdgeInterpolationAlgorithm, Repetition};
    use parquet::file::metadata::ParquetMetaDataReader;
    use parquet::file::writer::SerializedFileWriter;

    use super::*;
    use crate::read::Footer;
    use crate::values::unite_fields;
    use crate::write::ParquetOutput;

    /// The schema that is read from a file with one column of this type.
    fn read(logical_type: &LogicalType) -> Arc<Schema> {
        let leaf = Type::primitive_type_builder("a", parquet::basic::Type::BYTE_ARRAY);
        let leaf = leaf.with_repetition(Repetition::OPTIONAL).with_logical_type(Some(logical_type.clone()));
        let root = Type::group_type_builder("schema").with_fields(vec![leaf.build().unwrap().into()]).build().unwrap();
        let bytes =
            SerializedFileWriter::new(Vec::new(), root.into(), Default::default()).unwrap().into_inner().unwrap();
        Footer::read(&InputFile::new("in", Arc::new(bytes))).unwrap().schema
    }

    #[test]
    fn annotations_are_copied_with_their_parameters_and_coordinates_are_not_mixed() {
        let crs = Some("srid:25833".to_owned());
        let geography = LogicalType::geography(crs.clone(), Some(EdgeInterpolationAlgorithm::KARNEY));
        for logical_type in [LogicalType::Enum, LogicalType::Bson, LogicalType::geometry(crs.clone()), geography] {
            let (mut output, mut copy) = (ParquetOutput::new(read(&logical_type), None, 1 << 20).unwrap(), Vec::new());
            output.begin_file(&mut copy).and_then(|()| output.end_file(&mut copy)).unwrap();
            let footer = ParquetMetaDataReader::new().parse_and_finish(&bytes::Bytes::from(copy)).unwrap();
            assert_eq!(footer.file_metadata().schema_descr().column(0).logical_type_ref(), Some(&logical_type));
        }
        let [one, other] = [crs, None].map(|crs| read(&LogicalType::geometry(crs)));
        assert!(unite_fields(one.fields(), other.fields()).unwrap_err().to_string().contains("srid:25833"));
    }
}
