//! The exact value of a JSON number.

use std::{cmp::Ordering, fmt};

/// `0.DIGITS x 10^magnitude`, with no zero at either end of the digits. Zero has no digits.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Decimal {
    negative: bool,
    digits: String,
    magnitude: i64,
}

impl Decimal {
    /// Reads the text of a JSON number. `None` if its exponent has over 15 digits.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let exponent = exponent.parse::<i64>().ok().filter(|e| e.unsigned_abs() < 10u64.pow(15))?;
        let unsigned = mantissa.trim_start_matches('-');
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        if significant.is_empty() {
            return Some(Self { negative: false, digits: String::new(), magnitude: 0 });
        }
        Some(Self {
            negative: mantissa.starts_with('-'),
            digits: significant.trim_end_matches('0').to_owned(),
            magnitude: significant.len() as i64 - fraction.len() as i64 + exponent,
        })
    }

    /// The power of ten of the last digit.
    fn scale(&self) -> i64 {
        self.magnitude - self.digits.len() as i64
    }

    pub fn is_integer(&self) -> bool {
        self.scale() >= 0
    }

    /// `None` if the divisor is zero or has more digits than 64 bits hold.
    pub fn is_multiple_of(&self, divisor: &Self) -> Option<bool> {
        let modulus = u128::from(divisor.digits.parse::<u64>().ok()?);
        if self.digits.is_empty() {
            return Some(true);
        }
        // The digits end in no zero, so a finer last digit cannot divide evenly.
        let Ok(shift) = usize::try_from(self.scale() - divisor.scale()) else { return Some(false) };
        // Zeros only supply factors of 2 and 5, and the modulus has at most 64 of either.
        let zeros = std::iter::repeat_n(b'0', shift.min(64));
        let digits = self.digits.bytes().chain(zeros);
        Some(digits.fold(0, |rest, digit| (rest * 10 + u128::from(digit - b'0')) % modulus) == 0)
    }

    fn sign(&self) -> i8 {
        match (self.digits.is_empty(), self.negative) {
            (true, _) => 0,
            (false, true) => -1,
            (false, false) => 1,
        }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let size = (self.magnitude, &self.digits).cmp(&(other.magnitude, &other.digits));
        self.sign().cmp(&other.sign()).then(if self.negative { size.reverse() } else { size })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.negative { "-" } else { "" };
        write!(f, "{sign}0.{}0e{}", self.digits, self.magnitude)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn number(text: &str) -> Decimal {
        Decimal::parse(text).unwrap()
    }

    #[test]
    fn numbers_are_ordered_by_exact_value() {
        let rising = [
            "-1e400",
            "-10",
            "-9.5",
            "-1e-400",
            "0",
            "1e-400",
            "0.69999999999999999999",
            "0.7",
            "1",
            "9007199254740992",
            "9007199254740993",
            "1e400",
        ];
        for pair in rising.windows(2) {
            assert!(number(pair[0]) < number(pair[1]), "{pair:?}");
        }
        for (a, b) in [("1", "1.0"), ("100", "1E+2"), ("-0", "0.0e7"), ("0.05", "5e-2")] {
            assert_eq!(number(a), number(b));
        }
    }

    #[test]
    fn multiples_are_exact() {
        for (value, divisor, expected) in [
            ("0.07", "0.01", true),
            ("0.075", "0.01", false),
            ("1e400", "8", true),
            ("1e400", "3", false),
            ("9007199254740993", "2", false),
            ("0", "7", true),
            ("-300", "1.5e2", true),
        ] {
            assert_eq!(number(value).is_multiple_of(&number(divisor)), Some(expected), "{value}");
        }
    }
}
