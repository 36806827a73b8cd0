//! Infers the Arrow schema that holds every one of some packed rows exactly.
//!
//! Noting a row never fails, since a join needs only the columns' names. A column that no type can hold is an error
//! only once the schema is asked for.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::extension::EXTENSION_TYPE_NAME_KEY;
use arrow_schema::{DataType, Field, Fields, Schema, TimeUnit};
use chunkmill_task::error::Result;
use chunkmill_task::table::{ColumnError, MAX_COLUMNS, MAX_DEPTH, abridged};
use serde::{Deserialize, Serialize};

use super::not_a_row;
use super::rows::UUID_EXTENSION;
use crate::value::decimal::Digits;
use crate::value::{Items, Value, json};

type Unpickle<'a> = &'a dyn Fn(Value) -> Result<Vec<u8>>;

/// What the values of a column have been so far. A whole table is a column of dicts.
#[derive(Clone, Default, Serialize, Deserialize)]
pub enum Inferred {
    #[default]
    Nulls,
    /// Values of one type, by its name in Python.
    Scalars {
        name: String,
        needs_nanos: bool,
    },
    Numbers(Numbers),
    Lists(Box<Inferred>),
    Dicts(Members),
    /// No type holds them all, for this reason.
    Unfit(String),
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Numbers {
    has_floats: bool,
    has_decimals: bool,
    beyond_i64: bool,
    beyond_u64: bool,
    /// Whether a float would round one of the integers.
    beyond_f64: bool,
    whole_digits: i64,
    scale: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Members {
    columns: Vec<(String, Inferred)>,
    #[serde(skip)]
    positions: HashMap<Vec<u8>, usize>,
}

impl Inferred {
    /// No rows, of these columns if there are any.
    pub fn of_names(names: &[String]) -> Self {
        let columns = Vec::from_iter(names.iter().map(|name| (name.clone(), Self::Nulls)));
        if names.is_empty() { Self::Nulls } else { Self::Dicts(Members { columns, ..Members::default() }) }
    }

    /// `plain` gives the packed built-in value for one that is pickled, or why there is none.
    pub fn add(&mut self, value: Value, plain: Unpickle) {
        self.add_nested(value, plain, 0);
    }

    fn add_nested(&mut self, value: Value, plain: Unpickle, depth: usize) {
        let needs_nanos = matches!(
            value,
            Value::Time(nanos) | Value::Timestamp { nanos, .. } | Value::Duration(nanos) if nanos % 1000 != 0
        );
        match (&mut *self, value) {
            (Self::Unfit(_), _) | (_, Value::None) => {}
            _ if depth > MAX_DEPTH => *self = Self::Unfit(format!("nests more than {MAX_DEPTH} deep")),
            (_, Value::Pickled(_)) => match plain(value) {
                Ok(packed) => self.add_nested(Value::of(&packed), plain, depth),
                Err(cause) => *self = Self::Unfit(format!("holds a value that no column can ({cause})")),
            },
            (Self::Scalars { name, needs_nanos: own }, _) if name == value.type_name() => *own |= needs_nanos,
            (Self::Lists(element), Value::List(items) | Value::Tuple(items)) => {
                items.for_each(|item| element.add_nested(item, plain, depth + 1));
            }
            (Self::Dicts(members), Value::Dict(items)) => {
                if let Err(problem) = members.add(items, plain, depth) {
                    *self = Self::Unfit(problem);
                }
            }
            (_, Value::List(_) | Value::Tuple(_) | Value::Dict(_)) => {
                let is_dict = matches!(value, Value::Dict(_));
                self.unite(&if is_dict { Self::Dicts(Members::default()) } else { Self::Lists(Box::default()) });
                self.add_nested(value, plain, depth);
            }
            (_, Value::Int(_) | Value::BigInt(_) | Value::Float(_) | Value::Decimal(_)) => {
                let unfit =
                    || Self::Unfit(format!("holds the Decimal {}, which no decimal type can", json::shown(value)));
                self.unite(&Numbers::of(value).map_or_else(unfit, Self::Numbers));
            }
            _ => self.unite(&Self::Scalars { name: value.type_name().to_owned(), needs_nanos }),
        }
    }

    /// Notes what another has seen.
    pub fn unite(&mut self, other: &Self) {
        match (&mut *self, other) {
            (Self::Unfit(_), _) | (_, Self::Nulls) => {}
            (Self::Nulls, _) | (_, Self::Unfit(_)) => *self = other.clone(),
            (Self::Numbers(own), Self::Numbers(other)) => own.unite(other),
            (Self::Scalars { name, needs_nanos }, Self::Scalars { name: same, needs_nanos: also }) if name == same => {
                *needs_nanos |= also;
            }
            (Self::Lists(own), Self::Lists(other)) => own.unite(other),
            (Self::Dicts(own), Self::Dicts(other)) => {
                let unite = |(name, column): &(String, Self)| own.named(name.as_bytes()).map(|it| it.unite(column));
                if let Err(problem) = other.columns.iter().try_for_each(unite) {
                    *self = Self::Unfit(problem);
                }
            }
            _ => *self = Self::Unfit(format!("holds both {} and {} values", self.type_name(), other.type_name())),
        }
    }

    fn type_name(&self) -> &str {
        match self {
            Self::Scalars { name, .. } => name,
            Self::Numbers(Numbers { has_floats: true, .. }) => "float",
            Self::Numbers(Numbers { has_decimals: true, .. }) => "Decimal",
            Self::Numbers(_) => "int",
            Self::Lists(_) => "list",
            Self::Dicts(_) => "dict",
            Self::Nulls | Self::Unfit(_) => "NoneType",
        }
    }

    fn columns(&self) -> Result<&[(String, Self)]> {
        match self {
            Self::Nulls => Ok(&[]),
            Self::Dicts(members) => Ok(&members.columns),
            Self::Unfit(problem) => Err(format!("the dataset is no table: it {problem}").into()),
            other => Err(not_a_row(other.type_name()).into()),
        }
    }

    pub fn column_names(&self) -> Result<Vec<String>> {
        Ok(self.columns()?.iter().map(|(name, _)| name.clone()).collect())
    }

    pub fn schema(&self) -> Result<Schema> {
        Ok(Schema::new(fields(self.columns()?)?))
    }

    fn field(&self, name: &str) -> Result<Field, ColumnError> {
        let data_type = match self {
            Self::Nulls => DataType::Null,
            Self::Unfit(problem) => return Err(ColumnError::new(problem)),
            Self::Numbers(numbers) => numbers.data_type()?,
            Self::Lists(element) => DataType::List(element.field("element")?.into()),
            // Parquet has no struct without members.
            Self::Dicts(members) if members.columns.is_empty() => {
                let [key, value] = [("key", false), ("value", true)].map(|it| Field::new(it.0, DataType::Utf8, it.1));
                DataType::Map(Arc::new(Field::new_struct("key_value", vec![key, value], false)), false)
            }
            Self::Dicts(members) => DataType::Struct(fields(&members.columns)?),
            Self::Scalars { name: type_name, needs_nanos } => {
                let unit = if *needs_nanos { TimeUnit::Nanosecond } else { TimeUnit::Microsecond };
                match type_name.as_str() {
                    "bool" => DataType::Boolean,
                    "str" => DataType::Utf8,
                    "bytes" => DataType::Binary,
                    "date" => DataType::Date32,
                    "time" => DataType::Time64(unit),
                    "timedelta" => DataType::Duration(unit),
                    "datetime" => DataType::Timestamp(unit, None),
                    "UUID" => {
                        let metadata = HashMap::from([(EXTENSION_TYPE_NAME_KEY.to_owned(), UUID_EXTENSION.to_owned())]);
                        return Ok(Field::new(name, DataType::FixedSizeBinary(16), true).with_metadata(metadata));
                    }
                    _ => DataType::Timestamp(unit, Some("UTC".into())),
                }
            }
        };
        Ok(Field::new(name, data_type, true))
    }
}

fn fields(columns: &[(String, Inferred)]) -> Result<Fields, ColumnError> {
    columns.iter().map(|(name, column)| column.field(name).map_err(|error| error.within(name))).collect()
}

impl Members {
    fn add(&mut self, row: Items, plain: Unpickle, depth: usize) -> Result<(), String> {
        for (index, (key, value)) in row.pairs().enumerate() {
            let Value::Str(name) = key else {
                return Err(format!("has the {} {} as a name", key.type_name(), abridged(&json::shown(key))));
            };
            let is_expected = self.columns.get(index).is_some_and(|(expected, _)| expected.as_bytes() == name);
            let column = if is_expected { &mut self.columns[index].1 } else { self.named(name)? };
            column.add_nested(value, plain, depth + 1);
        }
        Ok(())
    }

    /// The column of this name, which is added if it is new.
    fn named(&mut self, name: &[u8]) -> Result<&mut Inferred, String> {
        let unindexed = self.columns.iter().enumerate().skip(self.positions.len());
        self.positions.extend(unindexed.map(|(position, (name, _))| (name.clone().into_bytes(), position)));
        let position = self.positions.get(name).copied().unwrap_or(self.columns.len());
        if position == MAX_COLUMNS {
            return Err(format!("has more than {MAX_COLUMNS} names; if they are data, give a map in schema="));
        }
        if position == self.columns.len() {
            let name = str::from_utf8(name).map_err(|_| "has a name that is not Unicode")?;
            self.columns.push((name.to_owned(), Inferred::Nulls));
        }
        Ok(&mut self.columns[position].1)
    }
}

impl Numbers {
    /// `None` for a decimal that is not finite.
    fn of(number: Value) -> Option<Self> {
        let none = Self::default();
        Some(match number {
            Value::Int(number) => Self {
                beyond_u64: number < 0,
                beyond_f64: number as f64 as i128 != i128::from(number),
                whole_digits: number.unsigned_abs().checked_ilog10().map_or(1, |log| i64::from(log) + 1),
                ..none
            },
            Value::BigInt(text) => Self {
                beyond_i64: true,
                beyond_u64: text.parse::<u64>().is_err(),
                beyond_f64: !text.parse::<i128>().is_ok_and(|number| number as f64 as i128 == number),
                whole_digits: Digits::parse(text)?.exponent,
                ..none
            },
            Value::Decimal(text) => {
                let digits = Digits::parse(text)?;
                Self { has_decimals: true, whole_digits: digits.exponent.max(0), scale: digits.scale.max(0), ..none }
            }
            _ => Self { has_floats: true, ..none },
        })
    }

    fn unite(&mut self, other: &Self) {
        self.has_floats |= other.has_floats;
        self.has_decimals |= other.has_decimals;
        self.beyond_i64 |= other.beyond_i64;
        self.beyond_u64 |= other.beyond_u64;
        self.beyond_f64 |= other.beyond_f64;
        self.whole_digits = self.whole_digits.max(other.whole_digits);
        self.scale = self.scale.max(other.scale);
    }

    fn data_type(self) -> Result<DataType, ColumnError> {
        Ok(match (self.has_floats, self.has_decimals, self.whole_digits + self.scale) {
            (true, true, _) => return Err(ColumnError::new("holds both float and Decimal values")),
            (true, ..) if self.beyond_f64 => {
                return Err(ColumnError::new("holds floats, and an int that a float would round"));
            }
            (true, ..) => DataType::Float64,
            (_, false, _) if !self.beyond_i64 => DataType::Int64,
            (_, false, _) if !self.beyond_u64 => DataType::UInt64,
            (.., ..=18) => DataType::Decimal128(18, self.scale as i8),
            (.., ..=38) => DataType::Decimal128(38, self.scale as i8),
            (.., ..=76) => DataType::Decimal256(76, self.scale as i8),
            _ => return Err(ColumnError::new("holds numbers of more than 76 digits")),
        })
    }
}
