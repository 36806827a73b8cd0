//! An Arrow schema within JSON.

use arrow_schema::SchemaRef;
use chunkmill_parquet::internal::schema_text;
use serde::{Deserialize, Serialize};

/// It is written as Parquet files store a schema.
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct TextSchema(pub SchemaRef);

impl TryFrom<String> for TextSchema {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        schema_text::decode(text.as_bytes()).map(|schema| Self(schema.into())).ok_or("a schema cannot be decoded")
    }
}

impl From<TextSchema> for String {
    fn from(TextSchema(schema): TextSchema) -> Self {
        schema_text::encode(&schema)
    }
}
