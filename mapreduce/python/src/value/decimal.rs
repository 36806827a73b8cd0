//! A finite number as decimal digits, in which integers, floats and decimals can be compared exactly.

use std::cmp::Ordering;

use arrow_buffer::i256;

/// `0.DIGITS` times 10 to the `exponent`. The digits have no zero at either end, so zero has none.
#[derive(Debug, PartialEq, Eq)]
pub struct Digits {
    pub is_negative: bool,
    pub exponent: i64,
    pub digits: String,
    /// How many digits were written after the point, less the exponent. It is 2 for `1.50`.
    pub scale: i64,
}

impl Digits {
    /// `None` for NaN and the infinities.
    pub fn parse(text: &str) -> Option<Self> {
        let unsigned = text.trim_start_matches('-');
        let (number, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let ((whole, fraction), power) = (number.split_once('.').unwrap_or((number, "")), power.parse::<i64>().ok()?);
        let all = Some([whole, fraction].concat()).filter(|all| all.bytes().all(|byte| byte.is_ascii_digit()))?;
        let significant = all.trim_start_matches('0');
        let exponent =
            if significant.is_empty() { 0 } else { significant.len() as i64 - fraction.len() as i64 + power };
        Some(Self {
            is_negative: text.starts_with('-') && !significant.is_empty(),
            exponent,
            digits: significant.trim_end_matches('0').to_owned(),
            scale: fraction.len() as i64 - power,
        })
    }

    /// How this stands to the float that is nearest to it.
    pub fn compare_with_nearest(&self, nearest: f64) -> Ordering {
        // No float has more than 767 digits. Most are told apart by far fewer.
        let magnitude = [self.digits.len().min(750) + 17, 767].into_iter().map(|precision| {
            match Self::parse(&format!("{:.precision$e}", nearest.abs())) {
                None => Ordering::Less,
                Some(other) if other.digits.is_empty() => self.digits.len().cmp(&0),
                Some(other) => (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits)),
            }
        });
        let order = magnitude.into_iter().find(|order| order.is_ne()).unwrap_or(Ordering::Equal);
        if self.is_negative { order.reverse() } else { order }
    }

    /// The number as an integer and a count of its digits that follow the point, which is at least `least_scale`.
    /// `None` if that takes more than 76 digits.
    pub fn scaled(&self, least_scale: i64) -> Option<(i256, i8)> {
        let own_scale = self.digits.len() as i64 - self.exponent;
        let scale = own_scale.max(least_scale).max(0);
        if scale > 76 || self.exponent + scale > 76 {
            return None;
        }
        let sign = if self.is_negative { "-" } else { "" };
        let text = format!("{sign}0{}{}", self.digits, "0".repeat((scale - own_scale) as usize));
        Some((i256::from_string(&text)?, scale as i8))
    }
}
