//! When a plan may run.

use std::fmt;
use std::str::FromStr;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, Zoned};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::support::yaml::text_field;

/// Outside these hours nothing starts, and a run pauses when they end.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The days on which it opens, such as `[sat, sun]`. The default is every day.
    #[serde(default)]
    days: Vec<Day>,
    /// `HH:MM`.
    start: Clock,
    /// `HH:MM`. One that is not after `start` is on the next day.
    end: Clock,
    /// Such as `Europe/Dublin`. The default is `UTC`.
    timezone: Option<Zone>,
}

/// One period during which a window is open.
pub struct Opening {
    pub start: Zoned,
    pub end: Zoned,
}

impl Opening {
    pub fn includes(&self, at: Timestamp) -> bool {
        (self.start.timestamp()..self.end.timestamp()).contains(&at)
    }
}

/// Shows the start, such as `Sat 2026-01-03 01:00 GMT`.
impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.start.strftime("%a %Y-%m-%d %H:%M %Z").fmt(f)
    }
}

impl Window {
    /// Returns the opening that includes `at`, or else the next. Adjacent openings count as one.
    pub fn around(&self, at: Timestamp) -> Option<Opening> {
        let zone = self.timezone.as_ref().map_or(TimeZone::UTC, |zone| zone.0.clone());
        let yesterday = at.to_zoned(zone.clone()).date().yesterday().ok()?;
        // Search two weeks, since a daylight saving change can remove a whole opening.
        let openings = yesterday.series(1.day()).take(16).filter_map(|date| self.on(date, &zone));
        let mut openings = openings.filter(|opening| opening.end.timestamp() > at);
        let mut first = openings.next()?;
        for next in openings {
            if next.start != first.end {
                break;
            }
            first.end = next.end;
        }
        Some(first)
    }

    /// Returns the opening that starts on `date`. When the clocks change, a skipped time moves
    /// later by the gap, and a repeated time means the first of the two.
    fn on(&self, date: Date, zone: &TimeZone) -> Option<Opening> {
        let is_chosen = self.days.is_empty() || self.days.iter().any(|day| day.0 == date.weekday());
        let last = if self.end.0 > self.start.0 { date } else { date.tomorrow().ok()? };
        let start = date.to_datetime(self.start.0).to_zoned(zone.clone()).ok()?;
        let end = last.to_datetime(self.end.0).to_zoned(zone.clone()).ok()?;
        (is_chosen && start < end).then_some(Opening { start, end })
    }
}

#[derive(Clone)]
struct Day(Weekday);

impl FromStr for Day {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
        let typed = text.to_lowercase();
        let mut days = names.iter().zip(Weekday::Monday.cycle_forward());
        let day = days.find(|(name, _)| typed.len() >= 3 && name.starts_with(&typed));
        day.map(|(_, day)| Self(day))
            .ok_or_else(|| format!("`{text}` is not a day such as `mon` or `sat`"))
    }
}

#[derive(Clone)]
struct Clock(Time);

impl FromStr for Clock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = if text == "24:00" { "00:00" } else { text };
        let time = Time::strptime("%H:%M", time).or_else(|_| Time::strptime("%H:%M:%S", time));
        time.map(Self).map_err(|_| format!("`{text}` is not a time such as `01:30` or `22:00`"))
    }
}

#[derive(Clone)]
struct Zone(TimeZone);

impl FromStr for Zone {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        TimeZone::get(text).map(Self).map_err(|_| {
            format!(
                "`{text}` is not a time zone such as `Europe/Dublin`, or tzdata is not installed"
            )
        })
    }
}

text_field!(Day);
text_field!(Clock);
text_field!(Zone);

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn around(days: &[&str], hours: &str, at: &str) -> String {
        let (start, end) = hours.split_once('-').unwrap();
        let window = json!({"days": days, "start": start, "end": end, "timezone": "Europe/Dublin"});
        let window: Window = serde_json::from_value(window).unwrap();
        let Opening { start, end } = window.around(at.parse().unwrap()).unwrap();
        [start, end].map(|edge| edge.timestamp().strftime("%m-%dT%H:%M").to_string()).join(" ")
    }

    #[test]
    fn a_span_past_midnight_belongs_to_the_day_on_which_it_opens() {
        assert_eq!(around(&["fri"], "22:00-02:00", "2026-01-03T01:00Z"), "01-02T22:00 01-03T02:00");
        assert_eq!(around(&["fri"], "22:00-02:00", "2026-01-03T02:00Z"), "01-09T22:00 01-10T02:00");
    }

    #[test]
    fn whole_days_that_touch_are_one_opening() {
        assert_eq!(
            around(&["Saturday", "sun"], "00:00-24:00", "2026-01-03T09:00Z"),
            "01-03T00:00 01-05T00:00"
        );
    }

    #[test]
    fn it_follows_the_clocks_when_they_change() {
        assert_eq!(around(&["sun"], "00:30-05:00", "2026-03-28T12:00Z"), "03-29T00:30 03-29T04:00");
        assert_eq!(around(&["sun"], "00:30-05:00", "2026-10-24T12:00Z"), "10-24T23:30 10-25T05:00");
        assert_eq!(around(&["sun"], "01:00-02:00", "2026-03-28T12:00Z"), "04-05T00:00 04-05T01:00");
    }
}
