//! The cells that many tables share.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

pub fn name(metadata: &ObjectMeta) -> String {
    metadata.name.clone().unwrap_or_default()
}

pub fn age(metadata: &ObjectMeta, now: Timestamp) -> String {
    since(metadata.creation_timestamp.as_ref().map(|time| time.0), now)
}

/// The time since `then`, to two or three figures: `95s`, `4m10s`, `3h5m`, `12d`.
pub fn since(then: Option<Timestamp>, now: Timestamp) -> String {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    let Some(then) = then else {
        return "<unknown>".into();
    };
    let seconds = now.duration_since(then).as_secs().max(0);
    let one = |size, unit| format!("{}{unit}", seconds / size);
    let two = |size, unit, small, small_unit| match seconds % size / small {
        0 => one(size, unit),
        rest => format!("{}{rest}{small_unit}", one(size, unit)),
    };
    match seconds {
        s if s < 2 * MINUTE => one(1, 's'),
        s if s < 10 * MINUTE => two(MINUTE, 'm', 1, 's'),
        s if s < 3 * HOUR => one(MINUTE, 'm'),
        s if s < 8 * HOUR => two(HOUR, 'h', MINUTE, 'm'),
        s if s < 2 * DAY => one(HOUR, 'h'),
        s if s < 8 * DAY => two(DAY, 'd', HOUR, 'h'),
        s if s < 2 * YEAR => one(DAY, 'd'),
        s if s < 8 * YEAR => two(YEAR, 'y', DAY, 'd'),
        _ => one(YEAR, 'y'),
    }
}

pub fn or_none(text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty())
        .unwrap_or("<none>")
        .into()
}

pub fn list(items: impl IntoIterator<Item = String>) -> String {
    or_none(Some(&Vec::from_iter(items).join(",")))
}

/// The first three items, and how many more there are.
pub fn few(mut items: impl Iterator<Item = String>, if_empty: &str) -> String {
    let shown = Vec::from_iter(items.by_ref().take(3)).join(",");
    match items.count() {
        _ if shown.is_empty() => if_empty.into(),
        0 => shown,
        more => format!("{shown} + {more} more..."),
    }
}

pub fn count(number: Option<i32>) -> String {
    number.unwrap_or(0).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ages_grow_coarser() {
        for (seconds, shown) in [
            (-5, "0s"),
            (119, "119s"),
            (120, "2m"),
            (250, "4m10s"),
            (601, "10m"),
            (11_100, "3h5m"),
            (180_000, "2d2h"),
        ] {
            let now = Timestamp::from_second(seconds).unwrap();
            assert_eq!(since(Some(Timestamp::UNIX_EPOCH), now), shown);
        }
    }
}
