//! A set of a Job's completion indexes, written as `1,3-5,7`.

use std::{fmt, str::FromStr};

/// Ranges that neither touch nor overlap, in order, so a million indexes in a row take no room.
#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub struct Indexes(Vec<(i32, i32)>);

/// Text that is no set of indexes.
#[derive(Debug, thiserror::Error)]
#[error("must be rising numbers and ranges, such as 1,3-5,7")]
pub struct Error;

impl Indexes {
    /// Whether it has this index.
    pub fn contains(&self, index: i32) -> bool {
        let place = self.0.partition_point(|(_, last)| *last < index);
        self.0.get(place).is_some_and(|(first, _)| *first <= index)
    }

    /// Adds an index.
    pub fn insert(&mut self, index: i32) {
        *self = self.union(&Self(vec![(index, index)]));
    }

    /// The indexes that are in either.
    pub fn union(&self, other: &Self) -> Self {
        let mut ranges = [&self.0[..], &other.0[..]].concat();
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    /// Those that are below `end`.
    pub fn below(&self, end: i32) -> Self {
        let kept = self.0.iter().filter(|(first, _)| *first < end);
        Self(
            kept.map(|&(first, last)| (first, last.min(end - 1)))
                .collect(),
        )
    }

    /// How many it has.
    pub fn count(&self) -> i32 {
        let sizes = self
            .0
            .iter()
            .map(|(first, last)| (last - first).saturating_add(1));
        sizes.fold(0, i32::saturating_add)
    }

    /// How many are in both.
    pub fn count_shared(&self, other: &Self) -> i32 {
        other.count() - (self.union(other).count() - self.count())
    }

    /// The indexes below `end` that it lacks, lowest first.
    pub fn gaps(&self, end: i32) -> impl Iterator<Item = i32> {
        let starts = self.0.iter().map(|(_, last)| last.saturating_add(1));
        let ends = self.0.iter().map(|(first, _)| *first).chain([end]);
        let gaps = [0].into_iter().chain(starts).zip(ends);
        gaps.flat_map(move |(start, stop)| start..stop.min(end))
    }
}

impl FromStr for Indexes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut ranges: Vec<(i32, i32)> = Vec::new();
        for part in text.split(',').filter(|_| !text.is_empty()) {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = first.parse().ok().zip(last.parse().ok()).ok_or(Error)?;
            if first > last || ranges.last().is_some_and(|before| before.1 >= first) {
                return Err(Error);
            }
            ranges.push((first, last));
        }
        Ok(Self(ranges).union(&Self::default()))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let spell = |&(first, last): &(i32, i32)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        f.write_str(&Vec::from_iter(self.0.iter().map(spell)).join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_up_and_leave_gaps() {
        let mut set: Indexes = "1,3-5,9".parse().unwrap();
        assert_eq!(Vec::from_iter(set.gaps(8)), [0, 2, 6, 7]);
        assert_eq!(set.count_shared(&"0-3".parse().unwrap()), 2);
        set.insert(2);
        set.insert(8);
        assert_eq!((set.to_string(), set.count()), ("1-5,8,9".into(), 7));
        assert!(set.contains(5) && !set.contains(6));
        assert_eq!(set.below(4).to_string(), "1-3");
        let all: Indexes = "0-2147483647".parse().unwrap();
        assert_eq!((all.count(), all.gaps(i32::MAX).next()), (i32::MAX, None));
        for text in ["a", "2,1", "3-1", "-1", "1,", "1--2"] {
            assert!(text.parse::<Indexes>().is_err(), "{text}");
        }
    }
}
