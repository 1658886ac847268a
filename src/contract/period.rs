//! A length of time as people write it, such as `90s` or `2h 30m`.

use std::{fmt, ops::Deref, str::FromStr, time::Duration};

use crate::contract::proto::v1::Rate;

#[derive(Debug, Clone, Copy)]
pub struct Period(pub Duration);

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            return Err("`M` could be minutes or months: write `m` or `months`".into());
        }
        humantime::parse_duration(&text.trim().to_lowercase())
            .map(Self)
            .map_err(|_| "expected a duration with its unit, such as \"90s\" or \"2h 30m\"".into())
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}

impl Deref for Period {
    type Target = Duration;

    fn deref(&self) -> &Duration {
        &self.0
    }
}

/// Reads `60/m`, `5/10s`, or a bare number for so many a second.
pub fn rate(text: &str) -> Result<Rate, String> {
    let (count, period) = text.split_once('/').unwrap_or((text, "s"));
    let one = if period.trim().starts_with(char::is_alphabetic) { "1" } else { "" };
    let period = format!("{one}{}", period.trim()).parse::<Period>()?;
    match (count.trim().parse(), period.0.try_into()) {
        (Ok(count @ 1..), Ok(period)) => Ok(Rate { count, period: Some(period) }),
        _ => Err("expected a whole number in a time, such as 10/s or 500/h".into()),
    }
}

#[cfg(test)]
#[test]
fn units_are_read_in_any_case_but_a_lone_capital_m() {
    let seconds = |text: &str| text.parse::<Period>().map(|period| period.as_secs());
    assert_eq!(
        ["2H", "30S", "30m", "30MIN", "1D 1h"].map(seconds),
        [7200, 30, 1800, 1800, 90_000].map(Ok)
    );
    for text in ["30M", "1H30M", "30 M"] {
        assert!(seconds(text).unwrap_err().contains("minutes or months"), "{text}");
    }
}
