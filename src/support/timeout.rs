//! A length of time, as plans and flags write it.

use std::str::FromStr;
use std::time::Duration;

use super::yaml::text_field;

pub struct Timeout(pub Duration);

impl Timeout {
    pub const DEFAULT: Duration = Duration::from_secs(600);
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
}

impl FromStr for Timeout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match humantime::parse_duration(text) {
            Ok(duration) if (Duration::from_secs(1)..=Self::LONGEST).contains(&duration) => {
                Ok(Self(duration))
            }
            _ => Err(format!(
                "`{text}` is not a duration from `1s` to `365d`, such as `90s` or `1h30m`"
            )),
        }
    }
}

text_field!(Timeout);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    text.parse().map(|Timeout(duration)| duration)
}
