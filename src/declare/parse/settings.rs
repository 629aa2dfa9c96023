//! Parses the settings that documents, entries and tags share, and restart windows, times and durations.

use jiff::civil::{Time, Weekday};
use jiff::tz::TimeZoneDatabase;
use jiff::{SignedDuration, Timestamp};

use super::names;
use crate::declare::resolve::layers::{Layer, Ownership};
use crate::declare::syntax::read::split_list;
use crate::declare::syntax::yaml::{Node, ParseError, Parsed};
use crate::model::{Field, Kind, Mode, Pattern, Restart, Shape, Undeclared, Window};

pub const MODES: &[(&str, Mode)] = &[("enforce", Mode::Enforce), ("report", Mode::Report)];
pub const OWNERSHIPS: &[(&str, Ownership)] =
    &[("exact", Ownership::Exact), ("additive", Ownership::Additive)];
pub const RESTARTS: &[(&str, Restart)] = &[("never", Restart::Never), ("always", Restart::Always)];
pub const UNDECLARED: &[(&str, Undeclared)] = &[
    ("report", Undeclared::Report),
    ("ignore", Undeclared::Ignore),
    ("delete", Undeclared::Delete),
    ("revoke", Undeclared::Revoke),
];
pub const DAYS: [(&str, Weekday); 7] = [
    ("monday", Weekday::Monday),
    ("tuesday", Weekday::Tuesday),
    ("wednesday", Weekday::Wednesday),
    ("thursday", Weekday::Thursday),
    ("friday", Weekday::Friday),
    ("saturday", Weekday::Saturday),
    ("sunday", Weekday::Sunday),
];

pub const DEFAULT_BOOTSTRAP: SignedDuration = SignedDuration::from_mins(5);
/// The longest that CloudFormation waits for a signal.
const MAX_BOOTSTRAP: SignedDuration = SignedDuration::from_hours(12);

pub fn version(node: &Node, name: &str) -> Parsed<()> {
    match node.as_str().trim() {
        "1" => Ok(()),
        _ => Err(node.expected(name, "1, the only version that this undrift reads")),
    }
}

/// Reads `mode`, `ownership` and `ignore` from `map`, on top of the settings that `layer` inherited.
pub fn read_common(map: &Node, kind: Kind, layer: &mut Layer) -> Parsed<()> {
    if let Some(mode) = map.get("mode") {
        layer.mode = mode.word("mode", MODES)?;
    }
    if let Some(ownership) = map.get("ownership") {
        ownership.only("ownership", &ownable(kind).map(Field::name).collect::<Vec<_>>())?;
        for field in ownable(kind) {
            let stated = ownership.optional(field.name(), |node, _| node.word("ownership", OWNERSHIPS))?;
            layer.ownership.extend(stated.map(|stated| (field, stated)));
        }
    }
    for item in map.get("ignore").map_or(&[][..], Node::items) {
        layer.ignore.push(pattern(item, kind, &mut layer.possible_mistakes)?);
    }
    Ok(())
}

/// Returns the collections that take an `ownership`. Volumes do not: an undeclared volume is never drift.
pub fn ownable(kind: Kind) -> impl Iterator<Item = Field> {
    Field::of(kind).filter(|field| field.is_collection() && field.row().shape != Shape::BoolMap)
}

pub fn pattern(item: &Node, kind: Kind, warnings: &mut Vec<ParseError>) -> Parsed<Pattern> {
    let text = item.text("an item of ignore")?;
    let refuse = |cause: &str| item.error(format!("ignore has the path {}, but {cause}", item.shown()));
    let is_path = |word: &str| !word.starts_with(['*', '?']) && Pattern::parse(word, kind).is_ok();
    if (item.is_unquoted() || text.contains(','))
        && split_list(text).count() > 1
        && split_list(text).all(is_path)
    {
        return Err(refuse(r#"that is several paths: write [a, b], or a key with spaces as in tags["a b"]"#));
    }
    let pattern = Pattern::parse(text, kind).map_err(|cause| refuse(&(cause.0 + &item.likely_cause())))?;
    names::ignored_member(item, &pattern, warnings)?;
    Ok(pattern)
}

pub fn restart(node: &Node, name: &str) -> Parsed<Restart> {
    if !node.is_map() {
        return node.word(name, RESTARTS).map_err(|_| node.expected(name, "never, always or a window"));
    }
    node.only(name, &["days", "from", "to", "timeZone"])?;
    let required = |key: &str, example: &str| {
        node.get(key).ok_or_else(|| node.error(format!("a restart window needs `{key}`, such as {example}")))
    };
    let (from, to) = (required("from", "\"02:00\"")?, required("to", "\"04:00\"")?);
    let zone = required("timeZone", "UTC or Europe/Berlin")?;
    let window = Window {
        days: node.optional("days", days)?.unwrap_or_else(|| DAYS.map(|(_, day)| day).into()),
        from: time_of_day(from, "from")?,
        to: if to.as_str() == "24:00" { Time::midnight() } else { time_of_day(to, "to")? },
        // Use the bundled time zone database. With the host's, the CLI and the Lambda function could
        // disagree.
        zone: TimeZoneDatabase::bundled()
            .get(zone.as_str())
            .ok()
            .filter(|zone| !zone.is_unknown())
            .ok_or_else(|| zone.expected("timeZone", "an IANA name such as UTC or Europe/Berlin"))?,
    };
    if window.from == window.to && to.as_str() != "24:00" {
        return Err(to.error("the window ends when it starts: a whole day is from \"00:00\" to \"24:00\""));
    }
    Ok(Restart::Window(window))
}

/// Returns the days from Monday to Sunday, so that two spellings of one window compare equal.
fn days(node: &Node, name: &str) -> Parsed<Vec<Weekday>> {
    let mut chosen = Vec::new();
    for item in node.items() {
        let typed = item.as_str().to_ascii_lowercase();
        let day = DAYS.iter().find(|(name, _)| typed.len() >= 3 && name.starts_with(&typed));
        chosen.push(day.ok_or_else(|| item.expected("a day", "mon, tue, wed, thu, fri, sat or sun"))?.1);
    }
    if chosen.is_empty() {
        return Err(
            node.error(format!("{name} is empty: leave it out for every day, or write `restart: never`"))
        );
    }
    Ok(DAYS.iter().map(|(_, day)| *day).filter(|day| chosen.contains(day)).collect())
}

/// Stricter than jiff's own parser, which would read `02:00+05:00` and drop the offset.
fn time_of_day(node: &Node, name: &str) -> Parsed<Time> {
    let numbers: Option<Vec<i8>> = node.as_str().split(':').map(|part| part.parse().ok()).collect();
    let time = match numbers.as_deref() {
        Some(&[hour, minute]) => Time::new(hour, minute, 0, 0).ok(),
        Some(&[hour, minute, second]) => Time::new(hour, minute, second, 0).ok(),
        _ => None,
    };
    time.ok_or_else(|| node.expected(name, "a time of day such as \"02:00\""))
}

pub fn timestamp(node: &Node, name: &str) -> Parsed<Timestamp> {
    let typed = node.as_str().trim();
    // YAML allows a space before the zone, and `date -u` writes UTC.
    let joined = typed.replace(" UTC", "Z").replace(" Z", "Z").replace(" +", "+").replace(" -", "-");
    if joined.starts_with("9999-") {
        return Err(node.error(format!("{name} is in the year 9999: for never, leave it out")));
    }
    joined
        .parse()
        .map_err(|_| node.expected(name, "a date and time with its zone, such as 2026-01-05T18:00:00Z"))
}

/// Returns how long after launch an instance must not be restarted, and a warning if a timeout is unused.
pub fn bootstrap(node: &Node, name: &str) -> Parsed<(SignedDuration, Option<&'static str>)> {
    node.only(name, &["init", "signalTimeout", "sumTimeouts"])?;
    let init = node.optional("init", |init, name| {
        init.only(name, &["timeout"])?;
        init.optional("timeout", duration)
    })?;
    let signal = node.optional("signalTimeout", duration)?;
    let sum = node.optional("sumTimeouts", Node::flag)?.unwrap_or(true);
    Ok(match (init, signal) {
        (init, None) => (init.flatten().unwrap_or(DEFAULT_BOOTSTRAP), None),
        (Some(init), Some(signal)) if sum => {
            let init = init.unwrap_or(DEFAULT_BOOTSTRAP);
            if init + signal > MAX_BOOTSTRAP {
                return Err(node.error(format!(
                    "init.timeout ({init:#}) and signalTimeout ({signal:#}) add up to more than {MAX_BOOTSTRAP:#}: \
                     shorten one, or set sumTimeouts to false"
                )));
            }
            (init + signal, None)
        }
        (init, Some(signal)) => {
            let unused =
                "bootstrap's init.timeout is unused, since sumTimeouts is false and signalTimeout is set";
            (signal, init.flatten().map(|_| unused))
        }
    })
}

fn duration(node: &Node, name: &str) -> Parsed<SignedDuration> {
    let read = node.as_str().trim().to_ascii_lowercase().parse().ok();
    read.filter(|length| (SignedDuration::ZERO..=MAX_BOOTSTRAP).contains(length)).ok_or_else(|| {
        node.expected(name, &format!("a duration such as 10m or PT10M, of at most {MAX_BOOTSTRAP:#}"))
    })
}
