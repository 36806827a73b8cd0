//! The conditions of `--where`: their syntax, and which values and ranges of values satisfy them.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use arrow_buffer::{BooleanBuffer, i256};
use arrow_schema::{DataType, Field};
use chunkmill_task::error::OptionsError;
use chunkmill_task::table::{Number, abridged};

use crate::values::{Column, Scalar, plain_type};

const SYNTAX: &str = "write COLUMN = VALUE with =, !=, <, <=, >, >= or \"is distinct from\", COLUMN in (VALUE, ...) or \
                      COLUMN is [not] null, join them with \"and\", and quote what holds spaces";

/// One comparison, as the user wrote it.
#[derive(Debug, PartialEq)]
pub struct Condition {
    pub column: String,
    operator: FilterOperator,
    values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum FilterOperator {
    /// Satisfied if the column stands in one of these orders to any of the values.
    Compare(&'static [Ordering]),
    /// Satisfied by null, and by any value that differs.
    IsDistinct,
    IsNull,
    IsNotNull,
}

const NOT_EQUAL: FilterOperator = FilterOperator::Compare(&[Less, Greater]);

#[derive(Clone, Copy, PartialEq)]
enum Token<'a> {
    Sign(&'a str),
    Word(&'a str),
    /// With its quotes.
    Quoted(&'a str),
}

fn next_token<'a>(rest: &mut &'a str) -> Option<Token<'a>> {
    const COMPARING: [char; 4] = ['=', '!', '<', '>'];
    let text = rest.trim_start();
    let until = |ends: &dyn Fn(char) -> bool| text.find(ends).unwrap_or(text.len());
    let (length, token): (_, fn(&'a str) -> Token<'a>) = match text.chars().next()? {
        quote @ ('\'' | '"' | '`') => {
            let mut end = 0;
            // A doubled quote stands for one.
            while text[end..].starts_with(quote) {
                end += text[end + 1..].find(quote)? + 2;
            }
            (end, Token::Quoted)
        }
        '(' | ')' | ',' => (1, Token::Sign),
        first if COMPARING.contains(&first) => (until(&|it| !COMPARING.contains(&it)), Token::Sign),
        _ => (until(&|it| it.is_whitespace() || COMPARING.contains(&it) || "(),".contains(it)), Token::Word),
    };
    *rest = &text[length..];
    Some(token(&text[..length]))
}

impl Token<'_> {
    fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) | Self::Sign(word) if word.eq_ignore_ascii_case(keyword))
    }

    fn text(self) -> Option<String> {
        match self {
            Self::Word(word) if !self.is("null") => Some(word.to_owned()),
            Self::Quoted(text) => Some(text[1..text.len() - 1].replace(&text[..1].repeat(2), &text[..1])),
            _ => None,
        }
    }
}

impl Condition {
    /// The conditions of all the texts.
    pub fn parse_all(texts: &[String]) -> Result<Vec<Self>, OptionsError> {
        let mut conditions = Vec::new();
        for text in texts {
            let (mut rest, bad) =
                (text.as_str(), || OptionsError(format!("bad --where {:?}; {SYNTAX}", abridged(text))));
            loop {
                conditions.push(Self::parse(&mut rest).ok_or_else(bad)?);
                if rest.trim().is_empty() {
                    break;
                }
                next_token(&mut rest).filter(|token| token.is("and")).ok_or_else(bad)?;
            }
        }
        Ok(conditions)
    }

    fn parse(rest: &mut &str) -> Option<Self> {
        let mut next = || next_token(rest);
        let (column, sign) = (next()?.text()?, next()?);
        let orders: &[Ordering] = match sign {
            Token::Sign("=" | "==") => &[Equal],
            Token::Sign("!=" | "<>") => &[Less, Greater],
            Token::Sign("<") => &[Less],
            Token::Sign("<=") => &[Less, Equal],
            Token::Sign(">") => &[Greater],
            Token::Sign(">=") => &[Greater, Equal],
            _ if sign.is("is") => {
                let word = next()?;
                if word.is("distinct") && next()?.is("from") {
                    return Some(Self { column, operator: FilterOperator::IsDistinct, values: vec![next()?.text()?] });
                }
                let (operator, last) =
                    if word.is("not") { (FilterOperator::IsNotNull, next()?) } else { (FilterOperator::IsNull, word) };
                return last.is("null").then_some(Self { column, operator, values: Vec::new() });
            }
            _ if sign.is("in") && next()?.is("(") => {
                let mut values = Vec::new();
                loop {
                    values.push(next()?.text()?);
                    match next()? {
                        Token::Sign(",") => {}
                        Token::Sign(")") => {
                            return Some(Self { column, operator: FilterOperator::Compare(&[Equal]), values });
                        }
                        _ => return None,
                    }
                }
            }
            _ => return None,
        };
        Some(Self { column, operator: FilterOperator::Compare(orders), values: vec![next()?.text()?] })
    }

    /// Reads the values as the column's type.
    pub fn bind(&self, field: &Field) -> Result<Predicate, OptionsError> {
        let literal = |text: &String| {
            Literal::parse(text, field).ok_or_else(|| {
                let (column, data_type) = (&self.column, field.data_type());
                OptionsError(format!(
                    "--where cannot compare {column:?}, which has the type {data_type}, with {text:?}"
                ))
            })
        };
        Ok(Predicate { operator: self.operator, literals: self.values.iter().map(literal).collect::<Result<_, _>>()? })
    }
}

struct Literal {
    value: Scalar<'static>,
    /// How `value` stands to what the user wrote, which may have more digits than the column, as in `age > 17.5`.
    rounding: Ordering,
}

impl Literal {
    fn parse(text: &str, field: &Field) -> Option<Self> {
        let (data_type, mut rounding) = (plain_type(field.data_type()), Equal);
        let mut cut = |scale| {
            let number = Number::parse(text)?;
            let (digits, is_exact) = number.scaled(scale)?;
            rounding = if is_exact {
                Equal
            } else if number.is_negative() {
                Greater
            } else {
                Less
            };
            i256::from_string(&digits)
        };
        let value = match (Scalar::parse("0", &data_type), &data_type) {
            _ if field.extension_type_name() == Some("arrow.uuid") => Scalar::Text(text.to_ascii_lowercase().into()),
            (Some(Scalar::Int(_)), _) | (_, DataType::Duration(_)) => Scalar::Int(cut(0)?.to_i128()?),
            (Some(Scalar::Decimal(_, scale)), _) => Scalar::Decimal(cut(scale)?, scale),
            (_, DataType::Float32) => Scalar::Float(text.parse::<f32>().ok()?.into()),
            (_, DataType::Float64) => Scalar::Float(text.parse().ok()?),
            (_, DataType::Null) => Scalar::Null,
            _ => Scalar::parse(text, &data_type)?.into_owned(),
        };
        Some(Self { value, rounding })
    }

    fn order_of(&self, value: &Scalar) -> Option<Ordering> {
        Some(value.compare(&self.value)?.then(self.rounding))
    }
}

/// A condition whose values have the type of its column.
pub struct Predicate {
    operator: FilterOperator,
    literals: Vec<Literal>,
}

/// What a row group's statistics say of a column. An unknown bound is null.
pub struct Bounds<'a> {
    pub min: Scalar<'a>,
    pub max: Scalar<'a>,
    pub may_have_nulls: bool,
    pub may_have_values: bool,
}

impl Predicate {
    /// `None` stands for a nested value. As in SQL, null satisfies no comparison.
    pub fn accepts(&self, value: Option<&Scalar>) -> bool {
        match (self.operator, value) {
            (FilterOperator::IsDistinct, _) => {
                value.is_none_or(|value| self.literals.iter().all(|literal| literal.order_of(value) != Some(Equal)))
            }
            (operator, Some(Scalar::Null)) => operator == FilterOperator::IsNull,
            (FilterOperator::Compare(orders), Some(value)) => self.literals.iter().any(|literal| {
                literal.order_of(value).map_or(self.operator == NOT_EQUAL, |order| orders.contains(&order))
            }),
            (operator, _) => operator == FilterOperator::IsNotNull,
        }
    }

    /// Which of a column's rows it [`accepts`](Self::accepts).
    pub fn accepted_rows(&self, column: &Column, rows: usize) -> BooleanBuffer {
        let compare = |orders: &[Ordering]| {
            self.literals.iter().try_fold(BooleanBuffer::new_unset(rows), |accepted, literal| {
                let accepts = |order: Option<Ordering>| {
                    order.map_or(self.operator == NOT_EQUAL, |order| orders.contains(&order.then(literal.rounding)))
                };
                Some(&accepted | &column.compare_each(rows, &literal.value, &accepts)?)
            })
        };
        let at_once = if let FilterOperator::Compare(orders) = self.operator { compare(orders) } else { None };
        at_once.unwrap_or_else(|| BooleanBuffer::collect_bool(rows, |row| self.accepts(column.scalar(row).as_ref())))
    }

    /// False only if no value within the bounds is accepted.
    pub fn may_accept(&self, bounds: &Bounds) -> bool {
        let orders = match self.operator {
            FilterOperator::IsNull => return bounds.may_have_nulls,
            FilterOperator::IsDistinct if bounds.may_have_nulls => return true,
            FilterOperator::Compare(orders) if bounds.may_have_values => orders,
            _ => return bounds.may_have_values,
        };
        // NaN differs from everything, and is in no bounds.
        let may_have_nan = self.operator == NOT_EQUAL && matches!(bounds.min, Scalar::Float(_));
        may_have_nan
            || self.literals.iter().any(|literal| {
                let (least, most) = (literal.order_of(&bounds.min), literal.order_of(&bounds.max));
                orders.iter().any(|order| (least.unwrap_or(Less)..=most.unwrap_or(Greater)).contains(order))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn predicate(text: &str, data_type: DataType) -> Predicate {
        Condition::parse_all(&[text.into()]).unwrap()[0].bind(&Field::new("a", data_type, true)).unwrap()
    }

    #[test]
    fn conditions_are_read_with_their_quotes() {
        let parsed = Condition::parse_all(&["a>=-1 AND \"b c\" in ('it''s', x) and d is not null".into()]).unwrap();
        let seen = Vec::from_iter(parsed.iter().map(|it| format!("{}:{}", it.column, it.values.join("|"))));
        assert_eq!(seen, ["a:-1", "b c:it's|x", "d:"]);
        for bad in ["", "a", "a =", "a = 1 or b = 2", "a = 'x", "a => 1", "a = null", "a in ()", "a = 1 and", "a = 1 '"]
        {
            assert!(Condition::parse_all(&[bad.into()]).is_err(), "{bad}");
        }
    }

    #[test]
    fn bounds_skip_exactly_the_ranges_that_hold_no_match() {
        for sign in ["=", "!=", "<", "<=", ">", ">="] {
            for literal in [-3.0, -1.5, -0.5, 0.0, 1.0, 1.5] {
                let predicate = predicate(&format!("a {sign} {literal}"), DataType::Int8);
                let holds = |value: i128| match (value as f64).total_cmp(&literal) {
                    Less => matches!(sign, "!=" | "<" | "<="),
                    Equal => matches!(sign, "=" | "<=" | ">="),
                    Greater => matches!(sign, "!=" | ">" | ">="),
                };
                for (min, max) in (-2..3).flat_map(|min| (min..3).map(move |max| (min, max))) {
                    assert_eq!(predicate.accepts(Some(&Scalar::Int(min))), holds(min), "{min} {sign} {literal}");
                    let bounds = Bounds {
                        min: Scalar::Int(min),
                        max: Scalar::Int(max),
                        may_have_nulls: true,
                        may_have_values: true,
                    };
                    let is_between = sign == "=" && (min as f64..max as f64).contains(&literal);
                    assert_eq!(predicate.may_accept(&bounds), (min..=max).any(holds) || is_between);
                }
            }
        }
    }

    #[test]
    fn a_whole_column_gives_what_each_row_does() {
        use arrow_array::types::Int8Type;
        use arrow_array::{Array, Decimal128Array, DictionaryArray, Float32Array, Int8Array, NullArray, StringArray};

        let arrays: [&dyn Array; 6] = [
            &Int8Array::from(vec![Some(9), Some(0), None, Some(1), Some(2), Some(-2)]).slice(1, 5),
            &Float32Array::from(vec![Some(1.5), None, Some(f32::NAN), Some(1.0), Some(-0.0)]),
            &Decimal128Array::from(vec![Some(15), Some(10), None, Some(-15)]).with_precision_and_scale(3, 1).unwrap(),
            &StringArray::from(vec![Some("1"), Some(""), None, Some("1.5"), Some("2")]),
            &DictionaryArray::<Int8Type>::from_iter([Some("1"), None, Some("2"), Some("1")]),
            &NullArray::new(2),
        ];
        for array in arrays {
            let column = Column::new(&Field::new("a", array.data_type().clone(), true), array).unwrap();
            for condition in ["= 1", "!= 1", "< 1.5", "<= 0", "> -1.55", ">= 1.5", "in (0, 1.5, 2)", "is null"] {
                let predicate = predicate(&format!("a {condition}"), array.data_type().clone());
                let by_row = (0..array.len()).map(|row| predicate.accepts(column.scalar(row).as_ref()));
                assert!(predicate.accepted_rows(&column, array.len()).iter().eq(by_row), "{array:?} {condition}");
            }
        }
    }

    #[test]
    fn nan_only_differs_and_null_is_only_null() {
        let [differs, equals] = ["a != 1", "a = 1"].map(|text| predicate(text, DataType::Float64));
        let (nan, one) = (Scalar::Float(f64::NAN), Scalar::Float(1.0));
        assert!(differs.accepts(Some(&nan)) && !equals.accepts(Some(&nan)) && !differs.accepts(Some(&Scalar::Null)));
        assert!(differs.may_accept(&Bounds {
            min: one.clone(),
            max: one,
            may_have_nulls: false,
            may_have_values: true
        }));
    }
}
