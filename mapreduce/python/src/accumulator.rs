//! The running value of one aggregate of one group. Nulls are left out, as in SQL.

use std::cmp::Ordering;

use arrow_buffer::i256;
use chunkmill_parquet::internal::Scalar;
use chunkmill_task::table::ColumnError;

use crate::value::decimal::Digits;
use crate::value::key::{self, Containers};
use crate::value::{Value, pack_scalar};

/// How values come into an accumulator. Partial results of `Count` are merged by `Sum`, and the others by themselves.
#[derive(Clone, Copy, PartialEq)]
pub enum Fold {
    Count,
    Sum,
    /// Keeps the value that stands in this order to all others.
    Extreme(Ordering),
}

/// It takes two words, since a map holds millions.
#[derive(Clone, Default)]
pub enum Accumulator {
    #[default]
    Empty,
    Int(i64),
    Float(f64),
    Exact(Box<ExactSum>),
    /// A value's canonical form as a key, and its packed form.
    Extreme(Box<(Vec<u8>, Vec<u8>)>),
}

/// A sum of decimals, or of integers that has outgrown 64 bits.
#[derive(Clone)]
pub struct ExactSum {
    digits: i256,
    scale: i8,
    is_decimal: bool,
}

fn overflow() -> ColumnError {
    ColumnError::new("has a sum that overflows; integers have 64 bits, and decimals 76 digits")
}

impl Accumulator {
    /// The value has no pickles.
    #[inline]
    pub fn add(&mut self, fold: Fold, value: Value) -> Result<(), ColumnError> {
        match (fold, &mut *self, value) {
            (_, _, Value::None) => {}
            (Fold::Count, Self::Int(count), _) => *count += 1,
            (Fold::Count, ..) => *self = Self::Int(1),
            (_, Self::Empty, Value::Int(number)) => *self = Self::Int(number),
            (_, Self::Empty, Value::Float(number)) => *self = Self::Float(number),
            (Fold::Sum, Self::Int(sum), Value::Int(number)) if let Some(next) = sum.checked_add(number) => *sum = next,
            (Fold::Sum, Self::Float(sum), Value::Float(number)) => *sum += number,
            (Fold::Sum, ..) => return self.add_to_sum(value),
            (Fold::Extreme(order), Self::Int(best), Value::Int(number)) => {
                *best = if number.cmp(best) == order { number } else { *best };
            }
            (Fold::Extreme(order), Self::Float(best), Value::Float(number))
                if let Some(found) = number.partial_cmp(best) =>
            {
                *best = if found == order { number } else { *best };
            }
            (Fold::Extreme(order), ..) => return self.keep_extreme(order, value),
        }
        Ok(())
    }

    /// The same as adding an integer to a sum, for the loops over a column.
    #[inline(always)]
    pub fn add_integer(&mut self, number: i64) -> Result<(), ColumnError> {
        let sum = if let Self::Int(sum) = self { *sum } else { 0 };
        match sum.checked_add(number) {
            Some(sum) if matches!(self, Self::Empty | Self::Int(_)) => {
                *self = Self::Int(sum);
                Ok(())
            }
            _ => self.add_to_sum(Value::Int(number)),
        }
    }

    #[inline(never)]
    fn add_to_sum(&mut self, value: Value) -> Result<(), ColumnError> {
        let exact = |digits, scale, is_decimal| ExactSum { digits, scale, is_decimal };
        self.add_exact(match value {
            Value::Bool(truth) => return self.add(Fold::Sum, Value::Int(truth.into())),
            Value::Float(number) => {
                *self = Self::Float(self.as_float_sum()? + number);
                return Ok(());
            }
            Value::Int(number) => exact(i256::from_i128(number.into()), 0, false),
            Value::BigInt(text) | Value::Decimal(text) => {
                let scaled = Digits::parse(text).and_then(|digits| digits.scaled(digits.scale));
                scaled
                    .map(|(digits, scale)| exact(digits, scale, matches!(value, Value::Decimal(_))))
                    .ok_or_else(overflow)?
            }
            _ => return Err(ColumnError::new(format!("holds a {}, which cannot be summed", value.type_name()))),
        })
    }

    /// Adds a decimal of Arrow's to a sum.
    pub fn add_decimal(&mut self, digits: i256, scale: i8) -> Result<(), ColumnError> {
        self.add_exact(ExactSum { digits, scale, is_decimal: true })
    }

    fn add_exact(&mut self, mut more: ExactSum) -> Result<(), ColumnError> {
        match self {
            Self::Exact(sum) => sum.add(&more).ok_or_else(overflow)?,
            Self::Float(sum) => *sum += Self::Exact(more.into()).as_float_sum()?,
            Self::Int(sum) => {
                more.add(&ExactSum { digits: i256::from_i128((*sum).into()), scale: 0, is_decimal: false })
                    .ok_or_else(overflow)?;
                *self = Self::Exact(more.into());
            }
            Self::Empty | Self::Extreme(_) => *self = Self::Exact(more.into()),
        }
        Ok(())
    }

    fn as_float_sum(&self) -> Result<f64, ColumnError> {
        match self {
            Self::Exact(sum) if sum.is_decimal => Err(ColumnError::new("holds both float and Decimal values")),
            _ => Ok(self.to_f64()),
        }
    }

    /// The nearest float to a sum.
    pub fn to_f64(&self) -> f64 {
        match self {
            Self::Int(sum) => *sum as f64,
            Self::Float(sum) => *sum,
            Self::Exact(sum) => Scalar::Decimal(sum.digits, sum.scale).to_string().parse().unwrap_or(f64::NAN),
            Self::Empty | Self::Extreme(_) => 0.0,
        }
    }

    fn keep_extreme(&mut self, order: Ordering, value: Value) -> Result<(), ColumnError> {
        let canonical = |value| {
            let mut bytes = Vec::new();
            let unordered = |name| ColumnError::new(format!("holds a {name}, which has no order"));
            key::write(value, Containers::Refused, &mut bytes).map(|()| bytes).map_err(unordered)
        };
        let candidate = canonical(value)?;
        let wins = match self {
            Self::Extreme(best) => candidate.cmp(&best.0) == order,
            Self::Int(best) => candidate.cmp(&canonical(Value::Int(*best))?) == order,
            Self::Float(best) => candidate.cmp(&canonical(Value::Float(*best))?) == order,
            Self::Empty | Self::Exact(_) => true,
        };
        if wins {
            *self = Self::Extreme(Box::new((candidate, value.to_packed())));
        }
        Ok(())
    }

    /// What it holds on the heap.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Exact(_) => size_of::<ExactSum>(),
            Self::Extreme(best) => 96 + best.0.len() + best.1.len(),
            _ => 0,
        }
    }

    #[inline]
    pub fn pack(&self, out: &mut Vec<u8>) {
        match self {
            Self::Empty => Value::None.pack(out),
            Self::Int(number) => Value::Int(*number).pack(out),
            Self::Float(number) => Value::Float(*number).pack(out),
            Self::Exact(sum) if sum.is_decimal => pack_scalar(&Scalar::Decimal(sum.digits, sum.scale), out),
            Self::Exact(sum) => match sum.digits.to_i128() {
                Some(number) => pack_scalar(&Scalar::Int(number), out),
                None => Value::BigInt(&sum.digits.to_string()).pack(out),
            },
            Self::Extreme(best) => out.extend_from_slice(&best.1),
        }
    }

    /// Only a whole sum must fit 64 bits, so the order of the rows makes no difference.
    pub fn check_sum(&self) -> Result<(), ColumnError> {
        match self {
            Self::Exact(sum) if !sum.is_decimal && sum.digits.to_i128().is_none_or(|it| i64::try_from(it).is_err()) => {
                Err(overflow())
            }
            _ => Ok(()),
        }
    }
}

impl ExactSum {
    fn add(&mut self, other: &Self) -> Option<()> {
        let scale = self.scale.max(other.scale);
        let rescaled = |it: &Self| match scale.abs_diff(it.scale) {
            0 => Some(it.digits),
            shift => it.digits.checked_mul(i256::from_i128(10).checked_pow(shift.into())?),
        };
        *self = Self {
            digits: rescaled(self)?.checked_add(rescaled(other)?)?,
            scale,
            is_decimal: self.is_decimal || other.is_decimal,
        };
        Some(())
    }
}
