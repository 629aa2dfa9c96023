//! Parses and formats times and durations.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

/// The longest that a stack keeps history.
const DECADE: Duration = Duration::from_secs(3650 * 86_400);

#[derive(Clone, Copy)]
pub enum Moment {
    Ago(Duration),
    At(Timestamp),
}

impl Moment {
    pub fn seen_from(self, now: Timestamp) -> Timestamp {
        match self {
            Self::Ago(length) => now - length,
            Self::At(time) => time,
        }
    }
}

pub fn length(text: &str) -> Result<Duration, &'static str> {
    // Lowercasing accepts `2H`, and ISO 8601 durations such as `PT2H` still parse.
    let span = text.trim().to_ascii_lowercase().parse::<Span>().ok();
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok())
        .filter(|length| (Duration::from_secs(1)..=DECADE).contains(length))
        .ok_or("write a duration such as 30m, 2h or 7d, of at most 3650d")
}

/// Parses a time ago, a date or a timestamp. One without an offset is in UTC, like all of undrift's output.
pub fn moment(text: &str) -> Result<Moment, &'static str> {
    let text = text.trim().trim_end_matches(" UTC");
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let at = text.parse().ok().or_else(in_utc).map(Moment::At);
    at.or_else(|| length(text.trim_end_matches(" ago")).ok().map(Moment::Ago))
        .ok_or("write a time ago such as 2h or 7d, a date such as 2026-01-05, or 2026-01-05T09:30:00Z")
}

/// Formats the time between two instants: in seconds if under a minute, otherwise rounded to the minute.
pub fn between(earlier: Timestamp, later: Timestamp) -> String {
    let seconds = earlier.duration_until(later).as_secs().max(0);
    let rounded = if seconds < 60 { seconds } else { (seconds + 30) / 60 * 60 };
    format!("{:#}", SignedDuration::from_secs(rounded))
}
