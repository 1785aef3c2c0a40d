//! Moments, as key files and signatures state them.

use std::fmt;
use std::ops::{Add, Sub};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use wire::Serial;

/// Seconds since 1970, in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Time(pub i64);

impl Time {
    pub fn now() -> Self {
        Self(Timestamp::now().as_second())
    }

    /// Reads `YYYYMMDDHHMMSS`, `YYYYMMDD`, `now`, or an offset from `now` such as `+30d`.
    pub fn parse(text: &str, now: Self) -> Result<Self, String> {
        let seconds =
            |offset| u32::try_from(humantime::parse_duration(offset).ok()?.as_secs()).ok();
        let time = match text.strip_prefix("now").unwrap_or(text).split_at_checked(1) {
            None if text == "now" => Some(now),
            Some(("+", offset)) => seconds(offset).map(|seconds| now + seconds),
            Some(("-", offset)) => seconds(offset).map(|seconds| now - seconds),
            _ if text.len() == 8 => Self::from_digits(&format!("{text}000000")),
            _ => Self::from_digits(text),
        };
        time.filter(|time| time.0 >= 0).ok_or_else(|| {
            format!(
                "`{text}` is no time: write YYYYMMDDHHMMSS (UTC), `now`, or an offset like +30d"
            )
        })
    }

    pub(crate) fn from_digits(text: &str) -> Option<Self> {
        let time = Timestamp::strptime("%Y%m%d%H%M%S %z", format!("{text} +0000")).ok()?;
        (text.len() == 14).then_some(Self(time.as_second()))
    }

    /// The time nearest to this one that a signature's field can mean (RFC 4034 §3.1.5).
    pub fn resolve(self, field: Serial) -> Self {
        Self(self.0 + i64::from(field.0.wrapping_sub(self.field().0).cast_signed()))
    }

    pub fn field(self) -> Serial {
        Serial(self.0 as u32)
    }
}

impl Add<u32> for Time {
    type Output = Self;

    fn add(self, seconds: u32) -> Self {
        Self(self.0 + i64::from(seconds))
    }
}

impl Sub<u32> for Time {
    type Output = Self;

    fn sub(self, seconds: u32) -> Self {
        Self(self.0 - i64::from(seconds))
    }
}

/// `YYYYMMDDHHMMSS`.
impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let time = Timestamp::from_second(self.0).unwrap_or(Timestamp::MAX);
        time.strftime("%Y%m%d%H%M%S").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_dates_and_offsets() {
        let read = |text| Time::parse(text, Time(100)).ok().map(|time| time.0);
        let texts = ["now", "+1d", "now-1m", "19700102", "19700101000102"];
        assert_eq!(texts.map(read), [100, 86500, 40, 86400, 62].map(Some));
        assert_eq!(["", "é", "1970", "19701301", "+x", "nowhere"].map(read), [None; 6]);
        assert_eq!(Time(62).to_string(), "19700101000102");
    }

    #[test]
    fn signature_times_wrap_round() {
        let now = Time((1 << 32) - 5);
        assert_eq!(now.resolve((now + 10).field()), now + 10);
    }
}
