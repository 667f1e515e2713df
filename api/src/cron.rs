//! A CronJob's schedule: `MINUTE HOUR DAY MONTH WEEKDAY`, a nickname such as `@daily`, or
//! `@every 90m`.
//!
//! It follows the wall clock of its time zone, as upstream's does. So a run in the hour that summer
//! time skips does not happen, and one in the hour that is repeated happens twice. The cron crates
//! mend both, and accept more syntax than Kubernetes does, which is why this is not one of them.

use jiff::{SignedDuration, Timestamp, Zoned, tz::TimeZone};

const MONTHS: [&str; 12] = [
    "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec",
];
const WEEKDAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
/// How far a search goes before it gives up, as it must on the 30th of February. Two 29ths can be
/// eight years apart.
const HORIZON: SignedDuration = SignedDuration::from_hours(24 * 366 * 9);

/// A schedule that cannot be understood.
#[derive(Clone, Debug, Eq, PartialEq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Error {
    #[error("expected exactly 5 fields (minute, hour, day, month, weekday), found {0}")]
    Fields(usize),
    #[error(
        "the {0} must be *, or numbers and ranges from {1} to {2}, each with an optional /step"
    )]
    Field(&'static str, u32, u32),
    #[error("the nicknames are @yearly, @monthly, @weekly, @daily, @hourly and, say, @every 1h30m")]
    Nickname,
    #[error("cannot use TZ or CRON_TZ in schedule, use timeZone field instead")]
    InlineZone,
    #[error("unknown time zone; use a name such as Etc/UTC or Europe/Paris")]
    Zone,
}

/// When something is due.
#[derive(Clone, Debug)]
pub struct Schedule {
    rule: Rule,
    zone: TimeZone,
}

#[derive(Clone, Debug)]
enum Rule {
    /// Minute, hour, day, month and weekday.
    Calendar([Field; 5]),
    Every(SignedDuration),
}

#[derive(Clone, Copy, Debug, Default)]
struct Field {
    /// One bit for each value.
    allowed: u64,
    is_star: bool,
}

impl Field {
    fn parse(text: &str, low: u32, high: u32, names: &[&str]) -> Option<Self> {
        let number = |word: &str| {
            let named = (low..)
                .zip(names)
                .find(|(_, n)| n.eq_ignore_ascii_case(word));
            let number = named.map(|(number, _)| number).or(word.parse().ok());
            number.filter(|number| (low..=high).contains(number))
        };
        let mut field = Self::default();
        for part in text.split(',') {
            let (range, step) = match part.split_once('/') {
                Some((range, step)) => (range, Some(step.parse().ok().filter(|n| *n > 0)?)),
                None => (part, None),
            };
            let (first, last) = match range.split_once('-') {
                _ if range == "*" || range == "?" => {
                    field.is_star |= step.unwrap_or(1) == 1;
                    (low, high)
                }
                Some((first, last)) => (number(first)?, number(last)?),
                None if step.is_some() => (number(range)?, high),
                None => (number(range)?, number(range)?),
            };
            let values = (first..=last).step_by(step.unwrap_or(1));
            field.allowed |= values.map(|value| 1 << value).reduce(|a, b| a | b)?;
        }
        Some(field)
    }

    fn has(self, value: i8) -> bool {
        self.allowed >> value & 1 == 1
    }
}

impl Schedule {
    /// Reads a schedule. Without a time zone it follows UTC.
    pub fn new(text: &str, zone: Option<&str>) -> Result<Self, Error> {
        let rule = Rule::parse(text)?;
        let zone = match zone.map(|name| (name, TimeZone::get(name))) {
            None => TimeZone::UTC,
            Some((name, Ok(zone))) if zone.iana_name() == Some(name) => zone,
            Some(_) => return Err(Error::Zone),
        };
        Ok(Self { rule, zone })
    }

    /// The first time after `time`.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        match &self.rule {
            Rule::Every(period) => time.checked_add(*period).ok(),
            Rule::Calendar(fields) => self.search(fields, minute_of(time) + 1, 1),
        }
    }

    /// The last time that is after `since`, and not after `now`.
    pub fn last(&self, since: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let last = match &self.rule {
            Rule::Every(period) => {
                let past = now.duration_since(since).as_secs();
                let whole = SignedDuration::from_secs(past - past % period.as_secs());
                since.checked_add(whole).ok()
            }
            Rule::Calendar(fields) => self.search(fields, minute_of(now), -1),
        };
        last.filter(|last| since < *last && *last <= now)
    }

    /// Walks from a minute in a direction, until it comes to one that fits.
    fn search(&self, fields: &[Field; 5], from: i64, direction: i64) -> Option<Timestamp> {
        let mut minute = from;
        while (minute - from).abs() < HORIZON.as_mins() {
            let time = Timestamp::from_second(minute * 60).ok()?;
            let local = time.to_zoned(self.zone.clone());
            let (hour, past) = (i64::from(local.hour()), i64::from(local.minute()));
            // How far this day, or this hour, is sure to go on, even if the clocks are changed.
            let (hours_left, minutes_left) = match direction {
                1 => ((21 - hour).max(0), 30 - past % 30),
                _ => ((hour - 2).max(0), past % 30 + 1),
            };
            minute += direction
                * match (fits_day(fields, &local), fields[1].has(local.hour())) {
                    (false, _) => hours_left * 60 + minutes_left,
                    (true, false) => minutes_left,
                    _ if fields[0].has(local.minute()) => return Some(time),
                    _ => 1,
                };
        }
        None
    }
}

fn minute_of(time: Timestamp) -> i64 {
    time.as_second().div_euclid(60)
}

/// If both the day and the weekday are restricted, either will do.
fn fits_day([_, _, day, month, weekday]: &[Field; 5], time: &Zoned) -> bool {
    let by_day = day.has(time.day());
    let by_weekday = weekday.has(time.weekday().to_sunday_zero_offset());
    month.has(time.month())
        && match day.is_star || weekday.is_star {
            true => by_day && by_weekday,
            false => by_day || by_weekday,
        }
}

impl Rule {
    fn parse(text: &str) -> Result<Self, Error> {
        if let Some(period) = text.strip_prefix("@every ") {
            let period: SignedDuration = period.parse().map_err(|_| Error::Nickname)?;
            return Ok(Self::Every(SignedDuration::from_secs(
                period.as_secs().max(1),
            )));
        }
        let text = match text {
            "@yearly" | "@annually" => "0 0 1 1 *",
            "@monthly" => "0 0 1 * *",
            "@weekly" => "0 0 * * 0",
            "@daily" | "@midnight" => "0 0 * * *",
            "@hourly" => "0 * * * *",
            _ if text.starts_with('@') => return Err(Error::Nickname),
            _ if text.contains("TZ") => return Err(Error::InlineZone),
            _ => text,
        };
        let words = Vec::from_iter(text.split_whitespace());
        let [minute, hour, day, month, weekday] = words[..] else {
            return Err(Error::Fields(words.len()));
        };
        let field = |text, what, low, high, names| {
            Field::parse(text, low, high, names).ok_or(Error::Field(what, low, high))
        };
        Ok(Self::Calendar([
            field(minute, "minute", 0, 59, &[])?,
            field(hour, "hour", 0, 23, &[])?,
            field(day, "day", 1, 31, &[])?,
            field(month, "month", 1, 12, &MONTHS)?,
            field(weekday, "weekday", 0, 6, &WEEKDAYS)?,
        ]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(text: &str) -> Timestamp {
        format!("{text}:00Z").parse().unwrap()
    }

    #[test]
    fn the_next_run_follows_the_wall_clock_and_is_the_last_once_it_has_come() {
        let (utc, paris) = ("Etc/UTC", "Europe/Paris");
        for (text, zone, from, expected) in [
            ("*/15 * * * *", utc, "2030-01-01T00:15", "2030-01-01T00:30"),
            (
                "5/20 9-17 * * MON-fri",
                utc,
                "2030-01-04T17:45",
                "2030-01-07T09:05",
            ),
            ("0 0 13 * 5", utc, "2030-01-01T00:00", "2030-01-04T00:00"),
            (
                "0 0 13 jan,jun ?",
                utc,
                "2030-01-14T00:00",
                "2030-06-13T00:00",
            ),
            ("0 0 29 2 *", utc, "2096-03-01T00:00", "2104-02-29T00:00"),
            (
                "@daily",
                "Asia/Kathmandu",
                "2030-01-01T00:00",
                "2030-01-01T18:15",
            ),
            ("@every 1h30m", utc, "2030-01-01T00:07", "2030-01-01T01:37"),
            // There is no 02:30 on the last Sunday of March, and there are two in October.
            ("30 2 * * *", paris, "2030-03-30T01:30", "2030-04-01T00:30"),
            ("30 2 * * *", paris, "2030-10-27T00:30", "2030-10-27T01:30"),
            ("0 0 1 4 *", paris, "2030-03-30T23:00", "2030-03-31T22:00"),
        ] {
            let schedule = Schedule::new(text, Some(zone)).unwrap();
            let (from, expected) = (at(from), at(expected));
            assert_eq!(schedule.next(from), Some(expected), "{text}");
            let second = SignedDuration::from_secs(1);
            assert_eq!(
                schedule.last(from, expected + second),
                Some(expected),
                "{text}"
            );
            assert_eq!(schedule.last(from, expected - second), None, "{text}");
        }
    }

    #[test]
    fn a_day_that_never_comes_ends_the_search() {
        let never = Schedule::new("0 0 30 2 *", None).unwrap();
        assert_eq!(never.next(at("2030-01-01T00:00")), None);
        assert_eq!(never.last(Timestamp::MIN, Timestamp::MAX), None);
    }

    #[test]
    fn what_kubernetes_refuses_is_refused() {
        for text in [
            "",
            "* * * *",
            "* * * * * *",
            "60 * * * *",
            "* * 0 * *",
            "* * * * 7",
            "5-1 * * * *",
            "*/0 * * * *",
            "* * L * *",
            "@reboot",
            "@every soon",
            "TZ=UTC * * * * *",
        ] {
            assert!(Schedule::new(text, None).is_err(), "{text}");
        }
        for zone in ["Local", "europe/paris", "../etc/passwd", ""] {
            assert_eq!(
                Schedule::new("@daily", Some(zone)).unwrap_err(),
                Error::Zone
            );
        }
    }
}
