//! A number as it is written, and which binary types hold it exactly.

/// The most digits of any decimal type.
const MAX_DIGITS: i64 = 76;

/// A number in JSON's syntax, which has no `+` in front and no leading zeros.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    text: &'a str,
    whole: &'a str,
    pub(super) fraction: &'a str,
    pub(super) exponent: Option<i32>,
}

impl<'a> Number<'a> {
    /// `None` if the text is anything else, such as `007`.
    pub fn parse(text: &'a str) -> Option<Self> {
        let digits = |text: &'a str| text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let (whole, rest) = digits(text.strip_prefix('-').unwrap_or(text));
        let (fraction, rest) = match rest.strip_prefix('.') {
            Some(rest) => Some(digits(rest)).filter(|(fraction, _)| !fraction.is_empty())?,
            None => ("", rest),
        };
        let exponent = if rest.is_empty() { None } else { Some(rest.strip_prefix(['e', 'E'])?.parse().ok()?) };
        let is_plain = whole.len() == 1 || whole.starts_with(|first| first != '0');
        is_plain.then_some(Self { text, whole, fraction, exponent })
    }

    /// Whether it has a minus sign.
    pub fn is_negative(&self) -> bool {
        self.text.starts_with('-')
    }

    /// Whether it is written without a point and an exponent.
    pub(super) fn is_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_none()
    }

    /// How many digits come before and after the point, when it is written without an exponent.
    pub(super) fn digit_counts(&self) -> (u32, u32) {
        let exponent = i64::from(self.exponent.unwrap_or(0));
        let count = |digits: i64| digits.clamp(0, 1000) as u32;
        (count(self.whole.len() as i64 + exponent), count(self.fraction.len() as i64 - exponent))
    }

    /// The digits without zeros at either end, and the power of ten that they are multiplied by.
    fn significand(&self) -> (String, i64) {
        let all = [self.whole, self.fraction].concat();
        let digits = all.trim_end_matches('0');
        let power = i64::from(self.exponent.unwrap_or(0)) + self.whole.len() as i64 - digits.len() as i64;
        (digits.trim_start_matches('0').to_owned(), if digits.is_empty() { 0 } else { power })
    }

    /// The number times 10 to the `scale`, cut to an integer, and whether nothing was cut. `None` if that is too long
    /// for any decimal type.
    pub fn scaled(&self, scale: i8) -> Option<(String, bool)> {
        let (digits, power) = self.significand();
        let length = digits.len() as i64 + power + i64::from(scale);
        if digits.is_empty() || length <= 0 {
            return Some(("0".to_owned(), digits.is_empty()));
        }
        let (sign, width) = (if self.is_negative() { "-" } else { "" }, length as usize);
        (length <= MAX_DIGITS).then(|| (format!("{sign}{digits:0<width$.width$}"), width >= digits.len()))
    }

    /// The nearest `f64`, if that gives the same digits back.
    pub fn to_f64(&self) -> Option<f64> {
        let nearest = self.text.parse::<f64>().ok().filter(|nearest| nearest.is_finite())?;
        let is_exact = self.is_short()
            || match self.is_integer() {
                true => format!("{nearest:.0}") == self.text,
                false => {
                    let decimals = self.significand().0.len().clamp(1, 800) - 1;
                    self.equals(&format!("{nearest:e}")) || self.equals(&format!("{nearest:.decimals$e}"))
                }
            };
        is_exact.then_some(nearest)
    }

    /// As [`to_f64`](Self::to_f64), for an `f32`.
    pub fn to_f32(&self) -> Option<f32> {
        let nearest = self.text.parse::<f32>().ok()?;
        (self.equals(&format!("{nearest:e}")) || self.to_f64() == Some(nearest.into())).then_some(nearest)
    }

    /// Whether it has so few digits that an `f64` is sure to keep them.
    pub(super) fn is_short(&self) -> bool {
        self.exponent.is_none() && self.whole.len() + self.fraction.len() <= f64::DIGITS as usize
    }

    fn equals(&self, other: &str) -> bool {
        Number::parse(other).is_some_and(|other| other.significand() == self.significand())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_float_is_taken_only_if_it_gives_the_digits_back() {
        let is_exact = |text| Number::parse(text).unwrap().to_f64().is_some();
        for text in ["0.1", "0.10000000000000001", "0.30000000000000004", "1e300", "5e-324", "9007199254740992", "0e9"]
        {
            assert!(is_exact(text), "{text}");
        }
        for text in ["9007199254740993", "0.1234567890123456789", "1e999", "1e-999", "12345678901234567.89"] {
            assert!(!is_exact(text), "{text}");
        }
        assert!(["007", "+1", "1.", ".5", "1e", "-", "", "1 "].iter().all(|text| Number::parse(text).is_none()));
    }

    #[test]
    fn scaling_says_whether_it_cut_digits() {
        let scaled = |text, scale| Number::parse(text).unwrap().scaled(scale);
        assert_eq!(scaled("-12.50", 3), Some(("-12500".into(), true)));
        assert_eq!(scaled("12.55", 1), Some(("125".into(), false)));
        assert_eq!(scaled("0.004", 2), Some(("0".into(), false)));
        assert_eq!((scaled("1.5e3", 0), scaled("1e99", 0)), (Some(("1500".into(), true)), None));
    }
}
