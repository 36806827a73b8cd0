//! GeoParquet's metadata, which says which columns of bytes are geometries. It must stay true of a table that unites
//! several files, or has only some of their columns.

use arrow_schema::Schema;
use chunkmill_task::table::ColumnError;
use serde_json::{Value, json};

pub const KEY: &str = "geo";

fn parse(schema: &Schema) -> Option<Value> {
    serde_json::from_str(schema.metadata.get(KEY)?).ok().filter(|geo: &Value| geo["columns"].is_object())
}

/// The metadata for the rows of both. What differs from file to file, such as a bounding box, is left unsaid.
pub fn unite(known: &Schema, new: &Schema) -> Result<Option<String>, ColumnError> {
    if known.metadata.get(KEY) == new.metadata.get(KEY) {
        return Ok(None);
    }
    let (mut geo, others) = match (parse(known), parse(new)) {
        (Some(geo), Some(others)) => (geo, others),
        _ => return Ok(None),
    };
    for (name, column) in geo["columns"].as_object_mut().into_iter().flatten() {
        let (Some(other), Some(column)) = (others["columns"].get(name), column.as_object_mut()) else { continue };
        let is_read = known.column_with_name(name).is_some();
        if is_read && ["crs", "edges", "encoding"].iter().any(|key| column.get(*key) != other.get(key)) {
            return Err(ColumnError::new("has other coordinates than in other files").within(name));
        }
        column.retain(|key, value| other.get(key) == Some(value));
        column.entry("geometry_types").or_insert(json!([]));
    }
    Ok(Some(geo.to_string()))
}

/// The metadata for these columns alone, if there is a geometry among them.
pub fn select(schema: &Schema, names: &[String]) -> Option<String> {
    let mut geo = parse(schema)?;
    let columns = geo["columns"].as_object_mut()?;
    columns.retain(|name, _| names.contains(name));
    // It refers to another column.
    columns.values_mut().filter_map(Value::as_object_mut).for_each(|column| _ = column.remove("covering"));
    let first = columns.keys().next()?.clone();
    if !names.iter().any(|name| geo["primary_column"] == **name) {
        geo["primary_column"] = first.into();
    }
    Some(geo.to_string())
}
