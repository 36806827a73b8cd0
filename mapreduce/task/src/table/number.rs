//! A number as it is written, and which binary types hold it exactly.

/// The most digits of any decimal type.
const MAX_DIGITS: i64 = 76;

/// So many digits always fit in a `u64`.
const U64_DIGITS: usize = 19;
/// The powers of ten that a short number may be divided by. Each is exact.
const POWERS_OF_TEN: [f64; 15] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12, 1e13, 1e14];

/// A number in JSON's syntax, which has no `+` in front and no leading zeros.
#[derive(Clone, Copy, Debug)]
pub struct Number<'a> {
    text: &'a str,
    whole: &'a [u8],
    pub(super) fraction: &'a [u8],
    pub(super) exponent: Option<i32>,
    /// All digits as one integer, which may have wrapped around.
    wrapped: u64,
}

impl<'a> Number<'a> {
    /// `None` if the text is anything else, such as `007`.
    #[inline(always)]
    pub fn parse(text: &'a str) -> Option<Self> {
        let mut wrapped = 0_u64;
        let mut digits = |bytes: &'a [u8]| {
            let mut count = 0;
            while let Some(digit @ b'0'..=b'9') = bytes.get(count) {
                wrapped = wrapped.wrapping_mul(10).wrapping_add((digit - b'0').into());
                count += 1;
            }
            Some(bytes.split_at(count)).filter(|_| count > 0)
        };
        let (whole, rest) = digits(text.strip_prefix('-').unwrap_or(text).as_bytes())?;
        let (fraction, rest) = if let [b'.', rest @ ..] = rest { digits(rest)? } else { (&[][..], rest) };
        let exponent = match rest {
            [] => None,
            [b'e' | b'E', power @ ..] => Some(text[text.len() - power.len()..].parse().ok()?),
            _ => return None,
        };
        (whole.len() == 1 || whole[0] != b'0').then_some(Self { text, whole, fraction, exponent, wrapped })
    }

    /// All digits as one integer, if they are sure to fit.
    #[inline]
    fn digits(&self) -> Option<u64> {
        let fits = || match self.whole {
            b"0" => self.fraction.iter().skip_while(|&&digit| digit == b'0').count() <= U64_DIGITS,
            _ => false,
        };
        (self.whole.len() + self.fraction.len() <= U64_DIGITS || fits()).then_some(self.wrapped)
    }

    /// Its value, if it is written as an integer and fits.
    #[inline]
    pub fn to_i64(&self) -> Option<i64> {
        let digits = self.digits().filter(|_| self.is_integer())?;
        if self.is_negative() { 0_i64.checked_sub_unsigned(digits) } else { digits.try_into().ok() }
    }

    /// Whether it has a minus sign.
    #[inline]
    pub fn is_negative(&self) -> bool {
        self.text.starts_with('-')
    }

    /// Whether it is written without a point and an exponent.
    #[inline]
    pub(super) fn is_integer(&self) -> bool {
        self.fraction.is_empty() && self.exponent.is_none()
    }

    /// How many digits come before and after the point, when it is written without an exponent.
    #[inline]
    pub(super) fn digit_counts(&self) -> (u32, u32) {
        let exponent = i64::from(self.exponent.unwrap_or(0));
        let count = |digits: i64| digits.clamp(0, 1000) as u32;
        (count(self.whole.len() as i64 + exponent), count(self.fraction.len() as i64 - exponent))
    }

    /// The digits without zeros at either end, and the power of ten that they are multiplied by.
    fn significand(&self) -> (String, i64) {
        let all = String::from_iter(self.whole.iter().chain(self.fraction).map(|&digit| char::from(digit)));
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
    #[inline]
    pub fn to_f64(&self) -> Option<f64> {
        if !self.is_short() {
            return self.long_to_f64();
        }
        // Both operands are exact, so the quotient is the nearest.
        let magnitude = self.wrapped as i64 as f64 / POWERS_OF_TEN[self.fraction.len()];
        Some(if self.is_negative() { -magnitude } else { magnitude })
    }

    fn long_to_f64(&self) -> Option<f64> {
        let nearest = self.text.parse::<f64>().ok().filter(|nearest| nearest.is_finite())?;
        (self.is_within_half_a_digit(nearest) || self.is_printed_by(nearest)).then_some(nearest)
    }

    /// Whether the float is sure to round to this number's digits. It settles nearly all floats that a program has
    /// printed, and far sooner than printing them again.
    fn is_within_half_a_digit(&self, nearest: f64) -> bool {
        let decimals = self.fraction.len() as i64 - i64::from(self.exponent.unwrap_or(0));
        let (Some(digits), 0..=27, true) = (self.digits(), decimals, nearest.is_normal()) else { return false };
        // The float is `mantissa` times 2 to the `power`. Times 10 to the `decimals`, it is `scaled` / 2 ^ `shift`.
        let bits = nearest.abs().to_bits();
        let (mantissa, power) = (bits & ((1 << 52) - 1) | 1 << 52, (bits >> 52) as i64 - 1075);
        let scaled = u128::from(mantissa) * u128::from(5_u64.pow(decimals as u32));
        match -(power + decimals) {
            shift @ -11..=0 => scaled << -shift == u128::from(digits),
            shift @ 1..=120 => {
                let half = 1 << (shift - 1);
                (scaled + half) >> shift == u128::from(digits) && scaled & (2 * half - 1) != half
            }
            _ => false,
        }
    }

    /// Whether the float gives this number when it is printed, either with as many digits or with the fewest.
    fn is_printed_by(&self, float: f64) -> bool {
        if self.is_integer() {
            return format!("{float:.0}") == self.text;
        }
        let decimals = self.significand().0.len().clamp(1, 800) - 1;
        self.equals(&format!("{float:e}")) || self.equals(&format!("{float:.decimals$e}"))
    }

    /// As [`to_f64`](Self::to_f64), for an `f32`.
    pub fn to_f32(&self) -> Option<f32> {
        let nearest = self.text.parse::<f32>().ok()?;
        (self.equals(&format!("{nearest:e}")) || self.to_f64() == Some(nearest.into())).then_some(nearest)
    }

    /// Whether it has so few digits that an `f64` is sure to keep them.
    #[inline]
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
    fn arithmetic_agrees_with_parsing_and_printing() {
        let (mut rng, mut exact) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..20_000 {
            let float = (rng.f64() - 0.5) * 10_f64.powi(rng.i32(-14..22));
            let (decimals, integer) = (rng.usize(..22), rng.i64(..) >> rng.u8(..64));
            let near = format!("{float:.decimals$}{}", rng.u8(..10));
            let printed = [format!("{float}"), format!("{float:.decimals$}"), format!("{float:.decimals$e}")];
            let limits = (i128::from(integer.signum()) << 63) + i128::from(rng.i8(-2..2));
            for text in printed.into_iter().chain([near, integer.to_string(), limits.to_string()]) {
                let (Some(number), Ok(nearest)) = (Number::parse(&text), text.parse::<f64>()) else { continue };
                let expected = number.is_printed_by(nearest).then_some(nearest.to_bits());
                assert_eq!(
                    (number.to_f64().map(f64::to_bits), number.to_i64()),
                    (expected, text.parse().ok()),
                    "{text}"
                );
                exact += usize::from(expected.is_some());
            }
        }
        assert!((50_000..110_000).contains(&exact), "{exact}");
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
