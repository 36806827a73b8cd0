//! The columns of an output table, and how `--schema` writes them.

use std::fmt;
use std::str::FromStr;

use super::error::abridged;
use crate::error::OptionsError;

/// The most columns of an output table, counting the members of nested objects.
pub const MAX_COLUMNS: usize = 4096;
/// How deep the lists and objects of an output table may nest.
pub const MAX_DEPTH: usize = 32;

const PLAIN_TYPES: [&str; 21] = [
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float32",
    "float64",
    "string",
    "bytes",
    "json",
    "date",
    "time",
    "timestamp",
    "timestamp_ns",
    "timestamptz",
    "timestamptz_ns",
    "null",
];

/// Names with their types, such as `id:int64,tags:list<string>`. Every column may hold nulls.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schema(pub Vec<(String, ColumnType)>);

/// The type of an output table's column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ColumnType {
    /// A type without parameters, by its name.
    Plain(&'static str),
    Decimal {
        precision: u8,
        scale: u8,
    },
    List(Box<ColumnType>),
    /// An object with any names, and values of this type.
    Map(Box<ColumnType>),
    Struct(Schema),
}

impl Schema {
    /// The names of the columns.
    pub fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }
}

fn is_bare(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '-' | '.')
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (index, (name, column_type)) in self.0.iter().enumerate() {
            f.write_str(if index == 0 { "" } else { "," })?;
            match !name.is_empty() && name.chars().all(is_bare) {
                true => write!(f, "{name}:{column_type}")?,
                false => write!(f, "{}:{column_type}", serde_json::Value::from(name.as_str()))?,
            }
        }
        Ok(())
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Plain(name) => f.write_str(name),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::List(element) => write!(f, "list<{element}>"),
            Self::Map(value) => write!(f, "map<{value}>"),
            Self::Struct(members) => write!(f, "struct<{members}>"),
        }
    }
}

impl FromStr for Schema {
    type Err = OptionsError;

    fn from_str(text: &str) -> Result<Self, OptionsError> {
        let mut parser = SchemaParser { rest: text, columns: 0 };
        let schema = parser.members(0).and_then(|schema| match parser.rest.trim() {
            "" => Ok(schema),
            _ => Err("expected a comma".to_owned()),
        });
        schema.map_err(|problem| OptionsError(format!("bad --schema at {:?}: {problem}", abridged(parser.rest))))
    }
}

struct SchemaParser<'a> {
    rest: &'a str,
    columns: usize,
}

impl<'a> SchemaParser<'a> {
    fn members(&mut self, depth: usize) -> Result<Schema, String> {
        let mut members = Vec::<(String, ColumnType)>::new();
        loop {
            let name = self.name()?;
            self.columns += 1;
            if self.columns > MAX_COLUMNS {
                return Err(format!("the limit is {MAX_COLUMNS} columns"));
            }
            if members.iter().any(|(other, _)| *other == name) {
                return Err(format!("{name:?} is named twice"));
            }
            self.expect(':')?;
            members.push((name, self.column_type(depth + 1)?));
            if self.expect(',').is_err() {
                return Ok(Schema(members));
            }
        }
    }

    fn name(&mut self) -> Result<String, String> {
        let word = self.word();
        if !word.is_empty() {
            return Ok(word.to_owned());
        }
        let mut quoted = serde_json::Deserializer::from_str(self.rest).into_iter::<String>();
        let name = quoted.next().and_then(Result::ok).ok_or("expected NAME:TYPE, with an unusual name in quotes")?;
        self.rest = &self.rest[quoted.byte_offset()..];
        Ok(name)
    }

    fn column_type(&mut self, depth: usize) -> Result<ColumnType, String> {
        let (word, open, close) = match self.word() {
            "decimal" => ("decimal", '(', ')'),
            "list" | "map" | "struct" if depth > MAX_DEPTH => return Err(format!("types may nest {MAX_DEPTH} deep")),
            word @ ("list" | "map" | "struct") => (word, '<', '>'),
            word => {
                let others = "decimal(P,S), list<TYPE>, map<TYPE> and struct<NAME:TYPE,...>";
                let unknown = || format!("{word:?} is no type; the types are {}, {others}", PLAIN_TYPES.join(", "));
                return PLAIN_TYPES.into_iter().find(|name| *name == word).map(ColumnType::Plain).ok_or_else(unknown);
            }
        };
        self.expect(open)?;
        let column_type = match word {
            "list" => ColumnType::List(self.column_type(depth + 1)?.into()),
            "map" => ColumnType::Map(self.column_type(depth + 1)?.into()),
            "struct" => ColumnType::Struct(self.members(depth)?),
            _ => match (self.word().parse(), self.expect(','), self.word().parse()) {
                (Ok(precision @ 1..=38), Ok(()), Ok(scale)) if scale <= precision => {
                    ColumnType::Decimal { precision, scale }
                }
                _ => return Err("decimal(P,S) has P digits, from 1 to 38, of which S follow the point".to_owned()),
            },
        };
        self.expect(close).map(|()| column_type)
    }

    fn word(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let word;
        (word, self.rest) = text.split_at(text.find(|character| !is_bare(character)).unwrap_or(text.len()));
        word
    }

    fn expect(&mut self, sign: char) -> Result<(), String> {
        self.rest = self.rest.trim_start().strip_prefix(sign).ok_or_else(|| format!("expected '{sign}'"))?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_reads_back_what_it_prints() {
        let text = r#"id:int64,"a, \"b\"":list<struct<x:decimal(10,2),"":map<json>>>,é:timestamptz"#;
        assert_eq!(text.parse::<Schema>().unwrap().to_string(), text);
        assert_eq!(" a : list < bool > , b:date ".parse::<Schema>().unwrap().to_string(), "a:list<bool>,b:date");
        let deep = format!("a:{}", "list<".repeat(100_000));
        for bad in ["", "a", "a:int", "a:bool,a:bool", "a:bool b", "a:decimal(2,3)", "a:list<bool", "a:struct<>", &deep]
        {
            assert!(bad.parse::<Schema>().is_err(), "{}", abridged(bad));
        }
    }
}
